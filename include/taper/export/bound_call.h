// A compiled function on the caller's own buffers, for a control loop. See docs/real-time.md.
#pragma once

#include <functional>
#include <memory>
#include <tuple>

#include "taper/func/tree.h"

namespace taper {

/// How a function is bound.
struct BindOptions {
  /// The most steps of a `while_loop` whose gradient the function takes.
  int64_t max_iterations = 0;
};

/// A call that reads fixed inputs and writes fixed outputs. It allocates nothing, takes no lock,
/// wakes no thread and never traces. One thread at a time may make it.
class BoundCall {
 public:
  /// Traces and compiles the function. Raises if a call would need any of those things.
  BoundCall(const std::function<Tensors(const Tensors&)>& function, const Tensors& outputs,
            const Tensors& inputs, const BindOptions& options = {});
  BoundCall(BoundCall&&) noexcept;
  BoundCall& operator=(BoundCall&&) noexcept;
  ~BoundCall();

  /// Computes the outputs from what the inputs, and the tensors that the function captured, hold
  /// now. If a check on the data fails, it throws and has written nothing.
  void operator()();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Binds `outputs = function(inputs...)`. The inputs and the outputs are trees (see func/tree.h),
/// and an output may be an input too.
template <class Function, class Outputs, class... Inputs>
BoundCall bind_buffers(const Function& function, const Outputs& outputs, const Inputs&... inputs) {
  const std::tuple<Inputs...> like(inputs...);
  const auto flat = [&](const Tensors& leaves) {
    return tree_leaves(std::apply(function, tree_unflatten(like, leaves)));
  };
  return {flat, tree_leaves(outputs), tree_leaves(like)};
}

}  // namespace taper

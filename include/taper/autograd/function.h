// Functions with derivatives of the user's own.
#pragma once

#include <any>
#include <tuple>
#include <typeinfo>

#include "taper/core/randomness.h"
#include "taper/tensor/tensor.h"

namespace taper {

namespace detail {
/// What one run of a forward leaves for its rules, and what they are told.
struct FunctionRecord {
  Tensors for_backward, for_forward, dirty, non_differentiable;
  /// Tensors that Python found among the attributes of its own context, which is `host`.
  Tensors attributes;
  Ref<Object> host;
  std::vector<bool> needs;
  bool materialize_grads = true;
  /// Whether only the eager tape is watching, so that the forward will not run again.
  bool is_eager = false;
};
}  // namespace detail

namespace autograd {

/// Carries tensors and data from a Function's forward to its backward and jvp.
class Context {
 public:
  /// Keeps inputs, outputs or other tensors for backward, and for jvp unless it has its own.
  void save_for_backward(Tensors tensors) { _record.for_backward = std::move(tensors); }
  /// Keeps tensors for jvp.
  void save_for_forward(Tensors tensors) { _record.for_forward = std::move(tensors); }
  /// In backward or jvp, the tensors that were kept for it.
  const Tensors& saved_tensors() const { return _record.for_backward; }
  /// Says that forward wrote to these inputs, which it must also return.
  void mark_dirty(Tensors inputs) { _record.dirty = std::move(inputs); }
  /// Says that these outputs have no derivative.
  void mark_non_differentiable(Tensors outputs) { _record.non_differentiable = std::move(outputs); }
  /// If false, a zero gradient or tangent arrives as an undefined tensor.
  void set_materialize_grads(bool materialize) { _record.materialize_grads = materialize; }
  /// Whether the gradient of tensor argument `i` is wanted.
  bool needs_input_grad(std::size_t i) const { return _record.needs.at(i); }

  /// Anything but tensors that the rules need.
  std::any data;
  detail::FunctionRecord _record;
};

/// What a Function's vmap rule is told.
struct VmapInfo {
  /// The number of examples.
  Size batch_size;
  /// What the vmap asks of random draws.
  Randomness randomness;
  /// For each tensor argument, whether its first dimension is the batch.
  std::vector<bool> mapped;
};

}  // namespace autograd

namespace detail {

/// A Function, with the arguments that are not tensors already bound.
class UserFunction : public Object {
 public:
  virtual std::string name() const = 0;
  virtual Tensors forward(autograd::Context& ctx, const Tensors& inputs) const = 0;
  virtual void setup_context(autograd::Context& ctx, const Tensors& inputs,
                             const Tensors& outputs) const = 0;
  virtual Tensors backward(autograd::Context& ctx, const Tensors& grads) const = 0;
  virtual Tensors jvp(autograd::Context& ctx, const Tensors& tangents) const = 0;
  virtual Tensors vmap(const autograd::VmapInfo& info, const Tensors& inputs) const = 0;

  bool has_backward = false, has_jvp = false, has_vmap = false;
};

Tensors apply_function(Ref<const UserFunction> function, const Tensors& inputs);
/// A class's name without its namespaces.
std::string class_name(const std::type_info& type);

template <class F, class... Arguments>
class BoundFunction final : public UserFunction {
 public:
  using Context = autograd::Context;
  static constexpr bool kTakesContext = requires(Context & ctx, const Arguments&... a) {
    F::forward(ctx, a...);
  };
  static constexpr bool kHasBackward = requires { &F::backward; };
  static constexpr bool kHasJvp = requires { &F::jvp; };
  static constexpr bool kHasVmap = requires { &F::vmap; };
  static constexpr bool kHasSetup = requires { &F::setup_context; };
  static_assert(kHasBackward || kHasJvp, "a Function needs a static backward or jvp");
  static_assert(!kTakesContext || !(kHasVmap || kHasSetup),
                "with a vmap rule or a setup_context, forward must not take a Context");

  explicit BoundFunction(Arguments... others) : others_(std::move(others)...) {
    has_backward = kHasBackward;
    has_jvp = kHasJvp;
    has_vmap = kHasVmap;
  }

  static auto run(Context& ctx, const Arguments&... arguments) {
    if constexpr (kTakesContext) {
      return F::forward(ctx, arguments...);
    } else {
      return F::forward(arguments...);
    }
  }

  std::string name() const override { return class_name(typeid(F)); }
  Tensors forward(Context& ctx, const Tensors& inputs) const override {
    Tensors outputs{with(inputs, [&](const auto&... a) { return run(ctx, a...); })};
    setup_context(ctx, inputs, outputs);
    return outputs;
  }
  void setup_context(Context& ctx, const Tensors& inputs, const Tensors& outputs) const override {
    if constexpr (kHasSetup)
      with(inputs, [&](const auto&... a) { F::setup_context(ctx, outputs, a...); });
  }
  Tensors backward(Context& ctx, const Tensors& grads) const override {
    if constexpr (kHasBackward) return Tensors{F::backward(ctx, grads)};
    return {};
  }
  Tensors jvp(Context& ctx, const Tensors& tangents) const override {
    if constexpr (kHasJvp) return Tensors{F::jvp(ctx, tangents)};
    return {};
  }
  Tensors vmap(const autograd::VmapInfo& info, const Tensors& inputs) const override {
    if constexpr (kHasVmap)
      return Tensors{with(inputs, [&](const auto&... a) { return F::vmap(info, a...); })};
    return {};
  }

  /// Moves the tensors out of the arguments, in order.
  Tensors take_tensors() {
    Tensors tensors;
    each_tensor(others_,
                [&](Tensor& tensor) { tensors.push_back(std::exchange(tensor, Tensor())); });
    return tensors;
  }

 private:
  template <class Visit>
  static void each_tensor(std::tuple<Arguments...>& arguments, const Visit& visit) {
    const auto one = [&]<class T>(T& argument) {
      if constexpr (std::is_same_v<T, Tensor>) visit(argument);
      if constexpr (std::is_same_v<T, Tensors>) {
        for (Tensor& item : argument) visit(item);
      }
    };
    std::apply([&](auto&... each) { (one(each), ...); }, arguments);
  }

  template <class Callee>
  auto with(const Tensors& inputs, const Callee& callee) const {
    std::tuple<Arguments...> arguments = others_;
    auto next = inputs.begin();
    each_tensor(arguments, [&](Tensor& tensor) { tensor = *next++; });
    return std::apply(callee, arguments);
  }

  std::tuple<Arguments...> others_;
};

}  // namespace detail

namespace autograd {

/// The base of a function with its own derivative, which works under every transform. F has these
/// static members, each of which returns a Tensor or Tensors:
///
///   forward(Context&, arguments...)
///   backward(Context&, const Tensors& grads)    one gradient for each tensor among the arguments
///   jvp(Context&, const Tensors& tangents)      one tangent for each output
///
/// With one of the two rules, the other is its transpose. vmap maps all three, unless F gives
///
///   forward(arguments...)
///   void setup_context(Context&, const Tensors& outputs, arguments...)
///   vmap(const VmapInfo&, arguments...)         every output has the batch first
template <class F>
struct Function {
  /// Calls forward, and records F's rules as its derivative.
  template <class... Arguments>
  static auto apply(Arguments... arguments) {
    using Bound = detail::BoundFunction<F, Arguments...>;
    using Result = decltype(Bound::run(std::declval<Context&>(), arguments...));
    static_assert(std::is_same_v<Result, Tensor> || std::is_same_v<Result, Tensors>,
                  "a Function's forward must return Tensor or Tensors");
    auto bound = detail::make_ref<Bound>(std::move(arguments)...);
    const Tensors inputs = bound->take_tensors();
    Tensors outputs = detail::apply_function(std::move(bound), inputs);
    if constexpr (std::is_same_v<Result, Tensor>) {
      return Tensor(std::move(outputs[0]));
    } else {
      return outputs;
    }
  }
};

}  // namespace autograd
}  // namespace taper

// Writes to a transform's arguments.
//
// The function gets a new base for each tensor that is mapped or differentiated, and the caller's
// own tensor for the others. Such an "other" is adopted if it has to hold a transformed value: its
// base is functional until the transform ends. Then what was written goes to the caller's tensors.
// Meanwhile a write to one argument is copied to each that shares memory with it, and the caller's
// tensor is adopted to show it, because the function may have captured that too.
//
// None of that is needed for vmap while no derivative is involved. Its writes then land in the
// caller's memory at once, as they do in eager.
#pragma once

#include <functional>
#include <optional>

#include "tensor/writes.h"

namespace taper::detail::flat {

/// What to write to the caller's tensors, once the transform's scope has ended.
class Writes {
 public:
  void add(Tensor target, Value value) {
    writes_.emplace_back(std::move(target), std::move(value));
  }
  void commit(const char* transform) const;

 private:
  std::vector<std::pair<Tensor, Value>> writes_;
};

/// It must be made inside the transform's scope.
class Arguments final : WriteObserver {
 public:
  /// Between the value of the function's argument i and that of the caller's tensor.
  using Convert = std::function<Value(const Value&, std::size_t i)>;
  /// Removes the transform's derivative, or its batch, from a value.
  using Unwrap = std::function<Value(const Value&)>;

  /// `others` lists the tensors that the function gets as they are, and is seldom called. vmap
  /// gives `unmap` and `map`, because its arguments have other shapes than the caller's.
  Arguments(const char* transform, std::function<Tensors()> others, Unwrap unwrap,
            Convert unmap = {}, Convert map = {});
  ~Arguments();

  void add(const Tensor& outer, Tensor inner);
  const Tensors& tensors() const { return inners_; }
  const Tensors& outers() const { return outers_; }
  /// The argument that has this base, if it is one that the transform made.
  std::optional<std::size_t> find(const TensorImpl& base) const;
  /// Whether this base was made before the transform began.
  bool is_outside(const TensorImpl& base) const;

  Value unwrap(const Value& value) const { return unwrap_(value); }
  /// Ends the adoptions.
  Writes take_writes();

 private:
  struct Adopted {
    Ref<TensorImpl> base;
    Value value;
    Ref<Interpreter> scope;
    bool shares_storage;
    uint32_t generation;
    bool is_written = false;
  };
  struct Written;

  void before_write_from_inside(TensorImpl& base, int64_t level) override;
  bool writes_in_place(const TensorImpl& base, const Value& source) override;
  void after_write(TensorImpl& target) override;

  bool is_running() const;
  TensorImpl* inner_base(std::size_t i) const;
  const Tensors& others();
  bool is_other(const TensorImpl& base);
  void adopt(TensorImpl& base);
  void release(Adopted& adopted);
  /// A value that lies in memory as a tensor from outside does, or did before it was adopted.
  Value place_of(TensorImpl& tensor) const;
  Value as_outside(const Value& value, std::size_t i) const;
  Value for_caller(std::size_t i) const;
  void copy_to_relatives(const Written& written);
  /// Calls `action` on the outer transform, if any, to which the caller's tensor i is an argument.
  void pass_outwards(std::size_t i, void (Arguments::*action)(std::size_t));
  void show_to_caller(std::size_t i);
  /// Lets go of what show_to_caller shared, so that the next write can reuse that buffer.
  void hide_from_caller(std::size_t i);

  const char* const transform_;
  Interpreter& scope_;
  const int64_t recording_floor_;
  const std::function<Tensors()> list_others_;
  const Unwrap unwrap_;
  const Convert unmap_, map_;
  Tensors outers_, inners_;
  /// For each argument, whether the function wrote to it, and not just to a relative.
  Mask is_written_;
  /// The base that is being written in the caller's memory.
  const TensorImpl* in_place_ = nullptr;
  std::optional<Tensors> others_;
  std::vector<Adopted> adopted_;
};

}  // namespace taper::detail::flat

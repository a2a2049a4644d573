// Modes: objects that see every primitive that a thread runs, backward's included.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "taper/tensor/modes.h"
#include "taper/tensor/tensor.h"

namespace taper {

namespace detail {
class FakeLedger;
class ModeFrame;
class Primitive;
class Attrs;
}  // namespace detail

/// What all modes have in common. A WithMode puts one in force.
class AnyMode : detail::Pinned {
 public:
  virtual ~AnyMode() = default;
  virtual std::unique_ptr<detail::ModeFrame> _make_frame() = 0;
};

/// Puts a mode in force on the calling thread until the end of the scope. Modes nest, and the
/// innermost sees a primitive first.
class WithMode : detail::Pinned {
 public:
  explicit WithMode(AnyMode& mode);
  ~WithMode();
  /// Whether everything that began after it has ended.
  bool _is_innermost() const;

 private:
  std::unique_ptr<detail::ModeFrame> frame_;
};

/// A primitive with its attributes, as a DispatchMode sees it.
class PrimitiveCall {
 public:
  PrimitiveCall(const detail::Primitive& primitive, const detail::Attrs& attrs,
                const Tensors& inputs);

  /// The primitive's name, as in "contract".
  std::string name() const;
  /// Its attributes as a printed graph shows them, as in "axes=[0]".
  std::string attributes() const;
  /// Runs it, under the modes outside. The inputs must have the original shapes and dtypes, except
  /// that floating-point ones may all change to another precision.
  Tensors operator()(const Tensors& inputs) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Derive from this to log, change or replace primitives.
class DispatchMode : public AnyMode {
 public:
  /// Gives a primitive's outputs, which must have the shapes, dtypes and devices that
  /// `call(inputs)` gives. The mode does not see what it runs itself.
  virtual Tensors dispatch(const PrimitiveCall& call, const Tensors& inputs) = 0;
  std::unique_ptr<detail::ModeFrame> _make_frame() final;
};

/// Makes tensors that have a shape, dtype, strides and device, and no memory.
class FakeTensorMode final : public AnyMode {
 public:
  FakeTensorMode();

  /// A fake leaf like this tensor. Tensors that share memory give fakes that do.
  Tensor from_tensor(const Tensor& tensor);
  /// The floating-point operations that the real run would take. A multiply-add counts as two.
  int64_t flops() const;
  /// The same, for each primitive that has any.
  std::map<std::string, int64_t> flops_by_primitive() const;
  /// The bytes that its fake tensors would hold now.
  int64_t memory() const;
  /// The most bytes that they would have held at once.
  int64_t peak_memory() const;
  /// Starts counting operations from zero, and the peak from the present memory.
  void reset_statistics();
  std::unique_ptr<detail::ModeFrame> _make_frame() override;

 private:
  detail::Ref<detail::FakeLedger> ledger_;
};

/// Runs each primitive and each fused kernel both for real and fake, and raises if the outputs
/// differ in shape, dtype, device, strides or aliasing.
class CrossRefFakeMode final : public AnyMode {
 public:
  /// How many calls it has compared.
  int64_t checked() const { return __atomic_load_n(&checked_, __ATOMIC_RELAXED); }
  std::unique_ptr<detail::ModeFrame> _make_frame() override;

 private:
  int64_t checked_ = 0;
};

/// Whether it has a shape and no elements, as fake, meta and traced tensors do.
bool is_fake(const Tensor& tensor);

}  // namespace taper

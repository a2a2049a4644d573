// The one higher-order primitive. A `call` runs a body, and may bring its own derivative, its own
// batching rule and a fused kernel. Whatever it lacks comes from the body.
#pragma once

#include <functional>

#include "primitives/families.h"

namespace taper::detail {

/// A backend kernel that computes what a body does. It is used when input 0 is float32 or float64
/// and no mode is watching. Its outputs are contiguous, and have the types of the body's, which
/// must follow from the inputs' types and these attributes.
struct FusedKernel {
  const char* tag = nullptr;
  Attrs attrs = {};
};

/// The payload of a `call`. describe() is its name. The body and the rules must get every
/// transformed value through their arguments, and may run again when a graph is replayed.
class Callable : public Payload {
 public:
  virtual Values body(Inputs inputs) const = 0;
  /// Shows it the operands with their wrappers, which the body does not get.
  virtual void before_call(Inputs /*inputs*/) const {}

  /// With one of the two rules, the other direction is its transpose. With neither, the body is
  /// differentiated.
  virtual bool has_jvp() const { return false; }
  virtual bool has_vjp() const { return false; }
  bool has_derivative() const { return has_jvp() || has_vjp(); }
  /// These follow Primitive's contract.
  virtual Values jvp(const Site& site, Inputs tangents) const;
  virtual Values vjp(const Site& site, Inputs cotangents) const;
  /// By default, another call whose body and rules run under vmap.
  virtual Values batch(Inputs inputs, const Batch& batch) const;

  /// These three are asked after the body has run.
  virtual bool reads_input(std::size_t /*i*/) const { return true; }
  virtual bool reads_output(std::size_t /*i*/) const { return true; }
  virtual bool is_differentiable(std::size_t /*output*/) const { return true; }
  /// Whether an undefined result of vjp leaves `.grad` unset, rather than meaning zeros.
  virtual bool undefined_is_unused() const { return false; }
  virtual const FusedKernel* kernel() const { return nullptr; }
  /// What a replay must call instead. It differs if the body leaves state for the rules.
  virtual Ref<const Callable> renewed() const { return Ref<const Callable>::share(this); }
};

extern const Primitive& kCall;

/// Null unless the primitive is `call`.
inline const Callable* callable_of(const Primitive& primitive, const Attrs& attrs) {
  return &primitive == &kCall ? &attrs.as<Callable>() : nullptr;
}

Values call(Ref<const Callable> callable, Inputs inputs);

/// The callable that this one maps over a batch, or null.
const Callable* example_of(const Callable& callable);

/// Whether a running tape or forward-mode transform has wrapped it, at any depth.
bool carries_derivative(const Value& value);

/// A call made of plain functions, for composites.
struct CallRules {
  const char* name = nullptr;
  std::function<Values(Inputs)> body = {};
  std::function<Values(const Site&, Inputs tangents)> jvp = {};
  std::function<Values(const Site&, Inputs cotangents)> vjp = {};
  /// Bit i says that the rules read input or output i. The tape keeps only those.
  uint32_t reads_inputs = ~0U;
  uint32_t reads_outputs = ~0U;
  /// Bit i says that output i has no derivative.
  uint32_t constant_outputs = 0;
  /// Whether the body, the rules and the kernel all accept one more leading axis on every input
  /// and output. Then vmap keeps the kernel. Axes must be counted from the end.
  bool accepts_leading_axes = false;
  FusedKernel kernel = {};
};

Values call(CallRules rules, Inputs inputs);
Value call_one(CallRules rules, std::initializer_list<Value> inputs);

/// A Site over values at hand.
class ValueSite final : public Site {
 public:
  ValueSite(Inputs inputs, Inputs outputs, const Attrs& attrs, const Mask& needs)
      : inputs_(inputs), outputs_(outputs), attrs_(attrs), needs_(needs) {}

  const Attrs& attrs() const override { return attrs_; }
  std::size_t input_count() const override { return inputs_.size(); }
  std::size_t output_count() const override { return outputs_.size(); }
  Value input(std::size_t i) const override { return inputs_[i]; }
  Value output(std::size_t i) const override { return outputs_[i]; }
  const Type& input_type(std::size_t i) const override { return inputs_[i].type(); }
  const Type& output_type(std::size_t i) const override { return outputs_[i].type(); }
  bool needs(std::size_t i) const override { return needs_[i]; }

 private:
  Inputs inputs_, outputs_;
  const Attrs& attrs_;
  const Mask& needs_;
};

/// The transpose of a linear map from values of `types`, applied to `cotangents`. Only the
/// arguments that `active` marks vary; the others are undefined, as are their results. With this, a
/// primitive or call that has only a jvp gets its vjp.
Values transpose_linear(const std::function<Values(Inputs)>& linear, std::span<const Type> types,
                        const Mask& active, Inputs cotangents);
/// The vjp at a site, as the transpose of `jvp`.
Values vjp_from_jvp(const std::function<Values(const Site&, Inputs)>& jvp, const Site& site,
                    Inputs cotangents);

}  // namespace taper::detail

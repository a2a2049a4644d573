// Families of primitives that share a form of derivative, and helpers for batching rules.
#pragma once

#include "dispatch/dispatch.h"
#include "primitives/attrs.h"

namespace taper {
namespace detail::prim {

/// A primitive that is linear in its first inputs together. It gives only its transpose.
class Linear : public Primitive {
 public:
  using Primitive::Primitive;

  Values jvp(const Site& site, Inputs tangents) const override;
  Values vjp(const Site& site, Inputs cotangents) const final {
    return transpose(site, cotangents[0]);
  }
  bool reads_input(std::size_t i, const Mask& needs, const Attrs&) const override {
    return i >= linear_inputs(needs.size());
  }
  bool reads_output(std::size_t, const Mask&, const Attrs&) const final { return false; }

 protected:
  ~Linear() = default;
  /// How many of its `count` inputs it is linear in. The others are indices.
  virtual std::size_t linear_inputs(std::size_t count) const { return count; }
  /// The cotangents of the linear inputs.
  virtual Values transpose(const Site& site, const Value& cotangent) const = 0;
};

/// A primitive that is linear in each of its two inputs. It gives the two transposes.
class Bilinear : public Primitive {
 public:
  using Primitive::Primitive;

  Values jvp(const Site& site, Inputs tangents) const final;
  Values vjp(const Site& site, Inputs cotangents) const final;
  bool reads_input(std::size_t i, const Mask& needs, const Attrs&) const final {
    return needs[1 - i];
  }
  bool reads_output(std::size_t, const Mask&, const Attrs&) const final { return false; }

 protected:
  ~Bilinear() = default;
  /// The cotangent of input `i`. `other` is the other input, already conjugated.
  virtual Value transpose(std::size_t i, const Site& site, const Value& cotangent,
                          const Value& other) const = 0;
};

/// A primitive whose outputs have no derivative.
class Constant : public Primitive {
 public:
  using Primitive::Primitive;

  Values jvp(const Site&, Inputs) const final { return {}; }
  Values vjp(const Site&, Inputs) const final { return {}; }
  bool is_differentiable() const final { return false; }

 protected:
  ~Constant() = default;
};

/// A primitive that vmap never meets, because it has no inputs or only ever plain ones.
class Source : public Constant {
 public:
  using Constant::Constant;
  Values batch(Inputs, const Batch&, const Attrs&) const final;

 protected:
  ~Source() = default;
};

/// The inputs, those that are not mapped repeated (as a view) along a new first axis.
Values all_batched(Inputs inputs, const Batch& batch);
/// The inputs, those that are not mapped with a new first axis of size 1.
Values with_batch_axis(Inputs inputs, const Batch& batch);
/// A sum in which an undefined value is zero.
Value add_defined(const Value& a, const Value& b);

}  // namespace detail::prim

namespace prim = detail::prim;

}  // namespace taper

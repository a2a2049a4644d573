// Primitives without inputs.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

struct TypeAttrs {
  Type type;
  void fields(FieldVisitor& visit) {
    visit("shape", type.shape), visit("dtype", type.dtype), visit("device", type.device);
  }
};

struct FullAttrs : TypeAttrs {
  Scalar value;
  void fields(FieldVisitor& visit) { TypeAttrs::fields(visit), visit("value", value); }
};

/// Takes FullAttrs.
extern const Primitive& kFull;
/// Takes TypeAttrs. The elements are unspecified, and it needs no kernel work.
extern const Primitive& kEmpty;
/// Takes TypeAttrs. It gives 0, 1, 2, ... as int64, along its one axis.
extern const Primitive& kIota;
/// A 0-d int64 that holds the size in its SizeAttrs.
extern const Primitive& kSizeValue;

Value full(const Type& type, const Scalar& scalar);
Value empty(const Type& type);
/// Zeros that take no memory: a broadcast of one element.
Value zeros(const Type& type);
Value iota(const Size& length, Device device);
/// Positions along `axis`, shaped to broadcast against a value of rank `rank`.
Value iota_along(const Size& length, int64_t axis, int64_t rank, Device device);
/// A size as a 0-d operand for elementwise primitives. A plain size gives a literal.
Value size_value(const Size& size, DType dtype, Device device);

}  // namespace taper::detail::prim

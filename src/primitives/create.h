// Primitives without inputs. Each takes `attrs.sizes` as its shape, `attrs.dtype` and
// `attrs.device`.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// Every element is `attrs.scalar`.
extern const Primitive& kFull;
/// The elements are unspecified. It needs no kernel work.
extern const Primitive& kEmpty;
/// 0, 1, 2, ... as int64, along its one axis.
extern const Primitive& kIota;
/// A 0-d int64 that holds `attrs.sizes[0]`.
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

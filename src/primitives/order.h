// Sorting and searching along the axis `ints[0]`. NaN comes after every number. Outputs are
// contiguous int64 positions, so a derivative flows through the gather that uses them.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// Where the first `sizes[0]` elements in sorted order are; from the largest if `option` is 1.
/// Equal elements keep their order.
extern const Primitive& kArgSort;
/// (sorted, queries): how many elements of the sorted line are less than each query or, if `option`
/// is 1, not greater. The axis is the last of both, and `sorted` broadcasts along the others.
extern const Primitive& kSearchSorted;

Value argsort(const Value& x, int64_t axis, const Size& count, bool descending = false);
inline Value argsort(const Value& x, int64_t axis) { return argsort(x, axis, x.size(axis)); }
Value search_sorted(const Value& sorted, const Value& queries, bool right);

}  // namespace taper::detail::prim

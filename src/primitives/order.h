// Sorting and searching along an axis. NaN comes after every number. Outputs are
// contiguous int64 positions, so a derivative flows through the gather that uses them.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

struct SortAttrs {
  int64_t axis;
  Size count;
  bool descending = false;
  void fields(FieldVisitor& visit) {
    visit("axis", axis), visit("count", count), visit("descending", descending);
  }
};

struct SearchAttrs {
  int64_t axis;
  bool right = false;
  void fields(FieldVisitor& visit) { visit("axis", axis), visit("right", right); }
};

/// Where the first `count` elements in sorted order are. Equal elements keep their order.
extern const Primitive& kArgSort;
/// (sorted, queries): how many elements of the sorted line are less than each query or, with
/// `right`, not greater. The axis is the last of both, and `sorted` broadcasts along the others.
extern const Primitive& kSearchSorted;

Value argsort(const Value& x, int64_t axis, const Size& count, bool descending = false);
inline Value argsort(const Value& x, int64_t axis) { return argsort(x, axis, x.size(axis)); }
Value search_sorted(const Value& sorted, const Value& queries, bool right);

}  // namespace taper::detail::prim

// The geometry of sliding windows, which convolutions and pools share.
#pragma once

#include "core/value.h"

namespace taper::detail {

/// An argument with one number, or one for each of `rank` dimensions, of at least `least`.
Ints per_dimension(const Ints& given, int64_t rank, int64_t least, const char* name, Piece op);
/// Raises unless `x` has `rank` spatial dimensions after its channels and an optional batch.
void check_spatial_rank(const Value& x, int64_t rank, Piece op);

struct Sliding {
  /// Checks the arguments.
  Sliding(Shape kernel, const Ints& stride, const Ints& padding, const Ints& dilation, Piece op);

  int64_t rank() const { return kernel.ssize(); }
  /// From a window's first element to its last, inclusive.
  Size extent(int64_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  /// How many windows there are along each of the last dimensions of `shape`. With `ceil_mode`, one
  /// may stick out of the padding. Raises if there are none.
  Shape window_counts(const Shape& shape, Piece op, bool ceil_mode = false) const;

  Shape kernel;
  Ints stride, padding, dilation;
};

/// The last `count` sizes.
inline Shape trailing(const Shape& shape, int64_t count) { return shape.sub(shape.size() - count); }
/// The shape with `sizes` in place of its last `count` sizes.
inline Shape with_trailing(const Shape& shape, int64_t count, const Shape& sizes) {
  Shape result = shape.sub(0, shape.size() - count);
  result.append(sizes);
  return result;
}

}  // namespace taper::detail

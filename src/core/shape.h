// Arithmetic on shapes, strides and dimension numbers. All of it accepts symbolic sizes.
#pragma once

#include <optional>

#include "taper/core/error.h"
#include "taper/core/size.h"

namespace taper::detail {

/// Numbers that tell one use of a cache from another.
using CacheKey = SmallVector<int64_t, 48>;

/// One term of an affine map (see loop_ir/affine_map.h): a step along the view's axis moves `step`
/// along the base's.
struct AffineTerm {
  AffineTerm(int64_t view_axis, int64_t base_axis, int64_t step)
      : view_axis(static_cast<int32_t>(view_axis)),
        base_axis(static_cast<int32_t>(base_axis)),
        step(step) {}
  bool operator==(const AffineTerm&) const = default;

  int32_t view_axis, base_axis;
  int64_t step;
};
using AffineTerms = SmallVector<AffineTerm, 6>;

/// For a size that must equal another. Returns false if they differ. Where that depends on data it
/// returns true, treats them as equal from now on, and raises in `op`'s name at run time if not.
bool require_equal(const Size& a, const Size& b, Piece op);
/// As require_equal, for a <= b.
bool require_at_most(const Size& a, const Size& b, Piece op);
bool require_equal(const Shape& a, const Shape& b, Piece op);
bool known_equal(const Shape& a, const Shape& b);

/// A new size in [0, upper] that depends on data.
Size data_dependent_size(const Size& upper);

Size numel(const Shape& shape);
/// Raises unless every size is at least zero and the number of elements can be counted.
void check_shape(const Shape& shape, Piece op);
Ints concrete(const Shape& shape);
Shape to_shape(const Ints& ints);

/// Only a plain 1 broadcasts.
Shape broadcast_shapes(const Shape& a, const Shape& b, Piece op);
bool is_expandable_to(const Shape& shape, const Shape& target, Piece op);

/// Maps a possibly negative dimension into [0, rank). A 0-d tensor accepts 0 and -1.
int64_t wrap_dim(int64_t dim, int64_t rank, Piece op);
/// As wrap_dim, and refuses repeats. Keeps the order.
Ints wrap_dims(const Ints& dims, int64_t rank, Piece op);
/// first, first + 1, ..., last - 1.
Ints range(int64_t first, int64_t last);
Ints inverse_permutation(const Ints& permutation);
/// The same axes behind a new first one, as batching rules need.
Ints shifted(Ints axes);
Shape prepend(const Size& size, Shape shape);

Shape contiguous_strides(const Shape& shape);
/// Dense strides, with the axes of `order` from outermost to innermost.
Shape dense_strides(const Shape& shape, const Ints& order);
/// The axes from outermost to innermost. Ties and broadcast axes keep their place.
Ints stride_order(const Shape& shape, const Shape& strides);
bool is_contiguous(const Shape& shape, const Shape& strides);
/// Whether some order of the axes is contiguous.
bool is_dense(const Shape& shape, const Shape& strides);
/// Whether an axis of several elements has stride zero.
bool is_expanded(const Shape& shape, const Shape& strides);
/// False only if all elements have different addresses.
bool may_overlap_itself(const Shape& shape, const Shape& strides);
/// Strides that show the same elements under `target`, if there are any.
std::optional<Shape> view_strides(const Shape& shape, const Shape& strides, const Shape& target);

}  // namespace taper::detail

// Views of buffers, and arithmetic on them.
#pragma once

#include <optional>
#include <span>

#include "loop_ir/affine_map.h"

namespace taper::detail {

struct View : AffineMap<int64_t> {
  int buffer = -1;
  bool operator==(const View&) const = default;
};

int64_t product(const Ints& sizes);

View whole_view(int buffer, const Ints& shape);
/// `inner`, seen through `outer`, which is a window onto inner's own shape.
View compose(const View& inner, const View& outer);
/// Axis i of the result is the view's axis `axes[i]`, or a broadcast one where that is -1. An axis
/// that is left out stays at position 0.
View rearranged(const View& view, const Ints& axes, const Ints& shape);
View broadcast_view(const View& view, const Ints& shape);
/// Only these axes, in this order.
View restricted(const View& view, const Ints& axes);
/// The inverse of restricted: spreads the view's axes over these axes of `shape`.
View spread(const View& view, const Ints& axes, const Ints& shape);
/// Empty if the axes to merge are not evenly strided.
std::optional<View> reshaped(const View& view, const Ints& shape);
/// The view's axis that runs along all of the buffer's axis and along nothing else, or -1.
int64_t axis_along(const View& view, int64_t base_axis, const Ints& buffer_shape);
/// Whether it shows each element of the buffer once, with at most the axes reordered.
bool is_permutation(const View& view, const Ints& buffer_shape);
/// The axes that any of the views varies along.
Ints varying_axes(std::span<const View> views);
/// How many elements it would have without its broadcast axes.
int64_t varying_count(const View& view);

/// The lowest and highest position that a view reaches along each of its buffer's axes.
struct Box {
  Ints low, high;

  explicit Box(const View& view);
  bool misses(const Box& other) const;
  bool holds(const Box& other) const;
};

}  // namespace taper::detail

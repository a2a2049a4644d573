#include "loop_ir/view.h"

#include <algorithm>

namespace taper::detail {
namespace {

AffineTerms scaled_terms(const View& view, int64_t view_axis, int64_t factor) {
  AffineTerms terms;
  for (const AffineTerm& term : view.terms) {
    if (term.view_axis == view_axis) terms.push_back({0, term.base_axis, term.step * factor});
  }
  return terms;
}

}  // namespace

int64_t product(const Ints& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

View whole_view(int buffer, const Ints& shape) { return {View::identity(shape), buffer}; }

View compose(const View& inner, const View& outer) { return {inner.then(outer), inner.buffer}; }

View rearranged(const View& view, const Ints& axes, const Ints& shape) {
  View result{{view.start, shape, {}}, view.buffer};
  for (int64_t axis = 0; axis < axes.ssize(); ++axis) {
    for (const AffineTerm& term : view.terms) {
      if (term.view_axis == axes[axis]) result.add_term(axis, term.base_axis, term.step);
    }
  }
  return result;
}

View broadcast_view(const View& view, const Ints& shape) {
  if (view.shape == shape) return view;
  return rearranged(view, range(view.shape.ssize() - shape.ssize(), view.shape.ssize()), shape);
}

View restricted(const View& view, const Ints& axes) {
  Ints shape;
  for (const int64_t axis : axes) shape.push_back(view.shape[axis]);
  return rearranged(view, axes, shape);
}

View spread(const View& view, const Ints& axes, const Ints& shape) {
  Ints sources;
  for (int64_t axis = 0; axis < shape.ssize(); ++axis) sources.push_back(axes.index_of(axis));
  return rearranged(view, sources, shape);
}

std::optional<View> reshaped(const View& view, const Ints& shape) {
  View result{{view.start, shape, {}}, view.buffer};
  int64_t next = shape.ssize() - 1;
  for (int64_t axis = view.shape.ssize() - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    // Take old and new axes, innermost first, until they cover the same number of elements.
    const int64_t innermost = axis;
    int64_t old_count = view.shape[axis];
    for (int64_t new_count = 1; new_count != old_count;) {
      if (new_count < old_count) {
        for (const AffineTerm& term : scaled_terms(view, innermost, new_count))
          result.add_term(next, term.base_axis, term.step);
        new_count *= shape[next--];
      } else if (view.shape[--axis] > 1) {
        if (scaled_terms(view, axis, 1) != scaled_terms(view, innermost, old_count))
          return std::nullopt;
        old_count *= view.shape[axis];
      }
    }
  }
  return result;
}

int64_t axis_along(const View& view, int64_t base_axis, const Ints& buffer_shape) {
  int64_t view_axis = -1;
  for (const AffineTerm& term : view.terms) {
    if (term.base_axis != base_axis) continue;
    if (view_axis >= 0 || term.step != 1 || view.shape[term.view_axis] != buffer_shape[base_axis])
      return -1;
    view_axis = term.view_axis;
  }
  for (const AffineTerm& term : view.terms) {
    if (term.view_axis == view_axis && term.base_axis != base_axis) return -1;
  }
  return view_axis;
}

bool is_permutation(const View& view, const Ints& buffer_shape) {
  for (int64_t axis = 0; axis < buffer_shape.ssize(); ++axis) {
    if (buffer_shape[axis] != 1 && axis_along(view, axis, buffer_shape) < 0) return false;
  }
  for (int64_t axis = 0; axis < view.shape.ssize(); ++axis) {
    if (view.shape[axis] != 1 && !view.varies_along(axis)) return false;
  }
  return true;
}

Ints varying_axes(std::span<const View> views) {
  Ints axes;
  for (int64_t axis = 0; axis < views[0].shape.ssize(); ++axis) {
    if (std::any_of(views.begin(), views.end(),
                    [&](const View& view) { return view.varies_along(axis); }))
      axes.push_back(axis);
  }
  return axes;
}

int64_t varying_count(const View& view) {
  int64_t count = 1;
  for (const int64_t axis : varying_axes({&view, 1})) count *= view.shape[axis];
  return count;
}

Box::Box(const View& view) : low(view.start), high(view.start) {
  for (const AffineTerm& term : view.terms) {
    (term.step < 0 ? low : high)[term.base_axis] += term.step * (view.shape[term.view_axis] - 1);
  }
}

bool Box::misses(const Box& other) const {
  for (std::size_t axis = 0; axis < low.size(); ++axis) {
    if (high[axis] < other.low[axis] || other.high[axis] < low[axis]) return true;
  }
  return false;
}

bool Box::holds(const Box& other) const {
  for (std::size_t axis = 0; axis < low.size(); ++axis) {
    if (other.low[axis] < low[axis] || high[axis] < other.high[axis]) return false;
  }
  return true;
}

}  // namespace taper::detail

// Any window, from those that take a strided range along each axis of their base.
//
// Where several axes of the view move along one axis of the base, that axis is split in two if they
// do not overlap. If they do, as a pool's windows may, the shortest of them is unrolled. What is
// left, such as a diagonal, becomes a gather or a scatter.
#include <algorithm>

#include "export/decompose/rules.h"
#include "primitives/index.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;

constexpr int64_t kMaxUnrolled = 16;

Window with_terms(Shape start, Shape shape, const AffineTerms& terms) {
  Window window{std::move(start), std::move(shape), {}};
  for (const AffineTerm& term : terms) window.add_term(term.view_axis, term.base_axis, term.step);
  return window;
}

// The terms of the first axis of the base that has several.
AffineTerms crowded_terms(const Window& window) {
  const AffineTerms all = moving_terms(window);
  for (int64_t axis = 0; axis < window.start.ssize(); ++axis) {
    AffineTerms found;
    for (const AffineTerm& term : all) {
      if (term.base_axis == axis) found.push_back(term);
    }
    if (found.size() > 1) return found;
  }
  return {};
}

// One axis of the base, from `first` on, seen as rows.
struct Split {
  Value of(const Value& base) const {
    const int64_t missing = std::max<int64_t>(first + rows * width - base.size(axis).concrete(), 0);
    Shape shape = base.shape();
    shape[axis] = width;
    shape.insert_at(axis, rows);
    return reshape(narrow(pad(base, axis, 0, missing), axis, first, rows * width), shape);
  }
  Value put_back(const Value& base, const Value& split) const {
    Window part = Window::identity(base.shape());
    part.shape[axis] = rows * width;
    const Value joined = reshape(split, part.shape);
    part.start[axis] = first;
    part.shape[axis] = Size::min(rows * width, base.size(axis) - first);
    return update_slice(base, part, narrow(joined, axis, 0, part.shape[axis]));
  }

  int64_t axis, first, rows, width;
  Window window;
};

std::optional<Split> split_for(const Window& window, const AffineTerms& crowded,
                               const Shape& base) {
  const auto stride = [](const AffineTerm& term) { return std::abs(term.step); };
  const AffineTerm outer = *std::ranges::max_element(crowded, {}, stride);
  const int64_t axis = outer.base_axis, width = stride(outer);
  const auto reach = [&](const AffineTerm& term) {
    return (window.shape[term.view_axis].concrete() - 1) * term.step;
  };
  int64_t low = 0, high = 0;
  for (const AffineTerm& term : crowded) {
    if (term != outer) (term.step < 0 ? low : high) += reach(term);
  }
  if (high - low >= width) return std::nullopt;
  const int64_t start = window.start[axis].concrete(), size = base[axis].concrete();
  const int64_t lowest = start + low + std::min<int64_t>(reach(outer), 0);
  const bool is_aligned = size % width == 0 && lowest % width + high - low < width;
  Split split{axis, is_aligned ? 0 : lowest,
              is_aligned ? size / width : window.shape[outer.view_axis].concrete(), width};
  Shape starts = window.start;
  starts[axis] = (start - split.first) % width;
  starts.insert_at(axis, (start - split.first) / width);
  AffineTerms terms;
  for (AffineTerm term : moving_terms(window)) {
    if (term == outer) {
      term.step /= width;
    } else if (term.base_axis >= axis) {
      ++term.base_axis;
    }
    terms.push_back(term);
  }
  split.window = with_terms(starts, window.shape, terms);
  return split;
}

// The axis of the view to unroll, or -1.
int64_t shortest_axis(const Window& window, const AffineTerms& crowded) {
  if (crowded.empty()) return -1;
  const auto length = [&](const AffineTerm& term) {
    return window.shape[term.view_axis].concrete();
  };
  const AffineTerm shortest = *std::ranges::min_element(crowded, {}, length);
  return length(shortest) <= kMaxUnrolled ? shortest.view_axis : -1;
}

Window at_position(Window window, int64_t axis, int64_t position) {
  for (const AffineTerm& term : window.terms) {
    if (term.view_axis == axis) window.start[term.base_axis] += position * term.step;
  }
  window.shape[axis] = 1;
  return window;
}

Value take(const Value& x, const Window& window) {
  const AffineTerms crowded = crowded_terms(window);
  if (const auto split = crowded.empty() ? std::nullopt : split_for(window, crowded, x.shape()))
    return slice(split->of(x), split->window);
  if (const int64_t axis = shortest_axis(window, crowded); axis >= 0) {
    Values parts;
    for (int64_t i = 0; i < window.shape[axis]; ++i)
      parts.push_back(slice(x, at_position(window, axis, i)));
    return concat(parts, axis);
  }
  return take_places(x, places_in(window, x.shape()));
}

Value put(Value base, const Value& part, Window window, bool adds) {
  const auto update = adds ? add_to_slice : update_slice;
  for (int64_t axis = 0; axis < part.rank(); ++axis) {
    if (part.size(axis).is(1) || window.varies_along(axis)) continue;
    return update(base, at_position(window, axis, 0), sum(part, {axis}, true));
  }
  const AffineTerms crowded = crowded_terms(window);
  if (const auto split = crowded.empty() ? std::nullopt : split_for(window, crowded, base.shape()))
    return split->put_back(base, update(split->of(base), split->window, part));
  if (const int64_t axis = shortest_axis(window, crowded); axis >= 0) {
    for (int64_t i = 0; i < window.shape[axis]; ++i)
      base = update(base, at_position(window, axis, i), narrow(part, axis, i, 1));
    return base;
  }
  return put_places(base, part, places_in(window, base.shape()), adds);
}

}  // namespace

AffineTerms moving_terms(const Window& window) {
  AffineTerms terms;
  for (const AffineTerm& term : window.terms) {
    if (!window.shape[term.view_axis].is(1) && term.step != 0) terms.push_back(term);
  }
  std::ranges::stable_sort(terms, {}, &AffineTerm::view_axis);
  return terms;
}

bool takes_ranges(const Window& window) {
  Ints view_axes, base_axes;
  for (const AffineTerm& term : moving_terms(window)) {
    if (view_axes.contains(term.view_axis) || base_axes.contains(term.base_axis)) return false;
    view_axes.push_back(term.view_axis), base_axes.push_back(term.base_axis);
  }
  return true;
}

Value places_in(const Window& window, const Shape& base) {
  const Shape strides = contiguous_strides(base), steps = window.strides(strides);
  Value places = size_value(window.offset(strides), int64, Device());
  for (int64_t axis = 0; axis < steps.ssize(); ++axis) {
    places = places + iota_along(window.shape[axis], axis, steps.ssize(), Device()) *
                          size_value(steps[axis], int64, Device());
  }
  return places;
}

Value take_places(const Value& x, const Value& places) {
  const Value taken = take_along(reshape(x, {x.numel()}), reshape(places, {places.numel()}), 0);
  return reshape(taken, places.shape());
}

Value put_places(const Value& base, const Value& part, const Value& places, bool adds) {
  const Value index = reshape(places, {places.numel()});
  return reshape(scatter(reshape(base, {base.numel()}), reshape(part, index.shape()), {&index, 1},
                         {0}, adds ? Combine::kSum : Combine::kAssign, adds ? 0 : kUniqueIndices),
                 base.shape());
}

Values decompose_window(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive == &kSlice) return {take(inputs[0], attrs.as<Window>())};
  if (&primitive != &kUpdateSlice) return {};
  const auto& [window, adds] = attrs.as<UpdateAttrs>();
  return {put(inputs[0], inputs[1], window, adds)};
}

}  // namespace taper::detail::exporting

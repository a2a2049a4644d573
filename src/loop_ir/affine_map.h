// An affine map from the indices of a view to those of its base. Slices, selections, diagonals,
// sliding windows, reversals, transposes and broadcasts are all of this form:
//
//   base_index[a] = start[a] + the sum, over the terms with base_axis a, of step * index[view_axis]
//
// So x[2, 1::3] has start {2, 1} and the one term {view_axis 0, base_axis 1, step 3}. An axis of
// the view without terms is broadcast. Whoever builds a map keeps it within bounds.
#pragma once

#include "core/attrs.h"

namespace taper::detail {

/// `Extent` is Size in a graph, where it may be symbolic, and int64_t in the loop IR.
template <class Extent>
struct AffineMap {
  using Extents = SmallVector<Extent, 6>;

  Extents start, shape;
  /// Sorted by the view's axis and then the base's, if they were added by add_term.
  AffineTerms terms;

  static AffineMap identity(const Extents& shape) {
    AffineMap map{Extents(shape.size(), 0), shape, {}};
    for (int64_t axis = 0; axis < shape.ssize(); ++axis) map.add_term(axis, axis, 1);
    return map;
  }

  /// Makes the view's axis move `step` further along the base's. The loop IR keeps no term for an
  /// axis of size 1, so that equal views compare equal. A graph does, because it decides a stride.
  void add_term(int64_t view_axis, int64_t base_axis, int64_t step) {
    if constexpr (std::is_integral_v<Extent>) {
      if (shape[view_axis] <= 1 || step == 0) return;
    }
    const auto precedes = [&](const AffineTerm& term) {
      return term.view_axis != view_axis ? term.view_axis < view_axis : term.base_axis < base_axis;
    };
    std::size_t at = 0;
    while (at < terms.size() && precedes(terms[at])) ++at;
    if (at == terms.size() || terms[at].view_axis != view_axis ||
        terms[at].base_axis != base_axis) {
      terms.insert_at(at, {view_axis, base_axis, step});
    } else if ((terms[at].step += step) == 0) {
      terms.erase_at(at);
    }
  }

  /// Adds a last axis to the view, which runs along one axis of the base.
  void add_axis(Extent length, int64_t base_axis, int64_t step = 1) {
    shape.push_back(std::move(length));
    add_term(shape.ssize() - 1, base_axis, step);
  }

  /// This map seen through `outer`, whose base is this one's view.
  AffineMap then(const AffineMap& outer) const {
    AffineMap both{start, outer.shape, {}};
    for (const AffineTerm& near : terms) {
      both.start[near.base_axis] += outer.start[near.view_axis] * near.step;
      for (const AffineTerm& far : outer.terms) {
        if (far.base_axis == near.view_axis)
          both.add_term(far.view_axis, near.base_axis, near.step * far.step);
      }
    }
    return both;
  }

  bool varies_along(int64_t axis) const {
    for (const AffineTerm& term : terms) {
      if (term.view_axis == axis) return true;
    }
    return false;
  }

  /// The view's strides and offset in elements, given the base's strides.
  Extents strides(const Extents& base_strides) const {
    Extents result(shape.size(), 0);
    for (const AffineTerm& term : terms)
      result[term.view_axis] += base_strides[term.base_axis] * term.step;
    return result;
  }
  Extent offset(const Extents& base_strides) const {
    Extent result = 0;
    for (std::size_t axis = 0; axis < start.size(); ++axis)
      result += start[axis] * base_strides[axis];
    return result;
  }

  bool operator==(const AffineMap&) const = default;
  void fields(FieldVisitor& visit) requires std::is_same_v<Extent, Size> {
    visit("start", start), visit("shape", shape), visit("terms", terms);
  }
  /// As in "[2, i0, 1 + 3*i1]".
  std::string describe() const {
    std::string result;
    for (int64_t axis = 0; axis < start.ssize(); ++axis) {
      std::string index = Size(start[axis]).is(0) ? "" : text(start[axis]);
      for (const AffineTerm& term : terms) {
        if (term.base_axis != axis) continue;
        index += text(index.empty() ? "" : " + ", term.step == 1 ? "" : text(term.step, "*"), "i",
                      term.view_axis);
      }
      result += text(axis > 0 ? ", " : "", index.empty() ? "0" : index);
    }
    return text("[", result, "]");
  }
};

}  // namespace taper::detail

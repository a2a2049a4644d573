// Reading and updating a regular part of a value: slices, selections, diagonals, sliding windows
// and reversals are all one primitive.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// An affine map from an index into the window to an index into the whole.
///
/// The position along whole axis `a` is `start[a]` plus, for each walk with `whole == a`, `step`
/// times the position along window axis `part`. Whoever builds one keeps it within bounds.
struct Window {
  struct Walk {
    int64_t part, whole, step;
  };

  Shape start;
  Shape shape;
  SmallVector<Walk, 6> terms;

  /// The window onto everything.
  static Window all_of(const Shape& shape);
  /// Adds a window axis that walks one axis of the whole.
  void add_axis(Size length, int64_t whole, int64_t step = 1);
  /// False only if each element of the whole is in the window at most once.
  bool may_repeat() const;
  /// Where the window's elements are, given where the whole's are.
  Layout apply(const Layout& whole) const;

  Attrs to_attrs() const;
  static Window from_attrs(const Attrs& attrs);
};

/// A view of a Window.
extern const Primitive& kSlice;
/// Input 0, with input 1 assigned to a Window or, if `option` is 1, added to it. Input 1 has the
/// window's shape. Only addition may use a window that repeats. A backend fills the output from
/// input 0 unless the two are the same view, which they are when the buffer was donated.
extern const Primitive& kUpdateSlice;

Value slice(const Value& x, const Window& window);
Value narrow(const Value& x, int64_t axis, const Size& start, const Size& length, int64_t step = 1);
Value select(const Value& x, int64_t axis, const Size& index);
/// A view, with negative strides.
Value reverse(const Value& x, const Ints& axes);
/// A view of the main diagonal of the last two axes.
Value diagonal(const Value& x);
Value update_slice(const Value& base, const Window& window, const Value& update);
Value add_to_slice(const Value& base, const Window& window, const Value& update);
/// Surrounds `x` with zeros along one axis.
Value pad(const Value& x, int64_t axis, const Size& before, const Size& after);

}  // namespace taper::detail::prim

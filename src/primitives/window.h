// Reading and updating a regular part of a value: slices, selections, diagonals, sliding windows
// and reversals are all one primitive.
#pragma once

#include "loop_ir/affine_map.h"
#include "primitives/families.h"

namespace taper::detail::prim {

using Window = AffineMap<Size>;

/// False only if each element of the base is in the window at most once.
bool may_repeat(const Window& window);
/// Where the window's elements are, given where the base's are.
Layout layout_through(const Window& window, const Layout& base);
/// The same window onto each example of a batch.
Window batched(Window window, const Size& size);

struct UpdateAttrs {
  Window window;
  bool adds = false;
  void fields(FieldVisitor& visit) { window.fields(visit), visit("adds", adds); }
  std::string describe() const { return window.describe() + (adds ? ", adds" : ""); }
};

/// Takes a Window, and gives that view.
extern const Primitive& kSlice;
/// Input 0, with input 1 assigned or added to a window, as UpdateAttrs say. Input 1 has the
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

// How a view derives from its base, and how a write to the view becomes an update of the base.
#pragma once

#include <functional>

#include "core/primitive.h"

namespace taper::detail {

/// One view primitive (reshape, permute, broadcast, slice, bitcast or stop_gradient), a gather (see
/// select_attrs) or a call (see function_step), applied to the result of `parent`, or to the base
/// if that is null.
class ViewStep final : public ChainedObject {
 public:
  ViewStep(Ref<const ViewStep> earlier, const Primitive& primitive, Attrs attrs);

  const Ref<const ViewStep> parent;
  const Primitive& primitive;
  const Attrs attrs;
  /// Whether this step or an earlier one may copy: a gather, a call, or one with truths_attrs.
  const bool is_gathered;
  /// Whether this step and the earlier ones change nothing but the layout.
  const bool is_layout_only;
};

/// The steps in the order in which they apply.
SmallVector<const ViewStep*, 4> steps_from_base(const ViewStep* last);
/// For a gather step that stands for `x[i]` where the 0-d int64 `i` cannot be read: it removes each
/// of `axes`, at the position that its index has now.
Attrs select_attrs(Ints axes, Inputs indices);
Value gather_selected(const Value& whole, const Attrs& attrs);

/// For a bitcast step from bytes to bools that copies them, so that a graph sees only 0 and 1.
Attrs truths_attrs();
bool is_truths(const Attrs& attrs);

/// A copy of `elements` that has the derivative of `history`.
Value detached_write(const Value& history, const Value& elements);

/// A stop_gradient step whose result can gain a history of its own when it is written to.
Ref<const ViewStep> detaching_step(Ref<const ViewStep> parent);

/// The last step to a view that a Function returned. The view's first value has the Function's
/// derivative, which cannot be derived again: once the base is written to, its derivative raises.
/// A write to the whole view carries that derivative into the base, and ends this.
Ref<const ViewStep> function_step(Ref<const ViewStep> parent, std::string function);
/// A step that keeps the elements and changes only their derivatives. `undo` gives the value
/// before the step, from its old one and from what was written after the step.
Ref<const ViewStep> rewrapping_step(
    Ref<const ViewStep> parent, std::function<Value(const Value&)> apply,
    std::function<Value(const Value& whole, const Value& part)> undo);
/// The name of the Function whose derivative the view at this step stands for, or null.
const std::string* function_at(const ViewStep& step);

/// The chain with one more step. A slice takes in the steps that follow it where it can, so that a
/// loop that keeps taking a view of its last view does not grow one chain for ever.
Ref<const ViewStep> followed_by(Ref<const ViewStep> last, const Primitive& primitive, Attrs attrs);

/// What one step gives.
Value apply_view(const Primitive& primitive, const Attrs& attrs, const Value& whole);
/// `last` may be null, for the base itself.
Value derive_view(const ViewStep* last, const Value& base);

/// The base with the view's elements replaced. It is pure, unless the base is donated. The result
/// may alias the replacement, and may have other strides than the base.
Value replace_view(const ViewStep* last, const Value& base, const Value& replacement);
/// As replace_view, with a replacement that is made from the view's present value.
Value update_view(const ViewStep* last, const Value& base,
                  const std::function<Value(const Value&)>& update);

}  // namespace taper::detail

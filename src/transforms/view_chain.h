// How a view derives from its base, and how a write to the view becomes an update of the base.
#pragma once

#include <functional>

#include "core/primitive.h"

namespace taper::detail {

/// One view primitive (reshape, permute, broadcast, slice, bitcast or stop_gradient), applied to
/// the result of `parent`, or to the base if that is null.
class ViewStep final : public ChainedObject {
 public:
  ViewStep(Ref<const ViewStep> parent, const Primitive& primitive, Attrs attrs)
      : parent(std::move(parent)), primitive(primitive), attrs(std::move(attrs)) {}

  const Ref<const ViewStep> parent;
  const Primitive& primitive;
  const Attrs attrs;
};

/// A copy of `elements` that has the derivative of `history`.
Value detached_write(const Value& history, const Value& elements);

/// A stop_gradient step whose result can gain a history of its own when it is written to.
Ref<const ViewStep> detaching_step(Ref<const ViewStep> parent);

/// `last` may be null, for the base itself.
Value derive_view(const ViewStep* last, const Value& base);

/// The base with the view's elements replaced. It is pure, unless the base is donated. The result
/// may alias the replacement, and may have other strides than the base.
Value replace_view(const ViewStep* last, const Value& base, const Value& replacement);
/// As replace_view, with a replacement that is made from the view's present value.
Value update_view(const ViewStep* last, const Value& base,
                  const std::function<Value(const Value&)>& update);

}  // namespace taper::detail

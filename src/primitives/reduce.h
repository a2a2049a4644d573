// Reductions. The output is contiguous.
#pragma once

#include <optional>

#include "loop_ir/op.h"
#include "primitives/families.h"

namespace taper::detail::prim {

struct ReduceAttrs {
  /// In rising order.
  Ints axes;
  /// Whether they stay, with size 1.
  bool keepdim = false;
  void fields(FieldVisitor& visit) { visit("axes", axes), visit("keepdim", keepdim); }
};

/// These keep the dtype. 16-bit floats accumulate in float32. On bool, max is any and min is all.
extern const Primitive& kSum;
extern const Primitive& kMax;
extern const Primitive& kMin;
/// Along one axis, as int64: the first extreme element, with NaN beyond every number.
extern const Primitive& kArgMax;
extern const Primitive& kArgMin;

/// The rules that reductions share.
void infer_reduction(const Value& x, const Attrs& attrs, DType dtype, OutputSpecs& outputs);
/// A reduction's output or cotangent, with the reduced axes back at size 1.
Value with_reduced_axes(const Value& reduced, const Attrs& attrs);

/// With no axes, these return `x` itself.
Value reduce(const Primitive& reduction, const Value& x, Ints axes, bool keep = false);
inline Value sum(const Value& x, Ints axes, bool keep = false) {
  return reduce(kSum, x, std::move(axes), keep);
}
/// Sums the axes along which `shape` was broadcast to make `x`.
Value sum_to(const Value& x, const Shape& shape);

}  // namespace taper::detail::prim

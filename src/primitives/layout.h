// Primitives that move or relabel elements. The helpers skip a primitive that would do nothing.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// `sizes` is the new shape. A view if the strides allow, else a contiguous copy.
extern const Primitive& kReshape;
/// A view. Output axis i is input axis `ints[i]`.
extern const Primitive& kPermute;
/// A view with the shape `sizes`.
extern const Primitive& kBroadcast;
/// A view of the same bytes as `dtype`. Between a complex type and its parts, a last axis of size
/// 2 comes or goes. Otherwise the two types have the same width, and there is no derivative.
extern const Primitive& kBitcast;
/// A view that carries no derivative.
extern const Primitive& kStopGradient;
/// A dense copy, with the axes `ints` from outermost to innermost; if empty, in the input's order.
extern const Primitive& kCopy;
/// A contiguous copy on `device`.
extern const Primitive& kTransfer;
/// The inputs, joined along the axis `ints[0]`.
extern const Primitive& kConcat;
/// Stores input 1 into the memory of input 0, which has the same type. It has no outputs. Only the
/// Tensor handle uses it, below all transforms.
extern const Primitive& kWrite;

Value reshape(const Value& x, Shape shape);
Value unsqueeze(const Value& x, int64_t axis);
Value squeeze(const Value& x, int64_t axis);
Value permute(const Value& x, Ints axes);
Value move_axis(const Value& x, int64_t from, int64_t to);
/// Swaps the last two axes.
Value matrix_transpose(const Value& x);
Value broadcast(const Value& x, Shape shape);
Value bitcast(const Value& x, DType dtype);
Value stop_gradient(const Value& x);
Value copy(const Value& x, Ints order = {});
Value contiguous(const Value& x);
Value transfer(const Value& x, Device device);
Value concat(Inputs inputs, int64_t axis);
/// Both must be plain. They may overlap. Bumps the target's version.
void write(const Value& target, const Value& source);

}  // namespace taper::detail::prim

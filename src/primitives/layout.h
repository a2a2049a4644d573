// Primitives that move or relabel elements. The helpers skip a primitive that would do nothing.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// Takes ShapeAttrs. A view if the strides allow, else a contiguous copy.
extern const Primitive& kReshape;
/// Takes AxesAttrs. A view, whose axis i is input axis `axes[i]`.
extern const Primitive& kPermute;
/// Takes ShapeAttrs. A view.
extern const Primitive& kBroadcast;
/// Takes DTypeAttrs. A view of the same bytes. Between a complex type and its parts, a last axis of
/// size 2 comes or goes. Otherwise the two types have the same width, and there is no derivative.
extern const Primitive& kBitcast;
/// A view that carries no derivative.
extern const Primitive& kStopGradient;
/// A dense copy, in the input's order or, with AxesAttrs, with those from outermost to innermost.
extern const Primitive& kCopy;
/// Takes DeviceAttrs, or none for the CPU. A contiguous copy there.
extern const Primitive& kTransfer;
/// Takes AxisAttrs. The inputs, joined along that axis.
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

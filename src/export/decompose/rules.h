// The decompositions. Each gives no values for a primitive that it has no rule for. A result may be
// in a wider dtype than the primitive's, and need only broadcast to its shape. A rule may use
// primitives that have rules of their own.
#pragma once

#include <limits>

#include "control/control.h"
#include "primitives/linalg/matrix.h"

namespace taper::detail::exporting {

Values decompose_elementwise(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
Values decompose_special(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
Values decompose_array(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
Values decompose_random(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
Values decompose_factorisation(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
Values decompose_spectral(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
/// It needs plain sizes, and leaves only windows that `takes_ranges`.
Values decompose_window(const Primitive& primitive, Inputs inputs, const Attrs& attrs);

/// The terms of the view's axes that are longer than 1, in the order of those.
AffineTerms moving_terms(const prim::Window& window);
/// Whether each of those joins an axis of the view to an axis of the base, and none is in two.
bool takes_ranges(const prim::Window& window);
/// Where each element of a window is among those of its base, in row-major order.
Value places_in(const prim::Window& window, const Shape& base);
Value take_places(const Value& x, const Value& places);
/// Unless it `adds`, the places must differ.
Value put_places(const Value& base, const Value& part, const Value& places, bool adds);

/// The lowest or the highest number of a real dtype.
Scalar extreme_of(DType dtype, bool is_lowest);

/// exp(x^2) erfc(x), in float64.
Value erfcx(const Value& x);

// A loop's step reads only its arguments: the state, and the values that stay fixed.

/// The state after a step for each of 0, 1, ..., count - 1.
Values repeat(const Size& count, Values state, Values fixed,
              const std::function<Values(const Value& i, Inputs state, Inputs fixed)>& step);
/// Takes steps while any element of `goes_on(state, fixed)` is true.
Values repeat_while(Values state, Values fixed,
                    const std::function<Value(Inputs state, Inputs fixed)>& goes_on,
                    const std::function<Values(Inputs state, Inputs fixed)>& step);

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline Value abs(const Value& x) { return prim::apply(Op::kAbs, x); }
inline Value below(const Value& x, double limit) { return prim::lt(x, prim::constant(limit, x)); }
inline Value above(const Value& x, double limit) { return prim::lt(prim::constant(limit, x), x); }
inline Value choose(const Value& condition, const Value& a, const Value& b) {
  return prim::where(condition, a, b);
}
inline Value choose(const Value& condition, double a, const Value& b) {
  return prim::where(condition, prim::constant(a, b), b);
}
inline Value choose(const Value& condition, const Value& a, double b) {
  return prim::where(condition, a, prim::constant(b, a));
}
/// 1 or -1, with the dtype of `like`.
inline Value sign_if(const Value& is_negative, const Value& like) {
  return choose(is_negative, -1, prim::constant(1, like));
}
inline Value filled(const Value& like, double number) {
  return prim::broadcast(prim::full({{}, like.dtype(), like.device()}, number), like.shape());
}
/// The positions along an axis of `like`, which may count from the end.
inline Value positions(const Value& like, int64_t axis) {
  return prim::iota_along(like.size(axis), axis < 0 ? axis + like.rank() : axis, like.rank(),
                          Device());
}

}  // namespace taper::detail::exporting

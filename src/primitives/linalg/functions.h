// The determinant and the exponential of square matrices.
#pragma once

#include "primitives/linalg/matrix.h"

namespace taper::detail::prim {

/// (a) -> the determinant.
extern const Primitive& kDet;
/// (a) -> the determinant's sign or phase, and the logarithm of its magnitude.
extern const Primitive& kSlogdet;
/// (a, directions...) -> the matrix of cofactors, differentiated along each direction. It is the
/// determinant's gradient, and its own derivative, so every order is right at singular matrices.
extern const Primitive& kCofactors;
/// (a) -> exp(a).
extern const Primitive& kMatrixExp;

}  // namespace taper::detail::prim

// Elementary functions. Integers and bools become the default floating-point dtype.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The absolute value, or the modulus of a complex number. An integer stays one.
Tensor abs(const Tensor& x);
/// The square root.
Tensor sqrt(const Tensor& x);
/// e to the power x.
Tensor exp(const Tensor& x);
/// 2 to the power x.
Tensor exp2(const Tensor& x);
/// exp(x) - 1, accurate near zero.
Tensor expm1(const Tensor& x);
/// The natural logarithm.
Tensor log(const Tensor& x);
/// The logarithm to base 2, exact at its powers.
Tensor log2(const Tensor& x);
/// The logarithm to base 10, exact at its powers.
Tensor log10(const Tensor& x);
/// log(1 + x), accurate near zero.
Tensor log1p(const Tensor& x);
/// The sine.
Tensor sin(const Tensor& x);
/// The cosine.
Tensor cos(const Tensor& x);
/// The tangent.
Tensor tan(const Tensor& x);
/// The inverse sine.
Tensor asin(const Tensor& x);
/// The inverse cosine.
Tensor acos(const Tensor& x);
/// The inverse tangent.
Tensor atan(const Tensor& x);
/// The hyperbolic sine.
Tensor sinh(const Tensor& x);
/// The hyperbolic cosine.
Tensor cosh(const Tensor& x);
/// The hyperbolic tangent.
Tensor tanh(const Tensor& x);
/// The inverse hyperbolic sine.
Tensor asinh(const Tensor& x);
/// The inverse hyperbolic cosine.
Tensor acosh(const Tensor& x);
/// The inverse hyperbolic tangent.
Tensor atanh(const Tensor& x);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// The error function.
Tensor erf(const Tensor& x);
/// 1 - erf(x), accurate for large x.
Tensor erfc(const Tensor& x);

}  // namespace taper

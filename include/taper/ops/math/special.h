// Special functions. Those of real numbers are differentiable in every real argument.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The greatest common divisor of integers.
Tensor gcd(const Tensor& a, const Tensor& b);
/// The least common multiple of integers.
Tensor lcm(const Tensor& a, const Tensor& b);
/// log |Gamma(x)|.
Tensor lgamma(const Tensor& x);
/// The derivative of lgamma.
Tensor digamma(const Tensor& x);
/// The n-th derivative of digamma.
Tensor polygamma(int64_t n, const Tensor& x);
/// The logarithm of the multivariate gamma function in p dimensions.
Tensor mvlgamma(const Tensor& x, int64_t p);
/// The regularised lower incomplete gamma function: the gamma distribution function of shape a.
Tensor igamma(const Tensor& a, const Tensor& x);
/// 1 - igamma(a, x), accurate in the tail.
Tensor igammac(const Tensor& a, const Tensor& x);
/// The inverse of erf.
Tensor erfinv(const Tensor& x);
/// The modified Bessel function of the first kind and order 0.
Tensor i0(const Tensor& x);

namespace special {

/// -x log(x), which is 0 at 0 and -inf below.
Tensor entr(const Tensor& x);
/// exp(x^2) erfc(x), without overflow.
Tensor erfcx(const Tensor& x);
/// The standard normal distribution function.
Tensor ndtr(const Tensor& x);
/// The logarithm of ndtr, without underflow.
Tensor log_ndtr(const Tensor& x);
/// The inverse of ndtr.
Tensor ndtri(const Tensor& x);
/// exp(-|x|) i0(x).
Tensor i0e(const Tensor& x);
/// The modified Bessel function of the first kind and order 1.
Tensor i1(const Tensor& x);
/// exp(-|x|) i1(x).
Tensor i1e(const Tensor& x);
/// The Bessel function of the first kind and order 0.
Tensor bessel_j0(const Tensor& x);
/// The Bessel function of the first kind and order 1.
Tensor bessel_j1(const Tensor& x);
/// The Bessel function of the second kind and order 0.
Tensor bessel_y0(const Tensor& x);
/// The Bessel function of the second kind and order 1.
Tensor bessel_y1(const Tensor& x);
/// The modified Bessel function of the second kind and order 0.
Tensor modified_bessel_k0(const Tensor& x);
/// The modified Bessel function of the second kind and order 1.
Tensor modified_bessel_k1(const Tensor& x);
/// exp(x) modified_bessel_k0(x).
Tensor scaled_modified_bessel_k0(const Tensor& x);
/// exp(x) modified_bessel_k1(x).
Tensor scaled_modified_bessel_k1(const Tensor& x);
/// sin(x) / x.
Tensor spherical_bessel_j0(const Tensor& x);
/// The Airy function Ai.
Tensor airy_ai(const Tensor& x);
/// x * log1p(y), and 0 where x is 0.
Tensor xlog1py(const Operand& x, const Operand& y);
/// The Hurwitz zeta function: the sum of (q + k)^-s over k = 0, 1, ...
Tensor zeta(const Operand& s, const Operand& q);

/// The Chebyshev polynomial of the first kind and degree n.
Tensor chebyshev_polynomial_t(const Operand& x, const Operand& n);
/// The Chebyshev polynomial of the second kind and degree n.
Tensor chebyshev_polynomial_u(const Operand& x, const Operand& n);
/// The Chebyshev polynomial of the third kind and degree n.
Tensor chebyshev_polynomial_v(const Operand& x, const Operand& n);
/// The Chebyshev polynomial of the fourth kind and degree n.
Tensor chebyshev_polynomial_w(const Operand& x, const Operand& n);
/// The physicists' Hermite polynomial of degree n.
Tensor hermite_polynomial_h(const Operand& x, const Operand& n);
/// The probabilists' Hermite polynomial of degree n.
Tensor hermite_polynomial_he(const Operand& x, const Operand& n);
/// The Laguerre polynomial of degree n.
Tensor laguerre_polynomial_l(const Operand& x, const Operand& n);
/// The Legendre polynomial of degree n.
Tensor legendre_polynomial_p(const Operand& x, const Operand& n);
/// chebyshev_polynomial_t at 2x - 1.
Tensor shifted_chebyshev_polynomial_t(const Operand& x, const Operand& n);
/// chebyshev_polynomial_u at 2x - 1.
Tensor shifted_chebyshev_polynomial_u(const Operand& x, const Operand& n);
/// chebyshev_polynomial_v at 2x - 1.
Tensor shifted_chebyshev_polynomial_v(const Operand& x, const Operand& n);
/// chebyshev_polynomial_w at 2x - 1.
Tensor shifted_chebyshev_polynomial_w(const Operand& x, const Operand& n);

}  // namespace special
}  // namespace taper

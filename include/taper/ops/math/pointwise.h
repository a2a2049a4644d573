// Rounding, clamping, complex numbers and the other functions of single elements.
#pragma once

#include <utility>

#include "taper/tensor/tensor.h"

namespace taper {

/// Rounds down.
Tensor floor(const Tensor& x);
/// Rounds up.
Tensor ceil(const Tensor& x);
/// Rounds to `decimals` places, and halves to the even neighbour.
Tensor round(const Tensor& x, int64_t decimals = 0);
/// Rounds towards zero.
Tensor trunc(const Tensor& x);
/// x - trunc(x).
Tensor frac(const Tensor& x);
/// -1, 0 or 1.
Tensor sign(const Tensor& x);
/// x / |x|, and 0 at 0. It is sign for complex numbers too.
Tensor sgn(const Tensor& x);
/// The magnitude of `a` with the sign of `b`.
Tensor copysign(const Operand& a, const Operand& b);
/// 0 below zero, `values` at zero, and 1 above.
Tensor heaviside(const Tensor& x, const Tensor& values);
/// The next representable number after `a` in the direction of `b`.
Tensor nextafter(const Tensor& a, const Tensor& b);

/// min(max(x, min), max). At least one bound must be given.
Tensor clamp(const Tensor& x, const std::optional<Operand>& min,
             const std::optional<Operand>& max = {});
/// clamp with only a lower bound.
Tensor clamp_min(const Tensor& x, const Operand& min);
/// clamp with only an upper bound.
Tensor clamp_max(const Tensor& x, const Operand& max);
/// The larger of the two, ignoring a NaN.
Tensor fmax(const Tensor& a, const Tensor& b);
/// The smaller of the two, ignoring a NaN.
Tensor fmin(const Tensor& a, const Tensor& b);
/// Replaces NaN and the infinities, by default with 0 and the dtype's extremes.
Tensor nan_to_num(const Tensor& x, std::optional<double> nan = {},
                  std::optional<double> posinf = {}, std::optional<double> neginf = {});
/// `value` where the mask holds, and x elsewhere.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);
/// A tensor like x whose elements are all `value`.
Tensor fill(const Tensor& x, const Operand& value);

/// The tensor itself.
Tensor positive(const Tensor& x);
/// 1 / x.
Tensor reciprocal(const Tensor& x);
/// 1 / sqrt(x).
Tensor rsqrt(const Tensor& x);
/// x + value * a * b.
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Operand& value = 1);
/// x + value * a / b.
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Operand& value = 1);
/// start + weight * (end - start), exact at both ends.
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight);
/// pow in double precision.
Tensor float_power(const Operand& base, const Operand& exponent);
/// x * 2^exponent.
Tensor ldexp(const Tensor& x, const Tensor& exponent);
/// A mantissa of magnitude in [0.5, 1) and an int32 exponent, of which x is the ldexp.
std::pair<Tensor, Tensor> frexp(const Tensor& x);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(const Tensor& a, const Tensor& b);
/// log2(2^a + 2^b), without overflow.
Tensor logaddexp2(const Tensor& a, const Tensor& b);
/// x * log(y), and 0 where x is 0.
Tensor xlogy(const Operand& x, const Operand& y);
/// log(x / (1 - x)), after clamping x to [eps, 1 - eps] if that is given.
Tensor logit(const Tensor& x, std::optional<double> eps = {});

/// The angle of the point (x, y), in [-pi, pi].
Tensor atan2(const Tensor& y, const Tensor& x);
/// sqrt(a^2 + b^2), without overflow.
Tensor hypot(const Tensor& a, const Tensor& b);
/// Degrees to radians.
Tensor deg2rad(const Tensor& x);
/// Radians to degrees.
Tensor rad2deg(const Tensor& x);
/// sin(pi x) / (pi x), and 1 at 0.
Tensor sinc(const Tensor& x);

/// The complex tensor with these parts.
Tensor complex(const Tensor& real, const Tensor& imag);
/// The complex tensor with this modulus and angle.
Tensor polar(const Tensor& modulus, const Tensor& angle);
/// The conjugate, as a new tensor. A real tensor is returned itself.
Tensor conj(const Tensor& x);
/// The angle in the complex plane.
Tensor angle(const Tensor& x);

}  // namespace taper

// Special functions of one double. primitives/special.h says what the order `n` means for each.
#pragma once

#include <cstdint>
#include <limits>

#include "backends/cpu/simd/loops.h"
#include "primitives/special.h"

namespace taper::detail::cpu::special {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// A term this much smaller than a sum no longer changes it.
inline constexpr double kNegligible = 0x1p-54;

double log_gamma(int64_t n, double x);
double polygamma(int64_t n, double x);
double zeta(int64_t n, double s, double q);
double incomplete_gamma(bool upper, int64_t n, double a, double x);

/// Null unless the function has one for this dtype.
Loop vector_loop(prim::Special function, int64_t order, DType dtype);

double erfinv(double y);
double ndtri(double p);
double erfcx(int64_t n, double x);

double bessel_i(int64_t n, double x, bool scaled);
double scaled_bessel_k(double order, double x);
double airy(bool derivative, double x);
double orthogonal_polynomial(prim::Special family, int64_t n, double x, double degree);

double sample(prim::Sampler sampler, uint64_t seed, double a, double b);

}  // namespace taper::detail::cpu::special

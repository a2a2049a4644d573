// The modified Bessel functions, and Airy's function. The C library has J and Y.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

using std::numbers::pi;

// Term k of Hankel's expansion at a large argument, over term k - 1.
double hankel_ratio(double order, double k, double x) {
  return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
}

// The Maclaurin series cancels by up to 1e8 at -9, which the extra precision absorbs.
double airy_by_series(bool derivative, double x) {
  constexpr long double kAtZero = 0.355028053887817239260L,
                        kSlopeAtZero = -0.258819403792806798405L;
  const long double cube = static_cast<long double>(x) * x * x;
  long double even = kAtZero * (derivative ? static_cast<long double>(x) * x / 2 : 1);
  long double odd = kSlopeAtZero * (derivative ? 1 : x), total = 0;
  for (int k = 3; k < 150; k += 3) {
    total += even + odd;
    even *= cube / (derivative ? k * (k + 2) : k * (k - 1));
    odd *= cube / (derivative ? k * (k - 2) : k * (k + 1));
  }
  return static_cast<double>(total);
}

}  // namespace

double bessel_i(int64_t n, double x, bool scaled) {
  const auto order = static_cast<double>(n);
  const double size = std::fabs(x), sign = n % 2 == 0 ? 1 : std::copysign(1, x);
  if (size < 20 + order * order) {
    double term = 1;
    for (double k = 1; k <= order; ++k) term *= size / (2 * k);
    double total = term;
    for (double k = 1; term > kNegligible * total; ++k)
      total += term *= size * size / (4 * k * (k + order));
    return sign * (scaled ? total * std::exp(-size) : total);
  }
  if (size == kInf) return scaled ? 0 : sign * kInf;
  double term = 1, total = 1;
  for (double k = 1; k < 40 && std::fabs(term) > kNegligible; ++k)
    total += term *= -hankel_ratio(order, k, size);
  const double root = scaled ? 1 : std::exp(size / 2);
  return sign * total / std::sqrt(2 * pi * size) * root * root;
}

// The integral of exp(-x (cosh t - 1)) cosh(order t) over t > 0. The integrand is analytic and
// decays doubly exponentially, so the trapezoid rule reaches full precision in about 25 steps.
double scaled_bessel_k(double order, double x) {
  if (!(x > 0)) return x == 0 ? kInf : kNan;
  if (x == kInf) return 0;
  const double step = std::min(0.2, 0.5 / std::sqrt(x + order));
  double term = 0.5, total = term;
  for (double k = 1; term > kNegligible * total; ++k) {
    const double t = k * step, half = std::sinh(t / 2);
    const double decay = x * half * half * 2;
    total += term = (std::exp(order * t - decay) + std::exp(-order * t - decay)) / 2;
  }
  return total * step;
}

double airy(bool derivative, double x) {
  if (!std::isfinite(x)) return kNan;
  if (x > -9 && x < 1) return airy_by_series(derivative, x);
  const double size = std::fabs(x), order = derivative ? 2.0 / 3 : 1.0 / 3;
  const double phase = size * std::sqrt(size) * 2 / 3;
  if (x > 0)
    return (derivative ? -x : std::sqrt(x)) / (pi * std::numbers::sqrt3) *
           scaled_bessel_k(order, phase) * std::exp(-phase);
  double term = 1, parts[2] = {1, 0};
  for (int k = 1; k < 36; ++k) {
    term *= hankel_ratio(order, k, phase) * (k % 2 == 0 ? -1 : 1);
    parts[k % 2] += term;
  }
  const double c = std::cos(phase - pi / 4), s = std::sin(phase - pi / 4);
  const double wave = derivative ? s * parts[0] + c * parts[1] : c * parts[0] - s * parts[1];
  return wave * std::numbers::inv_sqrtpi * std::pow(size, derivative ? 0.25 : -0.25);
}

}  // namespace taper::detail::cpu::special

// The modified Bessel functions, in scaled forms that Boost.Math lacks. The C library has J and Y.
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

}  // namespace taper::detail::cpu::special

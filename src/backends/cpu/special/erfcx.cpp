// The scaled complementary error function, exp(x^2) erfc(x), and its derivatives.
#include <cmath>
#include <numbers>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

constexpr double kSlopeAtZero = 2 * std::numbers::inv_sqrtpi;

// exp(x^2), with the rounding error of the square put back.
double exp_of_square(double x) {
  const double square = x * x;
  return square > 1e3 ? kInf : std::exp(square) * (1 + std::fma(x, x, -square));
}

}  // namespace

// The derivatives satisfy y[k + 1] = 2 x y[k] + 2 k y[k - 1]. For a large x that cancels, and is
// run backwards, as a continued fraction for the ratios y[k] / y[k - 1].
double erfcx(int64_t n, double x) {
  if (x > (n == 0 ? 25 : 3)) {
    double ratio = 0, product = 1;
    for (int64_t k = n + (x > 25 ? 12 : 80); k > 0; --k) {
      ratio = 2 * static_cast<double>(k) / (ratio - 2 * x);
      if (k <= n) product *= ratio;
    }
    return product * kSlopeAtZero / (2 * x - ratio);
  }
  double y = exp_of_square(x) * std::erfc(x), before = 0;
  for (int64_t k = 0; k < n; ++k) {
    const double next = 2 * x * y + (k == 0 ? -kSlopeAtZero : 2 * static_cast<double>(k) * before);
    before = y;
    y = next;
  }
  return y;
}

}  // namespace taper::detail::cpu::special

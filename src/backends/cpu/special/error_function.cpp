// The error function's inverses and its scaled complement.
#include <cmath>
#include <numbers>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

using std::numbers::pi;
using std::numbers::sqrt2;
constexpr double kSlopeAtZero = 2 * std::numbers::inv_sqrtpi;

// exp(x^2), with the rounding error of the square put back.
double exp_of_square(double x) {
  const double square = x * x;
  return square > 1e3 ? kInf : std::exp(square) * (1 + std::fma(x, x, -square));
}

// The x with erfc(x) = q, for q up to 1/2.
double erfc_inverse(double q) {
  if (!(q > 0)) return q == 0 ? kInf : kNan;
  const double log_q = std::log(q);
  // Hastings's approximation is within 5e-4. Halley's method on log(erfc) triples the digits.
  const double t = std::sqrt(2 * (std::numbers::ln2 - log_q));
  double x = (t - (2.515517 + t * (0.802853 + t * 0.010328)) /
                      (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))) /
             sqrt2;
  for (int step = 0; step < 2; ++step) {
    const double scaled = erfcx(0, x);
    const double hazard = kSlopeAtZero / scaled;
    const double newton = (std::log(scaled) - x * x - log_q) / hazard;
    x += newton / (1 + newton * (hazard / 2 - x));
  }
  return x;
}

}  // namespace

double erfinv(double y) {
  if (!(std::fabs(y) < 0.5)) return std::copysign(erfc_inverse(1 - std::fabs(y)), y);
  const double u = pi * y * y;
  double x = y / kSlopeAtZero * (1 + u * (1.0 / 12 + u * (7.0 / 480 + u * (127.0 / 40320))));
  for (int step = 0; step < 2; ++step) {
    const double newton = (std::erf(x) - y) * std::exp(x * x) / kSlopeAtZero;
    x -= newton / (1 + x * newton);
  }
  return x;
}

double ndtri(double p) { return sqrt2 * (p < 0.25 ? -erfc_inverse(2 * p) : erfinv(2 * p - 1)); }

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

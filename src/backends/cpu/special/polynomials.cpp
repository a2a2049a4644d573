// The classical orthogonal polynomials and their derivatives, by their three-term recurrences.
#include <cmath>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

using prim::Special;

// p[m + 1] = (slope x + offset) p[m] - back p[m - 1].
struct Recurrence {
  double slope, offset, back;
};

Recurrence recurrence(Special family, double m) {
  const double first = m == 0 ? 1 : 0;
  switch (family) {
    case Special::kChebyshevT: return {2 - first, 0, 1};
    case Special::kChebyshevU: return {2, 0, 1};
    case Special::kChebyshevV: return {2, -first, 1};
    case Special::kChebyshevW: return {2, first, 1};
    case Special::kHermiteH: return {2, 0, 2 * m};
    case Special::kHermiteHe: return {1, 0, m};
    case Special::kLaguerre: return {-1 / (m + 1), (2 * m + 1) / (m + 1), m / (m + 1)};
    default: return {(2 * m + 1) / (m + 1), 0, m / (m + 1)};
  }
}

double chebyshev_by_angle(Special family, double x, double degree) {
  const double angle = std::acos(x);
  switch (family) {
    case Special::kChebyshevT: return std::cos(degree * angle);
    case Special::kChebyshevU: return std::sin((degree + 1) * angle) / std::sin(angle);
    case Special::kChebyshevV: return std::cos((degree + 0.5) * angle) / std::cos(angle / 2);
    default: return std::sin((degree + 0.5) * angle) / std::sin(angle / 2);
  }
}

// A degree beyond this would take too long, and gives NaN.
constexpr double kMaxSteps = 1e8;

}  // namespace

double orthogonal_polynomial(Special family, int64_t n, double x, double degree) {
  degree = std::trunc(degree);
  if (degree < 0) return 0;
  if (family <= Special::kChebyshevW && n == 0 && degree > 64 && std::fabs(x) < 1)
    return chebyshev_by_angle(family, x, degree);
  if (!(degree <= kMaxSteps)) return kNan;
  double current[prim::kMaxSpecialOrder + 1] = {1}, previous[prim::kMaxSpecialOrder + 1] = {};
  for (double m = 0; m < degree && !std::isnan(current[n]); ++m) {
    const auto [slope, offset, back] = recurrence(family, m);
    for (int64_t k = n; k >= 0; --k) {
      const double from_lower = k > 0 ? static_cast<double>(k) * slope * current[k - 1] : 0;
      const double next = (slope * x + offset) * current[k] + from_lower - back * previous[k];
      previous[k] = current[k];
      current[k] = next;
    }
  }
  return current[n];
}

}  // namespace taper::detail::cpu::special

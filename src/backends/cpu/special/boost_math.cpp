// The functions that Boost.Math has. Outside their domains they give NaN or an infinity.
#include <boost/math/special_functions/airy.hpp>
#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/polygamma.hpp>
#include <cmath>
#include <numbers>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

using namespace boost::math::policies;

constexpr policy<domain_error<ignore_error>, pole_error<ignore_error>, overflow_error<ignore_error>,
                 evaluation_error<ignore_error>, rounding_error<ignore_error>,
                 promote_double<false>>
    kQuiet;

// The highest order whose factorial is finite.
constexpr int64_t kMaxPolygammaOrder = 170;

}  // namespace

double erfinv(double y) { return y == 0 || std::isnan(y) ? y : boost::math::erf_inv(y, kQuiet); }

double ndtri(double p) {
  return std::isnan(p) ? p : 0 - std::numbers::sqrt2 * boost::math::erfc_inv(2 * p, kQuiet);
}

double polygamma(int64_t n, double x) {
  if (std::isnan(x) || x == -kInf || n > kMaxPolygammaOrder) return kNan;
  if (x == kInf) return n == 0 ? kInf : 0;
  if (x <= 0 && x == std::floor(x)) {
    if (n > 0) return n % 2 == 0 ? -kInf : kInf;
    return x == 0 ? std::copysign(kInf, -x) : kNan;
  }
  return boost::math::polygamma(static_cast<int>(n), x, kQuiet);
}

double airy(bool derivative, double x) {
  if (!std::isfinite(x)) return kNan;
  // The result has underflowed long before the argument of Boost's Bessel function overflows.
  if (x > 200) return derivative ? -0.0 : 0.0;
  return derivative ? boost::math::airy_ai_prime(x, kQuiet) : boost::math::airy_ai(x, kQuiet);
}

}  // namespace taper::detail::cpu::special

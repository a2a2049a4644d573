// The gamma function's relatives. Away from their zeros they are within about 1e-13.
#include <numbers>

#include "backends/cpu/special/jet.h"

namespace taper::detail::cpu::special {
namespace {

using std::exp;
using std::log;
using std::numbers::pi;

// B(2), B(4), ...
constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30,      1.0 / 42, -1.0 / 30,
                                 5.0 / 66,      -691.0 / 2730,  7.0 / 6,  -3617.0 / 510,
                                 43867.0 / 798, -174611.0 / 330};
// From here on, the series in those numbers reach full precision.
constexpr double kAsymptotic = 12;

double inverse_power(double base, double s) { return std::pow(base, -s); }
Jet inverse_power(double base, const Jet& s) { return exp(s * -log(base)); }

// The Euler-Maclaurin formula, after enough terms of the sum itself.
template <class T>
T hurwitz(const T& s, double q) {
  T total = 0.0;
  for (; q < kAsymptotic + value(s); q += 1) {
    const T term = inverse_power(q, s);
    total = total + term;
    const bool converged =
        magnitude(term) * (1 + q / (value(s) - 1)) <= kNegligible * magnitude(total);
    if ((q > 0 && converged) || !std::isfinite(value(total))) return total;
  }
  T tail = q / (s - 1.0) + 0.5;
  T factor = s / (2 * q);
  double k = 2;
  for (const double bernoulli : kBernoulli) {
    tail = tail + factor * bernoulli;
    factor = factor * (s + (k - 1)) * (s + k) / ((k + 1) * (k + 2) * q * q);
    k += 2;
  }
  return total + tail * inverse_power(q, s);
}

// x^a exp(-x) / Gamma(a). For a large `a`, Stirling's series keeps the large terms from cancelling.
double gamma_factor(double a, double x) {
  if (a < kAsymptotic) return exp(a * log(x) - x - log_gamma(0, a));
  double correction = 0;
  for (int k = 7; k > 0; --k)
    correction = correction / (a * a) + kBernoulli[k - 1] / (2 * k * (2 * k - 1));
  const double excess = (x - a) / a;
  const double log_ratio = excess < -0.5 ? log(x / a) : std::log1p(excess);
  return exp(a * (log_ratio - excess) - correction / a) * std::sqrt(a / (2 * pi));
}

Jet gamma_factor(const Jet& a, double x) {
  Jet exponent = (a - value(a)) * log(x);
  double factorial = 1;
  for (int k = 1; k <= a.order; ++k) exponent.terms[k] -= log_gamma(k, value(a)) / (factorial *= k);
  return exp(exponent) * gamma_factor(value(a), x);
}

double ndtr(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }
Jet ndtr(const Jet& z) { return chain(ndtr(value(z)), exp(z * z * -0.5) / std::sqrt(2 * pi), z); }

// Both expansions take about sqrt(a) steps. Beyond this, the cube root of a gamma variable is
// normal to within 1e-12 (Wilson and Hilferty).
constexpr double kNormalShape = 1e10;

template <class T>
T regularized(bool upper, const T& a, double x) {
  if (value(a) > kNormalShape) {
    const T z = exp(log(a) * 0.5) * 3.0 * (exp(log(x / a) / 3.0) - 1.0 + 1.0 / (a * 9.0));
    return ndtr(upper ? z * -1.0 : z);
  }
  if (x < value(a) + 1) {
    T term = 1.0 / a, total = term;
    for (double k = 1; magnitude(term) > kNegligible * magnitude(total); ++k) {
      term = term * x / (a + k);
      total = total + term;
    }
    const T lower = total * gamma_factor(a, x);
    return upper ? 1.0 - lower : lower;
  }
  // Legendre's continued fraction, summed as the differences of its convergents.
  T ratio = 1.0 / (x + 1 - a), term = ratio, total = term;
  for (double k = 1; magnitude(term) > kNegligible * magnitude(total); ++k) {
    const T numerator = (a - k) * k * ratio;
    ratio = 1.0 / (x + 2 * k + 1 - a + numerator);
    term = term * numerator * ratio * -1.0;
    total = total + term;
  }
  const T rest = total * gamma_factor(a, x);
  return upper ? rest : 1.0 - rest;
}

}  // namespace

double log_gamma(int64_t n, double x) {
  int sign = 0;
  return n == 0 ? ::lgamma_r(x, &sign) : polygamma(n - 1, x);
}

double zeta(int64_t n, double s, double q) {
  if (s == 1) return n % 2 == 0 ? kInf : -kInf;
  if (!(s > 1) || std::isnan(q)) return kNan;
  if (q == kInf) return 0;
  // Only the first term is left, and a series in `s` would never converge.
  if (s == kInf && q > 0) return q < 1 ? kInf : (q == 1 && n == 0 ? 1 : 0);
  if (q > 0) return n == 0 ? hurwitz(s, q) : hurwitz(Jet(s, n), q).derivative();
  if (q == std::floor(q)) return kInf;
  if (s != std::floor(s) || n > 0) return kNan;
  // The terms with a negative base are a difference of two sums with positive ones.
  const double fraction = q - std::floor(q);
  const double negatives = hurwitz(s, 1 - fraction) - hurwitz(s, 1 - q);
  return hurwitz(s, fraction) + (std::fmod(s, 2) == 0 ? negatives : -negatives);
}

double incomplete_gamma(bool upper, int64_t n, double a, double x) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == kInf))) return kNan;
  const bool none = x == 0 || a == kInf;
  if (none || x == kInf || a < std::numeric_limits<double>::min())
    return n == 0 && none == upper ? 1 : 0;
  return n == 0 ? regularized(upper, a, x) : regularized(upper, Jet(a, n), x).derivative();
}

}  // namespace taper::detail::cpu::special

// Special functions, in float64. Most are integrals or series whose work does not depend on the
// argument. The derivative of such a formula comes from forward mode.
#include "primitives/special.h"

#include <cmath>
#include <numbers>

#include "export/decompose/rules.h"
#include "transforms/forward.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;
using namespace std::numbers;
using enum Special;
using enum Op;

// Forward mode doubles the work with each order.
constexpr int64_t kMaxDerivedOrder = 4;
// The Bessel functions' quadratures are accurate up to this order.
constexpr int64_t kMaxBesselOrder = 6;

// B(2), B(4), ...
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// The asymptotic series start this many steps further on.
constexpr int kShift = 12;

Value power(const Value& x, double exponent) { return apply(kPow, x, constant(exponent, x)); }
// As abs, with a slope of 1 at zero.
Value folded(const Value& x) { return choose(below(x, 0), -x, x); }

// The sum of term(k, fixed) for k = 0, ..., count - 1. It has the type of the first fixed value.
Value series(int64_t count, Values fixed, const std::function<Value(const Value&, Inputs)>& term) {
  return repeat(count, {filled(fixed[0], 0)}, fixed,
                [&](const Value& k, Inputs total, Inputs rest) {
                  return Values{total[0] + term(convert(k, float64), rest)};
                })[0];
}

// It is exact at the powers of the base.
Value logarithm(const Value& x, double base) {
  const Value rough = log(x) / std::log(base), whole = apply(kRound, rough);
  return choose(eq(apply(kPow, constant(base, x), whole), x), whole, rough);
}

// Hurwitz's zeta for q > 0, by Euler and Maclaurin. Without its pole, it is -digamma(q) at s = 1.
Value hurwitz(const Value& s, const Value& q, bool has_pole = true) {
  const Value far = q + kShift;
  Value tail = constant(0.5, q), factor = s / (far * 2);
  double k = 2;
  for (const double bernoulli : kBernoulli) {
    tail = tail + factor * bernoulli;
    factor = factor * (s + (k - 1)) * (s + k) / (far * far * ((k + 1) * (k + 2)));
    k += 2;
  }
  const Value pole = has_pole ? apply(kPow, far, 1 - s) / (s - 1) : -log(far);
  const auto term = [](const Value& i, Inputs f) { return apply(kPow, f[0] + i, -f[1]); };
  return series(kShift, {q, s}, term) + tail * apply(kPow, far, -s) + pole;
}

// Stirling's series, after the recurrence and, below zero, the reflection formula.
Value log_gamma(const Value& x) {
  const Value is_left = below(x, 0), z = choose(is_left, 1 - x, x), is_near = below(z, kShift);
  Value product = z, correction = constant(0, x);
  for (int k = 1; k < kShift; ++k) product = product * (z + k);
  const Value far = choose(is_near, z + kShift, z);
  for (int k = std::size(kBernoulli); k > 0; --k)
    correction = correction / (far * far) + kBernoulli[k - 1] / (2 * k * (2 * k - 1));
  const Value right = (far - 0.5) * (log(far) - 1) + (std::log(2 * pi) - 1) / 2 + correction / far -
                      masked(is_near, log(product));
  const Value sine = abs(apply(kSin, (x - apply(kRound, x)) * pi));
  const Value result =
      choose(is_left, log(pi / sine) - right, choose(eq(z, 1) | eq(z, 2), 0, right));
  return choose(eq(abs(x), kInf), kInf, result);
}

// The reflection formula needs the n-th derivative of cot, which is a polynomial in cot.
Value polygamma(int64_t n, const Value& x) {
  const auto order = static_cast<double>(n);
  const double parity = n % 2 == 0 ? 1 : -1;
  const Value is_left = below(x, 0);
  const Value right = hurwitz(constant(order + 1, x), choose(is_left, 1 - x, abs(x)), n > 0) *
                      (-parity * std::tgamma(order + 1));
  std::vector<double> coefficients{0, 1};
  for (int64_t k = 0; k < n; ++k) {
    std::vector<double> next(coefficients.size() + 1);
    for (std::size_t j = 1; j < coefficients.size(); ++j) {
      next[j - 1] -= static_cast<double>(j) * coefficients[j];
      next[j + 1] -= static_cast<double>(j) * coefficients[j];
    }
    coefficients = std::move(next);
  }
  const Value fraction = x - apply(kRound, x), cot = 1 / apply(kTan, fraction * pi);
  Value slope = constant(0, x);
  for (std::size_t j = coefficients.size(); j-- > 0;) slope = slope * cot + coefficients[j];
  const Value left = right * parity - slope * std::pow(pi, order + 1);
  return choose(is_left, choose(eq(fraction, 0), n == 0 ? kNan : -parity * kInf, left), right);
}

Value zeta(const Value& s, const Value& q) {
  // The terms with a negative base are a difference of two sums with positive ones.
  const Value is_left = ~above(q, 0), fraction = q - apply(kFloor, q);
  const Value right = hurwitz(s, choose(is_left, fraction, q));
  const Value negatives = hurwitz(s, 1 - fraction) - hurwitz(s, choose(is_left, 1 - q, 1));
  const Value left = choose(eq(fraction, 0), kInf,
                            right + negatives * apply(kPow, constant(-1, s), stop_gradient(s)));
  return choose(eq(s, 1), kInf, choose(above(s, 1), choose(is_left, left, right), kNan));
}

// The series of the lower function, or where that is slow Legendre's fraction for the upper one.
Value incomplete_gamma(bool is_upper, const Value& a, const Value& x) {
  const Value is_inside = above(a, 0) & above(x, 0) & below(a + x, kInf);
  const Value by_series = lt(x, a + 1);
  const Value first = masked(is_inside, choose(by_series, 1 / a, 1 / (x + 1 - a)));
  const auto goes_on = [](Inputs s, Inputs) { return lt(abs(s[0]) * 0x1p-56, abs(s[1])); };
  const auto step = [](Inputs s, Inputs f) {
    const Value &shape = f[0], &z = f[1], k = s[3] + 1;
    const Value numerator = (shape - k) * k * s[2];
    const Value ratio = choose(f[2], 0, 1 / (z + k * 2 + 1 - shape + numerator));
    const Value term = s[1] * choose(f[2], z / (shape + k), -numerator * ratio);
    return Values{s[0] + term, term, ratio, k};
  };
  const Value total = repeat_while({first, first, first, full({{}, float64}, 0)}, {a, x, by_series},
                                   goes_on, step)[0];
  const Value part = total * exp(a * log(x) - x - special(kLogGamma, 0, a));
  const Value inside = choose(is_upper ? ~by_series : by_series, part, 1 - part);
  const Value is_none = eq(x, 0) | eq(a, kInf);
  const Value is_valid = le(constant(0, a), apply(kMinimum, a, x)) & ne(a, x);
  return choose(is_inside, inside,
                choose(is_valid, convert(is_upper ? is_none : ~is_none, float64), kNan));
}

// The z >= 0 with erfc(z) = tail. log erfc is concave, so Newton's steps fall to it from above.
Value inverse_erfc(const Value& tail) {
  const Value target = log(tail);
  const Value z = repeat(8, {sqrt(-target)}, {target}, [](const Value&, Inputs s, Inputs f) {
    const Value scaled = erfcx(s[0]);
    return Values{s[0] + (log(scaled) - s[0] * s[0] - f[0]) * scaled * (0.5 / inv_sqrtpi)};
  })[0];
  return choose(eq(tail, 0), kInf, z);
}

// `tail` is 1 - |y|. A step on erf itself gives a small result its digits.
Value erfinv(const Value& y, const Value& tail) {
  const Value z = choose(below(abs(y), 1e-8), 0, inverse_erfc(tail));
  const Value better = z - (apply(kErf, z) - abs(y)) * exp(z * z) * (0.5 / inv_sqrtpi);
  return choose(below(abs(y), 0.5), better, z) * sign_if(below(y, 0), y);
}

// Poisson's integral of weight(x, cos t) sin(t)^2n over (0, pi), by the midpoint rule.
Value poisson_integral(double n, const Value& x, Value (*weight)(const Value&, const Value&)) {
  constexpr int kNodes = 48;
  const auto term = [=](const Value& k, Inputs f) {
    const Value t = (k + 0.5) * (pi / kNodes);
    return weight(f[0], apply(kCos, t)) * power(apply(kSin, t), 2 * n);
  };
  return series(kNodes, {x}, term) * power(x * 0.5, n) *
         (std::sqrt(pi) / kNodes / std::tgamma(n + 0.5));
}

// Hankel's integral of exp(-u) u^(n - 1/2) weight(u / 2x) / Gamma(n + 1/2) over u > 0, by the
// trapezoidal rule in log u.
Value hankel_integral(double n, const Value& x, const std::function<Value(const Value&)>& weight) {
  constexpr double kStep = 0.25;
  const auto term = [&](const Value& k, Inputs f) {
    const Value s = 4.5 - k * kStep, u = exp(s);
    return exp(s * (n + 0.5) - u) * weight(u / (f[0] * 2));
  };
  return series(384, {x}, term) * (kStep / std::tgamma(n + 0.5));
}

// J and Y are the two parts of that integral with the weight (1 + i r)^(n - 1/2).
Value oscillating_bessel(double n, const Value& x, bool is_second_kind) {
  const auto part = [&](Op wave) {
    return hankel_integral(n, x, [=](const Value& r) {
      return power(r * r + 1, (n - 0.5) / 2) *
             apply(wave, apply(kAtan, r) * (n - 0.5) - (n + (is_second_kind ? 1.5 : 0.5)) * pi / 2);
    });
  };
  return sqrt(2 / pi / x) * (apply(kCos, x) * part(kCos) - apply(kSin, x) * part(kSin));
}

// For x >= 0.
Value scaled_bessel_i(double n, const Value& x) {
  const auto weight = [](const Value& z, const Value& c) { return exp(z * (c - 1)); };
  Value far = constant(1, x);
  for (double k = 16; k > 0; --k)
    far = 1 - far * ((4 * n * n - (2 * k - 1) * (2 * k - 1)) / (8 * k)) / x;
  return choose(above(x, 50), far / sqrt(x * (2 * pi)), poisson_integral(n, x, weight));
}

Value bessel(Special function, int64_t order, const Value& x) {
  const auto n = static_cast<double>(order);
  const Value size = abs(x), parity = order % 2 == 0 ? constant(1, x) : sign_if(below(x, 0), x);
  const auto wave = [](const Value& z, const Value& c) { return apply(kCos, z * c); };
  const auto growth = [n](const Value& r) { return power(r + 1, n - 0.5); };
  switch (function) {
    case kBesselJ:
      return parity * choose(below(size, 8), poisson_integral(n, size, wave),
                             choose(eq(size, kInf), 0, oscillating_bessel(n, size, false)));
    case kBesselY:
      return choose(eq(x, 0), -kInf, choose(eq(x, kInf), 0, oscillating_bessel(n, x, true)));
    case kBesselI: return parity * scaled_bessel_i(n, size) * exp(size * 0.5) * exp(size * 0.5);
    case kScaledBesselI: return parity * scaled_bessel_i(n, size);
    default: return choose(eq(x, 0), kInf, sqrt(pi / 2 / x) * hankel_integral(n, x, growth));
  }
}

// p[m + 1], from p[m] and p[m - 1].
Value next_polynomial(Special family, const Value& m, const Value& x, const Value& p,
                      const Value& q) {
  const Value first = convert(eq(m, 0), float64);
  switch (family) {
    case kChebyshevT: return (2 - first) * x * p - q;
    case kChebyshevU: return x * 2 * p - q;
    case kChebyshevV: return (x * 2 - first) * p - q;
    case kChebyshevW: return (x * 2 + first) * p - q;
    case kHermiteH: return (x * p - m * q) * 2;
    case kHermiteHe: return x * p - m * q;
    case kLaguerre: return ((m * 2 + 1 - x) * p - m * q) / (m + 1);
    default: return ((m * 2 + 1) * x * p - m * q) / (m + 1);
  }
}

Value polynomial(Special family, const Value& x, const Value& given) {
  // As in the kernel, a degree that would take too long gives NaN.
  const Value whole = apply(kTrunc, given), is_too_high = ~le(whole, constant(1e8, x));
  const auto goes_on = [](Inputs s, Inputs f) { return lt(s[2], f[1]); };
  const auto step = [&](Inputs s, Inputs f) {
    const Value next = next_polynomial(family, s[2], f[0], s[0], s[1]);
    return Values{choose(goes_on(s, f), next, s[0]), s[0], s[2] + 1};
  };
  const Value p = repeat_while({filled(x, 1), filled(x, 0), full({{}, float64}, 0)},
                               {x, choose(is_too_high, 0, whole)}, goes_on, step)[0];
  return choose(is_too_high, kNan, choose(below(whole, 0), 0, p));
}

Value gcd(const Value& x, const Value& y) {
  const auto goes_on = [](Inputs s, Inputs) { return ne(s[1], 0); };
  const auto step = [](Inputs s, Inputs) {
    const Value is_done = eq(s[1], 0);
    return Values{choose(is_done, s[0], s[1]), apply(kFmod, s[0], choose(is_done, 1, s[1]))};
  };
  return abs(repeat_while({x, y}, {}, goes_on, step)[0]);
}

Value derivative(int64_t order, const Value& x, const std::function<Value(const Value&)>& f) {
  if (order == 0) return f(x);
  ForwardScope scope;
  const Value slope = scope.tangent(derivative(order - 1, scope.input(x, filled(x, 1)), f));
  return slope ? slope : filled(x, 0);
}

Value evaluate(Special function, int64_t order, const Value& x, const Value& y) {
  if (function == kLog2 || function == kLog10) return logarithm(x, function == kLog2 ? 2 : 10);
  if (function == kLogGamma)
    return order == 0 ? log_gamma(x) : order <= 32 ? polygamma(order - 1, x) : Value();
  if (function == kErfinv) return erfinv(x, 1 - abs(x));
  if (function == kNdtri) return erfinv(x * 2 - 1, apply(kMinimum, x, 1 - x) * 2) * sqrt2;
  if (function == kGcd) return gcd(x, y);
  if (function >= kBesselJ && function <= kScaledBesselK)
    return order <= kMaxBesselOrder ? bessel(function, order, x) : Value();
  if (function == kAiry || order > kMaxDerivedOrder) return {};
  return derivative(order, x, [&](const Value& at) {
    if (function == kErfcx) return erfcx(at);
    if (function == kZeta) return zeta(at, y);
    if (function <= kUpperGamma) return incomplete_gamma(function == kUpperGamma, at, y);
    return polynomial(function, at, y);
  });
}

}  // namespace

// The midpoint rule for (x / pi) times the integral of exp(-t^2) / (t^2 + x^2), with the residue
// that it misses near the poles (Matta and Reichel, 1971). Its error is exp(-pi^2 / h^2).
Value erfcx(const Value& x) {
  constexpr double kStep = 0.5;
  const Value size = folded(x), is_far = above(size, 1e8), is_near = below(size, pi / kStep);
  const Value z = choose(is_far, 1, size), near = masked(is_near, size);
  Value total = constant(0, x);
  for (double t = 12.5 * kStep; t > 0; t -= kStep)
    total = total + std::exp(-t * t) / (z * z + t * t);
  const Value residue = exp(near * near) * 2 / (exp(near * (2 * pi / kStep)) + 1);
  const Value right =
      choose(is_far, inv_sqrtpi / size, total * z * (2 * kStep / pi) + masked(is_near, residue));
  return choose(below(x, 0), exp(x * x) * 2 - right, right);
}

Values decompose_special(const Primitive&, Inputs inputs, const Attrs& attrs) {
  if (!attrs.is<SpecialAttrs>()) return {};
  const auto [function, order] = attrs.as<SpecialAttrs>();
  const Shape shape = broadcast_shapes(inputs.front().shape(), inputs.back().shape(), "special");
  const DType dtype = function == kGcd ? int64 : float64;
  const Value result = evaluate(function, order, broadcast(convert(inputs.front(), dtype), shape),
                                broadcast(convert(inputs.back(), dtype), shape));
  return result ? Values{result} : Values();
}

}  // namespace taper::detail::exporting

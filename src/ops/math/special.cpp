#include "taper/ops/math/special.h"

#include <cmath>
#include <numbers>

#include "ops/math/pointwise_rule.h"
#include "ops/math/precision.h"
#include "primitives/special.h"

namespace taper {

using namespace detail;
using enum prim::Special;

namespace {

constexpr double kHalfRoot2 = std::numbers::sqrt2 / 2;

Tensor of_one(prim::Special function, const Tensor& x, int64_t order = 0) {
  return rounded_like(wrap(prim::special(function, order, value_of(widened(x)))), x);
}

Tensor of_two(prim::Special function, const Operand& x, const Operand& y) {
  const WidenedPair wide(x, y);
  return wrap(prim::special(function, 0, value_of(wide.a), value_of(wide.b))).to(wide.dtype);
}

// The density in the derivative cancels too much for float32.
Tensor incomplete_gamma(prim::Special function, const Tensor& a, const Tensor& x) {
  const WidenedPair wide(a, x);
  const DType dtype =
      promote_types(wide.dtype, widest_float(x.device().is_cpu() ? a.device() : x.device()));
  return of_two(function, wide.a.to(dtype), wide.b.to(dtype)).to(wide.dtype);
}

Tensor bessel_k(const Tensor& x, int64_t order) {
  const Tensor wide = widened(x);
  return rounded_like(of_one(kScaledBesselK, wide, order) * exp(-wide), x);
}

Tensor shifted_polynomial(prim::Special family, const Operand& x, const Operand& n) {
  const WidenedPair wide(x, n);
  return of_two(family, wide.a * 2 - 1, wide.b).to(wide.dtype);
}

}  // namespace

Tensor gcd(const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(a, b);
  return wrap(prim::special(kGcd, 0, value_of(a.to(dtype)), value_of(b.to(dtype))));
}

Tensor lcm(const Tensor& a, const Tensor& b) {
  const Tensor divisor = gcd(a, b);
  return abs(div(a, where(eq(divisor, 0), 1, divisor), "trunc") * b);
}

Tensor lgamma(const Tensor& x) { return of_one(kLogGamma, x); }
Tensor digamma(const Tensor& x) { return of_one(kLogGamma, x, 1); }

Tensor polygamma(int64_t n, const Tensor& x) {
  if (n < 0 || n > 170)
    fail("polygamma", "needs n from 0 to 170, beyond which n! overflows, got ", n);
  return of_one(kLogGamma, x, n + 1);
}

Tensor mvlgamma(const Tensor& x, int64_t p) {
  if (p < 1) fail("mvlgamma", "needs p to be at least 1, got ", p);
  const Tensor wide = widened(x);
  const Tensor terms = lgamma(unsqueeze(wide, -1) - arange(p, wide.options()) / 2);
  const auto size = static_cast<double>(p);
  return rounded_like(sum(terms, -1) + size * (size - 1) / 4 * std::log(std::numbers::pi), x);
}

Tensor igamma(const Tensor& a, const Tensor& x) { return incomplete_gamma(kLowerGamma, a, x); }
Tensor igammac(const Tensor& a, const Tensor& x) { return incomplete_gamma(kUpperGamma, a, x); }
Tensor erfinv(const Tensor& x) { return of_one(kErfinv, x); }
Tensor i0(const Tensor& x) { return of_one(kBesselI, x); }

namespace special {

Tensor entr(const Tensor& x) {
  const auto body = [](Inputs in) {
    const Value product = prim::masked(prim::ne(in[0], 0), -in[0] * prim::log(in[0]));
    return prim::where(prim::lt(in[0], prim::constant(0, product)),
                       prim::constant(-kInfinity, product), product);
  };
  const auto partial = [](std::size_t, const Site& site, const Value& t) {
    return t * (-1 - prim::log(site.input(0)));
  };
  return rounded_like(apply_pointwise({"entr", body, partial}, {value_of(widened(x))}), x);
}

Tensor erfcx(const Tensor& x) { return of_one(kErfcx, x); }
Tensor ndtr(const Tensor& x) {
  return run_operator("ndtr", x,
                      [&] { return rounded_like(erfc(widened(x) * -kHalfRoot2) * 0.5, x); });
}

Tensor log_ndtr(const Tensor& x) {
  return run_operator("log_ndtr", x, [&] {
    const Tensor z = widened(x) * kHalfRoot2;
    const Tensor in_tail = lt(z, -0.5);
    const Tensor tail = where(in_tail, -z, 0);
    return rounded_like(where(in_tail, log(erfcx(tail) * 0.5) - square(tail),
                              log1p(erfc(where(in_tail, 0, z)) * -0.5)),
                        x);
  });
}

Tensor ndtri(const Tensor& x) { return of_one(kNdtri, x); }
Tensor i0e(const Tensor& x) { return of_one(kScaledBesselI, x); }
Tensor i1(const Tensor& x) { return of_one(kBesselI, x, 1); }
Tensor i1e(const Tensor& x) { return of_one(kScaledBesselI, x, 1); }
Tensor bessel_j0(const Tensor& x) { return of_one(kBesselJ, x); }
Tensor bessel_j1(const Tensor& x) { return of_one(kBesselJ, x, 1); }
Tensor bessel_y0(const Tensor& x) { return of_one(kBesselY, x); }
Tensor bessel_y1(const Tensor& x) { return of_one(kBesselY, x, 1); }
Tensor modified_bessel_k0(const Tensor& x) { return bessel_k(x, 0); }
Tensor modified_bessel_k1(const Tensor& x) { return bessel_k(x, 1); }
Tensor scaled_modified_bessel_k0(const Tensor& x) { return of_one(kScaledBesselK, x); }
Tensor scaled_modified_bessel_k1(const Tensor& x) { return of_one(kScaledBesselK, x, 1); }
Tensor airy_ai(const Tensor& x) { return of_one(kAiry, x); }

Tensor spherical_bessel_j0(const Tensor& x) {
  const Tensor infinite = isinf(x);
  return rounded_like(where(infinite, 0, sine_over_angle(where(infinite, 0, widened(x)))), x);
}

Tensor xlog1py(const Operand& x, const Operand& y) {
  return run_operator("xlog1py", larger_value(x, y), [&] {
    const WidenedPair wide(x, y);
    const Tensor singular = eq(wide.a, 0) & (le(wide.b, -1) | isposinf(wide.b));
    return (wide.a * log1p(where(singular, 0, wide.b))).to(wide.dtype);
  });
}

Tensor zeta(const Operand& s, const Operand& q) { return of_two(kZeta, s, q); }

Tensor chebyshev_polynomial_t(const Operand& x, const Operand& n) {
  return of_two(kChebyshevT, x, n);
}
Tensor chebyshev_polynomial_u(const Operand& x, const Operand& n) {
  return of_two(kChebyshevU, x, n);
}
Tensor chebyshev_polynomial_v(const Operand& x, const Operand& n) {
  return of_two(kChebyshevV, x, n);
}
Tensor chebyshev_polynomial_w(const Operand& x, const Operand& n) {
  return of_two(kChebyshevW, x, n);
}
Tensor hermite_polynomial_h(const Operand& x, const Operand& n) { return of_two(kHermiteH, x, n); }
Tensor hermite_polynomial_he(const Operand& x, const Operand& n) {
  return of_two(kHermiteHe, x, n);
}
Tensor laguerre_polynomial_l(const Operand& x, const Operand& n) { return of_two(kLaguerre, x, n); }
Tensor legendre_polynomial_p(const Operand& x, const Operand& n) { return of_two(kLegendre, x, n); }
Tensor shifted_chebyshev_polynomial_t(const Operand& x, const Operand& n) {
  return shifted_polynomial(kChebyshevT, x, n);
}
Tensor shifted_chebyshev_polynomial_u(const Operand& x, const Operand& n) {
  return shifted_polynomial(kChebyshevU, x, n);
}
Tensor shifted_chebyshev_polynomial_v(const Operand& x, const Operand& n) {
  return shifted_polynomial(kChebyshevV, x, n);
}
Tensor shifted_chebyshev_polynomial_w(const Operand& x, const Operand& n) {
  return shifted_polynomial(kChebyshevW, x, n);
}

}  // namespace special
}  // namespace taper

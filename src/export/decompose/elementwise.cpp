// Elementary functions from arithmetic, exp, log, sqrt, sin and cos. Each keeps its relative
// accuracy near zero, and its values at infinity.
#include <numbers>

#include "export/decompose/rules.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;
using namespace std::numbers;
using enum Op;

// True for -0 too.
Value is_negative(const Value& x) { return below(x, 0) | below(1 / x, 0); }
Value with_sign_of(const Value& size, const Value& x) {
  return size * sign_if(is_negative(x), size);
}

// The error of rounding 1 + x cancels in x / (u - 1) (Goldberg, 1991).
Value log1p(const Value& x) {
  const Value u = x + 1;
  return choose(eq(u, 1) | eq(u, kInf), x, log(u) * (x / (u - 1)));
}

// The same idea, after Kahan.
Value expm1(const Value& x) {
  const Value u = exp(x);
  return choose(eq(u, 1), x, choose(below(abs(x), 1), (u - 1) * (x / log(u)), u - 1));
}

// Three halvings of the angle leave its tangent below 0.1, where eight terms of the series do.
Value atan(const Value& x) {
  const Value is_steep = above(abs(x), 1);
  Value t = choose(is_steep, 1 / abs(x), abs(x));
  for (int i = 0; i < 3; ++i) t = t / (sqrt(t * t + 1) + 1);
  Value series = constant(0, x);
  for (int k = 15; k > 0; k -= 2) series = 8.0 / k - series * (t * t);
  return with_sign_of(choose(is_steep, pi / 2 - series * t, series * t), x);
}

Value atan2(const Value& y, const Value& x) {
  const Value rise = abs(y), run = abs(x);
  const Value slope = choose(eq(rise, run), convert(ne(rise, 0), x.dtype()), rise / run);
  const Value angle = apply(kAtan, slope);
  return with_sign_of(choose(is_negative(x), pi - angle, angle), y);
}

Value hypot(const Value& x, const Value& y) {
  const Value large = apply(kMaximum, abs(x), abs(y));
  const Value ratio = apply(kMinimum, abs(x), abs(y)) / choose(eq(large, 0), 1, large);
  return choose(eq(abs(x), kInf) | eq(abs(y), kInf), kInf, large * sqrt(ratio * ratio + 1));
}

// exp(|x|) / 2, which overflows no sooner than it must.
Value half_exp(const Value& x) {
  const Value root = exp(abs(x) * 0.5);
  return root * 0.5 * root;
}

Value sinh(const Value& x) {
  const Value t = apply(kExpm1, abs(x));
  return with_sign_of(choose(above(abs(x), 20), half_exp(x), (t + t / (t + 1)) * 0.5), x);
}

Value asinh(const Value& x) {
  const Value a = abs(x);
  const Value near = apply(kLog1p, a + a * a / (sqrt(a * a + 1) + 1));
  return with_sign_of(choose(above(a, 1e9), log(a) + ln2, near), x);
}

Value acosh(const Value& x) {
  const Value t = choose(below(x, 1), kNan, x - 1);
  return choose(above(x, 1e9), log(x) + ln2, apply(kLog1p, t + sqrt(t * (t + 2))));
}

Value erfc(const Value& x) {
  const Value tail = exp(-(x * x)) * erfcx(abs(x));
  return choose(below(x, 0), 2 - tail, tail);
}

// Near zero, 2 / sqrt(pi) times the sum of (-1)^k x^(2k + 1) / (k! (2k + 1)).
Value erf(const Value& x) {
  Value series = constant(0, x);
  for (int k = 12; k >= 0; --k) series = 1.0 / (2 * k + 1) - series * (x * x) / (k + 1);
  return choose(below(abs(x), 0.5), series * x * (2 * inv_sqrtpi),
                with_sign_of(1 - erfc(abs(x)), x));
}

Value of_floats(Op op, const Value& x, const Value& y) {
  switch (op) {
    case kSign: return choose(below(x, 0), -1, convert(above(x, 0), x.dtype()));
    case kTrunc: return with_sign_of(apply(kFloor, abs(x)), x);
    case kExpm1: return expm1(x);
    case kLog1p: return log1p(x);
    case kTan: return apply(kSin, x) / apply(kCos, x);
    case kAsin: return apply(kAtan, x / sqrt((1 - x) * (x + 1)));
    case kAcos: return apply(kAtan, sqrt((1 - x) / (x + 1))) * 2;
    case kAtan: return atan(x);
    case kSinh: return sinh(x);
    case kCosh: return half_exp(x) + 0.25 / half_exp(x);
    case kAsinh: return asinh(x);
    case kAcosh: return acosh(x);
    case kAtanh: return with_sign_of(apply(kLog1p, abs(x) * 2 / (1 - abs(x))) * 0.5, x);
    case kSigmoid: return choose(below(x, 0), exp(-abs(x)), 1) / (exp(-abs(x)) + 1);
    case kLogSigmoid: return choose(above(x, 0), 0, x) - apply(kLog1p, exp(-abs(x)));
    case kErf: return erf(convert(x, float64));
    case kErfc: return erfc(convert(x, float64));
    case kAtan2: return atan2(x, y);
    case kHypot: return hypot(x, y);
    case kCopysign: return with_sign_of(abs(x), y);
    default: return {};
  }
}

// By squaring. A negative power is zero, unless the base is 1 or -1.
Value integer_power(const Value& base, const Value& exponent) {
  const Shape shape = broadcast_shapes(base.shape(), exponent.shape(), "pow");
  const Value x = broadcast(convert(base, int64), shape), n = convert(exponent, int64);
  const auto is_odd = [](const Value& k) { return ne(apply(kFmod, k, constant(2, k)), 0); };
  const Value power = repeat_while(
      {filled(x, 1), x, n}, {}, [](Inputs s, Inputs) { return above(s[2], 0); },
      [&](Inputs s, Inputs) {
        return Values{choose(is_odd(s[2]), s[0] * s[1], s[0]), s[1] * s[1], s[2] / 2};
      })[0];
  return choose(below(n, 0), masked(eq(abs(x), 1), choose(is_odd(n), x, 1)), power);
}

}  // namespace

Values decompose_elementwise(const Primitive& primitive, Inputs inputs, const Attrs&) {
  const std::optional<Op> op = op_of(primitive);
  if (!op) return {};
  const DType dtype = compute_dtype(inputs[0].dtype());
  if (op == kPow && is_integral(dtype)) return {integer_power(inputs[0], inputs[1])};
  if (!is_floating_point(dtype)) return {};
  const Value result =
      of_floats(*op, convert(inputs.front(), dtype), convert(inputs.back(), dtype));
  return result ? Values{result} : Values();
}

}  // namespace taper::detail::exporting

#include <cmath>
#include <numbers>

#include "core/operator_name.h"
#include "ops/math/pointwise_rule.h"
#include "ops/math/precision.h"
#include "primitives/variants.h"

namespace taper {

using namespace detail;
using std::numbers::pi;

namespace {

Tensor to_whole(Op op, const Tensor& x) {
  return is_integral(x.dtype()) ? x.clone() : wrap(prim::apply(op, value_of(x)));
}

double largest(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? 65504.0 : 0x1.fep127;
  return dtype == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

void check_same_dtype(const Tensor& a, const Tensor& b, const char* op) {
  if (a.dtype() != b.dtype())
    fail(op, "needs tensors of one dtype, got ", a.dtype(), " and ", b.dtype());
}

// An integer bound beyond the dtype's range either binds nothing or cannot be the result.
Scalar bound_within(const Scalar& bound, DType dtype, bool is_lower) {
  if (!is_integral(dtype) || dtype == int64) return bound;
  const int64_t highest = dtype == uint8 ? 255 : (int64_t{1} << (8 * itemsize(dtype) - 1)) - 1;
  const int64_t lowest = dtype == uint8 ? 0 : -highest - 1;
  const int64_t number = bound.to_int();
  if (is_lower ? number > highest : number < lowest) {
    fail("clamp", "the bound ", bound, " cannot be converted to ", dtype, " without overflow");
  }
  return is_lower ? std::max(number, lowest) : std::min(number, highest);
}

// The maximum or the minimum, with all of the derivative going to `x` in a tie.
Tensor bounded(Op op, const Tensor& x, const Tensor& bound) {
  const auto body = [op](Inputs in) { return prim::apply(op, in[0], in[1]); };
  const auto partial = [op](std::size_t i, const Site& site, const Value& t) {
    const Value at = site.input(0), limit = site.input(1);
    const Value is_free =
        (op == Op::kMaximum ? prim::le(limit, at) : prim::le(at, limit)) | prim::ne(at, at);
    return prim::masked(i == 0 ? is_free : ~is_free, t);
  };
  return apply_pointwise({"clamp", body, partial}, {value_of(x), value_of(bound)});
}

Tensor add_scaled(Op op, const Tensor& x, const Tensor& a, const Tensor& b, const Operand& value,
                  const char* name) {
  return fused(value_of(x), [&] {
    const DType dtype = result_type({x, a, b});
    if (!can_cast(value.dtype(), dtype))
      fail(name, "a ", value.dtype(), " value cannot scale ", dtype, " tensors");
    const DType wide = compute_dtype(dtype);
    const bool unit = value.is_scalar() && value.scalar().equals(1);
    return (x.to(wide) + binary(op, unit ? a.to(wide) : a.to(wide) * value, b.to(wide))).to(dtype);
  });
}

// Two steps, because 2^exponent may be out of range where the product is not.
Tensor scale_by_power_of_two(const Tensor& x, const Tensor& exponent) {
  const Tensor half = floor(exponent * 0.5);
  return x * exp2(half) * exp2(exponent - half);
}

// a - b, which is 0 for equal infinities.
Value gap_between(const Value& a, const Value& b) {
  const Value gap = a - b;
  return prim::where(prim::eq(a, b) & prim::ne(gap, gap), prim::constant(0, gap), gap);
}

Tensor log_of_sum(const Tensor& a, const Tensor& b) {
  const auto body = [](Inputs in) {
    const Value second = prim::lt(prim::real(in[0]), prim::real(in[1]));
    const Value larger = prim::where(second, in[1], in[0]);
    const Value smaller = prim::where(second, in[0], in[1]);
    return larger + prim::apply(Op::kLog1p, prim::exp(gap_between(smaller, larger)));
  };
  const auto partial = [](std::size_t i, const Site& site, const Value& t) {
    const Value share = prim::logistic(gap_between(site.input(i), site.input(1 - i)));
    return t * prim::masked(prim::ne(site.input(i), -kInfinity), share);
  };
  return apply_pointwise({"logaddexp", body, partial}, {value_of(a), value_of(b)});
}

}  // namespace

Tensor floor(const Tensor& x) { return to_whole(Op::kFloor, x); }
Tensor ceil(const Tensor& x) {
  return run_operator("ceil", x, [&] {
    if (!is_floating_point(x.dtype())) return floor(x);
    return -floor(-x);
  });
}
Tensor trunc(const Tensor& x) { return to_whole(Op::kTrunc, x); }

Tensor round(const Tensor& x, int64_t decimals) {
  return run_operator("round", x, [&] {
    if (decimals == 0 || (decimals > 0 && is_integral(x.dtype()))) return to_whole(Op::kRound, x);
    const Tensor wide = widened_float(x, "round");
    const double scale =
        std::min(std::pow(10.0, std::fabs(static_cast<double>(decimals))), largest(wide.dtype()));
    if (decimals < 0) return rounded_like(round(wide / scale) * scale, x);
    const Tensor scaled = wide * scale;
    return rounded_like(where(isinf(scaled), round(wide), round(scaled) / scale), x);
  });
}

Tensor frac(const Tensor& x) {
  return run_operator("frac", x, [&] {
    if (!is_floating_point(x.dtype()))
      fail("frac", "needs a floating-point tensor, got ", x.dtype());
    return x - trunc(x);
  });
}

Tensor sign(const Tensor& x) { return wrap(prim::apply(Op::kSign, value_of(x))); }

Tensor sgn(const Tensor& x) {
  return run_operator("sgn", x, [&] {
    if (!is_complex(x.dtype())) return sign(x);
    const Tensor origin = eq(x, 0);
    return where(origin, 0, x / where(origin, 1, abs(x)));
  });
}

Tensor copysign(const Operand& a, const Operand& b) { return binary(Op::kCopysign, a, b, true); }
Tensor nextafter(const Tensor& a, const Tensor& b) { return binary(Op::kNextafter, a, b); }

Tensor heaviside(const Tensor& x, const Tensor& values) {
  return run_operator("heaviside", x, [&] {
    check_same_dtype(x, values, "heaviside");
    return where(eq(x, 0), values, gt(x, 0).to(x.dtype()));
  });
}

Tensor clamp(const Tensor& x, const std::optional<Operand>& min,
             const std::optional<Operand>& max) {
  return run_operator("clamp", x, [&] {
    if (!min && !max) fail("clamp", "needs at least one of min and max, got neither");
    const DType dtype = result_type({x, min.value_or(x), max.value_or(x)});
    if (is_complex(dtype)) fail("clamp", "needs real operands, got ", dtype);
    Tensor result = x.to(dtype);
    if ((!min || min->is_scalar()) && (!max || max->is_scalar())) {
      std::optional<Scalar> low, high;
      if (min) low = bound_within(min->scalar(), dtype, true);
      if (max) high = bound_within(max->scalar(), dtype, false);
      return clamp_to_numbers(result, low, high, true);
    }
    if (min) result = bounded(Op::kMaximum, result, as_tensor(*min, dtype, x.device()));
    return max ? bounded(Op::kMinimum, result, as_tensor(*max, dtype, x.device())) : result;
  });
}

Tensor clamp_min(const Tensor& x, const Operand& min) { return clamp(x, min); }
Tensor clamp_max(const Tensor& x, const Operand& max) { return clamp(x, {}, max); }
Tensor fmax(const Tensor& a, const Tensor& b) {
  return run_operator("fmax", a, [&] { return where(ge(a, b) | isnan(b), a, b); });
}
Tensor fmin(const Tensor& a, const Tensor& b) {
  return run_operator("fmin", a, [&] { return where(le(a, b) | isnan(b), a, b); });
}

Tensor nan_to_num(const Tensor& x, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  return run_operator("nan_to_num", x, [&] {
    if (is_complex(x.dtype()))
      return complex(nan_to_num(real(x), nan, posinf, neginf),
                     nan_to_num(imag(x), nan, posinf, neginf));
    if (!is_inexact(x.dtype())) return x.clone();
    if (!posinf && !neginf && !is_half(x.dtype()))
      return where(isnan(x), nan.value_or(0), clamp(x, -largest(x.dtype()), largest(x.dtype())));
    Tensor result = where(isnan(x), nan.value_or(0), x);
    result = where(isposinf(x), posinf.value_or(largest(x.dtype())), result);
    return where(isneginf(x), neginf.value_or(-largest(x.dtype())), result);
  });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  const OperatorName naming("masked_fill");
  if (mask.dtype() != bool_) fail("masked_fill", "needs a bool mask, got ", mask.dtype());
  if (value.is_tensor() && value.tensor().dim() > 0) {
    fail("masked_fill", "needs a number or a 0-d tensor as the value, got shape ",
         value.tensor().shape());
  }
  if (value.is_scalar() && !value.scalar().fits(x.dtype())) {
    fail("masked_fill", "the value ", value.scalar(), " cannot be converted to ", x.dtype(),
         " without overflow");
  }
  return wrap(prim::where(value_of(mask), operand_value(value, x.dtype(), x.device()), value_of(x)))
      .contiguous();
}

Tensor fill(const Tensor& x, const Operand& value) {
  return masked_fill(x, full({}, true, {.device = x.device()}), value);
}

Tensor positive(const Tensor& x) {
  if (x.dtype() == bool_) fail("positive", "needs numbers, got a bool tensor");
  return x;
}

Tensor reciprocal(const Tensor& x) { return div(1, x); }
Tensor rsqrt(const Tensor& x) {
  return run_operator("rsqrt", x, [&] { return rounded_like(reciprocal(sqrt(widened(x))), x); });
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Operand& value) {
  const OperatorName naming("addcmul");
  return add_scaled(Op::kMul, x, a, b, value, "addcmul");
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Operand& value) {
  const OperatorName naming("addcdiv");
  if (!is_inexact(result_type(a, b)))
    fail("addcdiv", "needs a floating-point quotient, got ", a.dtype(), " and ", b.dtype());
  return add_scaled(Op::kDiv, x, a, b, value, "addcdiv");
}

Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight) {
  return run_operator("lerp", start, [&] {
    check_same_dtype(start, end, "lerp");
    if (!is_inexact(start.dtype()))
      fail("lerp", "needs floating-point or complex tensors, got ", start.dtype());
    // The whole span may overflow.
    const Tensor a = widened(start), b = widened(end), half_span = b * 0.5 - a * 0.5;
    const DType dtype = result_type({start, end, weight});
    if (weight.is_scalar() && weight.scalar().imag() == 0) {
      const double w = weight.scalar().to_double();
      return (std::fabs(w) < 0.5 ? a + half_span * (2 * w) : b + half_span * (2 * w - 2)).to(dtype);
    }
    const Tensor w = as_tensor(weight, compute_dtype(dtype), start.device());
    const Tensor is_near = lt(abs(w), 0.5);
    return (where(is_near, a, b) + half_span * (where(is_near, w, w - 1) * 2)).to(dtype);
  });
}

Tensor float_power(const Operand& base, const Operand& exponent) {
  const DType dtype = is_complex(result_type(base, exponent)) ? complex128 : float64;
  const auto wide = [&](const Operand& x) {
    return x.is_tensor() ? Operand(x.tensor().to(dtype)) : x;
  };
  return pow(wide(base), wide(exponent));
}

Tensor ldexp(const Tensor& x, const Tensor& exponent) {
  return run_operator("ldexp", x, [&] {
    const WidenedPair wide(x, exponent);
    return (is_inexact(exponent.dtype()) ? wide.a * exp2(wide.b)
                                         : scale_by_power_of_two(wide.a, wide.b))
        .to(wide.dtype);
  });
}

std::pair<Tensor, Tensor> frexp(const Tensor& x) {
  return run_operator("frexp", x, [&]() -> std::pair<Tensor, Tensor> {
    const Tensor wide = widened_float(x, "frexp").to(widest_float(x.device()));
    const bool is_double = wide.dtype() == float64;
    const int64_t bias = is_double ? 1022 : 126;
    const Tensor fixed = wide.detach();
    // Scaling makes a subnormal number normal, so that its exponent can be read from its bits.
    const Tensor tiny = lt(abs(fixed), 1);
    const Tensor bits = view_dtype(where(tiny, fixed * 0x1p64, fixed), is_double ? int64 : int32);
    const Tensor field = (bitwise_right_shift(bits, is_double ? 52 : 23) & (2 * bias + 3)) -
                         where(tiny, bias + 64, bias);
    const Tensor exponent = where(isfinite(fixed) & ne(fixed, 0), field, 0);
    return {scale_by_power_of_two(wide, (-exponent).to(wide.dtype())).to(x.dtype()),
            exponent.to(int32)};
  });
}

Tensor logaddexp(const Tensor& a, const Tensor& b) {
  return run_operator("logaddexp", larger_value(a, b), [&] {
    const WidenedPair wide(a, b);
    return log_of_sum(wide.a, wide.b).to(wide.dtype);
  });
}

Tensor logaddexp2(const Tensor& a, const Tensor& b) {
  return run_operator("logaddexp2", larger_value(a, b), [&] {
    using std::numbers::ln2;
    const WidenedPair wide(a, b);
    const Tensor top = maximum(wide.a.detach(), wide.b.detach());
    const Tensor shift = where(isfinite(top), top, 0);
    return (shift + log_of_sum((wide.a - shift) * ln2, (wide.b - shift) * ln2) / ln2)
        .to(wide.dtype);
  });
}

Tensor xlogy(const Operand& x, const Operand& y) {
  return run_operator("xlogy", larger_value(x, y), [&] {
    const WidenedPair wide(x, y);
    const Tensor singular = eq(wide.a, 0) & (le(wide.b, 0) | isposinf(wide.b));
    return (wide.a * log(where(singular, 1, wide.b))).to(wide.dtype);
  });
}

Tensor logit(const Tensor& x, std::optional<double> eps) {
  return run_operator("logit", x, [&] {
    const Tensor p = eps && *eps >= 0 ? clamp(widened(x), *eps, 1 - *eps) : widened(x);
    // Around a half the odds are near 1, and what rounding took from them is put back.
    const auto body = [](Inputs in) {
      const Value rest = 1 - in[0], odds = in[0] / rest, excess = (in[0] * 2 - 1) / rest;
      const Value is_near = prim::lt(prim::apply(Op::kAbs, excess), prim::constant(0.25, excess));
      return prim::log(odds) + prim::masked(is_near, excess - (odds - 1));
    };
    const auto partial = [](std::size_t, const Site& site, const Value& t) {
      const Value spread = site.input(0) * (1 - site.input(0));
      return prim::where(prim::lt(spread, prim::constant(0, spread)), prim::constant(kNaN, t),
                         t / spread);
    };
    return rounded_like(
        apply_pointwise({"logit", body, partial}, {value_of(widened_float(p, "logit"))}), x);
  });
}

Tensor atan2(const Tensor& y, const Tensor& x) { return binary(Op::kAtan2, y, x, true); }
Tensor hypot(const Tensor& a, const Tensor& b) { return binary(Op::kHypot, a, b, true); }
Tensor deg2rad(const Tensor& x) { return x * (pi / 180); }
Tensor rad2deg(const Tensor& x) { return x * (180 / pi); }

Tensor sinc(const Tensor& x) {
  return run_operator("sinc", x, [&] { return rounded_like(sine_over_angle(widened(x) * pi), x); });
}

Tensor complex(const Tensor& real, const Tensor& imag) {
  check_same_dtype(real, imag, "complex");
  if (real.dtype() != float32 && real.dtype() != float64)
    fail("complex", "needs float32 or float64 parts, got ", real.dtype());
  const Shape shape = broadcast_shapes(real.shape(), imag.shape(), "complex");
  const Tensor pairs = stack({expand(real, shape), expand(imag, shape)}, -1).contiguous();
  return wrap(prim::bitcast(value_of(pairs), to_complex(real.dtype())));
}

Tensor polar(const Tensor& modulus, const Tensor& angle) {
  return run_operator("polar", angle, [&] {
    check_same_dtype(modulus, angle, "polar");
    if (!is_floating_point(angle.dtype()))
      fail("polar", "needs floating-point tensors, got ", angle.dtype());
    return complex(modulus * cos(angle), modulus * sin(angle));
  });
}

Tensor conj(const Tensor& x) { return is_complex(x.dtype()) ? wrap(prim::conj(value_of(x))) : x; }

Tensor angle(const Tensor& x) {
  return run_operator("angle", x, [&] {
    if (is_complex(x.dtype())) return atan2(imag(x), real(x));
    return where(isnan(x), x, lt(x, 0).to(inexact(x.dtype())) * pi);
  });
}

}  // namespace taper

#include "taper/ops/nn/activations.h"

#include <cmath>
#include <numbers>

#include "ops/math/pointwise_rule.h"
#include "primitives/kernel_attrs.h"

namespace taper {

using namespace detail;

namespace {

constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

// The factor that multiplies x. (1 + tanh(u)) / 2 is sigmoid(2u), which keeps the left tail.
Value gelu_gate(const Value& x, bool approximate) {
  if (!approximate) return prim::apply(Op::kErfc, x * (-std::numbers::sqrt2 / 2)) * 0.5;
  return prim::apply(Op::kSigmoid, x * (x * x * (2 * kGeluScale * kGeluCubic) + 2 * kGeluScale));
}

Value gelu_slope(const Value& x, bool approximate) {
  const Value gate = gelu_gate(x, approximate);
  if (!approximate) return gate + x * (prim::exp(x * x * -0.5) * (kGeluScale / 2));
  // With the bell first, it is zero before any power of x can overflow.
  const Value bell = gate * (1 - gate) * x;
  return gate + (bell * x * x * (6 * kGeluScale * kGeluCubic) + bell * (2 * kGeluScale));
}

Tensor exponential_unit(const Tensor& x, double alpha, double input_scale, const char* op) {
  const Tensor wide = widened_float(x, op);
  const Tensor above = gt(wide, 0);
  const Tensor below = where(above, 0, wide);
  return where(above, wide, expm1(input_scale == 1 ? below : below * input_scale) * alpha);
}

}  // namespace

Tensor relu(const Tensor& x) {
  if (x.dtype() == bool_ || is_complex(x.dtype()))
    fail("relu", "needs real numbers, got ", x.dtype());
  const auto body = [](Inputs in) {
    return prim::apply(Op::kMaximum, in[0], prim::constant(0, in[0]));
  };
  const auto partial = [](std::size_t, const Site& site, const Value& t) {
    return prim::masked(prim::ne(site.output(), 0), t);
  };
  return apply_pointwise({"relu", body, partial, false, true}, {value_of(x)});
}

Tensor relu6(const Tensor& x) { return hardtanh(x, 0, 6); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return run_operator("leaky_relu", x, [&] {
    if (!is_floating_point(x.dtype()))
      fail("leaky_relu", "needs a floating-point tensor, got ", x.dtype());
    if (!(negative_slope > 1e-30 && negative_slope <= 1))
      return where(gt(x, 0), x, x * negative_slope);
    const auto body = [=](Inputs in) {
      return prim::apply(Op::kMaximum, in[0], in[0] * negative_slope);
    };
    const auto partial = [=](std::size_t, const Site& site, const Value& t) {
      return prim::where(prim::lt(prim::constant(0, t), site.output()), t, t * negative_slope);
    };
    return apply_pointwise({"leaky_relu", body, partial, false, true}, {value_of(x)});
  });
}

Tensor prelu(const Tensor& input, const Tensor& slopes) {
  return run_operator("prelu", input, [&] {
    const Tensor x = autocast_lower(input), weight = autocast_lower(slopes);
    if (x.dtype() != weight.dtype())
      fail("prelu", "needs an input and a weight of one dtype, got ", x.dtype(), " and ",
           weight.dtype());
    const Size channels = x.dim() > 1 ? x.size(1) : 1;
    if (weight.dim() > 1 ||
        !(weight.numel().is(1) || require_equal(weight.numel(), channels, "prelu"))) {
      fail("prelu", "needs one weight, or one for each of the ", channels, " channels, got shape ",
           weight.shape());
    }
    Shape shape(x.dim(), 1);
    if (x.dim() > 1) shape[1] = weight.numel();
    return where(gt(x, 0), x, x * reshape(weight, shape));
  });
}

Tensor elu(const Tensor& x, double alpha) {
  return run_operator("elu", x,
                      [&] { return rounded_like(exponential_unit(x, alpha, 1, "elu"), x); });
}

Tensor celu(const Tensor& x, double alpha) {
  return run_operator("celu", x, [&] {
    if (alpha == 0) fail("celu", "needs a nonzero alpha, got 0");
    return rounded_like(exponential_unit(x, alpha, 1 / alpha, "celu"), x);
  });
}

Tensor selu(const Tensor& x) {
  return run_operator("selu", x, [&] {
    return rounded_like(exponential_unit(x, kSeluAlpha, 1, "selu") * kSeluScale, x);
  });
}

Tensor gelu(const Tensor& x, const std::string& approximate) {
  if (approximate != "none" && approximate != "tanh")
    fail("gelu", "needs approximate to be 'none' or 'tanh', got '", approximate, "'");
  const bool by_tanh = approximate == "tanh";
  const auto body = [by_tanh](Inputs in) { return in[0] * gelu_gate(in[0], by_tanh); };
  const auto partial = [by_tanh](std::size_t, const Site& site, const Value& t) {
    const Value at = site.input(0);
    return call_one(
        {.name = "gelu_backward",
         .body = [by_tanh](Inputs in) { return Values{in[1] * gelu_slope(in[0], by_tanh)}; },
         .accepts_leading_axes = true,
         .kernel = {"gelu_backward", prim::GeluAttrs{by_tanh}}},
        {at, prim::broadcast(t, at.shape())});
  };
  const FusedKernel kernel{"gelu", prim::GeluAttrs{by_tanh}};
  return rounded_like(apply_pointwise({"gelu", body, partial, true, false, kernel},
                                      {value_of(widened_float(x, "gelu"))}),
                      x);
}

Tensor silu(const Tensor& x) {
  return run_operator("silu", x, [&] {
    const Tensor wide = is_complex(x.dtype()) ? x : widened_float(x, "silu");
    return rounded_like(wide * sigmoid(wide), x);
  });
}

Tensor mish(const Tensor& x) {
  return run_operator("mish", x, [&] {
    const Tensor wide = widened_float(x, "mish");
    return rounded_like(wide * tanh(-logsigmoid(-wide)), x);
  });
}

Tensor glu(const Tensor& x, int64_t dim) {
  return run_operator("glu", x, [&] {
    if (x.dim() == 0) fail("glu", "needs a dimension to halve, got a 0-d tensor");
    const Size half = x.size(dim) / 2;
    if (!require_equal(half * 2, x.size(dim), "glu"))
      fail("glu", "needs an even size along dimension ", dim, ", got shape ", x.shape());
    const Tensor wide = widened_float(x, "glu");
    return rounded_like(narrow(wide, dim, 0, half) * sigmoid(narrow(wide, dim, half, half)), x);
  });
}

Tensor logsigmoid(const Tensor& x) { return wrap(prim::apply(Op::kLogSigmoid, value_of(x))); }

Tensor softplus(const Tensor& x, double beta, double threshold) {
  return run_operator("softplus", x, [&] {
    const Tensor wide = widened_float(x, "softplus");
    const Tensor opposite = wide * -beta;
    return rounded_like(where(lt(opposite, -threshold), wide, logsigmoid(opposite) * (-1 / beta)),
                        x);
  });
}

Tensor softsign(const Tensor& x) {
  return run_operator("softsign", x, [&] {
    const Tensor wide = widened(x);
    if (is_complex(x.dtype())) return wide / (abs(wide) + 1);
    const auto body = [](Inputs in) { return in[0] / (prim::apply(Op::kAbs, in[0]) + 1); };
    // The quotient rule would cancel.
    const auto partial = [](std::size_t, const Site& site, const Value& t) {
      const Value divisor = prim::apply(Op::kAbs, site.input(0)) + 1;
      return t / divisor / divisor;
    };
    return rounded_like(apply_pointwise({"softsign", body, partial}, {value_of(wide)}), x);
  });
}

Tensor tanhshrink(const Tensor& x) {
  return run_operator("tanhshrink", x, [&] {
    // The difference cancels near zero. There tanh(x) = x / (1 + r), for Lambert's continued
    // fraction r = x^2 / (3 + x^2 / (5 + ...)), so it is x r / (1 + r).
    const auto body = [](Inputs in) {
      const Tensor at = wrap(in[0]), squared = square(at);
      const int last = to_real(at.dtype()) == float64 ? 15 : 9;
      Tensor rest = squared / last;
      for (int odd = last - 2; odd > 1; odd -= 2) rest = squared / (rest + odd);
      return value_of(where(lt(abs(at), 0.35), at * rest / (rest + 1), at - tanh(at)));
    };
    const auto partial = [](std::size_t, const Site& site, const Value& t) {
      const Value slope = prim::apply(Op::kTanh, site.input(0));
      return t * (slope * slope);
    };
    return rounded_like(apply_pointwise({"tanhshrink", body, partial}, {value_of(widened(x))}), x);
  });
}

Tensor softshrink(const Tensor& x, double lambda) {
  return run_operator("softshrink", x, [&] {
    if (!(lambda >= 0)) fail("softshrink", "needs lambd to be at least 0, got ", lambda);
    const Tensor wide = widened_float(x, "softshrink");
    const auto body = [lambda](Inputs in) {
      if (std::isinf(lambda)) return value_of(hardshrink(wrap(in[0]), lambda));
      return in[0] - value_of(clamp_to_numbers(wrap(in[0]), -lambda, lambda, true));
    };
    const auto partial = [lambda](std::size_t, const Site& site, const Value& t) {
      const Value size = prim::apply(Op::kAbs, site.input(0));
      return prim::where(prim::le(size, prim::constant(lambda, size)), prim::constant(0, t), t);
    };
    return rounded_like(apply_pointwise({"softshrink", body, partial}, {value_of(wide)}), x);
  });
}

Tensor hardshrink(const Tensor& x, double lambda) {
  return run_operator("hardshrink", x,
                      [&] { return where(le(abs(widened_float(x, "hardshrink")), lambda), 0, x); });
}

Tensor hardtanh(const Tensor& x, const Scalar& min, const Scalar& max) {
  if (min.to_double() > max.to_double())
    fail<ValueError>("hardtanh", "needs min_val <= max_val, got ", min, " and ", max);
  return is_floating_point(x.dtype()) ? clamp_to_numbers(x, min, max, false)
                                      : clamp(x, min.to_int(), max.to_int());
}

Tensor hardsigmoid(const Tensor& x) {
  return run_operator("hardsigmoid", x, [&] {
    return rounded_like(relu6(widened_float(x, "hardsigmoid") + 3) / 6, x);
  });
}

Tensor hardswish(const Tensor& x) {
  return run_operator("hardswish", x, [&] {
    const Tensor wide = widened_float(x, "hardswish");
    const auto body = [](Inputs in) { return in[0] * value_of(hardsigmoid(wrap(in[0]))); };
    const auto partial = [](std::size_t, const Site& site, const Value& t) {
      const Value at = site.input(0);
      const Value sloped = prim::where(prim::le(at, prim::constant(-3, at)), prim::constant(0, t),
                                       t * (at * (1.0 / 3) + 0.5));
      return prim::where(prim::le(prim::constant(3, at), at), t, sloped);
    };
    return rounded_like(apply_pointwise({"hardswish", body, partial}, {value_of(wide)}), x);
  });
}

Tensor threshold(const Tensor& x, const Scalar& threshold, const Scalar& value) {
  return run_operator("threshold", x, [&] { return masked_fill(x, le(x, threshold), value); });
}

}  // namespace taper

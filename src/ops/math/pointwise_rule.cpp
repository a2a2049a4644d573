#include "ops/math/pointwise_rule.h"

namespace taper::detail {

Tensor widened_float(const Tensor& x, const char* op) {
  if (!is_floating_point(x.dtype())) fail(op, "needs a floating-point tensor, got ", x.dtype());
  return widened(x);
}

Value larger_value(const Operand& a, const Operand& b) {
  const auto count = [](const Operand& x) {
    return x.is_tensor() ? x.tensor().numel().lower() : -1;
  };
  const Operand& larger = count(a) < count(b) ? b : a;
  return larger.is_tensor() ? value_of(larger.tensor()) : Value();
}

WidenedPair::WidenedPair(const Operand& first, const Operand& second)
    : dtype(inexact(result_type(first, second))) {
  const Device device = first.is_tensor()
                            ? first.tensor().device()
                            : (second.is_tensor() ? second.tensor().device() : Device());
  const auto widen = [&](const Operand& x) {
    return x.is_tensor() ? x.tensor().to(compute_dtype(dtype))
                         : as_tensor(x, compute_dtype(dtype), device);
  };
  a = widen(first);
  b = widen(second);
}

Tensor sine_over_angle(const Tensor& x) {
  const auto body = [](Inputs in) {
    const Tensor angle = wrap(in[0]);
    return value_of(where(eq(angle, 0), 1, sin(angle) / angle));
  };
  // The quotient's derivatives cancel near zero, and the series' do not.
  const auto partial = [](std::size_t, const Site& site, const Value& t) {
    const Tensor angle = wrap(site.input(0));
    const Tensor is_near = lt(abs(angle), 0.25);
    const Tensor near = where(is_near, angle, 0), far = where(is_near, 1, angle);
    const Tensor squared = square(near);
    Tensor series = 1 - squared / (10 * 13);
    for (int k = 8; k > 0; k -= 2) series = 1 - series * squared / (k * (k + 3));
    return t * value_of(where(is_near, series * near / -3, (cos(far) - sin(far) / far) / far));
  };
  return apply_pointwise({"sinc", body, partial}, {value_of(x)});
}

Tensor apply_pointwise(PointwiseRule rule, Values inputs) {
  if (inputs.size() > 1) {
    Shape shape;
    const Device device = common_device(inputs, rule.name);
    for (const Value& input : inputs) shape = broadcast_shapes(shape, input.shape(), rule.name);
    for (Value& input : inputs) input = prim::broadcast(prim::transfer(input, device), shape);
  }
  return fused(rule.kernel.tag ? Value() : inputs[0], [&] {
    const auto jvp = [partial = rule.partial](const Site& site, Inputs tangents) {
      return fused(tangents[0], [&] {
        Value total;
        for (std::size_t i = 0; i < tangents.size(); ++i) {
          if (tangents[i]) total = prim::add_defined(total, partial(i, site, tangents[i]));
        }
        return Values{total};
      });
    };
    const auto vjp = [partial = std::move(rule.partial)](const Site& site, Inputs cotangents) {
      return fused(cotangents[0], [&] {
        Values pulled;
        for (std::size_t i = 0; i < site.input_count(); ++i) {
          pulled.push_back(site.needs(i) ? prim::conj(partial(i, site, prim::conj(cotangents[0])))
                                         : Value());
        }
        return pulled;
      });
    };
    return wrap(call({.name = rule.name,
                      .body = [body = std::move(rule.body)](Inputs in) { return Values{body(in)}; },
                      .jvp = jvp,
                      .vjp = vjp,
                      .reads_inputs = rule.reads_inputs ? ~0U : 0,
                      .reads_outputs = rule.reads_output,
                      .accepts_leading_axes = true,
                      .kernel = std::move(rule.kernel)},
                     inputs)[0]);
  });
}

Tensor clamp_to_numbers(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max,
                        bool inclusive) {
  const auto body = [=](Inputs in) {
    const Value raised =
        min ? prim::apply(Op::kMaximum, in[0], prim::constant(*min, in[0])) : in[0];
    return max ? prim::apply(Op::kMinimum, raised, prim::constant(*max, in[0])) : raised;
  };
  const auto partial = [=](std::size_t, const Site& site, const Value& t) {
    const Value at = site.input(0);
    const Op below = inclusive ? Op::kLe : Op::kLt;
    Value inside = min ? prim::apply(below, prim::constant(*min, at), at) : Value();
    if (max) {
      const Value under = prim::apply(below, at, prim::constant(*max, at));
      inside = inside ? inside & under : under;
    }
    return prim::masked(inside, t);
  };
  return apply_pointwise({"clamp", body, partial}, {value_of(x)});
}

}  // namespace taper::detail

// Every axis here is negative, so that the calls accept the leading axes that vmap adds.
#include "taper/ops/nn/softmax.h"

#include "ops/math/pointwise_rule.h"
#include "ops/nn/peak.h"

namespace taper {

using namespace detail;

namespace {

Value sum_along(const Value& x, int64_t axis) { return prim::sum(x, {axis + x.rank()}, true); }

Value peak_along(const Value& x, int64_t axis) { return peak_of(prim::real(x), axis + x.rank()); }

Value backward_call(const char* tag, Value (*body)(const Value&, const Value&, int64_t),
                    const Value& y, const Value& t, int64_t axis) {
  return call_one({.name = tag,
                   .body = [=](Inputs in) { return Values{body(in[0], in[1], axis)}; },
                   .accepts_leading_axes = true,
                   .kernel = {tag, prim::AxisAttrs{axis}}},
                  {y, prim::broadcast(t, y.shape())});
}

Value softmax_along(const Value& x, int64_t axis) {
  const auto body = [axis](Inputs in) {
    const Value weights = prim::exp(in[0] - peak_along(in[0], axis));
    return Values{weights / sum_along(weights, axis)};
  };
  // The Jacobian is symmetric, so one rule serves both directions.
  const auto rule = [axis](const Site& site, Inputs given) {
    const auto product = [](const Value& y, const Value& t, int64_t at) {
      return y * (t - sum_along(y * t, at));
    };
    return Values{backward_call("softmax_backward", product, site.output(), given[0], axis)};
  };
  return call_one({.name = "softmax",
                   .body = body,
                   .jvp = rule,
                   .vjp = rule,
                   .reads_inputs = 0,
                   .accepts_leading_axes = true,
                   .kernel = {"softmax", prim::AxisAttrs{axis}}},
                  {x});
}

// Whether a log-probability is so near 0 that the probability has lost digits of its complement.
Value is_certain(const Value& y) { return prim::lt(prim::constant(-0x1p-6, y), y); }

Value log_softmax_along(const Value& x, int64_t axis) {
  const auto body = [axis](Inputs in) {
    const Value lowered = in[0] - peak_along(in[0], axis);
    // The largest term is 1. Summed apart, it leaves a nearly certain class the digits of the rest.
    const Value terms = prim::exp(lowered), ones = prim::apply(Op::kTrunc, terms);
    const Value excess = sum_along(terms - ones, axis) + (sum_along(ones, axis) - 1);
    return Values{lowered - prim::apply(Op::kLog1p, excess)};
  };
  const auto jvp = [axis](const Site& site, Inputs tangents) {
    // Shifting the tangent changes nothing, and by a nearly certain class's own it cannot cancel.
    const Value y = site.output();
    const Value t = tangents[0] - sum_along(prim::masked(is_certain(y), tangents[0]), axis);
    return Values{t - sum_along(prim::exp(y) * t, axis)};
  };
  const auto vjp = [axis](const Site& site, Inputs cotangents) {
    const auto product = [](const Value& y, const Value& t, int64_t at) {
      // The difference cancels for a nearly certain class, but a line's gradient adds up to zero.
      const Value plain = t - prim::exp(y) * sum_along(t, at);
      const Value certain = is_certain(y);
      const Value others = prim::where(certain, prim::constant(0, plain), plain);
      return prim::where(certain, -sum_along(others, at), plain);
    };
    return Values{
        backward_call("log_softmax_backward", product, site.output(), cotangents[0], axis)};
  };
  return call_one({.name = "log_softmax",
                   .body = body,
                   .jvp = jvp,
                   .vjp = vjp,
                   .reads_inputs = 0,
                   .accepts_leading_axes = true,
                   .kernel = {"log_softmax", prim::AxisAttrs{axis}}},
                  {x});
}

// The softmax, from the input and both outputs. It is zero along a line that is all -inf.
Value shares_of_sum(const Site& site) {
  const Value rest = site.output(0);
  return prim::exp(site.input(0) - site.output(1) - prim::masked(prim::ne(rest, -kInfinity), rest));
}

// The call gives the result in two parts: the logarithm of the shifted sum, and the shift. The
// derivative needs digits of the first that their sum would round away.
Value logsumexp_along(const Value& x, int64_t axis) {
  const auto body = [axis](Inputs in) {
    if (in[0].size(axis).is(0))
      return Values{prim::log(sum_along(in[0], axis)), sum_along(in[0], axis)};
    const Value peak = peak_along(in[0], axis);
    const Value finite = prim::ne(prim::apply(Op::kAbs, peak), kInfinity);
    const Value shift = prim::convert(prim::masked(finite, peak), in[0].dtype());
    return Values{prim::log(sum_along(prim::exp(in[0] - shift), axis)), shift};
  };
  const auto jvp = [axis](const Site& site, Inputs tangents) {
    return Values{sum_along(shares_of_sum(site) * tangents[0], axis), Value()};
  };
  const auto vjp = [](const Site& site, Inputs cotangents) {
    return fused(site.input(0),
                 [&] { return Values{prim::conj(shares_of_sum(site)) * cotangents[0]}; });
  };
  const Values parts = call({.name = "logsumexp",
                             .body = body,
                             .jvp = jvp,
                             .vjp = vjp,
                             .constant_outputs = 0b10,
                             .accepts_leading_axes = true,
                             .kernel = {"logsumexp", prim::AxisAttrs{axis}}},
                            {&x, 1});
  return parts[0] + parts[1];
}

Tensor along_dim(Value (*function)(const Value&, int64_t), const Tensor& input, int64_t dim,
                 std::optional<DType> dtype, const char* op) {
  const Tensor x = input.to(dtype.value_or(input.dtype()));
  const Value wide = value_of(widened_float(x, op));
  const int64_t axis = wrap_dim(dim, x.dim(), op) - x.dim();
  if (x.numel().is(0)) return x.clone();
  if (x.dim() == 0)
    return rounded_like(wrap(prim::squeeze(function(prim::unsqueeze(wide, 0), -1), 0)), x);
  return rounded_like(wrap(function(wide, axis)), x);
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  return along_dim(softmax_along, x, dim, dtype, "softmax");
}

Tensor softmin(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  return softmax(-x.to(dtype.value_or(x.dtype())), dim);
}

Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  return along_dim(log_softmax_along, x, dim, dtype, "log_softmax");
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim) {
  const Ints axes = reduced_axes(x, dims, "logsumexp");
  if (axes.empty()) return logsumexp(unsqueeze(x, 0), 0);
  // Several axes become one, because a result for the first would round as the last does.
  Ints order;
  Shape kept, result;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    const bool is_reduced = axes.contains(axis);
    if (axis == axes[0]) order.append(axes);
    if (!is_reduced) order.push_back(axis);
    if (axis == axes[0] || !is_reduced)
      kept.push_back(is_reduced ? reduced_count(x, axes) : x.size(axis));
    if (keepdim || !is_reduced) result.push_back(is_reduced ? 1 : x.size(axis));
  }
  const Tensor wide = widened(x);
  const Value lines = value_of(axes.size() == 1 ? wide : reshape(permute(wide, order), kept));
  return rounded_like(
      wrap(prim::reshape(logsumexp_along(lines, axes[0] - lines.rank()), std::move(result))), x);
}

}  // namespace taper

// Every axis here is negative, so that the calls accept the leading axes that vmap adds.
#include "taper/ops/softmax.h"

#include "ops/pointwise_rule.h"
#include "primitives/reduce.h"

namespace taper {

using namespace detail;

namespace {

Value sum_along(const Value& x, int64_t axis) { return prim::sum(x, {axis + x.rank()}, true); }

Value peak_along(const Value& x, int64_t axis) {
  return prim::reduce(prim::kMax, prim::real(prim::stop_gradient(x)), {axis + x.rank()}, true);
}

Value backward_call(const char* tag, Value (*body)(const Value&, const Value&, int64_t),
                    const Value& y, const Value& t, int64_t axis) {
  return call_one({.name = tag,
                   .body = [=](Inputs in) { return Values{body(in[0], in[1], axis)}; },
                   .accepts_leading_axes = true,
                   .kernel = {tag, {.ints = {axis}}}},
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
                   .kernel = {"softmax", {.ints = {axis}}}},
                  {x});
}

Value log_softmax_along(const Value& x, int64_t axis) {
  const auto body = [axis](Inputs in) {
    const Value lowered = in[0] - peak_along(in[0], axis);
    return Values{lowered - prim::log(sum_along(prim::exp(lowered), axis))};
  };
  const auto jvp = [axis](const Site& site, Inputs tangents) {
    return Values{tangents[0] - sum_along(prim::exp(site.output()) * tangents[0], axis)};
  };
  const auto vjp = [axis](const Site& site, Inputs cotangents) {
    const auto product = [](const Value& y, const Value& t, int64_t at) {
      return t - prim::exp(y) * sum_along(t, at);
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
                   .kernel = {"log_softmax", {.ints = {axis}}}},
                  {x});
}

// The softmax, from logsumexp's input and output. It is zero along a line that is all -inf.
Value shares_of_sum(const Site& site) {
  const Value total = site.output();
  return prim::exp(site.input(0) - prim::masked(prim::ne(total, -kInfinity), total));
}

void infer_logsumexp(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) {
  Shape shape = inputs[0].shape();
  shape[attrs.ints[0] + shape.ssize()] = 1;
  outputs.add(std::move(shape), inputs[0].dtype(), inputs[0].device());
}

Value logsumexp_along(const Value& x, int64_t axis) {
  const auto body = [axis](Inputs in) {
    if (in[0].size(axis).is(0)) return Values{prim::log(sum_along(in[0], axis))};
    const Value peak = peak_along(in[0], axis);
    const Value finite = prim::ne(prim::apply(Op::kAbs, peak), kInfinity);
    const Value shift = prim::convert(prim::masked(finite, peak), in[0].dtype());
    return Values{prim::log(sum_along(prim::exp(in[0] - shift), axis)) + shift};
  };
  const auto jvp = [axis](const Site& site, Inputs tangents) {
    return Values{sum_along(shares_of_sum(site) * tangents[0], axis)};
  };
  const auto vjp = [](const Site& site, Inputs cotangents) {
    const Fusion fusion(site.input(0));
    return Values{prim::conj(shares_of_sum(site)) * cotangents[0]};
  };
  return call_one({.name = "logsumexp",
                   .body = body,
                   .jvp = jvp,
                   .vjp = vjp,
                   .accepts_leading_axes = true,
                   .kernel = {"logsumexp", {.ints = {axis}}, infer_logsumexp}},
                  {x});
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
  Value total = value_of(widened(x));
  for (int64_t i = axes.ssize() - 1; i >= 0; --i) {
    total = logsumexp_along(total, axes[i] - total.rank());
    if (!keepdim) total = prim::squeeze(total, axes[i]);
  }
  return rounded_like(wrap(total), x);
}

}  // namespace taper

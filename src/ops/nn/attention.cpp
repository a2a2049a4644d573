// Attention. `Attention::weights` is the definition. Without dropout, the forward pass and the
// first gradient are calls with kernels that never hold all the weights at once.
#include "taper/ops/nn/attention.h"

#include <cmath>

#include "core/operator_name.h"
#include "ops/nn/peak.h"
#include "ops/nn/sliding.h"
#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/kernel_attrs.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "tensor/access.h"
#include "transforms/batch.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

constexpr const char* kOp = "scaled_dot_product_attention";
// With fewer queries than this, the kernels' vectors would be mostly idle, and the weights are few.
constexpr int64_t kMinFusedQueries = 3;

using prim::matmul;
using prim::matrix_transpose;

Value sum_over_keys(const Value& x) { return prim::sum(x, {x.rank() - 1}, true); }

struct Attention {
  struct Weights {
    Value normalised;
    // What was subtracted from each query's scores, and what their exponentials were multiplied by.
    Value shift, factor;
  };

  Weights weights(const Value& query, const Value& key, const Value& mask) const {
    Value scores = matmul(query * scale, matrix_transpose(key));
    if (scores.size(-1).is(0)) return {scores};
    if (mask) scores = scores + mask;
    const Value lowest = prim::constant(-INFINITY, scores);
    if (is_causal) {
      const Value seen = prim::le(prim::iota(key.size(-2), key.device()),
                                  prim::iota_along(query.size(-2), 0, 2, key.device()));
      scores = prim::where(seen, scores, lowest);
    }
    const Value greatest = peak_of(scores, scores.rank() - 1);
    const Value sees_any = prim::ne(greatest, lowest);
    const Value shift = prim::masked(sees_any, greatest);
    const Value exponentials = prim::exp(scores - shift);
    const Value total =
        prim::where(sees_any, sum_over_keys(exponentials), prim::constant(1, scores));
    const Value factor = prim::masked(sees_any, 1 / total);
    return {exponentials * factor, shift, factor};
  }

  // The softmax's Jacobian, which is its own transpose.
  static Value through_softmax(const Value& weights, const Value& change) {
    return weights * (change - sum_over_keys(weights * change));
  }

  // For the query, the key, the value and the scores.
  Values gradients(Inputs operands, const Value& mask, const Value& cotangent) const {
    const Value all = weights(operands[0], operands[1], mask).normalised;
    const Value for_scores = through_softmax(all, matmul(cotangent, matrix_transpose(operands[2])));
    return {matmul(for_scores, operands[1]) * scale,
            matmul(matrix_transpose(for_scores), operands[0] * scale),
            matmul(matrix_transpose(all), cotangent), for_scores};
  }

  Values jvp(const Site& site, Inputs tangents) const {
    const bool has_mask = site.input_count() > 3;
    const Value all =
        weights(site.input(0), site.input(1), has_mask ? site.input(3) : Value()).normalised;
    Value of_scores;
    if (tangents[0]) of_scores = matmul(tangents[0] * scale, matrix_transpose(site.input(1)));
    if (tangents[1]) {
      of_scores = prim::add_defined(of_scores,
                                    matmul(site.input(0) * scale, matrix_transpose(tangents[1])));
    }
    if (has_mask) of_scores = prim::add_defined(of_scores, tangents[3]);
    return {prim::add_defined(
                of_scores ? matmul(through_softmax(all, of_scores), site.input(2)) : Value(),
                tangents[2] ? matmul(all, tangents[2]) : Value()),
            Value()};
  }

  // The body does not use the saved results, so differentiating it gives the higher derivatives.
  Values vjp(const Site& site, const Value& cotangent) const {
    Values inputs{site.input(0), site.input(1), site.input(2)};
    const Value mask = site.input_count() > 3 ? site.input(3) : Value();
    if (mask && site.needs(3)) return gradients(inputs, mask, cotangent);
    inputs.append(Values{cotangent, prim::stop_gradient(site.output(0)), site.output(1)});
    if (mask) inputs.push_back(mask);
    const auto body = [*this](Inputs given) {
      return gradients(given, given.size() > 6 ? given[6] : Value(), given[3]).sub(0, 3);
    };
    Values pulled = call({.name = "attention_backward",
                          .body = body,
                          .accepts_leading_axes = true,
                          .kernel = {"attention_backward", attrs()}},
                         inputs);
    pulled.resize(site.input_count());
    return pulled;
  }

  // The inputs are the query, the key, the value and any mask, with the same leading sizes.
  Value fused(Inputs inputs) const {
    const auto body = [*this](Inputs given) -> Values {
      const Weights all = weights(given[0], given[1], given.size() > 3 ? given[3] : Value());
      return {matmul(all.normalised, given[2]),
              prim::concat({{all.shift, all.factor}}, all.shift.rank() - 1)};
    };
    return call(
        {.name = "attention",
         .body = body,
         .jvp = [*this](const Site& site, Inputs tangents) { return jvp(site, tangents); },
         .vjp = [*this](const Site& site, Inputs cotangents) { return vjp(site, cotangents[0]); },
         .constant_outputs = 0b10,
         .accepts_leading_axes = true,
         .kernel = {"attention", attrs()}},
        inputs)[0];
  }

  Attrs attrs() const { return prim::AttentionAttrs{scale, is_causal}; }

  double scale;
  bool is_causal;
};

Shape leading(const Value& x) { return with_trailing(x.shape(), 2, {}); }

// Splits the heads, in dimension -3, into [groups, heads / groups].
Value in_groups(const Value& x, const Size& groups) {
  if (x.rank() < 3) return x;
  if (x.size(-3).is(1)) return prim::unsqueeze(x, x.rank() - 2);
  return prim::reshape(
      x, with_trailing(x.shape(), 3, {groups, x.size(-3) / groups, x.size(-2), x.size(-1)}));
}

Value repeat_heads(const Value& x, const Size& heads) {
  const auto shape = [&](Shape sizes) {
    return with_trailing(x.shape(), 3, with_trailing(sizes, 0, trailing(x.shape(), 2)));
  };
  const Value repeated =
      prim::broadcast(prim::unsqueeze(x, x.rank() - 2), shape({x.size(-3), heads / x.size(-3)}));
  return prim::reshape(repeated, shape({heads}));
}

void check_operands(const Values& operands, const AttentionOptions& options) {
  const Value &query = operands[0], &key = operands[1], &value = operands[2];
  const int64_t least_rank = options.enable_gqa ? 3 : 2;
  for (const Value& x : operands) {
    if (x.dtype() != query.dtype() || !is_floating_point(x.dtype())) {
      fail(kOp, "needs a query, key and value of one floating-point dtype, got ", query.dtype(),
           ", ", key.dtype(), " and ", value.dtype());
    }
    if (x.rank() < least_rank)
      fail(kOp, "needs operands of at least ", least_rank, " dimensions, got the shape ",
           x.shape());
    if (options.enable_gqa && (x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0)) {
      fail(kOp, "cannot share ", x.size(-3), " heads among the query's ", query.size(-3));
    }
  }
  if (!require_equal(query.size(-1), key.size(-1), kOp) ||
      !require_equal(key.size(-2), value.size(-2), kOp)) {
    fail(kOp, "needs a query of [..., L, E], a key of [..., S, E] and a value of [..., S, V], got ",
         query.shape(), ", ", key.shape(), " and ", value.shape());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail(kOp, "dropout_p must be from 0 to 1, got ", options.dropout_p);
  }
}

Value additive_mask(const Value& mask, const Shape& scores, DType dtype) {
  if (mask.dtype() != bool_ && !is_floating_point(mask.dtype())) {
    fail(kOp, "needs a bool or floating-point attn_mask, got ", mask.dtype());
  }
  if (!is_expandable_to(mask.shape(), scores, kOp)) {
    fail(kOp, "an attn_mask of ", mask.shape(), " does not broadcast to the scores' ", scores);
  }
  if (mask.dtype() != bool_) return prim::convert(mask, dtype);
  return prim::where(mask, literal(0, dtype), literal(-INFINITY, dtype));
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const OperatorName naming("scaled_dot_product_attention");
  Values operands;
  for (const Tensor* x : {&query, &key, &value}) operands.push_back(value_of(autocast_lower(*x)));
  check_operands(operands, options);
  const DType dtype = operands[0].dtype();
  Shape batch;
  for (Value& x : operands) {
    x = prim::convert(x, compute_dtype(dtype));
    Shape own = leading(x);
    if (options.enable_gqa) own.back() = query.size(-3);
    batch = broadcast_shapes(batch, own, kOp);
  }
  const Shape scores = with_trailing(batch, 0, {query.size(-2), key.size(-2)});
  const Shape result = with_trailing(scores, 1, {value.size(-1)});
  if (options.attn_mask.defined()) {
    operands.push_back(prim::broadcast(
        additive_mask(value_of(options.attn_mask), scores, compute_dtype(dtype)), scores));
  }
  common_device(operands, kOp);
  if (options.enable_gqa) {
    if (key.size(-3) != value.size(-3)) {
      for (const int i : {1, 2}) operands[i] = repeat_heads(operands[i], query.size(-3));
    }
    const Size groups = operands[1].size(-3);
    for (Value& x : operands) x = in_groups(x, groups);
    batch = with_trailing(batch, 1, {groups, query.size(-3) / groups});
  }

  const auto length = [&] {
    return static_cast<double>(std::max<int64_t>(key.size(-1).concrete(), 1));
  };
  const Attention attention{options.scale ? *options.scale : 1 / std::sqrt(length()),
                            options.is_causal};
  const bool is_fused = options.dropout_p == 0 && query.size(-2).estimate() >= kMinFusedQueries &&
                        !key.size(-2).is(0);
  for (Value& x : std::span(operands).first(is_fused ? operands.size() : 1)) {
    x = prim::broadcast(x, with_trailing(batch, 0, trailing(x.shape(), 2)));
  }
  Value out;
  if (is_fused) {
    out = attention.fused(operands);
  } else {
    Value weights =
        attention.weights(operands[0], operands[1], operands.size() > 3 ? operands[3] : Value())
            .normalised;
    if (const double kept = 1 - options.dropout_p; kept < 1) {
      const Value draws = draw(default_generator(), prim::Distribution::kUniform,
                               {weights.shape(), float32, weights.device()}, kOp);
      weights = prim::masked(prim::lt(draws, prim::constant(kept, draws)), weights) *
                (kept > 0 ? 1 / kept : 0);
    }
    out = matmul(weights, operands[2]);
  }
  return wrap(prim::convert(prim::reshape(out, result), dtype));
}

}  // namespace taper

#include "taper/ops/nn/embedding.h"

#include "core/operator_name.h"
#include "ops/index/indices.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/scattering.h"
#include "taper/ops/linalg/norms.h"
#include "taper/tensor/modes.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

void limit_norms(const Tensor& weight, const Tensor& indices, double limit, double p) {
  const NoGrad no_grad;
  const Tensor rows = index_select(weight.detach(), 0, indices).to(compute_dtype(weight.dtype()));
  const Tensor norms = linalg::vector_norm(rows, p, 1, true);
  index_copy_(weight, 0, indices,
              where(norms > limit, rows * (limit / (norms + 1e-7)), rows).to(weight.dtype()));
}

// Whether each index is not the padding.
Tensor is_used(const Tensor& indices, const Tensor& weight, int64_t padding) {
  const Size rows = weight.size(0);
  if (padding >= rows || padding < -rows)
    fail("embedding", "padding_idx ", padding, " is out of range for ", rows, " rows");
  return indices != Operand(padding < 0 ? rows + padding : Size(padding));
}

// The bag of each of `count` indices. Those after the last bag get `bags`.
Tensor bag_numbers(const Tensor& offsets, const Size& count, const Size& bags) {
  const char* const op = "embedding_bag";
  const Tensor starts = wrap(index_value(offsets, op));
  const Tensor before = cat({zeros({1}, starts.options()), starts}).narrow(0, 0, starts.size(0));
  const Tensor limit = where(arange(starts.size(0), starts.options()) == 0, 0, count);
  prim::check(value_of((starts >= before) & (starts <= limit)), ErrorKind::kRuntime, op,
              "needs offsets that rise from 0 to at most the number of indices, got {}",
              value_of(starts));
  return remainder(wrap(run_numbers(value_of(starts), count)) - 1, bags + 1);
}

// base[to[i]] += source[from[i]] for rows, without the rows in between. It is its own transpose.
Value add_rows(const Value& base, const Value& source, const Value& from, const Value& to) {
  const auto body = [](Inputs in) {
    const Value targets = prim::unsqueeze(in[3], 1);
    return Values{prim::scatter(in[0], prim::take_along(in[1], prim::unsqueeze(in[2], 1), 0),
                                {&targets, 1}, {0}, Combine::kSum)};
  };
  const auto jvp = [](const Site& site, Inputs t) -> Values {
    if (!t[1]) return {t[0]};
    return {add_rows(t[0] ? t[0] : prim::zeros(site.input_type(0)), t[1], site.input(2),
                     site.input(3))};
  };
  const auto vjp = [](const Site& site, Inputs g) -> Values {
    const Value zero = prim::zeros({{}, g[0].dtype(), g[0].device()});
    return {g[0],
            add_rows(prim::broadcast(zero, site.input_type(1).shape), g[0], site.input(3),
                     site.input(2)),
            {},
            {}};
  };
  return call_one({.name = "add_rows",
                   .body = body,
                   .jvp = jvp,
                   .vjp = vjp,
                   .reads_inputs = 0b1100,
                   .reads_outputs = 0,
                   .kernel = {"add_rows"}},
                  {base, source, from, to});
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options) {
  const OperatorName naming("embedding");
  if (weight.dim() != 2) fail("embedding", "needs a 2-d weight, got the shape ", weight.shape());
  const Tensor places = wrap(flattened(index_value(indices, "embedding")));
  if (options.max_norm) limit_norms(weight, places, *options.max_norm, options.norm_type);
  Tensor rows = index_select(weight, 0, places);
  if (options.scale_grad_by_freq) {
    const Tensor uses = scatter_add(zeros({weight.size(0)}, places.options()), 0, places, 1);
    const Tensor wide = rows.to(compute_dtype(rows.dtype()));
    rows =
        (wide.detach() + (wide - wide.detach()) / take(uses, places).unsqueeze(1)).to(rows.dtype());
  }
  if (options.padding_idx)
    rows = where(is_used(places, weight, *options.padding_idx).unsqueeze(1), rows, rows.detach());
  Shape shape = indices.shape();
  shape.push_back(weight.size(1));
  return wrap(prim::reshape(value_of(rows), shape));
}

Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets,
                     const EmbeddingBagOptions& bag, const EmbeddingOptions& options) {
  const OperatorName naming("embedding_bag");
  const char* const op = "embedding_bag";
  if (bag.mode != "sum" && bag.mode != "mean" && bag.mode != "max")
    fail<ValueError>(op, "needs mode to be sum, mean or max, got '", bag.mode, "'");
  if (indices.dim() != (offsets.defined() ? 1 : 2) || (offsets.defined() && offsets.dim() != 1)) {
    fail<ValueError>(
        op, "needs a matrix of indices and no offsets, or a vector of each, got indices of shape ",
        indices.shape());
  }
  const Size bags = offsets.defined() ? offsets.size(0) - bag.include_last_offset : indices.size(0);
  if (bags < 0) fail(op, "needs at least one offset for include_last_offset");
  const Tensor places = indices.flatten();
  const DType wide = compute_dtype(weight.dtype());
  if (weight.dim() != 2) fail(op, "needs a 2-d weight, got the shape ", weight.shape());
  const Tensor position = arange(places.size(0), {int64, places.device()});
  Tensor target = offsets.defined() ? bag_numbers(offsets, places.size(0), bags)
                                    : floor_divide(position, Size::max(indices.size(1), 1));
  // One more bag takes what is left out.
  if (options.padding_idx)
    target = where(is_used(places, weight, *options.padding_idx), target, bags);
  const Tensor blank = zeros({bags + 1, weight.size(1)}, {wide, weight.device()});
  if (bag.mode != "max" && !bag.per_sample_weights.defined() && !options.scale_grad_by_freq &&
      weight.dtype() == wide && is_floating_point(wide)) {
    const Value from = index_value(places, op);
    if (options.max_norm) limit_norms(weight, wrap(from), *options.max_norm, options.norm_type);
    Tensor sums = wrap(add_rows(value_of(blank), value_of(weight), from, value_of(target)));
    if (bag.mode == "mean")
      sums =
          sums /
          maximum(scatter_add(zeros({bags + 1}, target.options()), 0, target, 1), 1).unsqueeze(1);
    return wrap(value_of(sums.narrow(0, 0, bags)));
  }
  Tensor rows = embedding(places, weight,
                          {{}, options.max_norm, options.norm_type, options.scale_grad_by_freq})
                    .to(wide);
  if (const Tensor& factors = bag.per_sample_weights; factors.defined()) {
    if (bag.mode != "sum")
      fail<NotImplementedError>(op, "per_sample_weights needs the mode sum, got '", bag.mode, "'");
    if (!require_equal(factors.shape(), indices.shape(), op)) {
      fail<ValueError>(op, "needs per_sample_weights of shape ", indices.shape(), ", got ",
                       factors.shape());
    }
    rows = rows * factors.reshape({places.size(0), 1}).to(wide);
  }
  const Tensor reduced = index_reduce(blank, 0, target, rows, bag.mode == "max" ? "amax" : bag.mode,
                                      bag.mode == "sum");
  return wrap(value_of(reduced.narrow(0, 0, bags).to(weight.dtype())));
}

Tensor one_hot(const Tensor& indices, const Size& classes) {
  const Tensor places = wrap(index_value(indices, "one_hot"));
  if (classes.is(-1) ? indices.numel().is(0) : !require_at_most(1, classes, "one_hot")) {
    fail("one_hot", "needs a positive number of classes, or indices to infer it from, got ",
         classes, " and the shape ", indices.shape());
  }
  const Size count = classes.is(-1)
                         ? prim::bind_size(value_of(maximum(amax(places) + 1, 0)), kUnboundedSize)
                         : classes;
  prim::check(value_of((places >= 0) & (places < Operand(count))), ErrorKind::kRuntime, "one_hot",
              "class values must be at least 0 and smaller than num_classes, got {}",
              value_of(places));
  return (places.contiguous().unsqueeze(-1) == arange(count, places.options())).to(int64);
}

}  // namespace taper

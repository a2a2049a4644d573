// One product with the Jacobian for each colour, all in one batch, and then a gather of the
// entries.
#include "taper/sparse/derivatives.h"

#include "ops/common.h"
#include "primitives/index.h"
#include "primitives/window.h"
#include "sparse/plan.h"

namespace taper::detail::flat {
namespace {

void require_real(const Tensors& tensors, const char* op, const char* role) {
  if (tensors.empty())
    fail<ValueError>(op, "needs at least one tensor among the ", role, ", got none");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_floating_point(tensors[i].dtype()))
      fail(op, "needs real floating-point ", role, ", and number ", i, " is ", tensors[i].dtype());
  }
}

void require_total(const Tensors& tensors, int64_t total, const char* op, const char* role) {
  Size found = 0;
  for (const Tensor& tensor : tensors) found += tensor.numel();
  if (!require_equal(found, total, op))
    fail<ValueError>(op, "the sparsity is for ", total, " elements of ", role, ", and there are ",
                     found);
}

// For each tensor, a batch with ones at the elements of each colour.
Tensors seeds(const Value& colours, int64_t count, const Tensors& like) {
  Tensors batches;
  Size first = 0;
  for (const Tensor& tensor : like) {
    const Value own =
        prim::transfer(prim::narrow(colours, 0, first, tensor.numel()), tensor.device());
    const Value chosen = prim::eq(prim::iota_along(count, 0, 2, tensor.device()), own);
    batches.push_back(
        wrap(prim::reshape(prim::convert(chosen, tensor.dtype()), prepend(count, tensor.shape()))));
    first += tensor.numel();
  }
  return batches;
}

// Each product with all of its tensors end to end, and then the products end to end.
Tensor joined(Tensors batches, int64_t count) {
  for (Tensor& batch : batches) batch = batch.reshape({count, batch.numel() / count});
  return (batches.size() == 1 ? batches[0] : cat(batches, 1)).flatten();
}

// f's results, with the products by columns as one more of its `aux`.
Results with_column_products(const Function& f, const Tensors& primals, const Plan& plan) {
  if (plan.forward_count == 0) return f.call(primals);
  std::size_t output_count = 0;
  const auto push = [&](const Tensors& tangents, MappedDims& out_dims) {
    auto [results, all] = jvp(f, primals, tangents);
    output_count = all.size();
    for (const Tensors* part : {&results.outputs, &results.aux})
      all.insert(all.end(), part->begin(), part->end());
    out_dims.assign(all.size(), 0);
    return all;
  };
  const Tensors all = vmap(push, seeds(plan.column_colours, plan.forward_count, primals),
                           MappedDims(primals.size(), 0), Randomness::kSame);
  const auto outputs = all.begin() + static_cast<std::ptrdiff_t>(output_count),
             aux = outputs + static_cast<std::ptrdiff_t>(output_count);
  Results results{{outputs, aux}, {aux, all.end()}};
  for (Tensor& output : results.outputs) output = output[0];
  for (Tensor& extra : results.aux) extra = extra[0].clone();
  results.aux.push_back(joined({all.begin(), outputs}, plan.forward_count));
  return results;
}

SparseTensor on_pattern(const Plan& plan, const Tensor& values) {
  const auto own = [&](const Value& indices) {
    return wrap(values.device().is_cpu() ? prim::copy(indices)
                                         : prim::transfer(indices, values.device()));
  };
  return SparseTensor({SparseFormat::kCsr,
                       {plan.row_count, plan.column_count},
                       own(plan.starts),
                       own(plan.columns),
                       values});
}

SparseDerived evaluate(const Function& f, const Tensors& primals, const Plan& plan,
                       const char* op) {
  require_total(primals, plan.column_count, op, "input");
  const auto forward = [&](const Tensors& inputs) {
    Results results = with_column_products(f, inputs, plan);
    require_real(results.outputs, op, "outputs");
    require_total(results.outputs, plan.row_count, op, "output");
    return results;
  };
  Results results;
  Tensors products;
  if (plan.reverse_count == 0) {
    results = forward(primals);
  } else {
    const Linearized linear = vjp({forward, f.others}, primals);
    results = linear.results;
    const auto pull = [&](const Tensors& cotangents, MappedDims& out_dims) {
      out_dims.assign(primals.size(), 0);
      return linear.map(cotangents);
    };
    const Tensors weights = seeds(plan.row_colours, plan.reverse_count, results.outputs);
    products.push_back(joined(vmap(pull, weights, MappedDims(weights.size(), 0), Randomness::kSame),
                              plan.reverse_count));
  }
  if (plan.forward_count > 0) {
    products.insert(products.begin(), results.aux.back());
    results.aux.pop_back();
  }
  // The dtype does not depend on the mode that was chosen.
  DType dtype = primals[0].dtype();
  for (const Tensors* part : {&primals, static_cast<const Tensors*>(&results.outputs)}) {
    for (const Tensor& tensor : *part) dtype = promote_types(dtype, tensor.dtype());
  }
  if (products.empty())
    return {results, on_pattern(plan, zeros({0}, {dtype, primals[0].device()}))};
  const Value all = value_of((products.size() == 1 ? products[0] : cat(products)).to(dtype));
  return {results, on_pattern(plan, wrap(prim::take_along(
                                        all, prim::transfer(plan.positions, all.device()), 0)))};
}

SparseDerived derive(const Function& f, const Tensors& primals, const Sparsity& known, Goal goal,
                     const char* op) {
  require_real(primals, op, "inputs");
  if (known) return evaluate(f, primals, *plan_for(*known, goal, op), op);
  const TracedFunction traced(f, primals, op);
  return evaluate({std::cref(traced)}, primals, *plan_for(traced, goal, op), op);
}

}  // namespace

SparseTensor sparsity(const Function& f, const Tensors& primals) {
  const char* const op = "sparsity";
  require_real(primals, op, "inputs");
  const auto checked = [&](const Tensors& inputs) {
    Results results = f.call(inputs);
    require_real(results.outputs, op, "outputs");
    return results;
  };
  const Ref<const Plan> plan = plan_for(TracedFunction({checked}, primals, op), Goal::kPattern, op);
  return on_pattern(*plan, ones(plan->columns.shape(), {bool_, primals[0].device()}));
}

SparseDerived sparse_jacobian(const Function& f, const Tensors& primals, const Sparsity& known) {
  return derive(f, primals, known, Goal::kJacobian, "sparse_jacobian");
}

SparseDerived sparse_hessian(const Function& f, const Tensors& primals, const Sparsity& known) {
  const char* const op = "sparse_hessian";
  const auto scalar = [&](const Tensors& inputs) {
    Results results = f.call(inputs);
    require_real(results.outputs, op, "outputs");
    if (results.outputs.size() > 1 || results.outputs[0].dim() > 0) {
      fail(op, "needs a function that returns one scalar, got ", results.outputs.size(),
           " tensors, the first of shape ", results.outputs[0].shape());
    }
    return results;
  };
  const auto gradient = [&](const Tensors& inputs) {
    Derived derived = grad({scalar, f.others}, inputs);
    return Results{std::move(derived.derivatives), std::move(derived.results.aux)};
  };
  return derive({gradient, f.others}, primals, known, Goal::kHessian, op);
}

}  // namespace taper::detail::flat

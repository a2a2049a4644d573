// Steps on sparse gradients.
#include "optim/fields.h"
#include "taper/ops/index/scattering.h"
#include "taper/sparse/tensor.h"
#include "taper/tensor/index.h"

namespace taper::optim {
namespace {

bool is_zero(const Operand& number) { return !number.is_tensor() && number.scalar().equals(0); }

// Whether a step leaves a row without a gradient as it is, with its state.
bool skips_other_rows(const Rule& rule) {
  if (const auto* sgd = std::get_if<SGDOptions>(&rule))
    return is_zero(sgd->momentum) && is_zero(sgd->weight_decay);
  if (const auto* adagrad = std::get_if<AdagradOptions>(&rule))
    return is_zero(adagrad->weight_decay);
  return std::holds_alternative<SparseAdamOptions>(rule);
}

}  // namespace

void update_entries(const Tensor& parameter, const SparseTensor& gradient, State& state,
                    const Rule& rule) {
  if (gradient.shape() != parameter.shape()) {
    detail::fail(detail::name_of(rule), "a parameter of shape ", parameter.shape(),
                 " needs a gradient like it, got ", gradient.shape());
  }
  if (!skips_other_rows(rule) || gradient.sparse_dim() == 0)
    return detail::update_every_element(parameter, gradient.to_dense(), state, rule);
  detail::update_every_element(parameter, {}, state, rule);
  const SparseTensor distinct = gradient.to(SparseLayout::kCoo).coalesce();
  const Tensors places = distinct.indices().unbind();
  const auto rows_of = [&](const Tensor& x) {
    return x.dim() == 0 ? x : x.index({places.begin(), places.end()});
  };
  const Tensor rows = rows_of(parameter);
  State part = state;
  for (auto& [name, tensor] : part.tensors) tensor = rows_of(tensor);
  detail::update_every_element(rows, distinct.values(), part, rule);
  index_put_(parameter, places, rows);
  for (std::size_t i = 0; i < state.tensors.size(); ++i) {
    const Tensor& whole = state.tensors[i].second;
    if (whole.dim() > 0) index_put_(whole, places, part.tensors[i].second);
  }
}

void update(const Tensor& parameter, const Tensor& gradient, State& state, const Rule& rule) {
  if (!std::holds_alternative<SparseAdamOptions>(rule) || !gradient.defined() ||
      gradient.dim() == 0)
    return detail::update_every_element(parameter, gradient, state, rule);
  update_entries(parameter, to_sparse(gradient, SparseLayout::kCoo, gradient.dim() - 1), state,
                 rule);
}

}  // namespace taper::optim

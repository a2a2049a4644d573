// Sparse Jacobians and Hessians: CSR matrices over the flattened outputs and inputs.
//
// The function is traced, so it must be pure and may not read the elements of tensors. Its pattern
// is found once for each graph, and for each value of the tensors that it indexes or masks with. A
// few products with the Jacobian then give all of the entries.
#pragma once

#include "taper/func/transforms.h"
#include "taper/sparse/tensor.h"

namespace taper {

/// The entries that a derivative may have, or nothing for them to be found.
using Sparsity = std::optional<SparseTensor>;

namespace detail::flat {

struct SparseDerived {
  Results results;
  SparseTensor derivative;
};

SparseTensor sparsity(const Function& f, const Tensors& primals);
SparseDerived sparse_jacobian(const Function& f, const Tensors& primals, const Sparsity& known);
SparseDerived sparse_hessian(const Function& f, const Tensors& primals, const Sparsity& known);

template <std::size_t... kArgnums, class F, class Aux>
auto in_sparse(decltype(sparse_jacobian)* derive, F f, Aux aux, Sparsity known) {
  return tree::in_arguments<kArgnums...>(std::move(f), aux, [=](auto& flat) {
    const auto [results, derivative] = derive(flat.function(), flat.primals(), known);
    return flat.with_aux(results, derivative);
  });
}

}  // namespace detail::flat

/// The Jacobian, as a CSR matrix. A `known` pattern must have every entry that is not zero.
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto sparse_jacobian(F f, detail::Aux<kHasAux> aux = {}, Sparsity known = {}) {
  return detail::flat::in_sparse<kArgnums...>(detail::flat::sparse_jacobian, std::move(f), aux,
                                              std::move(known));
}

/// The Hessian of a scalar function, as a CSR matrix. A `known` pattern may be one triangle.
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto sparse_hessian(F f, detail::Aux<kHasAux> aux = {}, Sparsity known = {}) {
  return detail::flat::in_sparse<kArgnums...>(detail::flat::sparse_hessian, std::move(f), aux,
                                              std::move(known));
}

/// The entries of the Jacobian that can be other than zero, as a CSR matrix of bools.
template <std::size_t... kArgnums, class F, class... Arguments>
SparseTensor sparsity(const F& f, Arguments... arguments) {
  const auto find = [](auto& flat) {
    return detail::flat::sparsity(flat.function(), flat.primals());
  };
  return detail::tree::in_arguments<kArgnums...>(std::cref(f), detail::NoAux(),
                                                 find)(std::move(arguments)...);
}

}  // namespace taper

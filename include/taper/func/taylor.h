// Higher derivatives by Taylor mode, which costs far less than nesting jvp.
#pragma once

#include "taper/func/transforms.h"

namespace taper {

namespace detail::flat {

/// `series[k]` has derivative k + 1 of each primal, and an undefined one is zero. The result's
/// derivatives are the first of each output, then the second, and so on.
Derived jet(const Function& f, const Tensors& primals, const std::vector<Tensors>& series);
Derived laplacian(const Function& f, const Tensors& primals);

}  // namespace detail::flat

/// For an argument x(t) with the derivatives `series` at t = 0, f(x(0)) and as many derivatives of
/// f(x(t)). None is divided by a factorial. Several arguments go in one tree, such as a tuple.
template <class F, class Primal>
auto jet(const F& f, const Primal& primal,
         const std::vector<std::type_identity_t<Primal>>& series) {
  return detail::tree::in_all(f, detail::NoAux(), std::tuple<Primal>(primal), [&](auto& flat) {
    std::vector<Tensors> given;
    for (const Primal& term : series)
      given.push_back(detail::tree::values_like(primal, term, "jet", "primals and series"));
    const auto [results, terms] = detail::flat::jet(flat.function(), flat.primals(), given);
    std::vector<decltype(flat.outputs(terms))> derivatives;
    const auto count = std::ssize(results.outputs);
    for (auto first = terms.begin(); derivatives.size() < series.size(); first += count)
      derivatives.push_back(flat.outputs({first, first + count}));
    return std::make_tuple(flat.outputs(results.outputs), std::move(derivatives));
  });
}

/// For each output, the sum of its second derivatives in each element of the arguments. No Hessian
/// is formed.
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto laplacian(F f, detail::Aux<kHasAux> aux = {}) {
  return detail::tree::in_arguments<kArgnums...>(std::move(f), aux, [](auto& flat) {
    const auto [results, sums] = detail::flat::laplacian(flat.function(), flat.primals());
    return flat.with_aux(results, flat.outputs(sums));
  });
}

}  // namespace taper

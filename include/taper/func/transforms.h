// The transforms. They take functions of trees (see tree.h), and nest in any order:
//
//   auto per_example = vmap(grad(loss), {.in_dims = {std::nullopt, 0}});
//   Weights gradients = per_example(weights, batch);
//
// Template arguments choose which arguments are differentiated: `grad<1>(f)`, or `grad<0, 2>(f)`
// for a tuple of two. With `has_aux`, `f` returns a pair whose second part only passes through.
#pragma once

#include "taper/func/flat.h"
#include "taper/func/tree.h"

namespace taper {

namespace detail {
template <bool kHasAux>
struct Aux {};
using NoAux = Aux<false>;
}  // namespace detail

/// Says that the function returns `std::pair(output, aux)`, or a tuple of the two.
inline constexpr detail::Aux<true> has_aux;

/// How vmap maps.
struct VmapOptions {
  /// The mapped dimension of each argument's tensors, or std::nullopt. One entry stands for all.
  std::vector<std::optional<int64_t>> in_dims = {0};
  /// Where the batch goes in each tensor of the result. One entry stands for all.
  std::vector<std::optional<int64_t>> out_dims = {0};
  /// What random operators do.
  Randomness randomness = Randomness::kError;
  /// How many examples to map at a time, if not all.
  std::optional<int64_t> chunk_size = {};
};

namespace detail::tree {

template <class F, class... Arguments>
constexpr bool check_call() {
  constexpr bool kCallable = std::is_invocable_v<const F&, Arguments&...>;
  static_assert(kCallable, "the transformed function cannot be called with these arguments");
  if constexpr (kCallable) {
    constexpr bool kGivesTensors =
        has_tensors<std::decay_t<std::invoke_result_t<const F&, Arguments&...>>>();
    static_assert(kGivesTensors, "the transformed function must return tensors");
    return kGivesTensors;
  }
  return false;
}

template <class T>
concept Pair = std::tuple_size<T>::value == 2;

template <bool kHasAux, class F, class... Arguments, std::size_t... kArgnums>
constexpr bool check_derivative(std::index_sequence<kArgnums...>) {
  constexpr bool kInRange = ((kArgnums < sizeof...(Arguments)) && ...);
  static_assert(kInRange, "an argument number is beyond the arguments that were given");
  if constexpr (kInRange && check_call<F, Arguments...>()) {
    constexpr bool kAreTensors =
        (has_tensors<std::tuple_element_t<kArgnums, std::tuple<Arguments...>>>() && ...);
    static_assert(kAreTensors, "an argument that is differentiated must hold tensors");
    constexpr auto kCount = [](std::size_t argnum) { return (0 + ... + (kArgnums == argnum)); };
    static_assert(((kCount(kArgnums) == 1) && ...), "an argument number is repeated");
    constexpr bool kAuxFits =
        !kHasAux || Pair<std::decay_t<std::invoke_result_t<const F&, Arguments&...>>>;
    static_assert(kAuxFits, "with has_aux the function must return a pair (output, aux)");
    return kAreTensors && kAuxFits;
  }
  return false;
}

/// A function of one tree as a function of its tensors. It remembers its results' structure.
template <bool kHasAux, class Inputs, class Call>
class Flat {
  static auto split(std::decay_t<std::invoke_result_t<const Call&, Inputs>> result) {
    if constexpr (kHasAux) {
      return std::pair(std::get<0>(result), std::get<1>(result));
    } else {
      return std::pair(std::move(result), NoAux());
    }
  }
  using Parts = decltype(split(std::declval<const Call&>()(std::declval<Inputs>())));

 public:
  using Outputs = typename Parts::first_type;

  Flat(Aux<kHasAux>, Inputs inputs, Call call)
      : inputs(std::move(inputs)), call_(std::move(call)) {}

  flat::Function function() {
    const auto call = [this](const Tensors& leaves) {
      parts_.emplace(split(call_(with_leaves(inputs, leaves, which))));
      return flat::Results{leaves_of(parts_->first, which), tree_leaves(parts_->second)};
    };
    return {call, others};
  }
  Outputs outputs(const Tensors& leaves) const { return with_leaves(parts_->first, leaves, which); }
  Tensors primals() const { return leaves_of(inputs, which); }
  /// A tuple of the given results and then the auxiliary tree, or one result alone.
  template <class... Given>
  auto with_aux(const flat::Results& results, Given... given) const {
    if constexpr (kHasAux) {
      return std::make_tuple(std::move(given)..., tree_unflatten(parts_->second, results.aux));
    } else if constexpr (sizeof...(Given) == 1) {
      return std::get<0>(std::make_tuple(std::move(given)...));
    } else {
      return std::make_tuple(std::move(given)...);
    }
  }

  const Inputs inputs;
  Leaves which = Leaves::kValues;
  std::function<Tensors()> others;

 private:
  Call call_;
  std::optional<Parts> parts_;
};

/// Returns a function of the arguments, which gives `run` the Flat of `f` in those of `kArgnums`.
template <std::size_t kFirst = 0, std::size_t... kRest, bool kHasAux, class F, class Run>
auto in_arguments(F f, Aux<kHasAux> aux, Run run) {
  return [f = std::move(f), aux, run]<class... Arguments>(Arguments... arguments) {
    if constexpr (check_derivative<kHasAux, F, Arguments...>(
                      std::index_sequence<kFirst, kRest...>())) {
      std::tuple<Arguments...> all(std::move(arguments)...);
      const auto chosen = [](std::tuple<Arguments...>& among) -> decltype(auto) {
        if constexpr (sizeof...(kRest) == 0) {
          return std::get<kFirst>(among);
        } else {
          return std::tie(std::get<kFirst>(among), std::get<kRest>(among)...);
        }
      };
      using Inputs =
          std::conditional_t<sizeof...(kRest) == 0,
                             std::tuple_element_t<kFirst, std::tuple<Arguments...>>,
                             std::tuple<std::tuple_element_t<kFirst, std::tuple<Arguments...>>,
                                        std::tuple_element_t<kRest, std::tuple<Arguments...>>...>>;
      Flat flat(aux, Inputs(chosen(all)), [&](Inputs inputs) {
        std::tuple<Arguments...> merged = all;
        chosen(merged) = std::move(inputs);
        return std::apply(f, merged);
      });
      flat.others = [&] {
        std::tuple<Arguments...> rest = all;
        const Tensors none(tree_leaves(flat.inputs).size());
        chosen(rest) = tree_unflatten(flat.inputs, none);
        return tree_leaves(std::move(rest));
      };
      return run(flat);
    }
  };
}

/// Gives `run` the Flat of `f` in all its arguments.
template <bool kHasAux, class F, class Run, class... Primals>
auto in_all(const F& f, Aux<kHasAux> aux, std::tuple<Primals...> primals, const Run& run) {
  if constexpr (check_derivative<kHasAux, F, Primals...>(std::index_sequence<>())) {
    Flat flat(aux, std::move(primals),
              [&](std::tuple<Primals...> inputs) { return std::apply(f, inputs); });
    return run(flat);
  }
}

/// With `kWithValue`, a tuple of the gradient and the value.
template <bool kWithValue>
inline constexpr auto gradient = []<class F>(F& flat) {
  constexpr bool kIsTensor = std::is_same_v<typename F::Outputs, Tensor>;
  static_assert(kIsTensor, "grad needs a function that returns one Tensor. See has_aux, jacrev");
  if constexpr (kIsTensor) {
    const flat::Derived derived = flat::grad(flat.function(), flat.primals());
    auto gradients = with_leaves(flat.inputs, derived.derivatives);
    if constexpr (kWithValue) {
      return std::make_tuple(std::move(gradients),
                             flat.with_aux(derived.results, derived.results.outputs[0]));
    } else {
      return flat.with_aux(derived.results, std::move(gradients));
    }
  }
};

template <class Derive>
auto jacobian(Derive derive) {
  return [derive](auto& flat) {
    flat.which = Leaves::kAll;  // A block is no sparse tensor's values, so its indices are refused.
    const flat::Derived derived = derive(flat.function(), flat.primals());
    auto block = derived.derivatives.begin();
    const auto row = [&] { return refill(flat.inputs, [&] { return *block++; }); };
    return flat.with_aux(derived.results, graft(flat.outputs(derived.results.outputs), row));
  };
}

inline std::optional<int64_t> dim_at(const flat::MappedDims& dims, std::size_t i, std::size_t count,
                                     const char* name) {
  if (dims.size() != 1 && dims.size() != count)
    fail<ValueError>("vmap", "needs 1 or ", count, " ", name, ", got ", dims.size());
  return dims[dims.size() == 1 ? 0 : i];
}

}  // namespace detail::tree

/// The gradient of a scalar function. With has_aux, a tuple of that and `aux`.
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto grad(F f, detail::Aux<kHasAux> aux = {}) {
  return detail::tree::in_arguments<kArgnums...>(std::move(f), aux, detail::tree::gradient<false>);
}

/// A function that returns (gradient, value), or with has_aux (gradient, (value, aux)).
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto grad_and_value(F f, detail::Aux<kHasAux> aux = {}) {
  return detail::tree::in_arguments<kArgnums...>(std::move(f), aux, detail::tree::gradient<true>);
}

/// The Jacobian by reverse mode, which suits few outputs: for each output, a tree like the inputs.
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto jacrev(F f, detail::Aux<kHasAux> aux = {}, std::optional<int64_t> chunk_size = {}) {
  const auto derive = [chunk_size](const auto&... given) {
    return detail::flat::jacrev(given..., chunk_size);
  };
  return detail::tree::in_arguments<kArgnums...>(std::move(f), aux, detail::tree::jacobian(derive));
}

/// As above, `chunk_size` rows at a time.
template <std::size_t... kArgnums, class F>
auto jacrev(F f, int64_t chunk_size) {
  return jacrev<kArgnums...>(std::move(f), detail::NoAux(), chunk_size);
}

/// The Jacobian by forward mode, which suits few inputs.
template <std::size_t... kArgnums, class F, bool kHasAux = false>
auto jacfwd(F f, detail::Aux<kHasAux> aux = {}, Randomness randomness = Randomness::kError) {
  const auto derive = [randomness](const auto&... given) {
    return detail::flat::jacfwd(given..., randomness);
  };
  return detail::tree::in_arguments<kArgnums...>(std::move(f), aux, detail::tree::jacobian(derive));
}

/// As above, for a function that draws random numbers.
template <std::size_t... kArgnums, class F>
auto jacfwd(F f, Randomness randomness) {
  return jacfwd<kArgnums...>(std::move(f), detail::NoAux(), randomness);
}

/// The second derivatives, by forward mode over reverse mode.
template <std::size_t... kArgnums, class F>
auto hessian(F f) {
  return jacfwd<kArgnums...>(jacrev<kArgnums...>(std::move(f)));
}

/// (output, pullback, aux). The pullback maps the output's cotangent to a tuple of the primals'.
template <class F, bool kHasAux, class... Primals>
auto vjp(const F& f, detail::Aux<kHasAux> aux, Primals... primals) {
  return detail::tree::in_all(
      f, aux, std::tuple<Primals...>(std::move(primals)...), [](auto& flat) {
        auto [results, map] = detail::flat::vjp(flat.function(), flat.primals());
        auto outputs = flat.outputs(results.outputs);
        auto pullback = [map = std::move(map), outputs,
                         inputs = flat.inputs](const decltype(outputs)& cotangents) {
          return detail::tree::with_leaves(
              inputs,
              map(detail::tree::values_like(outputs, cotangents, "vjp", "outputs and cotangents")));
        };
        return flat.with_aux(results, std::move(outputs), std::move(pullback));
      });
}

/// (output, pullback).
template <class F, class... Primals>
auto vjp(const F& f, Primals... primals) {
  return vjp(f, detail::NoAux(), std::move(primals)...);
}

/// (output, its derivative along `tangents`), and with has_aux also `aux`.
template <class F, class... Primals, bool kHasAux = false>
auto jvp(const F& f, std::tuple<Primals...> primals,
         const std::type_identity_t<std::tuple<Primals...>>& tangents,
         detail::Aux<kHasAux> aux = {}) {
  return detail::tree::in_all(f, aux, std::move(primals), [&](auto& flat) {
    const detail::flat::Derived derived = detail::flat::jvp(
        flat.function(), flat.primals(),
        detail::tree::values_like(flat.inputs, tangents, "jvp", "primals and tangents"));
    return flat.with_aux(derived.results, flat.outputs(derived.results.outputs),
                         flat.outputs(derived.derivatives));
  });
}

/// As above, for a function of one tree.
template <class F, class Primal, bool kHasAux = false>
requires(!requires {
  std::tuple_size<Primal>::value;
}) auto jvp(const F& f, const Primal& primal, const std::type_identity_t<Primal>& tangent,
            detail::Aux<kHasAux> aux = {}) {
  return jvp(f, std::tuple<Primal>(primal), std::tuple<Primal>(tangent), aux);
}

/// (output, a function of tangents that does what jvp does there without running `f` again).
template <class F, class... Primals>
auto linearize(const F& f, Primals... primals) {
  return detail::tree::in_all(
      f, detail::NoAux(), std::tuple<Primals...>(std::move(primals)...), [](auto& flat) {
        auto [results, map] = detail::flat::linearize(flat.function(), flat.primals());
        auto outputs = flat.outputs(results.outputs);
        auto pushforward = [map = std::move(map), outputs,
                            inputs = flat.inputs](const Primals&... tangents) {
          const std::tuple<Primals...> given(tangents...);
          return detail::tree::with_leaves(
              outputs,
              map(detail::tree::values_like(inputs, given, "linearize", "primals and tangents")));
        };
        return std::make_tuple(std::move(outputs), std::move(pushforward));
      });
}

/// A function that applies `f` to each example along a dimension, without a loop.
template <class F>
auto vmap(F f, VmapOptions options = {}) {
  return [f = std::move(f),
          options = std::move(options)]<class... Arguments>(Arguments... arguments) {
    constexpr bool kMapsTensors = (detail::tree::has_tensors<Arguments>() || ...);
    static_assert(kMapsTensors, "vmap needs an argument that holds tensors");
    if constexpr (kMapsTensors && detail::tree::check_call<F, Arguments...>()) {
      detail::flat::MappedDims in_dims;
      std::size_t position = 0;
      (in_dims.insert(
           in_dims.end(), tree_leaves(arguments).size(),
           detail::tree::dim_at(options.in_dims, position++, sizeof...(Arguments), "in_dims")),
       ...);
      using All = std::tuple<Arguments...>;
      detail::tree::Flat flat(detail::NoAux(), All(std::move(arguments)...),
                              [&](All inputs) { return std::apply(f, inputs); });
      flat.which = detail::tree::Leaves::kAll;
      const auto mapped = [&](const Tensors& leaves, detail::flat::MappedDims& out_dims) {
        Tensors outputs = flat.function().call(leaves).outputs;
        for (std::size_t i = 0; i < outputs.size(); ++i)
          out_dims.push_back(detail::tree::dim_at(options.out_dims, i, outputs.size(), "out_dims"));
        return outputs;
      };
      return flat.outputs(detail::flat::vmap(mapped, flat.primals(), in_dims, options.randomness,
                                             options.chunk_size));
    }
  };
}

}  // namespace taper

// Loops, branches and solves over trees (see func/tree.h), which stay whole under every transform:
//
//   const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair(w * h + x, h); };
//   const auto [last, all] = scan(step, start, xs);
//
// A function is traced once, and may capture tensors. It must have no other effect than its result,
// and may write only to tensors that it made. One that reads a tensor's elements runs at each step.
#pragma once

#include <algorithm>

#include "taper/control/flat.h"
#include "taper/func/tree.h"

namespace taper {
namespace detail::tree {

/// Appends the numbers in a tree.
template <class T>
void append_numbers(T& tree, std::vector<double>& numbers) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    numbers.push_back(static_cast<double>(tree));
  } else if constexpr (Optional<T>) {
    if (tree) append_numbers(*tree, numbers);
  } else if constexpr (Mapping<T>) {
    for (auto& entry : tree) append_numbers(entry.second, numbers);
  } else if constexpr (Sequence<T>) {
    for (typename T::value_type item : tree) append_numbers(item, numbers);
  } else if constexpr (Record<T>) {
    std::apply([&](auto&... parts) { (append_numbers(parts, numbers), ...); }, parts_of(tree));
  }
}

/// As leaves_like. A graph holds only tensors, so the two must also have the same numbers.
template <class T>
Tensors changed_leaves(T like, T tree, const char* op, const char* role) {
  std::vector<double> before, after;
  append_numbers(like, before);
  append_numbers(tree, after);
  const auto same = [](double a, double b) { return a == b || (a != a && b != b); };
  if (!std::equal(before.begin(), before.end(), after.begin(), after.end(), same))
    fail(op, "needs ", role, " that differ only in their tensors. Make a number that changes one");
  return leaves_like(like, tree, op, role);
}

inline Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Fills two trees from one list.
template <class A, class B>
std::pair<A, B> refill_both(const A& first, const B& second, const Tensors& leaves) {
  auto next = leaves.begin();
  const auto take = [&] { return *next++; };
  A filled = refill(first, take);
  return {std::move(filled), refill(second, take)};
}

/// A branch as a flat function. All branches share `result`, which has the first one's structure.
template <class Result, class F>
flat::BodyFunction branch(const char* op, std::optional<Result>& result, F function) {
  return {[op, &result, function](const Tensors&) {
    const Result own = function();
    if (!result) result = own;
    return changed_leaves(*result, own, op, "branches with results");
  }};
}

template <class F, class Tree, class Solver>
Tree solve(const char* op, decltype(flat::root)& flat_solve, const F& f, const Tree& start,
           const SolveOptions& options, const Solver& solver) {
  using Result = std::decay_t<std::invoke_result_t<const F&, const Tree&>>;
  std::optional<Result> like;
  const auto flat_f = [&](const Tensors& leaves) {
    like = f(tree_unflatten(start, leaves));
    return tree_leaves(*like);
  };
  flat::Solver own;
  if constexpr (!std::is_null_pointer_v<Solver>) {
    own = [&](const flat::Map& map, const Tensors& first) {
      const auto given = [&](const Tree& x) { return tree_unflatten(*like, map(tree_leaves(x))); };
      return leaves_like<Tree>(start, solver(given, tree_unflatten(start, first)), op,
                               "a start and a solution");
    };
  }
  return tree_unflatten(start, flat_solve(flat_f, tree_leaves(start), options, own));
}

}  // namespace detail::tree

/// (the last state, the stacked outputs) of `step(state, x) -> (state, output)` over `xs`.
template <class F, class State, class Xs>
auto scan(const F& step, const State& init, const Xs& xs, const ScanOptions& options = {}) {
  namespace tree = detail::tree;
  using Result = std::decay_t<std::invoke_result_t<const F&, const State&, const Xs&>>;
  std::optional<std::decay_t<std::tuple_element_t<1, Result>>> ys;
  const auto flat_step = [&](const Tensors& leaves) {
    const auto [state, x] = tree::refill_both(init, xs, leaves);
    const Result result = step(state, x);
    if (!ys) ys = std::get<1>(result);
    return tree::joined(tree::changed_leaves<State>(init, std::get<0>(result), "scan", "states"),
                        tree::changed_leaves(*ys, std::get<1>(result), "scan", "outputs"));
  };
  const Tensors results =
      detail::flat::scan({flat_step}, {tree_leaves(init)}, tree_leaves(xs), options);
  return tree::refill_both(init, *ys, results);
}

/// The state after `state = body(state)` has run for as long as `condition(state)` is true.
template <class Condition, class F, class State>
State while_loop(const Condition& condition, const F& body, const State& init) {
  const auto holds = [&](const Tensors& leaves) {
    return Tensors{condition(tree_unflatten(init, leaves))};
  };
  const auto step = [&](const Tensors& leaves) {
    return detail::tree::changed_leaves<State>(init, body(tree_unflatten(init, leaves)),
                                               "while_loop", "states");
  };
  return tree_unflatten(init, detail::flat::while_loop({holds}, {step}, {tree_leaves(init)}));
}

/// `if_true(operands...)` if the predicate's one element is true, and otherwise `if_false`'s.
template <class True, class False, class... Operands>
auto cond(const Tensor& predicate, const True& if_true, const False& if_false,
          const Operands&... operands) {
  std::optional<std::decay_t<std::invoke_result_t<const True&, const Operands&...>>> result;
  const Tensors leaves = detail::flat::cond(
      predicate, detail::tree::branch("cond", result, [&] { return if_true(operands...); }),
      detail::tree::branch("cond", result, [&] { return if_false(operands...); }));
  return tree_unflatten(*result, leaves);
}

/// `branches[index](operands...)`, for a container of functions.
template <class Branches, class... Operands>
auto switch_(const Tensor& index, const Branches& branches, const Operands&... operands) {
  std::optional<std::decay_t<decltype((*std::begin(branches))(operands...))>> result;
  std::vector<detail::flat::BodyFunction> bodies;
  for (const auto& each : branches)
    bodies.push_back(detail::tree::branch("switch", result, [&] { return each(operands...); }));
  const Tensors leaves = detail::flat::switch_(index, bodies);
  return tree_unflatten(*result, leaves);
}

/// The running results of an associative `combine(earlier, later)` along `dim`, in log(n) steps.
template <class F, class Xs>
Xs associative_scan(const F& combine, const Xs& xs, int64_t dim = 0, bool reverse = false) {
  const auto flat_combine = [&](const Tensors& leaves) {
    const auto [a, b] = detail::tree::refill_both(xs, xs, leaves);
    return detail::tree::changed_leaves<Xs>(xs, combine(a, b), "associative_scan", "elements");
  };
  return tree_unflatten(
      xs, detail::flat::associative_scan(flat_combine, tree_leaves(xs), dim, reverse));
}

/// The x near `start` with `residual(x) == 0`, with derivatives in all that `residual` captures.
/// `solver(residual, start)` may take the place of Newton's method.
template <class F, class Tree, class Solver = std::nullptr_t>
Tree root(const F& residual, const Tree& start, const SolveOptions& options = {},
          const Solver& solver = nullptr) {
  return detail::tree::solve("root", detail::flat::root, residual, start, options, solver);
}

/// The x with `step(x) == x`, with derivatives in all that `step` captures. `solver(step, start)`
/// may take the place of Anderson's iteration.
template <class F, class Tree, class Solver = std::nullptr_t>
Tree fixed_point(const F& step, const Tree& start, const SolveOptions& options = {},
                 const Solver& solver = nullptr) {
  return detail::tree::solve("fixed_point", detail::flat::fixed_point, step, start, options,
                             solver);
}

}  // namespace taper

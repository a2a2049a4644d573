// Trees: what the transforms take and return.
//
// A tree is a Tensor, or a tuple, pair, array, vector, map, optional or struct of trees. Anything
// else in it passes through unchanged, as an undefined Tensor does. A struct is a plain aggregate
// of up to 12 members, or any copyable class with `auto fields() { return std::tie(a, b); }`.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "taper/tensor/tensor.h"

namespace taper {
namespace detail::tree {

struct AnyMember {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor): it stands for any initialiser.
};

template <class T, class... Known>
constexpr std::size_t member_count() {
  if constexpr (sizeof...(Known) <= 12 && requires { T{Known()..., AnyMember()}; }) {
    return member_count<T, Known..., AnyMember>();
  } else {
    return sizeof...(Known);
  }
}

template <class T>
auto members_of(T& object) {
  constexpr std::size_t kCount = member_count<T>();
  static_assert(kCount <= 12, "a struct of more than 12 members needs a method fields()");
#define TAPER_MEMBERS(count, ...)  \
  if constexpr (kCount == count) { \
    auto& [__VA_ARGS__] = object;  \
    return std::tie(__VA_ARGS__);  \
  } else
  // clang-format off
  TAPER_MEMBERS(1, a)
  TAPER_MEMBERS(2, a, b)
  TAPER_MEMBERS(3, a, b, c)
  TAPER_MEMBERS(4, a, b, c, d)
  TAPER_MEMBERS(5, a, b, c, d, e)
  TAPER_MEMBERS(6, a, b, c, d, e, f)
  TAPER_MEMBERS(7, a, b, c, d, e, f, g)
  TAPER_MEMBERS(8, a, b, c, d, e, f, g, h)
  TAPER_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  TAPER_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  TAPER_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  TAPER_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  return std::tuple<>();
  // clang-format on
#undef TAPER_MEMBERS
}

template <class T>
concept Mapping = requires {
  typename T::mapped_type;
};
template <class T>
concept Sequence = requires(T items) {
  items.begin();
  typename T::value_type;
};
template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <class T>
concept Record = requires(T object) {
  object.fields();
}
|| requires { std::tuple_size<T>::value; }
|| (std::is_class_v<T> && std::is_aggregate_v<T>);

/// The parts of a Record, as a tuple of references.
template <class T>
auto parts_of(T& object) {
  if constexpr (requires { object.fields(); }) {
    return object.fields();
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return std::apply([](auto&... parts) { return std::tie(parts...); }, object);
  } else {
    return members_of(object);
  }
}

/// A derivative of a sparse tensor has the same indices, so it concerns only the other leaves.
enum class Leaves : uint8_t { kAll, kValues, kIndices };

/// Calls `leaf` with each defined tensor, and `branch` with numbers that tell structures apart.
template <class T, class Leaf, class Branch>
void walk(T& tree, const Leaf& leaf, const Branch& branch, Leaves which = Leaves::kAll) {
  if constexpr (std::is_same_v<T, Tensor>) {
    branch(tree.defined());
    if (tree.defined() && which != Leaves::kIndices) leaf(tree);
  } else if constexpr (requires { tree._parts().values; }) {
    auto [format, sizes, first, second, values] = tree.fields();
    if (which != Leaves::kValues) walk(first, leaf, branch), walk(second, leaf, branch);
    walk(values, leaf, branch, which);
  } else if constexpr (Optional<T>) {
    branch(tree.has_value());
    if (tree) walk(*tree, leaf, branch, which);
  } else if constexpr (Mapping<T>) {
    for (auto& [key, item] : tree) {
      if constexpr (requires { std::hash<typename T::key_type>(); })
        branch(std::hash<typename T::key_type>()(key));
      walk(item, leaf, branch, which);
    }
  } else if constexpr (Sequence<T>) {
    if constexpr (std::is_class_v<typename T::value_type>) {
      branch(tree.size());
      for (auto& item : tree) walk(item, leaf, branch, which);
    }
  } else if constexpr (Record<T>) {
    std::apply([&](auto&... parts) { (walk(parts, leaf, branch, which), ...); }, parts_of(tree));
  }
}

/// Whether a T can hold a tensor.
template <class T, int kDepth = 0>
constexpr bool has_tensors() {
  if constexpr (std::is_same_v<T, Tensor> || kDepth > 16) {
    return std::is_same_v<T, Tensor>;
  } else if constexpr (Mapping<T>) {
    return has_tensors<typename T::mapped_type, kDepth + 1>();
  } else if constexpr (Optional<T> || Sequence<T>) {
    return has_tensors<typename T::value_type, kDepth + 1>();
  } else if constexpr (Record<T>) {
    return []<class... Parts>(std::tuple<Parts&...>*) {
      return (has_tensors<Parts, kDepth + 1>() || ...);
    }(static_cast<decltype(parts_of(std::declval<T&>()))*>(nullptr));
  } else {
    return false;
  }
}

/// The tree with `next()` in place of each tensor.
template <class T, class Next>
T refill(T tree, const Next& next, Leaves which = Leaves::kAll) {
  walk(
      tree, [&](Tensor& leaf) { leaf = next(); }, [](std::size_t) {}, which);
  return tree;
}

template <class T>
Tensors leaves_of(T tree, Leaves which = Leaves::kValues) {
  Tensors leaves;
  walk(
      tree, [&](Tensor& leaf) { leaves.push_back(std::move(leaf)); }, [](std::size_t) {}, which);
  return leaves;
}

/// The inverse of leaves_of.
template <class T>
T with_leaves(T like, const Tensors& leaves, Leaves which = Leaves::kValues) {
  std::size_t count = 0;
  const auto next = [&] { return count++ < leaves.size() ? leaves[count - 1] : Tensor(); };
  T tree = refill(std::move(like), next, which);
  if (count != leaves.size())
    fail<ValueError>("tree_unflatten", "needs ", count, " tensors, got ", leaves.size());
  return tree;
}

template <class T>
std::vector<std::size_t> structure_of(T tree) {
  std::vector<std::size_t> structure;
  walk(
      tree, [](Tensor&) {}, [&](std::size_t number) { structure.push_back(number); });
  return structure;
}

/// As refill, where `next()` may give a tree of another type.
template <class T, class Next>
auto graft(const T& tree, const Next& next) {
  using Branch = decltype(next());
  if constexpr (std::is_same_v<Branch, Tensor> || !has_tensors<T>()) {
    if constexpr (std::is_same_v<Branch, Tensor>)
      return refill(tree, next);
    else
      return tree;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return tree.defined() ? next() : Branch();
  } else if constexpr (Optional<T>) {
    return tree ? std::optional(graft(*tree, next)) : std::nullopt;
  } else if constexpr (Mapping<T>) {
    std::map<typename T::key_type, decltype(graft(tree.begin()->second, next))> grafted;
    for (const auto& [key, item] : tree) grafted.emplace(key, graft(item, next));
    return grafted;
  } else if constexpr (Sequence<T>) {
    std::vector<decltype(graft(*tree.begin(), next))> grafted;
    for (const auto& item : tree) grafted.push_back(graft(item, next));
    return grafted;
  } else {
    T copy = tree;
    return std::apply(
        [&](auto&... parts) {
          return std::tuple<decltype(graft(parts, next))...>{graft(parts, next)...};
        },
        parts_of(copy));
  }
}

}  // namespace detail::tree

/// The tensors of a tree, in order.
template <class Tree>
Tensors tree_leaves(Tree tree) {
  return detail::tree::leaves_of(std::move(tree), detail::tree::Leaves::kAll);
}

/// A tree like `like`, with `leaves` in place of its tensors.
template <class Tree>
Tree tree_unflatten(Tree like, const Tensors& leaves) {
  return detail::tree::with_leaves(std::move(like), leaves, detail::tree::Leaves::kAll);
}

namespace detail::tree {

/// The tensors of `tree`, which must have the structure of `like`.
template <class T>
Tensors leaves_like(const T& like, const T& tree, const char* op, const char* role) {
  if (structure_of(like) != structure_of(tree))
    fail(op, "needs ", role, " with the same lengths, keys and defined tensors");
  return tree_leaves(tree);
}

void require_same_indices(const Tensors& a, const Tensors& b, const char* op, const char* role);

/// As leaves_like, for a derivative of `like`.
template <class T>
Tensors values_like(const T& like, const T& tree, const char* op, const char* role) {
  leaves_like(like, tree, op, role);
  require_same_indices(leaves_of(like, Leaves::kIndices), leaves_of(tree, Leaves::kIndices), op,
                       role);
  return leaves_of(tree);
}

}  // namespace detail::tree

/// A tree of `f` applied to the tensors at each place of trees that have one structure.
template <class F, class Tree, class... Others>
Tree tree_map(const F& f, const Tree& tree, const Others&... others) {
  Tensors leaves = tree_leaves(tree);
  [&](const auto&... columns) {
    for (std::size_t i = 0; i < leaves.size(); ++i) leaves[i] = f(leaves[i], columns[i]...);
  }(detail::tree::leaves_like<Tree>(tree, others, "tree_map", "trees")...);
  return tree_unflatten(tree, leaves);
}

}  // namespace taper

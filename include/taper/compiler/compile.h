// Turns a function of tensors into fused programs, which it traces once and runs from a cache.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

#include "taper/tensor/tensor.h"

namespace taper {

namespace detail {
class CompiledFunction;
}

/// How `compile` treats a function.
struct CompileOptions {
  /// Raises if the function reads a tensor's elements, instead of caching one program per outcome.
  bool fullgraph = false;
  /// Whether the arguments' sizes are symbolic. By default, those that have been seen to change.
  std::optional<bool> dynamic = {};
  /// Runs the function on every call too, and raises if the program's results differ from eager's.
  bool check = false;
};

/// A compiled function from a list of tensors to a list of tensors. Copies share their cache, and
/// any number of threads may call it at once.
///
/// Tensors that the function captures are read on each call, and writes to them happen. Any other
/// state that it reads is fixed when it is traced.
class CompiledList {
 public:
  explicit CompiledList(std::function<Tensors(const Tensors&)> function,
                        CompileOptions options = {});

  /// Gives what the function gives.
  Tensors operator()(const Tensors& arguments) const;
  /// The latest program's kernels, memory and times, and why the function was last traced.
  std::string explain() const;
  /// How often the function has been traced.
  int64_t trace_count() const;

 private:
  std::function<Tensors(const Tensors&)> function_;
  detail::Ref<detail::CompiledFunction> cache_;
};

namespace detail {

inline void append_tensors(Tensors& list, const Tensor& tensor) { list.push_back(tensor); }
inline void append_tensors(Tensors& list, const Tensors& more) {
  list.insert(list.end(), more.begin(), more.end());
}

// Takes an argument's tensors off the list. An undefined tensor ends a Tensors argument.
template <class Argument>
Argument take_tensors(const Tensor*& next) {
  if constexpr (std::is_same_v<Argument, Tensor>) {
    return *next++;
  } else {
    Tensors list;
    for (; next->defined(); ++next) list.push_back(*next);
    ++next;
    return list;
  }
}

}  // namespace detail

/// A compiled function whose arguments are each a Tensor or Tensors, and whose result is one of
/// those or void.
template <class Result, class... Arguments>
class Compiled : public CompiledList {
 public:
  Compiled(std::function<Result(const Arguments&...)> function, CompileOptions options)
      : CompiledList(
            [function = std::move(function)](const Tensors& list) {
              [[maybe_unused]] const Tensor* next = list.data();
              const std::tuple<Arguments...> arguments{detail::take_tensors<Arguments>(next)...};
              Tensors results;
              if constexpr (std::is_void_v<Result>) {
                std::apply(function, arguments);
              } else {
                detail::append_tensors(results, std::apply(function, arguments));
              }
              return results;
            },
            options) {}

  /// Gives what the function gives.
  Result operator()(const Arguments&... arguments) const {
    Tensors list;
    (append(list, arguments), ...);
    Tensors results = CompiledList::operator()(list);
    if constexpr (std::is_same_v<Result, Tensor>) return results[0];
    if constexpr (std::is_same_v<Result, Tensors>) return results;
  }

 private:
  static void append(Tensors& list, const Tensor& tensor) { list.push_back(tensor); }
  static void append(Tensors& list, const Tensors& tensors) {
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined()) detail::fail<ValueError>("compile", "a list has an undefined tensor");
      list.push_back(tensor);
    }
    list.emplace_back();
  }
};

namespace detail {
template <class Result, class... Arguments>
auto compile_as(std::function<Result(Arguments...)> function, CompileOptions options) {
  return Compiled<std::decay_t<Result>, std::decay_t<Arguments>...>(std::move(function), options);
}
}  // namespace detail

/// Compiles a function or a lambda whose parameter types are spelled out, as in
/// `compile([](const Tensor& x) { return x.sin() * x; })`.
template <class Function>
auto compile(Function function, CompileOptions options = {}) {
  return detail::compile_as(std::function(std::move(function)), options);
}

}  // namespace taper

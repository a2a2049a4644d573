// Turns a function of tensors into fused programs, which it traces once and runs from a cache.
#pragma once

#include <complex>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>

#include "taper/func/tree.h"

namespace taper {

/// How `compile` treats a function.
struct CompileOptions {
  /// Raises if the function reads a tensor's elements, instead of caching one program per outcome.
  bool fullgraph = false;
  /// Whether the arguments' sizes are symbolic. By default, those that have been seen to change.
  std::optional<bool> dynamic = {};
  /// Runs the function on every call too, and raises if the program's results differ from eager's.
  bool check = false;
};

namespace detail {

class CompiledFunction;

/// Where a tree's tensors are, and bytes that tell all else in it from that of another tree.
struct FlatTree {
  template <class T>
  void add(T& tree) {
    if constexpr (std::is_same_v<T, Tensor>) {
      add_bytes(tree.defined());
      tensors.push_back(&tree);
    } else if constexpr (std::is_same_v<T, Size>) {
      tree = tree.concrete();
      add_bytes(tree.concrete());
    } else if constexpr (std::is_convertible_v<T, std::string_view> && !std::is_null_pointer_v<T>) {
      const std::string_view text = tree;
      add_bytes(text.size());
      key += text;
    } else if constexpr (std::is_same_v<T, Scalar>) {
      add_bytes(tree.dtype(), tree.to_int(), tree.to_double(), tree.imag());
    } else if constexpr (std::is_same_v<T, Device>) {
      add_bytes(tree.type, tree.index);
    } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::complex<float>> ||
                         std::is_same_v<T, std::complex<double>>) {
      add_bytes(tree);
    } else if constexpr (tree::Optional<T>) {
      add_bytes(tree.has_value());
      if (tree) add(*tree);
    } else if constexpr (tree::Sequence<T>) {
      add_items(tree);
    } else if constexpr (tree::Record<T>) {
      std::apply([&](auto&... parts) { (add(parts), ...); }, tree::parts_of(tree));
      // `fields()` may leave members out.
      if constexpr (requires { tree.fields(); }) is_whole &= covers<T>(tree::parts_of(tree));
    } else {
      is_whole &= std::is_empty_v<T>;
    }
  }

  std::vector<Tensor*> tensors;
  std::string key;
  /// False if the tree has a part that the key cannot describe.
  bool is_whole = true;

 private:
  template <class... T>
  void add_bytes(const T&... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof(T)), ...);
  }
  template <class T>
  void add_items(T& items) {
    add_bytes(items.size());
    for (auto&& item : items) {
      if constexpr (tree::Mapping<T>) {
        auto name = item.first;
        add(name);
        add(item.second);
      } else if constexpr (std::is_same_v<decltype(item), typename T::value_type&>) {
        add(item);
      } else {
        typename T::value_type copy = item;
        is_whole &= !tree::has_tensors<decltype(copy)>();
        if constexpr (!tree::has_tensors<decltype(copy)>()) add(copy);
      }
    }
  }
  template <class T, class... Parts>
  static constexpr bool covers(const std::tuple<Parts&...>&) {
    return (sizeof(Parts) + ... + 0) == sizeof(T);
  }
};

/// One call of a compiled function, with its types erased.
class ErasedCall {
 public:
  /// Calls the function on the arguments, and keeps its result.
  virtual void run() = 0;
  /// The kept result, flat.
  virtual FlatTree flat_result() = 0;
  /// Gives up the kept result, or keeps a copy of one that was given up.
  virtual std::shared_ptr<const void> take_result() = 0;
  virtual void copy_result(const void* result) = 0;

  FlatTree arguments;

 protected:
  ~ErasedCall() = default;
};

template <class Function, class... Arguments>
class TypedCall final : public ErasedCall {
  using Returned = std::decay_t<std::invoke_result_t<Function&, Arguments&...>>;
  using Result = std::conditional_t<std::is_void_v<Returned>, std::tuple<>, Returned>;

 public:
  TypedCall(Function& function, Arguments... given)
      : function_(function), given_(std::move(given)...) {
    const std::type_info* type = &typeid(TypedCall);
    arguments.add(type);
    arguments.add(given_);
  }
  Returned returned() && {
    if constexpr (!std::is_void_v<Returned>) return std::move(*result_);
  }

 private:
  void run() override {
    std::tuple<Arguments...> copies = given_;
    if constexpr (std::is_void_v<Returned>) {
      std::apply(function_, copies);
      result_.emplace();
    } else {
      result_.emplace(std::apply(function_, copies));
    }
  }
  FlatTree flat_result() override {
    FlatTree flat;
    flat.add(*result_);
    return flat;
  }
  std::shared_ptr<const void> take_result() override {
    return std::make_shared<Result>(std::move(*result_));
  }
  void copy_result(const void* result) override {
    result_.emplace(*static_cast<const Result*>(result));
  }

  Function& function_;
  std::tuple<Arguments...> given_;
  std::optional<Result> result_;
};

}  // namespace detail

/// What all compiled functions have. Copies share their cache, and any number of threads may call
/// one at once.
///
/// Tensors that the function captures are read on each call, and writes to them happen. Any other
/// state that it captures is fixed when it is traced, so pass a number that changes as an argument.
class CompiledBase {
 public:
  /// The latest program's kernels, memory and times, and why the function was last traced.
  std::string explain() const;
  /// How many programs it has built.
  int64_t trace_count() const;

 protected:
  CompiledBase(bool has_function, CompileOptions options);

  /// Runs the cached program for these arguments, or else the function.
  template <class Function, class... Arguments>
  auto call(Function& function, Arguments... arguments) const {
    constexpr bool kCallable = std::is_invocable_v<Function&, Arguments&...>;
    static_assert(kCallable, "the compiled function cannot be called with these arguments");
    if constexpr (kCallable) {
      using Result = std::decay_t<std::invoke_result_t<Function&, Arguments&...>>;
      constexpr bool kCopyable = (std::is_copy_constructible_v<Arguments> && ... &&
                                  (std::is_void_v<Result> || std::is_copy_constructible_v<Result>));
      static_assert(kCopyable, "a compiled function's arguments and result must be copyable");
      if constexpr (kCopyable) {
        detail::TypedCall<Function, Arguments...> typed(function, std::move(arguments)...);
        run(typed);
        return std::move(typed).returned();
      }
    }
  }

 private:
  void run(detail::ErasedCall& call) const;

  detail::Ref<detail::CompiledFunction> cache_;
};

/// A compiled function with one signature. Its arguments and its result are trees (see
/// func/tree.h), and the parts that are not tensors are guarded by value.
template <class Result, class... Arguments>
class Compiled : public CompiledBase {
 public:
  explicit Compiled(std::function<Result(const Arguments&...)> function,
                    CompileOptions options = {})
      : CompiledBase(static_cast<bool>(function), options),
        function_(std::make_shared<decltype(function)>(std::move(function))) {}

  /// Gives what the function gives.
  Result operator()(const Arguments&... arguments) const { return call(*function_, arguments...); }
  template <class... Others>
  requires(!std::is_invocable_v<void(const Arguments&...), Others...>) auto operator()(
      Others&&... others) const {
    return call(*function_, std::forward<Others>(others)...);
  }

 private:
  std::shared_ptr<const std::function<Result(const Arguments&...)>> function_;
};

/// A compiled function from a list of tensors to a list of tensors.
using CompiledList = Compiled<Tensors, Tensors>;

/// A compiled generic lambda or transform. It takes whatever the function takes.
template <class Function>
class CompiledGeneric : public CompiledBase {
 public:
  CompiledGeneric(Function function, CompileOptions options)
      : CompiledBase(true, options), function_(std::make_shared<Function>(std::move(function))) {}

  /// Gives what the function gives.
  template <class... Arguments>
  auto operator()(Arguments... arguments) const {
    return call(*function_, std::move(arguments)...);
  }

 private:
  std::shared_ptr<Function> function_;
};

namespace detail {
template <class Result, class... Arguments>
auto compile_as(std::function<Result(Arguments...)> function, CompileOptions options) {
  constexpr bool kOnlyReads =
      std::is_invocable_v<decltype(function), const std::decay_t<Arguments>&...>;
  static_assert(kOnlyReads, "a compiled function takes its arguments by value or const reference");
  if constexpr (kOnlyReads) {
    return Compiled<std::decay_t<Result>, std::decay_t<Arguments>...>(std::move(function), options);
  }
}
}  // namespace detail

/// Compiles a function, a lambda or a transform of one, as in `compile(grad(loss))`.
template <class Function>
auto compile(Function function, CompileOptions options = {}) {
  if constexpr (requires { std::function(function); }) {
    return detail::compile_as(std::function(std::move(function)), options);
  } else {
    static_assert(std::is_class_v<Function>, "compile needs a function");
    return CompiledGeneric<Function>(std::move(function), options);
  }
}

}  // namespace taper

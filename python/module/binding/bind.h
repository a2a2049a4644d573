// One line binds an operator:
//
//   def("sum", "input, dim=None, keepdim=False, *, dtype=None", taper::sum);
//
// Names are separated by spaces. A plain name is a function of `taper`, and also a method if the
// first parameter is `input`. "linalg.det" is a function of that module, "Tensor.view" is only a
// method, and "property.T" is a property. Defining a name again adds an overload; they are tried in
// order. "internal._name" is for the package itself, as `_C._internal._name`.
//
// The signature has one parameter for each of the C++ function's, whose types do the checking.
//   name=default   The default is a Python expression without commas outside brackets.
//   a|b            Either keyword. NumPy's axis and keepdims always work.
//   name?          Also accepts None, as a parameter whose default is None does.
//   *              The rest are keyword-only.
//   *name          A list parameter that also takes its items as separate arguments.
//   options        For an Options: dtype, device, requires_grad, layout and pin_memory, by keyword.
//   inplace=False  If last and beyond the C++ parameters: true writes the result to the first
//   argument.
//   -> a, b        The result is a named tuple.
// Its documentation is that of the C++ function, or else a `///` comment above the binding.
// Every function that returns tensors takes `out=`, and honours `__torch_function__`.
#pragma once

#include "binding/convert.h"

namespace taper::python {

enum BindFlags : uint8_t {
  /// Also defines the form with a trailing underscore, which writes the result to its first
  /// argument.
  kInPlace = 1,
  kNoMethod = 2,
};

struct Overload {
  const char* signature;
  void (*function)();
  PyObject* (*invoke)(void (*function)(), PyObject* const* slots);
  /// Fills in the kind of each C++ parameter, and returns how many there are.
  int (*describe)(ArgumentKind* kinds);
  const char* result;
};

void add_overload(const char* names, const Overload& overload, int flags);

template <class Result, class... Parameters>
struct Invoker {
  template <class T>
  using Of = Argument<std::remove_cvref_t<T>>;

  template <std::size_t... kIndex>
  static PyObject* call(void (*erased)(), PyObject* const* slots, std::index_sequence<kIndex...>) {
    const auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
    [[maybe_unused]] const auto slot = [slots](std::size_t index) {
      constexpr bool kWide[] = {std::is_same_v<Of<Parameters>, Argument<Options>>..., false};
      std::size_t offset = index;
      for (std::size_t i = 0; i < index; ++i) offset += kWide[i] ? 4 : 0;
      return slots + offset;
    };
    if constexpr (std::is_void_v<Result>) {
      function(Of<Parameters>::get(slot(kIndex))...);
      Py_RETURN_NONE;
    } else {
      return to_python(function(Of<Parameters>::get(slot(kIndex))...));
    }
  }
  static PyObject* invoke(void (*erased)(), PyObject* const* slots) {
    return call(erased, slots, std::index_sequence_for<Parameters...>());
  }
  static int describe([[maybe_unused]] ArgumentKind* kinds) {
    ((*kinds++ = Of<Parameters>::kind()), ...);
    return sizeof...(Parameters);
  }
};

template <class Result, class... Parameters>
void def(const char* names, const char* signature, Result (*function)(Parameters...),
         int flags = 0) {
  using Calls = Invoker<Result, Parameters...>;
  add_overload(names,
               {signature, reinterpret_cast<void (*)()>(function), Calls::invoke, Calls::describe,
                result_annotation<std::remove_cvref_t<Result>>()},
               flags);
}

/// For a lambda without captures.
template <class Lambda>
requires std::is_class_v<Lambda>
void def(const char* names, const char* signature, Lambda lambda, int flags = 0) {
  def(names, signature, +lambda, flags);
}

/// A file of bindings defines one of these, with a function that calls def.
struct Bindings {
  explicit Bindings(void (*define)());
};

/// Runs all Bindings. "nn.functional.relu" goes to the submodule `_nn_functional`.
void add_functions(PyObject* module);
/// Calls what def() bound, whatever Python has since done with that name.
PyObject* call_bound(const char* space, const char* name, PyObject* const* arguments,
                     std::size_t count);
/// Whether `__torch_function__` must take a call with this argument.
bool overrides_functions(PyObject* argument);
/// Hands a call to `__torch_function__`.
PyObject* call_override(PyObject* function, PyObject* const* arguments, std::size_t count,
                        PyObject* keywords);

}  // namespace taper::python

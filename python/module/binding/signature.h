// Matching a call's arguments to a signature written in bind.h's notation.
#pragma once

#include "binding/bind.h"

namespace taper::python {

inline constexpr int kMaxParameters = 32;

struct Call {
  PyObject* const* arguments;
  std::size_t positional;
  /// A tuple of the names of the arguments after the positional ones, or null.
  PyObject* keywords;
};

/// The arguments in the order of the parameters. They are borrowed from the call.
struct Slots {
  PyObject* items[kMaxParameters];
  PyObject* out = nullptr;
  Owned packed;
};

class Signature {
 public:
  explicit Signature(const Overload& overload);

  /// On failure, says why in `reason` unless that is null.
  bool match(const Call& call, Slots& slots, std::string* reason) const;
  /// As a stub file would have it, from "(" to the result's annotation.
  std::string annotated() const;
  /// Whether these arguments ask for `inplace=True`.
  bool asks_in_place(const Slots& slots) const {
    return has_inplace_ && slots.items[parameters_.size() - 1] == Py_True;
  }

  /// The names of a named tuple's fields, separated by commas, or empty.
  std::string fields;

 private:
  struct Parameter {
    std::vector<PyObject*> names;
    ArgumentKind kind{};
    PyObject* fallback = nullptr;
    std::string fallback_text;
    bool variadic = false, is_flag = false;
  };

  void add(std::string text);
  int find(PyObject* keyword) const;

  std::vector<Parameter> parameters_;
  std::size_t positional_ = SIZE_MAX;
  /// Where a factory has its dtype.
  std::size_t options_ = SIZE_MAX;
  const char* result_;
  bool has_inplace_ = false;
  bool returns_tensors_ = false;
};

}  // namespace taper::python

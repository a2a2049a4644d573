// Python arguments to C++ ones, and C++ results to Python ones.
#pragma once

#include "binding/object.h"
#include "taper/core/generator.h"

namespace taper::python {

struct ArgumentKind {
  /// The type annotation.
  const char* name;
  bool (*accepts)(PyObject* object);
  /// Whether None is always accepted. Otherwise it is only where it is the default.
  bool optional = false;
  /// How many parameters of the signature it takes.
  int width = 1;
};

/// `kind()` says which objects suit a parameter of type T, and `get` converts one that does.
template <class T>
struct Argument {
  static ArgumentKind kind();
  static T get(PyObject* const* slot);
};

// Defined for: bool, int64_t, double, std::string, Scalar, Size, Operand, DType, Device, Generator,
// Options, Ints, Dims, Shape, Tensors, std::vector<double>, and PyObject* (anything, borrowed). A
// list parameter also takes a single item. None gives an undefined Tensor, an empty list or the
// default generator.

template <>
struct Argument<Tensor> {
  static ArgumentKind kind();
  static const Tensor& get(PyObject* const* slot);
};

template <class T>
struct Argument<std::optional<T>> {
  static ArgumentKind kind() {
    ArgumentKind inner = Argument<T>::kind();
    inner.optional = true;
    return inner;
  }
  static std::optional<T> get(PyObject* const* slot) {
    return *slot == Py_None ? std::nullopt : std::optional<T>(Argument<T>::get(slot));
  }
};

#define TAPER_DECLARE_ARGUMENT(T)   \
  template <>                       \
  ArgumentKind Argument<T>::kind(); \
  template <>                       \
  T Argument<T>::get(PyObject* const* slot)
TAPER_DECLARE_ARGUMENT(bool);
TAPER_DECLARE_ARGUMENT(int64_t);
TAPER_DECLARE_ARGUMENT(double);
TAPER_DECLARE_ARGUMENT(std::string);
TAPER_DECLARE_ARGUMENT(Scalar);
TAPER_DECLARE_ARGUMENT(Size);
TAPER_DECLARE_ARGUMENT(Operand);
TAPER_DECLARE_ARGUMENT(DType);
TAPER_DECLARE_ARGUMENT(Device);
TAPER_DECLARE_ARGUMENT(Generator);
TAPER_DECLARE_ARGUMENT(Options);
TAPER_DECLARE_ARGUMENT(Ints);
TAPER_DECLARE_ARGUMENT(Dims);
TAPER_DECLARE_ARGUMENT(Shape);
TAPER_DECLARE_ARGUMENT(Tensors);
TAPER_DECLARE_ARGUMENT(std::vector<double>);
TAPER_DECLARE_ARGUMENT(PyObject*);
#undef TAPER_DECLARE_ARGUMENT

template <class T>
bool accepts(PyObject* object) {
  return Argument<T>::kind().accepts(object);
}

/// Converts an object, and raises TypeError in `op`'s name if it does not suit.
template <class T>
T from_python(PyObject* object, const char* op) {
  const ArgumentKind kind = Argument<T>::kind();
  if (object == Py_None ? !kind.optional : !kind.accepts(object)) {
    detail::fail<TypeError>(op, "needs ", kind.name, ", got ", Py_TYPE(object)->tp_name);
  }
  return Argument<T>::get(&object);
}

/// Each returns a new reference, or throws. An undefined tensor is None, and lists are tuples.
PyObject* to_python(Tensor tensor);
PyObject* to_python(const Tensors& tensors);
PyObject* to_python(bool value);
PyObject* to_python(int64_t value);
PyObject* to_python(double value);
PyObject* to_python(const std::string& value);
PyObject* to_python(const Scalar& value);
PyObject* to_python(const Size& value);
PyObject* to_python(const Shape& shape);
PyObject* to_python(const Ints& ints);
PyObject* to_python(DType dtype);
PyObject* to_python(Device device);
inline PyObject* to_python(Owned object) { return object.release(); }

/// A pair, or a struct of nothing but tensors.
template <class T>
requires(std::is_aggregate_v<T> ||
         std::is_same_v<T, std::pair<Tensor, Tensor>>) PyObject* to_python(const T& result) {
  constexpr std::size_t kCount = sizeof(T) / sizeof(Tensor);
  if constexpr (kCount == 2) {
    const auto& [a, b] = result;
    return to_python(Tensors{a, b});
  } else if constexpr (kCount == 3) {
    const auto& [a, b, c] = result;
    return to_python(Tensors{a, b, c});
  } else {
    const auto& [a, b, c, d] = result;
    return to_python(Tensors{a, b, c, d});
  }
}

template <class T>
constexpr const char* result_annotation() {
  using std::is_same_v;
  if (is_same_v<T, Tensor>) return "Tensor";
  if (is_same_v<T, void>) return "None";
  if (is_same_v<T, bool>) return "bool";
  if (is_same_v<T, int64_t> || is_same_v<T, Size>) return "int";
  if (is_same_v<T, double>) return "float";
  if (is_same_v<T, std::string>) return "str";
  if (is_same_v<T, Shape>) return "Size";
  if (is_same_v<T, Ints>) return "tuple[int, ...]";
  if (is_same_v<T, DType>) return "dtype";
  if (is_same_v<T, Device>) return "device";
  return is_same_v<T, Owned> || is_same_v<T, Scalar> ? "Any" : "tuple[Tensor, ...]";
}

/// Finds the package's dtype, device and Size types.
void load_package_types();

}  // namespace taper::python

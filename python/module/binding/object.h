// The Python Tensor type, and what all of the module needs for talking to CPython.
//
// Tensor and the operators use the C API directly, because a call costs a few hundred nanoseconds
// in all and a thousand bindings must compile quickly. Everything else uses nanobind (nanobind.h).
#pragma once

#include <Python.h>
#include <structmember.h>

#include "taper/tensor/tensor.h"

namespace taper::python {

/// Thrown when a C API call has failed. It carries the Python exception.
[[noreturn]] void throw_python_error();
/// In a catch block: sets the Python exception. An Error takes `op` as its operator, if given.
void set_python_error(const char* op = nullptr) noexcept;

/// An owned reference. The GIL must be held when it is destroyed.
class Owned {
 public:
  Owned() = default;
  /// Takes the result of a C API call, and throws if that failed.
  explicit Owned(PyObject* object) : object_(object) {
    if (!object) throw_python_error();
  }
  Owned(Owned&& other) noexcept : object_(other.release()) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Owned() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

/// Runs the body of a C API callback, and turns an exception into a Python one and `failure`.
template <class Result, class Body>
Result guarded(Result failure, const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    set_python_error();
    return failure;
  }
}

struct TensorObject {
  PyObject base;
  Tensor tensor;
  PyObject* dict;
  PyObject* weak_references;
};

extern PyTypeObject* tensor_type;
void add_tensor_type(PyObject* module);

inline bool is_tensor(PyObject* object) { return PyObject_TypeCheck(object, tensor_type); }
inline const Tensor& tensor_of(PyObject* object) {
  return reinterpret_cast<TensorObject*>(object)->tensor;
}
/// A new object of a subclass, for a tensor that has none yet.
PyObject* new_tensor_object(PyTypeObject* type, Tensor tensor);

/// The Python form of a symbolic size, once it is registered.
struct SymIntHooks {
  PyTypeObject* type = nullptr;
  Size (*unwrap)(PyObject* object) = nullptr;
  PyObject* (*wrap)(const Size& size) = nullptr;
};
extern SymIntHooks sym_int;

/// An attribute of a module of the package. It is never released.
PyObject* package_attribute(const char* module, const char* name);

/// A tensor from numbers, nested sequences, arrays or tensors. It copies, and does not detach.
Tensor tensor_from_data(PyObject* data, const Options& options);
/// A tensor on the memory of a NumPy array or of another buffer.
Tensor tensor_from_buffer(PyObject* array);
bool is_numpy_array(PyObject* object);

PyObject* get_item(PyObject* self, PyObject* key);
void set_item(PyObject* self, PyObject* key, PyObject* value);

}  // namespace taper::python

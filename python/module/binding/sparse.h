// A sparse tensor crosses as the tuple of its parts, which taper/_sparse_tensor.py keeps.
#pragma once

#include "binding/convert.h"
#include "taper/sparse/tensor.h"

namespace taper::python {

inline PyObject* sparse_to_python(const SparseTensor& x) {
  const auto& [format, sizes, first, second, values] = x._parts();
  const Owned shape(to_python(sizes));
  return Owned(Py_BuildValue("iNNNN", static_cast<int>(format), PySequence_Tuple(shape.get()),
                             to_python(first), to_python(second), to_python(values)))
      .release();
}

inline SparseTensor sparse_from_python(PyObject* parts) {
  const char* const op = "sparse";
  PyObject *sizes = nullptr, *first = nullptr, *second = nullptr, *values = nullptr;
  int format = 0;
  if (!PyArg_ParseTuple(parts, "iOOOO", &format, &sizes, &first, &second, &values))
    throw_python_error();
  return SparseTensor({static_cast<detail::SparseFormat>(format), from_python<Shape>(sizes, op),
                       from_python<Tensor>(first, op),
                       second == Py_None ? Tensor() : from_python<Tensor>(second, op),
                       from_python<Tensor>(values, op)});
}

}  // namespace taper::python

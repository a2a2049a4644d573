// Python's subscripts as lists of Index.
#include "binding/convert.h"
#include "core/thread_state.h"
#include "taper/tensor/index.h"

namespace taper::python {
namespace {

// Python allows any integer as a bound, and no tensor is this long.
constexpr int64_t kFar = int64_t{1} << 60;

std::optional<Size> bound_from(PyObject* bound) {
  if (bound == Py_None) return std::nullopt;
  if (!PyLong_Check(bound)) return from_python<Size>(bound, "slice");
  return std::min(std::max<int64_t>(PyNumber_AsSsize_t(bound, nullptr), -kFar), kFar);
}

Index index_from(PyObject* item) {
  if (PyLong_CheckExact(item)) return *bound_from(item);
  if (PySlice_Check(item)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(item);
    return Slice{bound_from(slice->start), bound_from(slice->stop),
                 bound_from(slice->step).value_or(1).concrete()};
  }
  if (item == Py_None) return None;
  if (item == Py_Ellipsis) return Ellipsis;
  if (is_tensor(item)) return tensor_of(item);
  if (accepts<bool>(item)) return Argument<bool>::get(&item);
  if (accepts<Size>(item)) return Argument<Size>::get(&item);
  if (PyUnicode_Check(item) || !PySequence_Check(item)) {
    detail::fail<IndexError>(
        "index",
        "needs integers, slices, None, ..., or tensors or lists of integers or bools, got ",
        Py_TYPE(item)->tp_name);
  }
  const Tensor listed = tensor_from_data(item, {});
  return listed.numel() == 0 && listed.dtype() != bool_ ? listed.to(int64) : listed;
}

// As in PyTorch, a short list that holds more than numbers is a tuple of indices.
bool acts_as_tuple(PyObject* key) {
  if (!PyList_Check(key)) return PyTuple_Check(key);
  for (Py_ssize_t i = 0; PyList_GET_SIZE(key) < 32 && i < PyList_GET_SIZE(key); ++i) {
    PyObject* item = PyList_GET_ITEM(key, i);
    if (is_tensor(item) ? tensor_of(item).dim() > 0 : !accepts<Scalar>(item)) return true;
  }
  return false;
}

std::vector<Index> indices_from(PyObject* key) {
  if (!acts_as_tuple(key)) return {index_from(key)};
  const Owned items(PySequence_Tuple(key));
  std::vector<Index> indices;
  indices.reserve(PyTuple_GET_SIZE(items.get()));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i)
    indices.push_back(index_from(PyTuple_GET_ITEM(items.get(), i)));
  return indices;
}

}  // namespace

PyObject* get_item(PyObject* self, PyObject* key) {
  const detail::ScopedValue naming(detail::thread_state().operator_name, "index");
  const Tensor& tensor = tensor_of(self);
  return to_python(acts_as_tuple(key) ? tensor.index(indices_from(key)) : tensor[index_from(key)]);
}

void set_item(PyObject* self, PyObject* key, PyObject* value) {
  const detail::ScopedValue naming(detail::thread_state().operator_name, "index_put_");
  const Tensor& tensor = tensor_of(self);
  const bool is_data = PyList_Check(value) || PyTuple_Check(value);
  tensor.index_put_(indices_from(key), is_data ? Operand(tensor_from_data(value, {tensor.dtype()}))
                                               : from_python<Operand>(value, "index_put_"));
}

}  // namespace taper::python

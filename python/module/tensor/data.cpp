// Between tensors and Python's numbers, lists and buffers.
#include <cstring>

#include "binding/bind.h"
#include "ops/common.h"
#include "tensor/impl.h"

namespace taper::python {

using namespace detail;

namespace {

struct Buffer final : Object {
  ~Buffer() override {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(&view);
    PyGILState_Release(state);
  }
  Py_buffer view{};
};

// Empty if the elements are not in this machine's form of one of taper's dtypes.
std::optional<DType> dtype_of_buffer(const Py_buffer& view) {
  const char* format = view.format + (std::strchr("@=<", view.format[0]) ? 1 : 0);
  const auto among = [&](std::initializer_list<DType> dtypes) -> std::optional<DType> {
    for (const DType dtype : dtypes) {
      if (itemsize(dtype) == view.itemsize) return dtype;
    }
    return std::nullopt;
  };
  if (format[0] == 'Z') return among({complex64, complex128});
  if (format[0] == '\0' || format[1] != '\0') return std::nullopt;
  if (std::strchr("efd", format[0])) return among({float16, float32, float64});
  if (std::strchr("bhilq", format[0])) return among({int8, int16, int32, int64});
  return format[0] == '?' ? among({bool_}) : (format[0] == 'B' ? among({uint8}) : std::nullopt);
}

bool is_plain_number(PyObject* object) {
  return PyFloat_CheckExact(object) || PyLong_Check(object) || PyComplex_CheckExact(object);
}

bool is_nested(PyObject* object) {
  return PySequence_Check(object) && !PyUnicode_Check(object) && !is_tensor(object) &&
         !is_numpy_array(object);
}

// Nested sequences of one shape, as their leaves in order.
class Nest {
 public:
  explicit Nest(PyObject* data) { add(data, 0); }

  Shape shape;
  std::vector<PyObject*> leaves;

 private:
  void add(PyObject* data, std::size_t depth) {
    if (depth > 64) fail<ValueError>("tensor", "the data is nested more than 64 deep");
    if (is_plain_number(data) || !is_nested(data)) {
      if (depth != shape.size())
        fail<ValueError>("tensor", "needs a sequence at depth ", depth, ", got ",
                         Py_TYPE(data)->tp_name);
      leaves.push_back(data);
      return;
    }
    PyObject* items = rows_.emplace_back(PySequence_Tuple(data)).get();
    const Py_ssize_t length = PyTuple_GET_SIZE(items);
    if (depth == shape.size() && leaves.empty()) shape.push_back(length);
    if (depth >= shape.size() || shape[depth] != length) {
      fail<ValueError>("tensor", "the data has the shape ", shape,
                       " so far, and then a sequence of length ", length, " at depth ", depth);
    }
    for (Py_ssize_t i = 0; i < length; ++i) add(PyTuple_GET_ITEM(items, i), depth + 1);
  }

  std::vector<Owned> rows_;
};

Tensor from_numbers(const Nest& nest, const Options& options) {
  DType natural = nest.leaves.empty() ? get_default_dtype() : bool_;
  PyTypeObject* seen = nullptr;
  for (PyObject* const& leaf : nest.leaves) {
    if (std::exchange(seen, Py_TYPE(leaf)) == Py_TYPE(leaf) || options.dtype) continue;
    natural = promote_types(
        natural, PyLong_CheckExact(leaf) ? int64 : result_type({Argument<Scalar>::get(&leaf)}));
  }
  const DType dtype = options.dtype.value_or(natural);
  const Value host = host_value(contiguous_layout({nest.shape, dtype, Device()}));
  char* next = host.bytes();
  for (PyObject* const& leaf : nest.leaves) {
    // An integer that is to become a float may have more than 64 bits.
    const Scalar number = PyLong_CheckExact(leaf) && is_inexact(dtype)
                              ? Scalar(Argument<double>::get(&leaf))
                              : Argument<Scalar>::get(&leaf);
    if ((!is_inexact(dtype) || number.imag() != 0) && !number.fits(dtype)) {
      fail("tensor", "the value ", number, " cannot be converted to ", dtype, " without overflow");
    }
    number.store(std::exchange(next, next + itemsize(dtype)), dtype);
  }
  return from_host(host, options);
}

Tensor from_leaf(PyObject* leaf, std::optional<DType> dtype) {
  if (is_tensor(leaf)) return tensor_of(leaf);
  if (Py_TYPE(leaf) == sym_int.type) return full({}, sym_int.unwrap(leaf));
  if (is_plain_number(leaf)) return from_numbers(Nest(leaf), {dtype});
  static PyObject* const as_array = package_attribute("taper._numpy", "as_supported_array");
  const Tensor shared = tensor_from_buffer(Owned(PyObject_CallOneArg(as_array, leaf)).get());
  // The array may change later, so even a traced program gets its elements as they are now.
  Value copied;
  {
    const ScopedValue unwatched(thread_state().mode, nullptr);
    copied = prim::copy(value_of(shared));
  }
  return from_host(copied);
}

PyObject* to_list(const Value& host, const char* first, int64_t axis) {
  if (axis == host.rank()) return to_python(Scalar::load(first, host.dtype()));
  const int64_t step = host.strides()[axis].concrete() * itemsize(host.dtype());
  Owned list(PyList_New(host.size(axis).concrete()));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list.get()); ++i)
    PyList_SET_ITEM(list.get(), i, to_list(host, first + i * step, axis + 1));
  return list.release();
}

const Bindings bindings([] {
  /// A new tensor of numbers, nested sequences, an array or another tensor.
  def("tensor", "data, options", [](PyObject* data, const Options& options) {
    const Tensor made = tensor_from_data(data, {options.dtype, options.device});
    return finish(value_of(made).is_plain() ? value_of(made) : prim::stop_gradient(value_of(made)),
                  options);
  });
  def("internal._from_buffer", "array", tensor_from_buffer);
  /// Its elements as nested lists of Python numbers.
  def("Tensor.tolist", "input", [](const Tensor& x) {
    const Value host = read(value_of(x), "tolist");
    return Owned(to_list(host, host.bytes(), 0));
  });
  // The elements on the CPU, as a tensor that no transform or mode has wrapped.
  def("internal._export", "input", [](const Tensor& x) {
    const Value host = read(value_of(x), "numpy");
    host.storage()->exported = true;
    return Owned(Py_BuildValue("NKNN", to_python(Tensor(make_ref<TensorImpl>(host))),
                               reinterpret_cast<unsigned long long>(host.bytes()),
                               to_python(concrete(host.shape())),
                               to_python(concrete(host.strides()))));
  });
});

}  // namespace

Tensor tensor_from_buffer(PyObject* array) {
  auto buffer = make_ref<Buffer>();
  Py_buffer& view = buffer->view;
  if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS) < 0) throw_python_error();
  const std::optional<DType> dtype = dtype_of_buffer(view);
  if (!dtype)
    fail<TypeError>("from_numpy", "taper has no dtype for elements of the format '", view.format,
                    "'");
  Layout layout{{{}, *dtype, Device()}, {}, 0};
  bool aligned = reinterpret_cast<uintptr_t>(view.buf) % itemsize(to_real(*dtype)) == 0;
  for (int axis = 0; axis < view.ndim; ++axis) {
    layout.shape.push_back(view.shape[axis]);
    layout.strides.push_back(view.strides[axis] / view.itemsize);
    aligned = aligned && (view.shape[axis] < 2 || view.strides[axis] % view.itemsize == 0);
  }
  if (!aligned)
    fail<ValueError>("from_numpy", "needs an array whose elements are aligned. copy() it first");
  return from_memory(view.buf, std::move(layout), std::move(buffer));
}

Tensor tensor_from_data(PyObject* data, const Options& options) {
  const Nest nest(data);
  bool plain = true;
  for (PyObject* leaf : nest.leaves) plain = plain && is_plain_number(leaf);
  if (plain) return from_numbers(nest, options);
  Tensors parts;
  for (PyObject* leaf : nest.leaves) parts.push_back(from_leaf(leaf, options.dtype));
  // Among nested sequences, a tensor with one element counts as a number.
  const auto is_number = [](PyObject* leaf) {
    return is_tensor(leaf) ? tensor_of(leaf).numel().is(1) : !is_numpy_array(leaf);
  };
  if (!nest.shape.empty() && std::all_of(nest.leaves.begin(), nest.leaves.end(), is_number)) {
    for (Tensor& part : parts) part = part.numel().is(1) ? part.reshape({}) : part;
  }
  Shape shape = nest.shape;
  shape.append(parts[0].shape());
  Tensor whole = nest.shape.empty() ? parts[0] : wrap(prim::reshape(value_of(stack(parts)), shape));
  if (is_tensor(data)) whole = whole.clone();
  return finish(value_of(whole.to(options.dtype.value_or(whole.dtype()))
                             .to(options.device.value_or(whole.device()))),
                options);
}

}  // namespace taper::python

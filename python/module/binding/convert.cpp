#include "binding/convert.h"

#include <cstring>

#include "binding/bind.h"
#include "core/thread_state.h"

namespace taper::python {

using detail::fail;

SymIntHooks sym_int;

namespace {

PyObject* dtypes = nullptr;
PyTypeObject* dtype_type = nullptr;
PyTypeObject* device_type = nullptr;
PyTypeObject* size_type = nullptr;

bool is_symbolic(PyObject* object) { return Py_TYPE(object) == sym_int.type; }

// The letter of a NumPy scalar's kind, or 0 for any other object.
char numpy_kind(PyObject* object) {
  const char* name = Py_TYPE(object)->tp_name;
  if (std::strncmp(name, "numpy.", 6) != 0) return 0;
  for (const char* kind : {"bool", "int", "uint", "float", "complex"}) {
    if (std::strncmp(name + 6, kind, std::strlen(kind)) == 0) return kind[0] == 'u' ? 'i' : kind[0];
  }
  return std::strstr(name, "longlong") ? 'i' : 0;
}

bool is_number(PyObject* object) {
  return PyFloat_Check(object) || PyLong_Check(object) || PyComplex_Check(object) ||
         numpy_kind(object) != 0;
}

bool is_single(PyObject* object) { return is_tensor(object) && tensor_of(object).numel().is(1); }

bool is_integer(PyObject* object) {
  if (PyLong_Check(object) || is_symbolic(object)) return true;
  if (is_tensor(object)) return is_single(object) && !is_inexact(tensor_of(object).dtype());
  return PyIndex_Check(object) && !is_numpy_array(object);
}

// Reading a number out of a tensor that is being differentiated would silently drop its gradient.
bool is_scalar(PyObject* object) {
  return is_number(object) || is_symbolic(object) ||
         (is_single(object) && !tensor_of(object).requires_grad());
}

bool is_real(PyObject* object) {
  return is_scalar(object) && !PyComplex_Check(object) && numpy_kind(object) != 'c';
}

bool is_list(PyObject* object) {
  return PyTuple_Check(object) || PyList_Check(object) || PyRange_Check(object) ||
         is_numpy_array(object) ||
         (is_tensor(object) && tensor_of(object).dim() == 1 && !is_single(object));
}

template <bool (*kIsItem)(PyObject*)>
bool is_list_of(PyObject* object) {
  if (kIsItem(object)) return true;
  if (!is_list(object)) return false;
  const Owned items(PySequence_Fast(object, "not a sequence"));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.get()); ++i) {
    if (!kIsItem(PySequence_Fast_GET_ITEM(items.get(), i))) return false;
  }
  return true;
}

template <class List, class Item, bool (*kIsItem)(PyObject*)>
List list_from(PyObject* object) {
  List list;
  if (object == Py_None) return list;
  if (kIsItem(object)) {
    list.push_back(Argument<Item>::get(&object));
    return list;
  }
  const Owned items(PySequence_Tuple(object));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
    PyObject* item = PyTuple_GET_ITEM(items.get(), i);
    if (!kIsItem(item)) fail<TypeError>("argument", "a list changed while it was being read");
    list.push_back(Argument<Item>::get(&item));
  }
  return list;
}

template <class List>
PyObject* tuple_of(PyTypeObject* type, const List& list) {
  Owned tuple(type == &PyTuple_Type ? PyTuple_New(std::ssize(list))
                                    : type->tp_alloc(type, std::ssize(list)));
#if PY_VERSION_HEX >= 0x030E0000
  // A tuple caches its hash, and tp_alloc leaves 0 where -1 means that there is none yet.
  reinterpret_cast<PyTupleObject*>(tuple.get())->ob_hash = -1;
#endif
  for (std::size_t i = 0; i < list.size(); ++i)
    PyTuple_SET_ITEM(tuple.get(), i, to_python(list[i]));
  return tuple.release();
}

int64_t integer_attribute(PyObject* object, const char* name) {
  return PyLong_AsLongLong(Owned(PyObject_GetAttrString(object, name)).get());
}

const Bindings bindings([] {
  def("internal._swap_default_device", "device?", [](std::optional<Device> device) {
    const std::optional<Device> previous =
        std::exchange(detail::thread_state().default_device, device);
    return Owned(previous ? to_python(*previous) : Py_NewRef(Py_None));
  });
});

// A factory that copies another tensor's options follows that tensor instead.
std::optional<Device> device_or_default(PyObject* const* slot) {
  if (*slot != Py_None) return Argument<Device>::get(slot);
  const char* op = detail::thread_state().operator_name;
  const std::string_view name = detail::thread_state().default_device && op ? op : "";
  return name.starts_with("new_") || name.ends_with("_like")
             ? std::nullopt
             : detail::thread_state().default_device;
}

}  // namespace

void load_package_types() {
  const auto type = [](const char* name) {
    return reinterpret_cast<PyTypeObject*>(package_attribute("taper._types", name));
  };
  dtypes = package_attribute("taper._types", "DTYPES");
  dtype_type = type("dtype");
  device_type = type("device");
  size_type = type("Size");
}

bool is_numpy_array(PyObject* object) {
  for (PyTypeObject* type = Py_TYPE(object); type; type = type->tp_base) {
    if (std::strcmp(type->tp_name, "numpy.ndarray") == 0) return true;
  }
  return false;
}

ArgumentKind Argument<Tensor>::kind() { return {"Tensor", is_tensor}; }
const Tensor& Argument<Tensor>::get(PyObject* const* slot) {
  static const Tensor none;
  return *slot == Py_None ? none : tensor_of(*slot);
}

template <>
ArgumentKind Argument<bool>::kind() {
  return {"bool",
          [](PyObject* object) { return PyBool_Check(object) || numpy_kind(object) == 'b'; }};
}
template <>
bool Argument<bool>::get(PyObject* const* slot) {
  return PyObject_IsTrue(*slot) == 1;
}

template <>
ArgumentKind Argument<int64_t>::kind() {
  return {"int", is_integer};
}
template <>
int64_t Argument<int64_t>::get(PyObject* const* slot) {
  const int64_t value = PyLong_AsLongLong(*slot);
  if (value == -1 && PyErr_Occurred()) throw_python_error();
  return value;
}

template <>
ArgumentKind Argument<Size>::kind() {
  return {"int", is_integer};
}
template <>
Size Argument<Size>::get(PyObject* const* slot) {
  return is_symbolic(*slot) ? sym_int.unwrap(*slot) : Size(Argument<int64_t>::get(slot));
}

template <>
ArgumentKind Argument<Scalar>::kind() {
  return {"complex", is_scalar};
}
template <>
Scalar Argument<Scalar>::get(PyObject* const* slot) {
  PyObject* object = *slot;
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (is_tensor(object)) return tensor_of(object).item();
  const char kind = PyLong_Check(object) || is_symbolic(object) ? 'i' : numpy_kind(object);
  if (kind == 'i') return Argument<int64_t>::get(slot);
  if (kind == 'b') return Argument<bool>::get(slot);
  const Py_complex number = PyComplex_AsCComplex(object);
  if (PyErr_Occurred()) throw_python_error();
  return kind == 'f' ? Scalar(number.real) : Scalar::complex(number.real, number.imag);
}

template <>
ArgumentKind Argument<double>::kind() {
  return {"float", is_real};
}
template <>
double Argument<double>::get(PyObject* const* slot) {
  if (!PyLong_CheckExact(*slot)) return Argument<Scalar>::get(slot).to_double();
  const double value = PyLong_AsDouble(*slot);
  if (value == -1 && PyErr_Occurred()) throw_python_error();
  return value;
}

template <>
ArgumentKind Argument<Operand>::kind() {
  return {"Tensor | complex", [](PyObject* object) {
            return is_tensor(object) || is_number(object) || is_symbolic(object) ||
                   is_numpy_array(object);
          }};
}
template <>
Operand Argument<Operand>::get(PyObject* const* slot) {
  if (is_tensor(*slot)) return tensor_of(*slot);
  if (is_symbolic(*slot)) return sym_int.unwrap(*slot);
  if (is_number(*slot)) return Argument<Scalar>::get(slot);
  return tensor_from_data(*slot, {});
}

template <>
ArgumentKind Argument<std::string>::kind() {
  return {"str", [](PyObject* object) { return PyUnicode_Check(object) != 0; }};
}
template <>
std::string Argument<std::string>::get(PyObject* const* slot) {
  if (*slot == Py_None) return {};
  const char* letters = PyUnicode_AsUTF8(*slot);
  if (!letters) throw_python_error();
  return letters;
}

template <>
ArgumentKind Argument<DType>::kind() {
  return {
      "dtype", [](PyObject* object) {
        for (PyTypeObject* type : {&PyFloat_Type, &PyLong_Type, &PyBool_Type, &PyComplex_Type}) {
          if (object == reinterpret_cast<PyObject*>(type)) return true;
        }
        return Py_TYPE(object) == dtype_type;
      }};
}
template <>
DType Argument<DType>::get(PyObject* const* slot) {
  for (int i = 0; i < detail::kDTypeCount; ++i) {
    if (*slot == PyTuple_GET_ITEM(dtypes, i)) return static_cast<DType>(i);
  }
  const auto* type = reinterpret_cast<PyTypeObject*>(*slot);
  if (type == &PyFloat_Type || type == &PyComplex_Type)
    return type == &PyFloat_Type ? float64 : complex128;
  if (type == &PyLong_Type || type == &PyBool_Type) return type == &PyLong_Type ? int64 : bool_;
  fail<TypeError>("dtype", "needs one of taper's dtypes");
}

template <>
ArgumentKind Argument<Device>::kind() {
  return {"device | str", [](PyObject* object) {
            return PyUnicode_Check(object) || Py_TYPE(object) == device_type;
          }};
}
template <>
Device Argument<Device>::get(PyObject* const* slot) {
  if (PyUnicode_Check(*slot)) return {Argument<std::string>::get(slot)};
  const int64_t code = integer_attribute(*slot, "_code");
  // A program may name a device such as "cuda", which is refused here, by its name.
  if (code >> 8 >= detail::kDeviceTypeCount)
    return {from_python<std::string>(Owned(PyObject_Str(*slot)).get(), "device")};
  // Without an index, "xpu" is the current device.
  if (static_cast<DeviceType>(code >> 8) == DeviceType::kXpu &&
      Owned(PyObject_GetAttrString(*slot, "index")).get() == Py_None) {
    return "xpu";
  }
  return {static_cast<DeviceType>(code >> 8), static_cast<uint8_t>(code & 0xff)};
}

template <>
ArgumentKind Argument<Options>::kind() {
  return {"Any", nullptr, false, 5};
}
template <>
Options Argument<Options>::get(PyObject* const* slot) {
  if (slot[3] != Py_None && Argument<std::string>::get(slot + 3) != "strided") {
    fail<NotImplementedError>(
        "layout", "a factory makes only strided tensors, for to_sparse() to convert, got ",
        Argument<std::string>::get(slot + 3));
  }
  if (slot[4] == Py_True) fail("pin_memory", "no device of taper's uses pinned memory");
  return {Argument<std::optional<DType>>::get(slot), device_or_default(slot + 1),
          Argument<bool>::get(slot + 2)};
}

template <>
ArgumentKind Argument<Ints>::kind() {
  return {"int | Sequence[int]", is_list_of<is_integer>};
}
template <>
Ints Argument<Ints>::get(PyObject* const* slot) {
  return list_from<Ints, int64_t, is_integer>(*slot);
}

template <>
ArgumentKind Argument<Dims>::kind() {
  return Argument<Ints>::kind();
}
template <>
Dims Argument<Dims>::get(PyObject* const* slot) {
  return Argument<Ints>::get(slot);
}

template <>
ArgumentKind Argument<Shape>::kind() {
  return Argument<Ints>::kind();
}
template <>
Shape Argument<Shape>::get(PyObject* const* slot) {
  return list_from<Shape, Size, is_integer>(*slot);
}

template <>
ArgumentKind Argument<std::vector<double>>::kind() {
  return {"float | Sequence[float]", is_list_of<is_real>};
}
template <>
std::vector<double> Argument<std::vector<double>>::get(PyObject* const* slot) {
  return list_from<std::vector<double>, double, is_real>(*slot);
}

template <>
ArgumentKind Argument<Tensors>::kind() {
  return {"Tensor | Sequence[Tensor]", is_list_of<is_tensor>};
}
template <>
Tensors Argument<Tensors>::get(PyObject* const* slot) {
  return list_from<Tensors, Tensor, is_tensor>(*slot);
}

template <>
ArgumentKind Argument<PyObject*>::kind() {
  return {"Any", [](PyObject*) { return true; }};
}
template <>
PyObject* Argument<PyObject*>::get(PyObject* const* slot) {
  return *slot;
}

PyObject* to_python(const Tensors& tensors) { return tuple_of(&PyTuple_Type, tensors); }
PyObject* to_python(const Shape& shape) { return tuple_of(size_type, shape); }
PyObject* to_python(const Ints& ints) { return tuple_of(&PyTuple_Type, ints); }
PyObject* to_python(bool value) { return PyBool_FromLong(value); }
PyObject* to_python(int64_t value) { return Owned(PyLong_FromLongLong(value)).release(); }
PyObject* to_python(double value) { return Owned(PyFloat_FromDouble(value)).release(); }
PyObject* to_python(DType dtype) {
  return Py_NewRef(PyTuple_GET_ITEM(dtypes, static_cast<int>(dtype)));
}

PyObject* to_python(const std::string& value) {
  return Owned(PyUnicode_DecodeUTF8(value.data(), std::ssize(value), "replace")).release();
}

PyObject* to_python(const Scalar& value) {
  if (value.dtype() == bool_) return to_python(value.to_bool());
  if (value.dtype() == int64) return to_python(value.to_int());
  if (value.dtype() == float64) return to_python(value.to_double());
  return Owned(PyComplex_FromDoubles(value.to_double(), value.imag())).release();
}

PyObject* to_python(const Size& value) {
  return value.is_symbolic() && sym_int.wrap ? sym_int.wrap(value) : to_python(value.concrete());
}

PyObject* to_python(Device device) {
  const auto make = [](Device of) {
    return Owned(PyObject_CallFunction(reinterpret_cast<PyObject*>(device_type), "s",
                                       to_string(of).c_str()))
        .release();
  };
  static PyObject* const cpu = make(Device());
  return device.is_cpu() ? Py_NewRef(cpu) : make(device);
}

}  // namespace taper::python

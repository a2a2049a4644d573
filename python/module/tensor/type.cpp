// The Tensor type itself: its life cycle, and the slots that are worth a direct path.
#include <array>

#include "binding/bind.h"
#include "binding/interception.h"
#include "binding/sparse.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/sparse/embedding.h"
#include "tensor/collector.h"
#include "tensor/impl.h"

namespace taper::python {

PyTypeObject* tensor_type = nullptr;

namespace {

TensorObject* as_object(PyObject* self) { return reinterpret_cast<TensorObject*>(self); }

// Tensor(sizes...) is uninitialised, and Tensor(tensor) is a view. Tensor(data) has the default
// dtype, and shares an array of that dtype.
PyObject* construct(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return guarded<PyObject*>(nullptr, [&] {
    if (type == tensor_type && keywords && PyDict_Size(keywords) > 0) {
      detail::fail<TypeError>("Tensor", "takes no keyword arguments. Use taper.tensor()");
    }
    PyObject* first = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0) : nullptr;
    if (!first) return new_tensor_object(type, empty({0}));
    // A subclass's further arguments are for its __init__.
    const bool has_more = type == tensor_type && PyTuple_GET_SIZE(arguments) > 1;
    if (has_more || (!PySequence_Check(first) && !is_tensor(first) && PyIndex_Check(first)))
      return new_tensor_object(type, empty(from_python<Shape>(arguments, "Tensor")));
    if (is_tensor(first))
      return new_tensor_object(type, tensor_of(first).view(tensor_of(first).shape()));
    static PyObject* const size_type = package_attribute("taper._types", "Size");
    if (PyObject_TypeCheck(first, reinterpret_cast<PyTypeObject*>(size_type)))
      return new_tensor_object(type, empty(from_python<Shape>(first, "Tensor")));
    if (is_numpy_array(first)) {
      static PyObject* const as_tensor = package_attribute("taper._numpy", "as_tensor");
      const Tensor shared = tensor_of(Owned(PyObject_CallOneArg(as_tensor, first)).get());
      return new_tensor_object(type, shared.to(get_default_dtype()));
    }
    return new_tensor_object(type, tensor_from_data(first, {get_default_dtype()}));
  });
}

// The class and the attributes of a gradient's object, until the next one for that tensor is made.
struct PythonState final : detail::Object {
  ~PythonState() override {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_XDECREF(type);
    Py_XDECREF(dict);
    PyGILState_Release(gil);
  }
  PyObject* type = nullptr;
  PyObject* dict = nullptr;
};

PythonState* state_of(const Tensor& tensor) {
  return static_cast<PythonState*>(detail::own_impl(tensor)->python_state.get());
}

// Other tensors outlive their objects mostly as the bases of views, which their attributes may
// hold.
void keep_state_of_gradient(TensorObject& object) {
  detail::TensorImpl& impl = *detail::own_impl(object.tensor);
  if (!impl.is_gradient || impl.use_count() == 1) return;
  if (Py_TYPE(&object) == tensor_type && (!object.dict || PyDict_GET_SIZE(object.dict) == 0))
    return;
  auto state = detail::make_ref<PythonState>();
  state->type = Py_NewRef(Py_TYPE(&object));
  state->dict = std::exchange(object.dict, nullptr);
  impl.python_state = std::move(state);
}

void deallocate(PyObject* self) {
  TensorObject* object = as_object(self);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (object->tensor.defined() && detail::own_impl(object->tensor)->python_object == self) {
    detail::own_impl(object->tensor)->python_object = nullptr;
    keep_state_of_gradient(*object);
  }
  if (object->weak_references) PyObject_ClearWeakRefs(self);
  Py_CLEAR(object->dict);
  object->tensor.~Tensor();
  type->tp_free(self);
  Py_DECREF(type);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_object(self)->dict);
  const Tensor& tensor = as_object(self)->tensor;
  if (!tensor.defined()) return 0;
  if (const detail::TensorImpl& impl = *detail::own_impl(tensor);
      impl.use_count() == 1 && impl.grad) {
    const Tensor& grad = impl.grad->grad;
    if (grad.defined() && detail::own_impl(grad)->use_count() == 1 && state_of(grad))
      Py_VISIT(state_of(grad)->dict);
  }
  return traverse_graph_of(self, visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(as_object(self)->dict);
  return 0;
}

bool is_ordinary(PyObject* object) {
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object) ||
         (is_tensor(object) && !overrides_functions(object));
}

constexpr const char* kArithmeticNames[] = {"add", "sub", "mul", "div"};

template <int kWhich>
PyObject* arithmetic(PyObject* left, PyObject* right) {
  const char* name = kArithmeticNames[kWhich];
  return guarded<PyObject*>(nullptr, [&] {
    if (!is_ordinary(left) || !is_ordinary(right)) {
      PyObject* other = is_tensor(left) ? right : left;
      if (!accepts<Operand>(other) && !overrides_functions(other)) Py_RETURN_NOTIMPLEMENTED;
      PyObject* const arguments[] = {left, right};
      if (!is_tensor(left) && overrides_functions(right)) {
        static PyObject* const reflected = package_attribute("taper.overrides", "_reflected");
        return PyObject_CallFunction(reflected, "sOO", name, right, left);
      }
      // If no `__torch_function__` takes the call, the other operand's own method may.
      static PyObject* const declined = package_attribute("taper.overrides", "_Declined");
      PyObject* result = call_bound(is_tensor(left) ? "Tensor" : "", name, arguments, 2);
      if (result || !PyErr_ExceptionMatches(declined)) return result;
      PyErr_Clear();
      Py_RETURN_NOTIMPLEMENTED;
    }
    const detail::ScopedValue naming(detail::thread_state().operator_name, name);
    detail::Span span;
    if (detail::is_profiling()) open_operator(span, name, std::array{left, right});
    const Operand a = Argument<Operand>::get(&left);
    const Operand b = Argument<Operand>::get(&right);
    return to_python(kWhich == 0 ? a + b : (kWhich == 1 ? a - b : (kWhich == 2 ? a * b : a / b)));
  });
}

PyObject* through_override(const char* method, std::initializer_list<PyObject*> arguments) {
  const Owned function(PyObject_GetAttrString(reinterpret_cast<PyObject*>(tensor_type), method));
  return call_override(function.get(), arguments.begin(), arguments.size(), nullptr);
}

PyObject* subscript(PyObject* self, PyObject* key) {
  return guarded<PyObject*>(nullptr, [&] {
    if (overrides_functions(self) || overrides_functions(key))
      return through_override("__getitem__", {self, key});
    detail::Span span;
    if (detail::is_profiling()) open_operator(span, "index", {&self, 1});
    return get_item(self, key);
  });
}

int assign_subscript(PyObject* self, PyObject* key, PyObject* value) {
  return guarded(-1, [&] {
    if (!value) detail::fail<TypeError>("del", "a tensor's elements cannot be deleted");
    if (overrides_functions(self) || overrides_functions(key) || overrides_functions(value)) {
      const Owned ignored(through_override("__setitem__", {self, key, value}));
    } else {
      detail::Span span;
      if (detail::is_profiling()) open_operator(span, "index_put_", {&self, 1});
      set_item(self, key, value);
    }
    return 0;
  });
}

Py_ssize_t length(PyObject* self) {
  return guarded<Py_ssize_t>(-1, [&] {
    if (tensor_of(self).dim() == 0) detail::fail<TypeError>("len", "a 0-d tensor has no length");
    return tensor_of(self).size(0).concrete();
  });
}

template <auto kRead>
PyObject* getter(PyObject* self, void*) {
  return guarded<PyObject*>(nullptr, [&] { return to_python((tensor_of(self).*kRead)()); });
}

template <void (*kWrite)(const Tensor&, PyObject*)>
int setter(PyObject* self, PyObject* value, void*) {
  return guarded(-1, [&] {
    kWrite(tensor_of(self), value ? value : Py_None);
    return 0;
  });
}

PyObject* read_grad(PyObject* self, void*) {
  return guarded<PyObject*>(nullptr, [&] {
    const Tensor& tensor = tensor_of(self);
    if (const auto entries = sparse::grad(tensor)) {
      static PyObject* const make = package_attribute("taper._sparse_tensor", "gradient_of");
      return PyObject_CallFunction(make, "ON", self, sparse_to_python(*entries));
    }
    Tensor grad = tensor.grad();
    if (!grad.defined() && !tensor.is_leaf() && !tensor._impl()->retains_grad &&
        PyErr_WarnEx(PyExc_UserWarning,
                     "grad: this tensor is not a leaf, so backward does not fill its .grad. Read "
                     "that of the leaf that it was made from, or call retain_grad() on it",
                     1) < 0) {
      throw_python_error();
    }
    return to_python(std::move(grad));
  });
}

void write_grad(const Tensor& tensor, PyObject* grad) {
  if (grad != Py_None && !is_tensor(grad) && PyObject_HasAttrString(grad, "_parts")) {
    const Owned parts(PyObject_GetAttrString(grad, "_parts"));
    return sparse::set_grad(tensor, sparse_from_python(parts.get()));
  }
  tensor.set_grad(from_python<std::optional<Tensor>>(grad, "grad").value_or(Tensor()));
}
void write_data(const Tensor& tensor, PyObject* data) {
  detail::set_data(tensor, from_python<Tensor>(data, "data"));
}
void write_requires_grad(const Tensor& tensor, PyObject* required) {
  tensor.requires_grad_(from_python<bool>(required, "requires_grad"));
}

template <class Function>
PyType_Slot slot(int number, Function* function) {
  return {number, reinterpret_cast<void*>(function)};
}

}  // namespace

PyObject* new_tensor_object(PyTypeObject* type, Tensor tensor) {
  const detail::Ref<detail::Object> kept = std::move(detail::own_impl(tensor)->python_state);
  auto* state = static_cast<PythonState*>(kept.get());
  if (state) type = reinterpret_cast<PyTypeObject*>(state->type);
  PyObject* self = Owned(type->tp_alloc(type, 0)).release();
  if (state) as_object(self)->dict = std::exchange(state->dict, nullptr);
  detail::own_impl(tensor)->python_object = self;
  new (&as_object(self)->tensor) Tensor(std::move(tensor));
  return self;
}

PyObject* to_python(Tensor tensor) {
  if (!tensor.defined()) Py_RETURN_NONE;
  auto* known = static_cast<PyObject*>(detail::own_impl(tensor)->python_object);
  // An object of a subclass can be found here while it is being destroyed.
  return known && Py_REFCNT(known) > 0 ? Py_NewRef(known)
                                       : new_tensor_object(tensor_type, std::move(tensor));
}

void add_tensor_type(PyObject* module) {
  static PyMemberDef members[] = {
      {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, dict), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      {"shape", getter<&Tensor::shape>},
      {"dtype", getter<&Tensor::dtype>},
      {"device", getter<&Tensor::device>},
      /// The number of dimensions.
      {"ndim", getter<&Tensor::dim>},
      {"is_leaf", getter<&Tensor::is_leaf>},
      {"grad", read_grad, setter<write_grad>},
      /// `detach()`. Assigning to it makes this a tensor on other elements.
      {"data", getter<&Tensor::detach>, setter<write_data>},
      {"requires_grad", getter<&Tensor::requires_grad>, setter<write_requires_grad>},
      {}};
  PyType_Slot slots[] = {slot(Py_tp_new, construct),
                         slot(Py_tp_dealloc, deallocate),
                         slot(Py_tp_traverse, traverse),
                         slot(Py_tp_clear, clear),
                         slot(Py_tp_hash, PyBaseObject_Type.tp_hash),
                         slot(Py_nb_add, arithmetic<0>),
                         slot(Py_nb_subtract, arithmetic<1>),
                         slot(Py_nb_multiply, arithmetic<2>),
                         slot(Py_nb_true_divide, arithmetic<3>),
                         slot(Py_mp_subscript, subscript),
                         slot(Py_mp_ass_subscript, assign_subscript),
                         slot(Py_mp_length, length),
                         slot(Py_sq_length, length),
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {}};
  PyType_Spec spec{"taper.Tensor", sizeof(TensorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
  PyObject* type = Owned(PyType_FromSpec(&spec)).release();
  tensor_type = reinterpret_cast<PyTypeObject*>(type);
  if (PyModule_AddObjectRef(module, "Tensor", type) < 0) throw_python_error();
}

}  // namespace taper::python

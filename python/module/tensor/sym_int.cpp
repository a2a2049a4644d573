// SymInt: a symbolic Size in Python.
#include <nanobind/stl/string.h>

#include "binding/bind.h"
#include "binding/nanobind.h"
#include "core/symbolic.h"
#include "core/thread_state.h"
#include "tensor/impl.h"

namespace taper::python {
namespace {

struct SymInt {
  Size size;
};

Size unwrap_size(PyObject* object) { return nb::cast<const SymInt&>(nb::handle(object)).size; }

PyObject* wrap_size(const Size& size) {
  const Size simple = detail::simplified(size);
  return simple.is_symbolic() ? nb::cast(SymInt{simple}).release().ptr()
                              : to_python(simple.concrete());
}

// In a captured function it stands for an int, and `isinstance` must take eager's branch.
PyObject* apparent_class(PyObject* self, void*) {
  const bool is_int = detail::thread_state().tensor_observer && nb::inst_ready(self) &&
                      !nb::inst_ptr<SymInt>(self)->size.is_data_dependent();
  return Py_NewRef(is_int ? &PyLong_Type : sym_int.type);
}

using Symbolic = nb::object (*)(const Size&, const Size&);
using Numeric = PyObject* (*)(PyObject*, PyObject*);

// An operator stays symbolic between integers. With any other number it needs the size's value.
void add_operator(nb::class_<SymInt>& type, const char* name, const char* reflected,
                  Symbolic symbolic, Numeric numeric) {
  const auto apply = [=](const SymInt& self, nb::handle other, bool swap) -> nb::object {
    PyObject* object = other.ptr();
    if (is_tensor(object) || !accepts<Scalar>(object)) return nb::borrow(Py_NotImplemented);
    if (symbolic && accepts<Size>(object)) {
      const Size size = Argument<Size>::get(&object);
      if (nb::object result = swap ? symbolic(size, self.size) : symbolic(self.size, size)) {
        return result;
      }
    }
    const nb::int_ value(self.size.concrete());
    return nb::steal(
        Owned(swap ? numeric(object, value.ptr()) : numeric(value.ptr(), object)).release());
  };
  type.def(
      name, [=](const SymInt& self, nb::handle other) { return apply(self, other, false); },
      nb::arg().none());
  if (!reflected) return;
  type.def(
      reflected, [=](const SymInt& self, nb::handle other) { return apply(self, other, true); },
      nb::arg().none());
}

template <int kRelation>
PyObject* compare(PyObject* a, PyObject* b) {
  return PyObject_RichCompare(a, b, kRelation);
}

// Null where the result is no integer, or would be too long an expression.
nb::object power(const Size& base, const Size& exponent) {
  if (exponent.is_symbolic() || exponent < 0 || exponent > 8) return {};
  Size result = 1;
  for (int64_t i = 0; i < exponent; ++i) result *= base;
  return nb::cast(result);
}

void add_operators(nb::class_<SymInt>& type) {
  using S = const Size&;
  using nb::cast;
  add_operator(
      type, "__add__", "__radd__", [](S a, S b) { return cast(a + b); }, PyNumber_Add);
  add_operator(
      type, "__sub__", "__rsub__", [](S a, S b) { return cast(a - b); }, PyNumber_Subtract);
  add_operator(
      type, "__mul__", "__rmul__", [](S a, S b) { return cast(a * b); }, PyNumber_Multiply);
  add_operator(
      type, "__floordiv__", "__rfloordiv__",
      [](S a, S b) { return b.is(0) ? nb::object() : cast(a / b); }, PyNumber_FloorDivide);
  add_operator(
      type, "__mod__", "__rmod__", [](S a, S b) { return b.is(0) ? nb::object() : cast(a % b); },
      PyNumber_Remainder);
  add_operator(
      type, "__divmod__", "__rdivmod__",
      [](S a, S b) -> nb::object { return b.is(0) ? nb::object() : nb::make_tuple(a / b, a % b); },
      PyNumber_Divmod);
  add_operator(type, "__pow__", "__rpow__", power,
               [](PyObject* a, PyObject* b) { return PyNumber_Power(a, b, Py_None); });
  add_operator(type, "__truediv__", "__rtruediv__", nullptr, PyNumber_TrueDivide);
  add_operator(type, "__lshift__", "__rlshift__", nullptr, PyNumber_Lshift);
  add_operator(type, "__rshift__", "__rrshift__", nullptr, PyNumber_Rshift);
  add_operator(type, "__and__", "__rand__", nullptr, PyNumber_And);
  add_operator(type, "__or__", "__ror__", nullptr, PyNumber_Or);
  add_operator(type, "__xor__", "__rxor__", nullptr, PyNumber_Xor);
  add_operator(
      type, "__eq__", nullptr, [](S a, S b) { return cast(a == b); }, compare<Py_EQ>);
  add_operator(
      type, "__ne__", nullptr, [](S a, S b) { return cast(a != b); }, compare<Py_NE>);
  add_operator(
      type, "__lt__", nullptr, [](S a, S b) { return cast(a < b); }, compare<Py_LT>);
  add_operator(
      type, "__le__", nullptr, [](S a, S b) { return cast(a <= b); }, compare<Py_LE>);
  add_operator(
      type, "__gt__", nullptr, [](S a, S b) { return cast(a > b); }, compare<Py_GT>);
  add_operator(
      type, "__ge__", nullptr, [](S a, S b) { return cast(a >= b); }, compare<Py_GE>);
}

const Extension extension([](nb::module_& module) {
  using Self = const SymInt&;
  static PyGetSetDef properties[] = {{"__class__", apparent_class}, {}};
  static const PyType_Slot slots[] = {{Py_tp_getset, properties}, {}};
  nb::class_<SymInt> type(module, "SymInt", nb::is_final(), nb::type_slots(slots),
                          "A size that stands for an input's, or that depends on data.");
  add_operators(type);
  for (const char* name : {"__int__", "__index__"}) {
    type.def(name, [](Self self) { return self.size.concrete(); });
  }
  for (const char* name :
       {"__pos__", "__floor__", "__ceil__", "__trunc__", "__round__", "__copy__"}) {
    type.def(name, [](Self self) { return self.size; });
  }
  type.def("__deepcopy__", [](Self self, nb::handle) { return self.size; })
      .def("__neg__", [](Self self) { return -self.size; })
      .def("__abs__", [](Self self) { return Size::max(self.size, -self.size); })
      .def("__bool__", [](Self self) { return self.size != 0; })
      .def("__float__", [](Self self) { return static_cast<double>(self.size.concrete()); })
      .def("__hash__", [](Self self) { return nb::hash(nb::int_(self.size.concrete())); })
      .def("__repr__", [](Self self) { return to_string(self.size); })
      .def("__format__",
           [](Self self, const std::string& format) -> nb::object {
             if (format.empty()) return nb::cast(to_string(self.size));
             return nb::int_(self.size.concrete()).attr("__format__")(format);
           })
      .def_prop_ro(
          "lower", [](Self self) { return self.size.lower(); }, "The least value it can take.")
      .def_prop_ro(
          "upper",
          [](Self self) {
            return self.size.upper() == INT64_MAX ? nb::none() : nb::cast(self.size.upper());
          },
          "The greatest value it can take, or None if it has no bound.")
      .def_prop_ro("is_data_dependent", [](Self self) { return self.size.is_data_dependent(); });
  sym_int = {reinterpret_cast<PyTypeObject*>(type.ptr()), unwrap_size, wrap_size};
});

const Bindings bindings([] {
  def("sym_min", "a, b", Size::min);
  def("sym_max", "a, b", Size::max);
});

}  // namespace
}  // namespace taper::python

// A quick way to a Module's parameters, buffers and children.
//
// Python reaches `__getattr__` only by making and discarding an AttributeError, which costs more
// than a small operator does. This slot gives the same answers without that.
#include "binding/bind.h"
#include "core/thread_state.h"
#include "tensor/impl.h"

namespace taper::python {
namespace {

// The copy of a module's dict that this thread sees in `functional_call`, or else the dict.
PyObject* as_thread_sees(PyObject* group) {
  static PyObject* const by_thread = package_attribute("taper._substitutes", "by_thread");
  if (PyDict_GET_SIZE(by_thread) == 0) return group;
  const Owned thread(PyLong_FromUnsignedLong(PyThread_get_thread_ident()));
  PyObject* copies = PyDict_GetItem(by_thread, thread.get());
  PyObject* copy =
      copies ? PyDict_GetItem(copies, Owned(PyLong_FromVoidPtr(group)).get()) : nullptr;
  return copy ? copy : group;
}

// The attribute or member of this name, borrowed, or null.
PyObject* find_member(PyObject* attributes, PyObject* name) {
  static PyObject* const groups[] = {PyUnicode_InternFromString("_parameters"),
                                     PyUnicode_InternFromString("_buffers"),
                                     PyUnicode_InternFromString("_modules")};
  if (PyObject* own = PyDict_GetItem(attributes, name)) return own;
  for (PyObject* key : groups) {
    PyObject* group = PyDict_GetItem(attributes, key);
    if (!group || !PyDict_CheckExact(group)) return nullptr;
    if (PyObject* member = PyDict_GetItem(as_thread_sees(group), name)) return member;
  }
  return nullptr;
}

PyObject* get_attribute(PyObject* self, PyObject* name) {
  if (!PyUnicode_Check(name) || _PyType_Lookup(Py_TYPE(self), name)) {
    return PyObject_GenericGetAttr(self, name);
  }
  return guarded<PyObject*>(nullptr, [&] {
    const Owned attributes(PyObject_GenericGetDict(self, nullptr));
    // A trace watches Python's code for what it reads.
    PyObject* found = detail::thread_state().tensor_observer
                          ? PyDict_GetItem(attributes.get(), name)
                          : find_member(attributes.get(), name);
    return found ? Py_NewRef(found) : PyObject_CallMethod(self, "__getattr__", "O", name);
  });
}

const Bindings bindings([] {
  // The class must define neither `__getattribute__` nor a `__getattr__` other than Module's.
  def("internal._find_members_directly", "cls", [](PyObject* type) {
    if (!PyType_Check(type) || !PyObject_HasAttrString(type, "__getattr__")) {
      detail::fail<TypeError>("Module", "needs a class with __getattr__");
    }
    reinterpret_cast<PyTypeObject*>(type)->tp_getattro = get_attribute;
  });
});

}  // namespace
}  // namespace taper::python

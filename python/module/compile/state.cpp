#include "compile/state.h"

#include <cstring>

namespace taper::python {
namespace {

bool has_keys(PyObject* dict, PyObject* keys) {
  if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
  if (PyDict_GET_SIZE(dict) == 0) return true;
  if (PyODict_Check(dict)) return same_value(Owned(PySequence_Tuple(dict)).get(), keys);
  PyObject* key = nullptr;
  for (Py_ssize_t at = 0, i = 0; PyDict_Next(dict, &at, &key, nullptr); ++i) {
    if (!same_value(key, PyTuple_GET_ITEM(keys, i))) return false;
  }
  return true;
}

bool has_bytes(PyObject* array, PyObject* snapshot) {
  static PyObject* const take = package_attribute("taper._compile._state", "array_snapshot");
  return same_value(Owned(PyObject_CallOneArg(take, array)).get(), snapshot);
}

}  // namespace

Slot::Slot(PyObject* description)
    : kind(static_cast<Kind>(PyLong_AsLong(PyTuple_GET_ITEM(description, 0)))),
      holder(PyTuple_GET_ITEM(description, 1)),
      key(PyTuple_GET_ITEM(description, 2)),
      label(PyTuple_GET_ITEM(description, 3)) {
  if (kind == kListItem) number = PyLong_AsSsize_t(key);
  if (kind == kLength) {
    number = PyList_Check(holder) ? PyList_GET_SIZE(holder) : PyDict_GET_SIZE(holder);
  } else if (PyObject* found = kind > kLength ? PyTuple_GET_ITEM(description, 4) : fetch()) {
    value = Owned(Py_NewRef(found));
  }
}

PyObject* Slot::fetch() const {
  switch (kind) {
    case kCell: return PyCell_GET(holder);
    case kDictItem: return PyDict_GetItem(holder, key);
    case kListItem:
      return number < PyList_GET_SIZE(holder) ? PyList_GET_ITEM(holder, number) : nullptr;
    case kClassItem: return PyDict_GetItem(reinterpret_cast<PyTypeObject*>(holder)->tp_dict, key);
    default: {
      // The object keeps what is in a slot alive.
      PyObject* found = PyObject_GenericGetAttr(holder, key);
      if (!found) PyErr_Clear();
      Py_XDECREF(found);
      return found;
    }
  }
}

void Slot::store(PyObject* replacement) const {
  const int status = kind == kCell       ? PyCell_Set(holder, replacement)
                     : kind == kDictItem ? PyDict_SetItem(holder, key, replacement)
                     : kind == kListItem ? PyList_SetItem(holder, number, Py_NewRef(replacement))
                                         : PyObject_GenericSetAttr(holder, key, replacement);
  if (status < 0) throw_python_error();
}

bool Slot::holds() const {
#if PY_VERSION_HEX < 0x030C0000
  // These versions of Python count the changes to a dict, apart from those to its order.
  if (kind == kDictItem || (kind == kKeys && PyDict_CheckExact(holder))) {
    const uint64_t version = reinterpret_cast<PyDictObject*>(holder)->ma_version_tag;
    if (version != 0 && version == version_) return true;
    if (!compare()) return false;
    version_ = version;
    return true;
  }
#endif
  return compare();
}

bool Slot::compare() const {
  switch (kind) {
    case kLength:
      return number == (PyList_Check(holder) ? PyList_GET_SIZE(holder) : PyDict_GET_SIZE(holder));
    case kKeys: return has_keys(holder, value.get());
    case kCopy: {
      const int equal = PyObject_RichCompareBool(holder, value.get(), Py_EQ);
      if (equal < 0) PyErr_Clear();
      return equal == 1;
    }
    case kBytes: return has_bytes(holder, value.get());
    default: return same_value(fetch(), value.get());
  }
}

bool can_be_input(PyObject* object) {
  return PyFloat_CheckExact(object) || (is_tensor(object) && !has_attributes(object));
}

bool Slot::can_vary() const {
  if (kind >= kLength || !value.get()) return false;
  return can_be_input(value.get()) && (is_tensor(value.get()) || kind != kClassItem);
}

bool Slot::has_varied() const {
  if (!can_vary()) return false;
  PyObject* now = fetch();
  return now && Py_TYPE(now) == Py_TYPE(value.get()) && !same_value(now, value.get());
}

}  // namespace taper::python

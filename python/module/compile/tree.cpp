#include "compile/tree.h"

#include <bit>
#include <cstring>

namespace taper::python {
namespace {

class Recursion {
 public:
  Recursion() {
    if (Py_EnterRecursiveCall(" in the arguments or result of a compiled function") != 0) {
      throw_python_error();
    }
  }
  Recursion(const Recursion&) = delete;
  Recursion& operator=(const Recursion&) = delete;
  ~Recursion() { Py_LeaveRecursiveCall(); }
};

bool has_class_attribute(PyTypeObject* type, PyObject* name) {
  return _PyType_Lookup(type, name) != nullptr;
}

// Other subclasses may hold more than their items.
bool is_sequence(PyObject* object) {
  static PyObject* const fields = PyUnicode_InternFromString("_fields");
  static PyObject* const size_type = package_attribute("taper._types", "Size");
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) return true;
  return PyTuple_Check(object) && (has_class_attribute(Py_TYPE(object), fields) ||
                                   reinterpret_cast<PyObject*>(Py_TYPE(object)) == size_type);
}

bool is_record(PyObject* object) {
  static PyObject* const fields = PyUnicode_InternFromString("__dataclass_fields__");
  static PyObject* const attributes = PyUnicode_InternFromString("__dict__");
  PyTypeObject* type = Py_TYPE(object);
  return (type->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0 && has_class_attribute(type, fields) &&
         has_class_attribute(type, attributes) && !type->tp_call;
}

bool is_numpy_scalar(PyObject* object) {
  return std::strncmp(Py_TYPE(object)->tp_name, "numpy.", 6) == 0 && !is_numpy_array(object) &&
         PyNumber_Check(object);
}

bool are_equal(PyObject* a, PyObject* b) {
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) throw_python_error();
  return equal == 1;
}

}  // namespace

void FlatTree::add(PyObject* tree) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(tree));
  if (is_tensor(tree)) {
    tokens.push_back({Token::kTensor, type});
    tensors.push_back(tensor_of(tree));
    if (has_attributes(tree)) attributed.push_back(tree);
  } else if (is_sequence(tree)) {
    const Recursion deeper;
    tokens.push_back({Token::kSequence, type, PySequence_Fast_GET_SIZE(tree)});
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(tree); ++i) {
      add(PySequence_Fast_GET_ITEM(tree, i));
    }
  } else if (PyDict_CheckExact(tree) || PyODict_CheckExact(tree)) {
    const Recursion deeper;
    tokens.push_back({Token::kMapping, type, PyDict_GET_SIZE(tree)});
    // An OrderedDict keeps its order apart from the dict that it is.
    const Owned ordered = PyDict_CheckExact(tree) ? Owned() : Owned(PySequence_List(tree));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0, i = 0; PyDict_Next(tree, &at, &key, &value); ++i) {
      if (ordered.get()) {
        key = PyList_GET_ITEM(ordered.get(), i);
        value = PyDict_GetItem(tree, key);
      }
      tokens.push_back({Token::kOther, key});
      add(value);
    }
  } else if (Py_TYPE(tree) == sym_int.type) {
    tokens.push_back({Token::kSize});
    sizes.push_back(sym_int.unwrap(tree));
  } else if (is_record(tree)) {
    tokens.push_back({Token::kRecord, type});
    add(Owned(PyObject_GenericGetDict(tree, nullptr)).get());
  } else {
    tokens.push_back({Token::kOther, tree});
  }
}

bool same_value(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (!a || !b || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PySlice_Check(a)) {
    const auto* x = reinterpret_cast<PySliceObject*>(a);
    const auto* y = reinterpret_cast<PySliceObject*>(b);
    return same_value(x->start, y->start) && same_value(x->stop, y->stop) &&
           same_value(x->step, y->step);
  }
  if (PyMethod_Check(a)) {
    return PyMethod_GET_SELF(a) == PyMethod_GET_SELF(b) &&
           PyMethod_GET_FUNCTION(a) == PyMethod_GET_FUNCTION(b);
  }
  if (PyTuple_Check(a)) {
    if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b) || !is_sequence(a)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); ++i) {
      if (!same_value(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
    }
    return true;
  }
  static PyObject* const device_type = package_attribute("taper._types", "device");
  const bool is_plain_data = PyLong_CheckExact(a) || PyUnicode_CheckExact(a) ||
                             PyBytes_CheckExact(a) || PyComplex_CheckExact(a) || PyRange_Check(a) ||
                             reinterpret_cast<PyObject*>(Py_TYPE(a)) == device_type ||
                             is_numpy_scalar(a);
  return is_plain_data && are_equal(a, b);
}

Owned build_tree(const Token*& next, const std::function<Owned(const Token&)>& leaf) {
  static PyObject* const rebuild = package_attribute("taper._compile._results", "rebuild");
  const Token& token = *next++;
  auto* type = reinterpret_cast<PyTypeObject*>(token.object);
  Owned plain;
  if (token.kind == Token::kSequence) {
    const bool is_list = type == &PyList_Type;
    plain = Owned(is_list ? PyList_New(token.count) : PyTuple_New(token.count));
    for (Py_ssize_t i = 0; i < token.count; ++i) {
      PySequence_Fast_ITEMS(plain.get())[i] = build_tree(next, leaf).release();
    }
  } else if (token.kind == Token::kMapping) {
    plain = Owned(PyDict_New());
    for (Py_ssize_t i = 0; i < token.count; ++i) {
      PyObject* key = next++->object;
      if (PyDict_SetItem(plain.get(), key, build_tree(next, leaf).get()) < 0) throw_python_error();
    }
  } else if (token.kind == Token::kRecord) {
    plain = build_tree(next, leaf);
  } else {
    return token.kind == Token::kOther ? Owned(Py_NewRef(token.object)) : leaf(token);
  }
  if (Py_TYPE(plain.get()) == type) return plain;
  return Owned(PyObject_CallFunctionObjArgs(rebuild, token.object, plain.get(), nullptr));
}

}  // namespace taper::python

#include "compile/steps.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "binding/convert.h"
#include "binding/nanobind.h"

namespace taper::python {
namespace {

bool same_bits(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

bool are_equal(PyObject* a, PyObject* b) {
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) throw_python_error();
  return equal == 1;
}

struct Buffer : Py_buffer {
  explicit Buffer(PyObject* object) {
    if (PyObject_GetBuffer(object, this, PyBUF_RECORDS_RO) < 0) throw_python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
};

// How a NumPy array starts, which its binary interface fixes. The buffer protocol costs five times
// as much as comparing a small array does.
struct NumpyArray {
  PyObject head;
  char* data;
  int rank;
  Py_ssize_t *shape, *strides;
  PyObject *base, *dtype;
};

bool has_bytes(PyObject* array, PyObject* expected) {
  const auto& now = *reinterpret_cast<const NumpyArray*>(array);
  const auto part = [&](int i) { return PyTuple_GET_ITEM(expected, i); };
  const auto matches = [&](const void* memory, int i) {
    return std::memcmp(memory, PyBytes_AS_STRING(part(i)), PyBytes_GET_SIZE(part(i))) == 0;
  };
  return (now.dtype == part(0) || are_equal(now.dtype, part(0))) &&
         now.rank * Py_ssize_t{sizeof(Py_ssize_t)} == PyBytes_GET_SIZE(part(1)) &&
         (now.rank == 0 || (matches(now.shape, 1) && matches(now.strides, 2))) &&
         matches(now.data, 3);
}

bool has_keys(PyObject* dict, PyObject* keys) {
  if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
  if (PyDict_GET_SIZE(dict) == 0) return true;
  // An OrderedDict keeps its order apart from the dict that it is.
  if (PyODict_Check(dict))
    return same_value(Owned(PySequence_Tuple(Owned(PyODict_Type.tp_iter(dict)).get())).get(), keys);
  PyObject* key = nullptr;
  for (Py_ssize_t at = 0, i = 0; PyDict_Next(dict, &at, &key, nullptr); ++i) {
    if (!same_value(key, PyTuple_GET_ITEM(keys, i))) return false;
  }
  return true;
}

bool has_code(PyObject* object, PyObject* expected) {
  const auto* function = reinterpret_cast<PyFunctionObject*>(object);
  const auto is = [&](PyObject* part, int i) {
    return (part ? part : Py_None) == PyTuple_GET_ITEM(expected, i);
  };
  return is(function->func_code, 0) && is(function->func_defaults, 1) &&
         is(function->func_kwdefaults, 2);
}

std::string brief(PyObject* object) {
  const bool is_short = PyFloat_Check(object) || PyBool_Check(object) || object == Py_None ||
                        (PyLong_CheckExact(object) && _PyLong_NumBits(object) < 64) ||
                        (PyUnicode_CheckExact(object) && PyUnicode_GET_LENGTH(object) < 40);
  return is_short ? nb::repr(object).c_str() : detail::text("a ", Py_TYPE(object)->tp_name);
}

}  // namespace

bool same_value(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_CheckExact(a)) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a))
    return are_equal(a, b);
  if (PyComplex_CheckExact(a)) {
    return same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
           same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
  }
  if (PySlice_Check(a) || PyRange_Check(a)) {
    return std::ranges::all_of(std::array{"start", "stop", "step"}, [&](const char* part) {
      return same_value(nb::getattr(a, part).ptr(), nb::getattr(b, part).ptr());
    });
  }
  if (PyMethod_Check(a)) {
    return PyMethod_GET_SELF(a) == PyMethod_GET_SELF(b) &&
           PyMethod_GET_FUNCTION(a) == PyMethod_GET_FUNCTION(b);
  }
  if (PyTuple_Check(a) && Py_TYPE(a)->tp_dictoffset == 0) {
    if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); ++i) {
      if (!same_value(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
    }
    return true;
  }
  static PyObject* const device_type = package_attribute("taper._types", "device");
  if (reinterpret_cast<PyObject*>(Py_TYPE(a)) == device_type)
    return are_equal(nb::str(a).ptr(), nb::str(b).ptr());
  if (std::strncmp(Py_TYPE(a)->tp_name, "numpy.", 6) != 0 || is_numpy_array(a) ||
      !PyNumber_Check(a) || !PyObject_CheckBuffer(a)) {
    return false;
  }
  const Buffer first(a);
  const Buffer second(b);
  return first.len == second.len && std::memcmp(first.buf, second.buf, first.len) == 0;
}

Registers::Registers(PyObject* arguments, PyObject* keywords) {
  static PyObject* const no_keywords = PyDict_New();
  objects_ = {Py_NewRef(arguments), Py_NewRef(keywords ? keywords : no_keywords)};
}

Registers::~Registers() {
  for (PyObject* object : objects_) Py_XDECREF(object);
}

void Registers::reserve(std::size_t count) {
  while (objects_.size() < count) objects_.push_back(nullptr);
}

Steps::Steps(PyObject* descriptions, PyObject* missing) : missing_(missing) {
  const auto operand_from = [](nb::handle given) {
    return PyTuple_Check(given.ptr()) ? Source{PyTuple_GET_ITEM(given.ptr(), 0)}
                                      : Source{nullptr, nb::cast<int>(given)};
  };
  for (const nb::handle description : nb::handle(descriptions)) {
    const auto part = [&](int i) { return nb::handle(PyTuple_GET_ITEM(description.ptr(), i)); };
    Step step{.operation = static_cast<Operation>(nb::cast<int>(part(0))),
              .check = static_cast<Check>(nb::cast<int>(part(1))),
              .target = nb::cast<int>(part(2)),
              .expected = operand_from(part(4)),
              .label = part(5).ptr()};
    for (const nb::handle operand : part(3)) step.operands.push_back(operand_from(operand));
    if (step.operation == kSequenceItem || step.operation >= kTensorResult)
      step.number = PyLong_AsSsize_t(step.operands.back().constant);
    if (step.check == kHasLength) step.number = PyLong_AsSsize_t(step.expected.constant);
    steps_.push_back(std::move(step));
  }
}

// Earlier guards have checked the type of each operand.
PyObject* Steps::load(const Step& step, const Registers& registers, Owned& owner) const {
  const auto operand = [&](std::size_t i) { return step.operands[i].get(registers); };
  const auto keep = [&](PyObject* made) {
    if (made) owner = Owned(made);
    return made;
  };
  PyObject* found = nullptr;
  switch (step.operation) {
    case kMove: return operand(0);
    case kDictItem:
      found = PyDict_GetItemWithError(operand(0), operand(1));
      return found || PyErr_Occurred() ? found : missing_;
    case kSequenceItem: {
      const Py_ssize_t length = PySequence_Fast_GET_SIZE(operand(0));
      const Py_ssize_t index = step.number < 0 ? step.number + length : step.number;
      return index < 0 || index >= length ? missing_ : PySequence_Fast_GET_ITEM(operand(0), index);
    }
    case kCell: found = PyCell_GET(operand(0)); break;
    case kTypeAttribute:
      found = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(operand(0)), operand(1));
      break;
    case kInstanceDict: return keep(PyObject_GenericGetDict(operand(0), nullptr));
    case kTuple:
      keep(PyTuple_New(step.operands.ssize()));
      for (Py_ssize_t i = 0; owner.get() && i < step.operands.ssize(); ++i)
        PyTuple_SET_ITEM(owner.get(), i, Py_NewRef(operand(i)));
      return owner.get();
    default: {
      SmallVector<PyObject*, 6> all;
      for (std::size_t i = 0; i < step.operands.size(); ++i) all.push_back(operand(i));
      return keep(PyObject_Vectorcall(all[0], all.data() + 1, all.size() - 1, nullptr));
    }
  }
  return found ? found : missing_;
}

bool Steps::passes(const Step& step, PyObject* found, PyObject* expected) {
  const bool has_type = reinterpret_cast<PyObject*>(Py_TYPE(found)) == expected;
  switch (step.check) {
    case kNone: return true;
    case kIs: return found == expected;
    case kSame: return found == expected || same_value(found, expected);
    case kHasType: return has_type;
    case kIsBareTensor: {
      PyObject* dict = has_type ? reinterpret_cast<TensorObject*>(found)->dict : nullptr;
      return has_type && (!dict || PyDict_GET_SIZE(dict) == 0);
    }
    case kHasLength: return PySequence_Fast_GET_SIZE(found) == step.number;
    case kHasKeys: return has_keys(found, expected);
    case kHasCode: return has_code(found, expected);
    case kHasBytes: return has_bytes(found, expected);
    default: {
      auto* type = reinterpret_cast<PyTypeObject*>(found);
      if (step.number != 0 && step.number == type->tp_version_tag) return true;
      const Owned now(PyObject_CallOneArg(PyTuple_GET_ITEM(expected, 0), found));
      if (!same_value(now.get(), PyTuple_GET_ITEM(expected, 1))) return false;
      static PyObject* const any_name = PyUnicode_InternFromString("__init__");
      _PyType_Lookup(type, any_name);  // Gives it a version, if it has none.
      step.number = type->tp_version_tag;
      return true;
    }
  }
}

std::string Steps::explain(const Step& step, PyObject* found, const Registers& registers) const {
  const std::string label = nb::str(step.label).c_str();
  if (!found || (step.check != kIs && step.check != kSame)) return label + " changed";
  const auto shown = [&](PyObject* object) { return object == missing_ ? "unset" : brief(object); };
  return detail::text(label, " changed from ", shown(step.expected.get(registers)), " to ",
                      shown(found));
}

bool Steps::hold(Registers& registers, Failure* why) const {
  for (const Step& step : steps_) {
    Owned owner;
    PyObject* found = load(step, registers, owner);
    try {
      if (!found) throw_python_error();
      if (passes(step, found, step.expected.get(registers))) {
        if (step.target >= 0) registers.set(step.target, found);
        continue;
      }
    } catch (const nb::python_error& error) {
      // The body will raise it again, at the right point.
      if (!error.matches(PyExc_Exception)) throw;
    }
    if (!why) return false;
    PyObject* kept =
        step.check == kIs && step.operation != kMove ? step.expected.constant : nullptr;
    *why = {explain(step, found, registers), kept && found && is_tensor(kept) && is_tensor(found)};
    return false;
  }
  return true;
}

void Steps::run(Registers& registers, detail::CallResults& results) const {
  for (const Step& step : steps_) {
    Owned owner;
    if (step.operation == kSizeResult) {
      owner = Owned(to_python(results.sizes[step.number]));
    } else if (step.operation == kTensorResult) {
      Tensor& tensor = results.tensors[step.number];
      auto* type = reinterpret_cast<PyTypeObject*>(step.operands[0].constant);
      owner = Owned(detail::own_impl(tensor)->python_object
                        ? to_python(std::move(tensor))
                        : new_tensor_object(type, std::move(tensor)));
    }
    PyObject* found = owner.get() ? owner.get() : load(step, registers, owner);
    if (!found) throw_python_error();
    if (step.target >= 0) registers.set(step.target, found);
  }
}

}  // namespace taper::python

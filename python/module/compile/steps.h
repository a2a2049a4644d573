// Straight-line programs over Python objects. A trace leaves two: its guards, which also find the
// tensor arguments and compute with changing numbers, and its effects, which also build the result.
// taper/_compile/_steps.py writes them. This is on the path of every compiled call.
#pragma once

#include "binding/object.h"
#include "compiler/frontend/outputs.h"

namespace taper::python {

/// Whether a function cannot tell the two apart: they are one object, or equal numbers or strings.
bool same_value(PyObject* a, PyObject* b);

/// The objects of one call. 0 is its tuple of arguments, and 1 its dict of keywords.
class Registers {
 public:
  Registers(PyObject* arguments, PyObject* keywords);
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;
  ~Registers();

  void reserve(std::size_t count);
  PyObject* get(int index) const { return objects_[index]; }
  void set(int index, PyObject* object) { Py_XSETREF(objects_[index], Py_NewRef(object)); }

 private:
  SmallVector<PyObject*, 16> objects_;
};

class Steps {
 public:
  /// From a list of (operation, check, target, operands, expected, label). An operand is a
  /// register's number, or a 1-tuple with a constant. `missing` is what a load of nothing gives.
  Steps(PyObject* descriptions, PyObject* missing);

  struct Failure {
    std::string reason;
    /// Whether a place has another tensor than the one that the guard keeps.
    bool is_replaced_tensor = false;
  };

  /// Runs guards. At the first that fails it returns false, and explains in `why` if that is given.
  bool hold(Registers& registers, Failure* why) const;
  /// Runs effects, which may load `results`.
  void run(Registers& registers, detail::CallResults& results) const;

 private:
  /// The same names, in the same order, as in _steps.py.
  enum Operation : uint8_t {
    kMove,
    kDictItem,
    kSequenceItem,
    kCell,
    kTypeAttribute,
    kInstanceDict,
    kCall,
    kTuple,
    kTensorResult,
    kSizeResult,
  };
  enum Check : uint8_t {
    kNone,
    kIs,
    kSame,
    kHasType,
    kIsBareTensor,  // Of the expected type, and without attributes.
    kHasLength,
    kHasKeys,
    kHasCode,       // A function's (code, defaults, keyword defaults).
    kHasProtocols,  // A class's (function that lists its special methods, what that gave).
    kHasBytes,      // An array's (format, shape, strides, bytes).
  };
  /// Constants are borrowed from the descriptions.
  struct Source {
    PyObject* constant = nullptr;
    int index = 0;
    PyObject* get(const Registers& registers) const {
      return constant ? constant : registers.get(index);
    }
  };
  struct Step {
    Operation operation;
    Check check;
    /// A register, or -1.
    int target;
    SmallVector<Source, 2> operands;
    Source expected;
    /// An index, a length, or the version of a class that was last found to hold.
    mutable Py_ssize_t number = 0;
    PyObject* label;
  };

  /// Borrowed, from `owner` if not from elsewhere. Null if it raised.
  PyObject* load(const Step& step, const Registers& registers, Owned& owner) const;
  static bool passes(const Step& step, PyObject* found, PyObject* expected);
  std::string explain(const Step& step, PyObject* found, const Registers& registers) const;

  std::vector<Step> steps_;
  PyObject* missing_;
};

}  // namespace taper::python

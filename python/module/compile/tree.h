// Arguments and results as flat lists. This is on the path of every compiled call.
#pragma once

#include <functional>
#include <span>

#include "compiler/compiled_call.h"
#include "convert.h"

namespace taper::python {

/// One step of a walk through nested tuples, lists, dicts and dataclasses, parents first.
struct Token {
  enum Kind : uint8_t {
    kTensor,    // `object` is its type.
    kSize,      // A SymInt.
    kNumber,    // A float that the program takes as an input.
    kOther,     // `object` is the leaf itself.
    kSequence,  // `object` is its type, and `count` items follow.
    kMapping,   // Likewise, with a key and a value for each.
    kRecord,    // A dataclass. Its __dict__ follows.
  };

  Kind kind;
  PyObject* object = nullptr;
  Py_ssize_t count = 0;
};

/// The objects are borrowed from the tree.
struct FlatTree {
  void add(PyObject* tree);

  SmallVector<Token, 12> tokens;
  detail::PortTensors tensors;
  Shape sizes;
  /// The tensors that have attributes.
  SmallVector<PyObject*, 2> attributed;
};

inline bool has_attributes(PyObject* tensor) {
  PyObject* dict = reinterpret_cast<TensorObject*>(tensor)->dict;
  return dict && PyDict_GET_SIZE(dict) > 0;
}

/// Whether a function cannot tell the two apart: they are one object, or equal numbers or strings.
bool same_value(PyObject* a, PyObject* b);

/// The tree at `next`, which moves past it. `leaf` makes tensors, sizes and numbers.
Owned build_tree(const Token*& next, const std::function<Owned(const Token&)>& leaf);

}  // namespace taper::python

// Guards on the Python state that a compiled function reads. taper/_compile/_state.py finds it.
#pragma once

#include "compile/tree.h"

namespace taper::python {

/// Whether a program needs nothing of it but its number or its elements.
bool can_be_input(PyObject* object);

/// One place in the Python state, and what it held. The objects are borrowed from the tuple that
/// described it.
struct Slot {
  /// The same numbers as in _state.py.
  enum Kind : uint8_t {
    kCell,
    kDictItem,
    kListItem,
    kClassItem,  // In a class's own __dict__.
    kAttribute,  // One of __slots__.
    kLength,     // Of a list or a dict.
    kKeys,       // Of a dict, in order. `value` is a tuple.
    kCopy,       // `value` is an equal copy of a set or a deque.
    kBytes,      // `value` is an array's shape, dtype and elements.
  };

  /// From (kind, holder, key, label), or that and a value for the last three kinds.
  explicit Slot(PyObject* description);

  /// What the place holds now, or null. Not for the last four kinds.
  PyObject* fetch() const;
  void store(PyObject* replacement) const;
  bool holds() const;
  /// Whether the program could take what is here as an input, in place of a guard on it.
  bool can_vary() const;
  /// Whether it now holds another tensor for a tensor, or another float for a float.
  bool has_varied() const;
  bool is_same_place(const Slot& other) const {
    return kind == other.kind && holder == other.holder && same_value(key, other.key);
  }

  Kind kind;
  PyObject* holder;
  PyObject* key;
  PyObject* label;
  /// Null if the place was empty. It is the one reference that a Slot owns.
  Owned value;
  Py_ssize_t number = 0;
  bool varies = false;

 private:
  bool compare() const;

  /// That of the dict when it was last found to hold.
  mutable uint64_t version_ = 0;
};

}  // namespace taper::python

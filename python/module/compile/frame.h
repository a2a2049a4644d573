// The value stack and the cells of a running Python frame. CPython has no public interface to them,
// so this is the one place that knows its layouts.
#pragma once

#include "binding/object.h"

namespace taper::python {

/// False on a Python whose layout is not known. Its compiled functions always run their bodies.
bool can_read_frames();

/// During an instruction's event, the frame's locals and cells, with its value stack above them.
class FrameSlots {
 public:
  /// `depth` is that of the stack, on versions that do not store it.
  FrameSlots(PyFrameObject* frame, int depth);

  /// Borrowed. Null for a slot that holds no object. 0 is the top of the stack.
  PyObject* from_top(int position) const { return object_in(top_[-1 - position]); }
  /// The cell that the argument of LOAD_DEREF names.
  PyObject* cell(int index) const { return object_in(cells_[index]); }
  void replace(int position, PyObject* object) const;

 private:
  static PyObject* object_in(uintptr_t slot);

  uintptr_t* cells_ = nullptr;
  uintptr_t* top_ = nullptr;
};

#if PY_VERSION_HEX < 0x030C0000
/// Chooses whether the frame gives an event for each instruction, and stops those for its lines.
void trace_instructions(PyFrameObject* frame, bool is_traced);
#endif

}  // namespace taper::python

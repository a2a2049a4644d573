#include "compile/frame.h"

#include <frameobject.h>

#if PY_VERSION_HEX < 0x03100000 && !defined(Py_GIL_DISABLED)
#define TAPER_KNOWS_FRAMES
#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#if PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif
#endif

namespace taper::python {
namespace {

// From Python 3.14 a slot's low bits say that it holds an integer, or a reference that it does not
// count.
constexpr uintptr_t kUncounted = PY_VERSION_HEX >= 0x030E0000 ? 1 : 0;
constexpr uintptr_t kInteger = 3;

}  // namespace

bool can_read_frames() {
#ifdef TAPER_KNOWS_FRAMES
  return true;
#else
  return false;
#endif
}

FrameSlots::FrameSlots([[maybe_unused]] PyFrameObject* frame, [[maybe_unused]] int depth) {
#if PY_VERSION_HEX < 0x030B0000
  cells_ = reinterpret_cast<uintptr_t*>(frame->f_localsplus) + frame->f_code->co_nlocals;
  top_ = reinterpret_cast<uintptr_t*>(frame->f_valuestack) + frame->f_stackdepth;
#elif defined(TAPER_KNOWS_FRAMES)
  cells_ = reinterpret_cast<uintptr_t*>(frame->f_frame->localsplus);
#if PY_VERSION_HEX < 0x030C0000
  top_ = cells_ + frame->f_frame->stacktop;
#elif PY_VERSION_HEX < 0x030E0000
  const Owned code(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  top_ = cells_ + reinterpret_cast<PyCodeObject*>(code.get())->co_nlocalsplus + depth;
#else
  top_ = reinterpret_cast<uintptr_t*>(frame->f_frame->stackpointer);
#endif
#endif
}

PyObject* FrameSlots::object_in(uintptr_t slot) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is what the slot holds.
  return (slot & kInteger) == kInteger ? nullptr : reinterpret_cast<PyObject*>(slot & ~kUncounted);
}

void FrameSlots::replace(int position, PyObject* object) const {
  auto slot = reinterpret_cast<uintptr_t>(Py_NewRef(object));
#if PY_VERSION_HEX >= 0x030E0000
  if (PyUnstable_IsImmortal(object)) slot |= kUncounted;
#endif
  const uintptr_t old = std::exchange(top_[-1 - position], slot);
  if ((old & kUncounted) == 0) Py_XDECREF(object_in(old));
}

#if PY_VERSION_HEX < 0x030C0000
void trace_instructions(PyFrameObject* frame, bool is_traced) {
  frame->f_trace_lines = 0;
  frame->f_trace_opcodes = static_cast<char>(is_traced);
}
#endif

}  // namespace taper::python

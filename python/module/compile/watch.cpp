// Watches one thread's Python code run, one instruction at a time, for taper/_compile/_bytecode.py.
//
// Before an instruction runs, its handler is called with the frame, the instruction's argument and
// the operands on the stack. The handler may replace operands, and may raise, which keeps the
// instruction from running. If it returns a function, that is called with the instruction's result.
// The events come from sys.monitoring, or from the trace function before Python 3.12.
#include <array>
#include <unordered_map>

#include "binding/nanobind.h"
#include "compile/frame.h"
#include "core/thread_state.h"

namespace taper::detail {
class HostWatch {};
}  // namespace taper::detail

namespace taper::python {
namespace {

struct Instruction {
  /// -1 for an inline cache, and for the parts of an instruction after its first EXTENDED_ARG.
  int opcode = -1;
  int argument = 0, depth = 0;
  /// Where the following instruction is.
  int next = 0;
};

/// The same names, in the same order, as in _bytecode.py.
enum class Watching : uint8_t { kWatched, kIgnored, kIgnoredWithCallees };

struct Code {
  nb::object owner;
  Watching watching;
  /// One for each two bytes.
  std::vector<Instruction> instructions;
};

struct Handler {
  nb::object function;
  /// It takes `count + per_argument * argument` operands or, for -1, a cell.
  int count = 0, per_argument = 0;
};

class Watch : public detail::HostWatch {
 public:
  /// `describe(code)` gives a Watching, its bytecode, and the stack's depths or None. `null` is the
  /// operand for a slot without an object.
  Watch(const nb::dict& handlers, nb::object describe, nb::object null, int extended_arg)
      : describe_(std::move(describe)), null_(std::move(null)), extended_arg_(extended_arg) {
    for (const auto [opcode, handler] : handlers) {
      handlers_.at(nb::cast<int>(opcode)) = {handler[0], nb::cast<int>(handler[1]),
                                             nb::cast<int>(handler[2])};
    }
  }

  nb::object call(nb::handle function, const nb::args& arguments);
  void replace(int position, nb::handle object) const {
    if (!slots_) detail::fail("compile", "no instruction is about to run");
    slots_->replace(position, object.ptr());
  }
  nb::handle peek(int position) const {
    if (!slots_) detail::fail("compile", "no instruction is about to run");
    return slots_->from_top(position);
  }
  bool has_events() const { return has_events_; }
  nb::object error() const { return error_; }

  const Code& code_of(PyFrameObject* frame);
  void before_instruction(PyFrameObject* frame, int offset);

 private:
  void run_handlers(PyFrameObject* frame, const Instruction& instruction, int offset);

  struct Pending {
    nb::object frame, continuation;
    int offset;
  };

  bool has_ignored_caller(PyFrameObject* frame) const;

  std::array<Handler, 256> handlers_;
  nb::object describe_, null_;
  const int extended_arg_;
  std::unordered_map<PyObject*, Code> codes_;
  std::unordered_map<PyFrameObject*, Pending> pending_;
  const FrameSlots* slots_ = nullptr;
  bool ignores_callees_ = false, has_events_ = false;
  nb::object error_ = nb::none();
};

Watch* current_watch() { return static_cast<Watch*>(detail::thread_state().host_watch); }

nb::object code_object_of(PyFrameObject* frame) {
  return nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
}

const Code& Watch::code_of(PyFrameObject* frame) {
  const nb::object object = code_object_of(frame);
  if (const auto found = codes_.find(object.ptr()); found != codes_.end()) return found->second;
  const nb::object description = describe_(object);
  Code code{object, static_cast<Watching>(nb::cast<int>(description[0]))};
  ignores_callees_ |= code.watching == Watching::kIgnoredWithCallees;
  const auto bytes = nb::cast<nb::bytes>(description[1]);
  const nb::object depths = description[2];
  const auto* units = reinterpret_cast<const uint8_t(*)[2]>(bytes.c_str());
  const int count = static_cast<int>(bytes.size() / 2);
  code.instructions.resize(count);
  for (int first = 0, at = 0; first < count; first = at) {
    Instruction& instruction = code.instructions[first];
    do {
      instruction.opcode = units[at][0];
      instruction.argument = instruction.argument << 8 | units[at][1];
    } while (++at < count && instruction.opcode == extended_arg_);
    while (at < count && units[at][0] == 0) ++at;
    instruction.next = at;
    if (!depths.is_none()) instruction.depth = nb::cast<int>(depths[first]);
  }
  return codes_.emplace(object.ptr(), std::move(code)).first->second;
}

bool Watch::has_ignored_caller(PyFrameObject* frame) const {
  for (nb::object at = nb::borrow(reinterpret_cast<PyObject*>(frame)); at;) {
    auto* each = reinterpret_cast<PyFrameObject*>(at.ptr());
    const auto found = codes_.find(code_object_of(each).ptr());
    if (found != codes_.end() && found->second.watching == Watching::kIgnoredWithCallees)
      return true;
    at = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(each)));
  }
  return false;
}

void Watch::before_instruction(PyFrameObject* frame, int offset) {
  const Code& code = code_of(frame);
  if (code.watching != Watching::kWatched) return;
  const Instruction& instruction = code.instructions[offset];
  if (instruction.opcode < 0) return;
  has_events_ = true;
  try {
    run_handlers(frame, instruction, offset);
  } catch (const nb::python_error& error) {
    if (error_.is_none()) error_ = nb::borrow(error.value());
    throw;
  }
}

void Watch::run_handlers(PyFrameObject* frame, const Instruction& instruction, int offset) {
  const FrameSlots slots(frame, instruction.depth);
  const detail::ScopedValue in_event(slots_, &slots);
  const auto or_null = [&](PyObject* object) { return object ? object : null_.ptr(); };
  if (const auto found = pending_.find(frame); found != pending_.end()) {
    const Pending pending = std::move(found->second);
    pending_.erase(found);
    // Anywhere else is a handler of the exception that the instruction raised.
    if (pending.offset == offset) pending.continuation(nb::handle(or_null(slots.from_top(0))));
  }
  const Handler& handler = handlers_[instruction.opcode];
  if (!handler.function || (ignores_callees_ && has_ignored_caller(frame))) return;
  const nb::int_ argument(instruction.argument);
  const int count = handler.count + handler.per_argument * instruction.argument;
  // A tuple owns the operands, which the handler may take off the stack.
  const Owned operands(PyTuple_New(2 + std::abs(count)));
  const auto put = [&](int i, PyObject* object) {
    PyTuple_SET_ITEM(operands.get(), i, Py_NewRef(or_null(object)));
  };
  put(0, reinterpret_cast<PyObject*>(frame));
  put(1, argument.ptr());
  if (count < 0) put(2, slots.cell(instruction.argument));
  for (int i = 0; i < count; ++i) put(2 + i, slots.from_top(count - 1 - i));
  Owned continuation(PyObject_Call(handler.function.ptr(), operands.get(), nullptr));
  if (continuation.get() == Py_None) return;
  pending_[frame] = {nb::borrow(reinterpret_cast<PyObject*>(frame)),
                     nb::steal(continuation.release()), instruction.next};
}

#if PY_VERSION_HEX < 0x030C0000
int on_event(PyObject*, PyFrameObject* frame, int what, PyObject*) {
  if (!current_watch()) return 0;
  return guarded(-1, [&] {
    if (what == PyTrace_CALL)
      trace_instructions(frame, current_watch()->code_of(frame).watching == Watching::kWatched);
    if (what != PyTrace_OPCODE) return 0;
    const int offset = nb::cast<int>(nb::getattr(reinterpret_cast<PyObject*>(frame), "f_lasti"));
    current_watch()->before_instruction(frame, offset / 2);
    return 0;
  });
}

class Subscription {
 public:
  Subscription() { PyEval_SetTrace(on_event, nullptr); }
  ~Subscription() { PyEval_SetTrace(function_, object_.ptr()); }

 private:
  // A debugger's, or a coverage tool's.
  Py_tracefunc function_ = PyThreadState_Get()->c_tracefunc;
  nb::object object_ = nb::borrow(PyThreadState_Get()->c_traceobj);
};
#else
PyObject* on_event(PyObject*, PyObject* const* arguments, Py_ssize_t) {
  if (!current_watch()) Py_RETURN_NONE;
  return guarded<PyObject*>(nullptr, [&] {
    current_watch()->before_instruction(PyEval_GetFrame(),
                                        nb::cast<int>(nb::handle(arguments[1])) / 2);
    Py_RETURN_NONE;
  });
}

// The events are the process's, so they stay on while any thread watches.
class Subscription {
 public:
  Subscription() {
    if (count_++ > 0) return;
    static PyMethodDef callback{"on_event",
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(on_event)),
                                METH_FASTCALL};
    // With no free tool there are no events, and the trace notices that.
    for (int tool = kToolCount - 1; tool_ < 0 && tool >= 0; --tool) {
      if (!monitoring_.attr("get_tool")(tool).is_none()) continue;
      monitoring_.attr("use_tool_id")(tool_ = tool, "taper.compile");
      monitoring_.attr("register_callback")(tool, event(),
                                            nb::steal(PyCFunction_New(&callback, nullptr)));
    }
    if (tool_ >= 0) monitoring_.attr("set_events")(tool_, event());
  }
  ~Subscription() {
    if (--count_ > 0 || tool_ < 0) return;
    for (const char* name : {"set_events", "free_tool_id"}) {
      PyObject* done =
          PyObject_CallMethod(monitoring_.ptr(), name, name[0] == 's' ? "ii" : "i", tool_, 0);
      if (!done) PyErr_WriteUnraisable(monitoring_.ptr());
      Py_XDECREF(done);
    }
    tool_ = -1;
  }

 private:
  static constexpr int kToolCount = 5;
  static inline int count_ = 0, tool_ = -1;

  nb::object event() const { return monitoring_.attr("events").attr("INSTRUCTION"); }

  nb::object monitoring_ = nb::borrow(PySys_GetObject("monitoring"));
};
#endif

nb::object Watch::call(nb::handle function, const nb::args& arguments) {
  struct Forget {
    ~Forget() {
      // The handlers refer to the watch, and the collector does not see this side of the cycle.
      watch.pending_.clear();
      watch.handlers_ = {};
      watch.describe_.reset();
    }
    Watch& watch;
  } const forget{*this};
  const detail::ScopedValue watching(detail::thread_state().host_watch, this);
  const Subscription subscription;
  return nb::steal(Owned(PyObject_Call(function.ptr(), arguments.ptr(), nullptr)).release());
}

const Extension extension([](nb::module_& module) {
  module.def("_can_read_frames", can_read_frames);
  nb::class_<Watch>(module, "_Watch")
      .def(nb::init<const nb::dict&, nb::object, nb::object, int>())
      .def("call", &Watch::call)
      .def("replace", &Watch::replace, nb::arg(), nb::arg().none())
      .def("peek", &Watch::peek)
      .def("has_events", &Watch::has_events)
      .def("error", &Watch::error);
});

}  // namespace
}  // namespace taper::python

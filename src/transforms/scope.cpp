#include "transforms/scope.h"

#include <atomic>

#include "dispatch/dispatch.h"

namespace taper::detail {

int64_t next_level() {
  static std::atomic<int64_t> last{0};
  return last += 4;
}

TransformScope::TransformScope(Ref<Interpreter> interpreter)
    : interpreter_(std::move(interpreter)) {
  ThreadState& state = thread_state();
  interpreter_->parent = std::exchange(state.transform, interpreter_.get());
  outer_floor_ = state.recording_floor;
  // no_grad outside a gradient transform silences the tapes outside it, and not its own.
  if (interpreter_->kind() == Interpreter::Kind::kReverse) {
    state.recording_floor = std::min(outer_floor_, interpreter_->level());
  }
}

TransformScope::~TransformScope() {
  ThreadState& state = thread_state();
  state.transform = std::exchange(interpreter_->parent, nullptr);
  state.recording_floor = outer_floor_;
  if (interpreter_->inner_tape) interpreter_->inner_tape->close();
  interpreter_->close();
}

const Value& TransformScope::leaving(const Value& value) const {
  const Value& open = without_closed_wrappers(value);
  if (open.level() <= interpreter_->level()) return open;
  if (open.level() >= interpreter_->level() + 4) {
    fail("transform", "the function returned a tensor that belongs to another thread's transform");
  }
  return leaving(open.wrapper()->inner);
}

void check_not_captured(const Interpreter& interpreter, const Value& output,
                        const Primitive& primitive, const Attrs& attrs) {
  if (output.level() < interpreter.level()) return;
  fail(&primitive == dispatch_primitives.call ? attrs.describe() : primitive.name(),
       "its result depends on a transformed tensor that is not among its arguments. Pass that "
       "tensor as an argument");
}

}  // namespace taper::detail

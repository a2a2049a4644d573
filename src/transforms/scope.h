#pragma once

#include "core/interpreter.h"
#include "core/thread_state.h"

namespace taper::detail {

inline constexpr int64_t kEagerTapeLevel = 1;

/// A level above every one given out so far.
int64_t next_level();

/// Makes an interpreter the thread's innermost func transform, and closes it at the end.
class TransformScope {
 public:
  explicit TransformScope(Ref<Interpreter> interpreter);
  TransformScope(const TransformScope&) = delete;
  TransformScope& operator=(const TransformScope&) = delete;
  ~TransformScope();

 protected:
  Interpreter& interpreter() const { return *interpreter_; }
  /// Removes what requires_grad_() and inner transforms left on a value that leaves the scope.
  const Value& leaving(const Value& value) const;

 private:
  Ref<Interpreter> interpreter_;
  int64_t outer_floor_;
};

/// Raises if a `call` gave a value of `interpreter` or a newer one, which it can only have
/// captured.
void check_not_captured(const Interpreter& interpreter, const Value& output,
                        const Primitive& primitive, const Attrs& attrs);

}  // namespace taper::detail

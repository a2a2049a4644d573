// Errors name the operator that the user called, and not the primitive or helper that refused.
#pragma once

#include "core/thread_state.h"
#include "taper/core/error.h"

namespace taper::detail {

/// Until the end of the scope, `fail` raises in this name, unless an operator that was called
/// earlier has given its own. A composite needs one if what it calls can refuse its arguments.
class OperatorName {
 public:
  explicit OperatorName(const char* name) : state_(thread_state()), outer_(state_.operator_name) {
    if (!outer_) state_.operator_name = name;
  }
  OperatorName(const OperatorName&) = delete;
  OperatorName& operator=(const OperatorName&) = delete;
  ~OperatorName() { state_.operator_name = outer_; }

 private:
  ThreadState& state_;
  const char* outer_;
};

/// Throws the error again, in the name that this thread's `fail` would give it.
[[noreturn]] inline void raise_again(const Error& error) {
  raise(error.kind(), error.op(), {error.reason()});
}

}  // namespace taper::detail

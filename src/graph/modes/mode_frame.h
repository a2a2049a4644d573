// One use of a public mode: its place in one thread's chain of modes.
#pragma once

#include "core/interpreter.h"
#include "core/thread_state.h"
#include "taper/graph/dispatch_modes.h"

namespace taper::detail {

class ModeFrame : public Mode {
 public:
  /// Whether it passes no primitive on. It then goes beneath the frames that do, so that they see
  /// the program whichever was entered first.
  virtual bool is_last() const { return false; }

  /// Where the chain points to it, and what was around it when it was entered.
  Mode** link = nullptr;
  Mode* first_parent = nullptr;
  Mode* innermost = nullptr;
  int handler_depth = 0;
};

/// Runs a call's body with `mode` in force again, from inside that mode's `process`.
Values run_body_under(Mode& mode, Inputs inputs, const Attrs& attrs);
/// Whether the primitive is a `call` that names a fused kernel.
bool is_fused_call(const Primitive& primitive, const Attrs& attrs);

}  // namespace taper::detail

// Fusion of eager elementwise work, so that a composite passes over memory once.
#pragma once

#include "core/value.h"

namespace taper::detail {

/// While it lives, large elementwise primitives on the CPU are put off, with the reductions and the
/// write that follow them. They run tile by tile when it ends, or when something needs their
/// elements, and a result that nothing holds by then is never stored. It is a mode, so every
/// transform works above it. Declare it before the locals that it should spare.
class Fusion {
  class Queue;

 public:
  /// Below this many elements, intermediates stay in the cache anyway.
  static constexpr int64_t kMinElements = 1 << 16;

  /// Does nothing unless `like` is large and on the CPU, and nothing else is watching primitives.
  explicit Fusion(const Value& like) {
    if (like && like.innermost().numel().lower() >= kMinElements) begin(like.innermost());
  }
  Fusion(const Fusion&) = delete;
  Fusion& operator=(const Fusion&) = delete;
  /// Raises what the work raises. If an exception is already on its way, the work is dropped.
  ~Fusion() noexcept(false) {
    if (queue_) end();
  }

  bool is_active() const { return queue_ != nullptr; }
  /// Whether this thread's primitives go to a Fusion now.
  static bool is_in_force();

  /// Runs what was put off, and lets primitives run at once until the end of the scope.
  class Pause {
   public:
    explicit Pause(bool applies);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Queue* queue_;
  };

 private:
  void begin(const Value& like);
  void end();

  Queue* queue_ = nullptr;
};

}  // namespace taper::detail

// Fusion of eager elementwise work, so that a composite passes over memory once.
//
// Inside `fused`, large elementwise primitives on the CPU are deferred, with the reductions and the
// write that follow them. They run tile by tile when the body has returned, or when something needs
// their elements, and a result that nothing holds by then is never stored. It is a mode, so every
// transform works above it.
#pragma once

#include "core/interpreter.h"

namespace taper::detail {

/// Below this many elements, intermediates stay in the cache anyway.
inline constexpr int64_t kMinFusedElements = 1 << 16;

/// Whether `like` is large and on the CPU, and nothing else is watching primitives.
bool can_start_fusion(const Value& like);
/// Whether this thread's primitives are being deferred by `fused`.
bool is_fusing();

class FusionQueue;

/// For `fused` alone. Work that has not been finished when it ends is dropped.
class FusionScope {
 public:
  explicit FusionScope(const Value& like) {
    if (like && like.innermost().numel().lower() >= kMinFusedElements) begin(like);
  }
  FusionScope(const FusionScope&) = delete;
  FusionScope& operator=(const FusionScope&) = delete;
  ~FusionScope() {
    if (queue_) end(false);
  }

  void finish() {
    if (queue_) end(true);
  }

 private:
  void begin(const Value& like);
  void end(bool runs);

  FusionQueue* queue_ = nullptr;
};

/// Gives `body()`, fused if a fusion can start for `like`.
template <class Body>
decltype(auto) fused(const Value& like, const Body& body) {
  FusionScope scope(like);
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    scope.finish();
  } else {
    decltype(auto) result = body();
    scope.finish();
    return result;
  }
}

/// Runs what has been deferred, and lets primitives run at once until the end of the scope.
class FusionPause {
 public:
  explicit FusionPause(bool applies = true);
  FusionPause(const FusionPause&) = delete;
  FusionPause& operator=(const FusionPause&) = delete;
  ~FusionPause();

 private:
  FusionQueue* queue_;
};

}  // namespace taper::detail

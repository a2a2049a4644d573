// Running work without the system's allocator, its locks or the thread pool.
//
// Inside a RealTimeScope the thread has a state of its own, is the only thread that kernels see,
// and gives each block that it frees to the scope's RealTimeMemory. So work that has run once in
// such a scope finds all of its blocks there when it runs again, on any thread.
#pragma once

#include <cstddef>

#include "core/thread_state.h"

namespace taper::detail {

class RealTimeMemory {
 public:
  /// Who made a block, and gets it back in the end.
  using Release = void (*)(void* block, std::size_t bytes) noexcept;

  RealTimeMemory() = default;
  RealTimeMemory(const RealTimeMemory&) = delete;
  RealTimeMemory& operator=(const RealTimeMemory&) = delete;
  ~RealTimeMemory();

  /// A kept block of just this size and maker, or null.
  void* take(std::size_t bytes, Release release);
  /// The block has at least kMinBlockBytes.
  void keep(void* block, std::size_t bytes, Release release);

  static constexpr std::size_t kMinBlockBytes = 32;

 private:
  friend class RealTimeScope;

  struct Kept {
    Kept* next;
    std::size_t bytes;
    Release release;
  };

  ThreadState state_;
  Kept* kept_ = nullptr;
};

/// Null outside a RealTimeScope.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local RealTimeMemory* real_time_memory;

class RealTimeScope {
 public:
  explicit RealTimeScope(RealTimeMemory& memory)
      : memory_(real_time_memory, &memory), state_(current_thread_state, &memory.state_) {}

 private:
  ScopedValue<RealTimeMemory*> memory_;
  ScopedValue<ThreadState*> state_;
};

}  // namespace taper::detail

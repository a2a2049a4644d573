// How the library tells a running profile what it does. When none runs, each place costs one load.
#pragma once

#include <atomic>
#include <span>

#include "core/primitive.h"
#include "taper/profiler/profiler.h"

namespace taper::detail {

extern constinit std::atomic<bool> profile_is_running;
inline bool is_profiling() { return profile_is_running.load(std::memory_order_relaxed); }

/// Where the program asked for some work.
struct CallSite {
  std::string module, source;
};
/// Until the profile stops, `locate` is asked for the site of each outermost operator.
void set_locator(CallSite (*locate)());

/// An event that lasts until the end of the scope, once it is opened. Unless it is a range, it is
/// dropped if no kernel runs meanwhile.
class Span {
 public:
  Span() = default;
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (is_open_) close_event(this);
  }

  void open(profiler::Category category, std::string name, Inputs inputs = {});
  /// For the part of backward that belongs to the tape's node of this sequence number.
  void open_backward(std::string name, int64_t sequence);
  /// For a kernel that eager runs. Inside an operator it is no event of its own.
  void open_kernel(const char* name, Inputs inputs);

  /// The same for an event that is no scope. `key` tells it from the thread's other open ones.
  static void open_event(const void* key, profiler::Category category, std::string name,
                         Inputs inputs = {});
  static void close_event(const void* key) noexcept;

 private:
  bool is_open_ = false;
};

/// Adds to the thread's innermost event.
void count_work(const profiler::Cost& cost);
/// A primitive's FLOPs, or INT64_MAX if they are too many to count.
int64_t flops_of(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs);
/// Remembers which site made the tape's node of this sequence number.
void note_node(int64_t sequence);

}  // namespace taper::detail

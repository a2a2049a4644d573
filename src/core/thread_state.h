// Everything that a thread's operators depend on besides their arguments.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "taper/core/device.h"
#include "taper/core/dtype.h"
#include "taper/core/ref.h"

namespace taper::detail {

class GradObserver;
class HostScope;
class HostWatch;
class Interpreter;
class Mode;
class PrimitiveObserver;
class SavedValueHooks;
class SizeBindings;
class SizeObserver;
class Substitution;
class TensorObserver;
class WriteObserver;

/// The recording floor under no_grad.
inline constexpr int64_t kNoLevel = INT64_MAX;

struct AutocastState {
  bool enabled = false;
  DType dtype = bfloat16;
  bool operator==(const AutocastState&) const = default;
};

struct ThreadState {
  /// The innermost dispatch mode, fake mode or capture.
  Mode* mode = nullptr;
  /// The mode of the thread's deferred call. It is beneath any other.
  Mode* deferring_mode = nullptr;
  /// The innermost running func transform.
  Interpreter* transform = nullptr;
  /// The open forward_ad level.
  Interpreter* dual_level = nullptr;
  /// A tape records if its level is at least this. See "Levels" in interpreter.h.
  int64_t recording_floor = 0;
  bool inference = false;
  bool detect_anomaly = false;
  AutocastState autocast[kDeviceTypeCount];
  SavedValueHooks* saved_value_hooks = nullptr;
  /// The innermost functional_call of a C++ module.
  const Substitution* innermost_substitution = nullptr;
  /// While set, arithmetic and comparisons put these values in place of their symbols. A call's
  /// body and rules may have captured sizes, and need this to run again for others.
  const SizeBindings* ambient_sizes = nullptr;
  /// The operator that the user called, if a binding knows it. A string that is never freed.
  const char* operator_name = nullptr;

  // Who is told of what happens. Each class says of what.
  SizeObserver* size_observer = nullptr;
  PrimitiveObserver* primitive_observer = nullptr;
  TensorObserver* tensor_observer = nullptr;
  GradObserver* grad_observer = nullptr;
  WriteObserver* write_observer = nullptr;
  /// While set, it is told of a gradient that a Function gives in another dtype than its input's.
  std::string* gradient_dtype_fault = nullptr;

  // What is under way.
  /// The vmap whose batching rule is running.
  const Interpreter* running_rule = nullptr;
  /// What runs at the end of the outermost backward pass.
  std::vector<std::function<void()>>* callbacks_of_pass = nullptr;
  /// How many users' dispatch handlers are running. Each holds pointers into the chain of modes.
  int handler_depth = 0;
  /// Set while a program runs that must stay one node on the tapes beneath: a segment, or a forward
  /// program, whose residuals are no results.
  bool is_indivisible = false;

  // Counts by which a trace notices what it cannot repeat.
  /// Passes on the eager tape, whose hooks are the user's.
  uint64_t eager_backward_passes = 0;
  /// Generators made, and their states set or read.
  uint64_t generator_uses = 0;

  // The embedding language's.
  /// What `set_default_device` chose.
  std::optional<Device> default_device;
  /// Set while Tensor.__torch_function__ runs the function itself.
  bool overrides_disabled = false;
  /// The latest of the scopes that its `with` blocks have opened.
  HostScope* host_scope = nullptr;
  /// What watches its instructions during a trace.
  HostWatch* host_watch = nullptr;

  // The state of pool_allocate and of ChainedObject.
  struct FreeList {
    void* head = nullptr;
    int64_t length = 0;
  };
  FreeList free_lists[33];
  const ChainedObject* to_free = nullptr;
  bool freeing = false;
};

// One pointer is all that a library loaded at run time can count on in the fast TLS model.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadState* current_thread_state;
ThreadState& create_thread_state();

inline ThreadState& thread_state() {
  return current_thread_state ? *current_thread_state : create_thread_state();
}

/// Gives a variable a value until the end of the scope.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = std::move(previous_); }

 private:
  T& variable_;
  T previous_;
};

/// What the embedding language does around long work. Python sets these once, at import.
struct HostHooks {
  /// Called before a long kernel, to release the GIL. The result goes to `after_long_work`.
  void* (*before_long_work)() = nullptr;
  void (*after_long_work)(void* token) = nullptr;
  /// Throws if the user has interrupted the program.
  void (*poll_interrupt)() = nullptr;
  /// The same inside long work too, for which it waits for the GIL.
  void (*wait_and_poll_interrupt)() = nullptr;
};
extern HostHooks host_hooks;

/// Lets the embedding language's other threads run. Nothing in its scope may call back into it.
class LongWork {
 public:
  explicit LongWork(bool is_long = true)
      : token_(is_long && host_hooks.before_long_work ? host_hooks.before_long_work() : nullptr) {}
  LongWork(const LongWork&) = delete;
  LongWork& operator=(const LongWork&) = delete;
  ~LongWork() {
    if (token_) host_hooks.after_long_work(token_);
  }

 private:
  void* token_;
};

inline void poll_interrupt() {
  if (host_hooks.poll_interrupt) host_hooks.poll_interrupt();
}

}  // namespace taper::detail

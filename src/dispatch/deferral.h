// What code that touches memory must know about deferred calls (compiler/deferred/deferred_call.h).
//
// While one runs, on any thread, a CPU storage may lack its elements, and deferred work may still
// have to read the elements that a storage has. `bind`, `execute` and `read` see to both. Code that
// goes round them calls `has_elements` or `prepare_for_write`.
#pragma once

#include <atomic>

#include "core/interpreter.h"
#include "core/thread_state.h"

namespace taper::detail {

/// The compiler layer sets these.
struct DeferralHooks {
  /// How many calls are deferring their work.
  std::atomic<int> running = 0;
  /// Runs the deferred work that fills the storage and, if it `may_change`, the work that reads it.
  void (*materialize)(const Storage& storage, bool may_change) = nullptr;
  /// The same for all that a primitive is about to read and write.
  void (*materialize_operands)(const Primitive& primitive, Inputs inputs) = nullptr;
  /// Runs all that this thread's call has deferred.
  void (*materialize_all)() = nullptr;
};
extern DeferralHooks deferral_hooks;

inline bool is_any_call_deferred() {
  return deferral_hooks.running.load(std::memory_order_acquire) != 0;
}

/// Whether a mode is in force that may give primitives a meaning other than eager's.
inline bool is_watched() {
  const Mode* mode = thread_state().mode;
  return mode && mode != thread_state().deferring_mode;
}

/// As has_data for a plain value, once any elements that a deferred call owes it are computed.
inline bool has_elements(const Value& value) {
  if (!is_any_call_deferred()) return value.has_data();
  const auto storage = Ref<Storage>::share(value.storage().get());
  deferral_hooks.materialize(*storage, false);
  return storage->data != nullptr;
}

/// Whether it has elements, or its device will compute them when they are needed.
inline bool will_have_elements(const Value& value) {
  return value.device().defers() || has_elements(value);
}

/// Lets the caller change a plain value's memory, or hand it to code that may.
inline void prepare_for_write(const Value& value) {
  if (is_any_call_deferred()) deferral_hooks.materialize(*Ref<Storage>(value.storage()), true);
}

}  // namespace taper::detail

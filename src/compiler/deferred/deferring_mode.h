// The mode under which a deferred call runs its body. It sits beneath every tape and transform.
//
// It defers only what can neither fail nor be seen: elementwise work, reductions, products and
// views on large CPU values, and writes to the whole of their results. Everything else goes to
// `execute`, and so runs as in eager. A real tensor is therefore never written late.
//
// Whoever needs the elements of a pending storage, or is about to change a storage that the graph
// reads, flushes the graph first (dispatch/deferral.h). That may be any thread, so the storages of
// all running calls are in one table.
#pragma once

#include <functional>

#include "compiler/deferred/structure_cache.h"

namespace taper::detail {

/// What deferring did for one call. It is counted and not timed, so that runs repeat.
struct DeferredWork {
  /// What it saved less what it cost, in bytes that pass through memory.
  int64_t gain() const;

  int64_t deferred_primitives = 0, eager_primitives = 0;
  int64_t fused_graphs = 0, unfused_graphs = 0;
  /// Intermediate results that were never stored, and ones that eager would not have stored.
  int64_t bytes_saved = 0, bytes_wasted = 0;
};

/// Runs `body` under the mode, and leaves nothing pending. The thread must have no mode. `work` is
/// set even if the body raises.
void run_deferred(const std::function<void()>& body, StructureCache& programs, DeferredWork& work);

}  // namespace taper::detail

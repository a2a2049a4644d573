// What loops and branches ask of the tensors that their functions give.
#pragma once

#include "control/body_tracer.h"
#include "tensor/access.h"

namespace taper::detail::control {

/// Raises unless a function's results from `first` on begin with these types. `rule` says why.
void check_results(const char* op, const flat::BodyFunction& function, const Types& results,
                   const Types& wanted, const char* rule, std::size_t first = 0);
/// One element, as a 0-d bool.
Value as_predicate(const char* op, const Value& value);
Types result_types(const Graph& graph);

/// Whether each example may take another way.
bool is_mapped(const Value& value);
/// Whether running a function for real can follow this predicate. If it has no elements, only the
/// watcher of a trace around it can, which then learns of the read.
bool can_follow(const Value& predicate);

}  // namespace taper::detail::control

// Activation checkpointing. A region runs once, under a mode that notes its primitives. The tape
// keeps none of the memory that they made, and backward runs again those that it needs. So no side
// effect and no draw is repeated, and no transform needs a rule.
//
// In a trace the region is a `call` as well, so that a replay of the graph can checkpoint it again.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace taper::detail {

/// Is given the work of computing a region's values again, and must call it once.
using AroundRematerialisation = std::function<void(const std::function<void()>&)>;

void checkpoint(const std::function<void()>& region, AroundRematerialisation around);

/// As replay, and what was a checkpoint when it was traced is one again.
Values replay_with_checkpoints(const Graph& graph, Inputs inputs, SizeBindings& sizes);

}  // namespace taper::detail

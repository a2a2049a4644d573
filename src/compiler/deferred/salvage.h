// After a fused program has raised: computes all of its graph that the errors do not touch.
#pragma once

#include <exception>
#include <unordered_map>

#include "graph/graph.h"

namespace taper::detail {

/// An error, and the annotation of each storage that it left without elements.
struct Failure final : Object {
  explicit Failure(const std::exception_ptr& raised) { error = raised; }

  std::exception_ptr error;
  /// Whether the user may miss it unless it is raised at the next read of any tensor.
  bool is_urgent = false;
  bool is_reported = false;
};

/// For each graph value that a write made, the value that the written tensor had before it.
using Overwritten = std::unordered_map<int, int>;

struct Salvage {
  /// Undefined where they are lost.
  Values outputs;
  /// By id: why a value is lost, or null.
  std::vector<Ref<Failure>> causes;
  /// In the order in which they came.
  std::vector<Ref<Failure>> failures;
};

/// Runs the graph one node at a time, on CPU values. What depends on a node that raises is lost,
/// and a write of a lost value is left out, as if eager had raised before it. On return `sizes`
/// has the symbols that could be computed. An input without data was lost before, to the Failure
/// that annotates its storage.
Salvage salvage(const Graph& graph, Inputs inputs, const Overwritten& overwritten,
                SizeBindings& sizes);

}  // namespace taper::detail

// From a graph to C, through the compiler's loop IR.
#pragma once

#include "export/c/function.h"
#include "graph/graph.h"

namespace taper::detail::exporting::c {

struct Emitter {
  Function& f;
  /// A graph none of whose loops has more points than this becomes straight-line code.
  int64_t max_unrolled;

  /// Each output of the graph is a copy of its own. Where `targets` has a contiguous place for one,
  /// it ends up there.
  std::vector<Strided> graph(const Graph& graph, const std::vector<Strided>& inputs,
                             const std::vector<std::optional<Strided>>& targets) const;
  /// A primitive that is no statement of the loop IR. The outputs have no elements yet.
  void kernel(const GraphNode& node, const std::vector<Strided>& inputs,
              const std::vector<Strided>& outputs, bool is_unrolled) const;
  /// The same places, which have memory, for use inside the present block.
  std::vector<Strided> inside(std::vector<Strided> places) const;
  void copy(const Strided& from, const Strided& to, bool is_unrolled) const;
};

/// Whether lowering or Emitter::kernel knows it.
bool can_emit(const Primitive& primitive, Inputs inputs, const Attrs& attrs);

}  // namespace taper::detail::exporting::c

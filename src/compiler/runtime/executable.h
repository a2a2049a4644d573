// The compiler's back end: from a graph with static sizes to something that runs it.
#pragma once

#include "compiler/passes/buffer_assignment.h"
#include "graph/graph.h"

namespace taper::detail {

/// Any number of threads may run it at once.
class Executable : public Object {
 public:
  /// The inputs are plain, have data, and have the graph's input layouts, apart from their offsets.
  /// The outputs have the graph's layouts, with offsets of their own. None shares memory with a
  /// constant. No mode sees the work.
  virtual Values run(Inputs inputs) const = 0;
  /// The program and its memory. Given inputs, it also runs on them and gives each kernel's time.
  virtual std::string explain(const Inputs* inputs = nullptr) const = 0;
  /// About how much memory it holds between runs.
  virtual int64_t held_bytes() const = 0;
};

/// The graph must be static (see is_static). It may have calls and dead nodes.
Ref<Executable> build_executable(const Graph& graph);
/// The kernels of such a graph, for a caller that provides their memory. Sums are not factored.
/// Nothing if a device compiles no regions.
std::optional<passes::ThunkSequence> build_thunks(const Graph& graph);
/// Lets an `explain` that is under way list the steps of a loop's or a branch's body.
void note_running_body(const passes::ThunkSequence& body);

}  // namespace taper::detail

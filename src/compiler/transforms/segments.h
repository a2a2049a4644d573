// A program with several differentiable results, cut into parts that are one node of a tape each.
//
// As one node it would hide what eager's graph shows. A result that others were computed from must
// receive their cotangents, for its hooks and for autograd.grad. Backward through one result must
// leave the saved values of an independent one alone. So a node's owners are the results that it
// reaches without passing another, and a segment holds nodes that have the same owners.
#pragma once

#include "compiler/runtime/graph_program.h"

namespace taper::detail::rules {

/// For each value, whether it would have a history if the marked ones among the inputs had one.
std::vector<bool> differentiable_values(const Graph& graph, const Mask& inputs);
bool has_several_differentiable_results(const Graph& graph, const Mask& inputs);

/// A tracer ends by copying each result that was written in place, to give it memory of its own.
/// This makes the nodes that read such a result read the copy, so that their cotangents pass
/// through it. The layouts that the graph lists may then be out of date.
void read_results_from_their_copies(Graph& graph);

class Segments final : public Object {
 public:
  /// The inputs' sizes are static. `bound` are the values of its last inputs.
  Segments(Graph graph, const Mask& differentiable_inputs, const Ref<Object>& mark, Inputs bound);

  /// Applies each segment in turn. Afterwards `sizes` has those that depend on data.
  Values apply(Inputs inputs, SizeBindings& sizes) const;

 private:
  struct Segment {
    Ref<const GraphProgram> program;
    std::vector<int> inputs, outputs, last_uses;
    /// Whether it runs one primitive at a time: it is tiny, or should be cut and cannot be.
    bool is_replayed = false;
  };

  void cut(Graph graph, const Mask& differentiable_inputs, const Ref<Object>& mark);

  std::vector<Segment> segments_;
  /// By id: the constants and the bound inputs.
  std::vector<Value> known_;
  std::vector<int> inputs_, outputs_;
};

}  // namespace taper::detail::rules

// A program's forward and backward in one graph, and the choice of what passes between the two.
//
// Backward reads some values of forward. Each is either a residual, which forward stores, or is
// rematerialised from residuals. The caller can write to the inputs and the outputs before
// backward, even unseen through NumPy, so nothing is rematerialised from their memory: backward
// reads it only where eager's does.
#pragma once

#include "compiler/transforms/rules.h"
#include "transforms/engine.h"

namespace taper::detail::rules {

/// A function's outputs, made under a tape of their own, and the way back from them.
struct TapedRun {
  TapedRun(const std::function<Values(Inputs)>& function, Values inputs, const Mask& needs);
  TapedRun(const GraphProgram& program, Values inputs, const Mask& needs, SizeBindings& sizes);
  /// One for each input. It is undefined if the outputs with cotangents do not depend on it.
  Values pull(Inputs cotangents) const;

  const Mask& needs;
  Values outputs;
  Mask differentiable;
  Pullback pullback;
};

/// Ids in a joint graph.
struct Residuals {
  std::vector<int> saved;
  /// Values in the caller's memory, of which backward needs a private copy.
  std::vector<int> copied;
};

class JointGraph {
 public:
  /// `cotangents` say which outputs have one, and give their layouts. If there are none, every
  /// differentiable output has one. Only the `wanted` inputs get gradients.
  JointGraph(const GraphProgram& program, Inputs inputs, const Mask& needs, Inputs cotangents,
             const Mask& wanted, SizeBindings& sizes);

  Residuals choose_residuals() const;
  /// For the body of a loop, whose first `varying` inputs differ from step to step. Only what
  /// depends on those is worth keeping for each.
  Residuals choose_step_residuals(std::size_t varying) const;

  /// Fills `derived` with the program that gives the outputs, the other residuals and the copies.
  void make_forward(const Residuals& residuals, Derived& derived);
  /// For a joint graph of the program that make_forward gave. Fills `derived` with the program from
  /// residuals and cotangents to gradients.
  void make_backward(const Derived& forward, Derived& derived) const;

 private:
  std::span<const GraphNode> forward() const { return std::span(graph_.nodes).first(split_); }
  std::span<const GraphNode> backward() const { return std::span(graph_.nodes).subspan(split_); }
  std::span<const int> inputs() const { return std::span(graph_.inputs).first(input_count_); }
  std::span<const int> outputs() const {
    return std::span(graph_.outputs).first(differentiable_.size());
  }
  std::span<const int> gradients() const {
    return std::span(graph_.outputs).subspan(differentiable_.size());
  }

  bool is_forward(const GraphNode& node) const;
  /// The values of forward that eager's backward reads.
  std::vector<bool> read_by_backward() const;
  std::vector<int> needed_among(const std::vector<bool>& saved,
                                const std::vector<int>& copy_of) const;
  std::vector<bool> worth_saving(const std::vector<int>& bases) const;
  /// The nodes of forward that backward runs again, in order. `copy_of` has the id that each reads
  /// in place of another, or -1. Sets `needed` for every value that is read.
  std::vector<GraphNode> rematerialised(const std::vector<bool>& saved,
                                        const std::vector<int>& copy_of,
                                        std::vector<bool>& needed) const;
  /// Adds to `saved` or to the result until nothing is rematerialised from the caller's memory.
  std::vector<int> protect_from_writes(const std::vector<int>& bases,
                                       std::vector<bool>& saved) const;
  ProgramRef part(std::span<const GraphNode> nodes, std::vector<int> given,
                  std::span<const int> outputs) const;

  const GraphProgram& program_;
  const Mask& needs_;
  const std::size_t input_count_;
  Trace trace_;
  Graph& graph_ = trace_.graph;
  /// Where backward begins, among the nodes and among the values.
  std::size_t split_ = 0;
  int first_backward_id_ = 0;
  std::vector<int> cotangent_ids_;
  Mask differentiable_, reached_;
};

}  // namespace taper::detail::rules

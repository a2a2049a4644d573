// Runs a pure graph so that a small update of a large input costs only its own size.
//
// The graph is cut at each such update, which then goes straight into the input's memory. If a
// later part raises, the old elements are put back.
#pragma once

#include "compiler/runtime/graph_program.h"

namespace taper::detail {

class PartialWrites final : public Object {
 public:
  /// An input, and the output with its new elements.
  struct Write {
    int input;
    std::size_t output;
  };

  /// Null unless that pays for some of the inputs. None of them may overlap another input.
  static Ref<const PartialWrites> of(const Graph& graph, std::span<const Write> writes);

  /// As GraphProgram::run. The output for an input that has been updated is that input.
  Values run(Inputs inputs, SizeBindings& sizes) const;

 private:
  class Finder;
  class Run;

  /// A value of the graph that is a view of an input's memory, at some time between its updates.
  struct Resident {
    int input = -1;
    /// Its offset counts from the input's.
    Layout layout = {};
  };
  /// Some pure nodes, and then at most one update.
  struct Part {
    Ref<const GraphProgram> program;
    std::vector<int> inputs, outputs;
    /// The position of the update among the graph's nodes, or their number.
    std::size_t end = 0;
  };

  void cut(const std::vector<bool>& is_relabelling, const std::vector<bool>& is_update);

  Graph graph_;
  /// By id.
  std::vector<Resident> residents_;
  std::vector<Value> constants_;
  std::vector<std::size_t> last_uses_;
  std::vector<Part> parts_;
};

}  // namespace taper::detail

// A body that is ready to run many times without allocating.
//
// A run has a table of places: where each input, each output and the working memory are. Between
// steps the loop only moves those.
#pragma once

#include "compiler/passes/buffer_assignment.h"
#include "control/control.h"

namespace taper::detail::control {

class CompiledBody final : public Object {
 public:
  /// For inputs with these layouts, of which the first `carried` are a loop's state and those from
  /// `varying` on are the same at each step. Bodies with one structure share it.
  static Ref<const CompiledBody> find(const Body& body, Inputs inputs, std::size_t carried,
                                      std::size_t varying);

  CompiledBody(const Body& body, Inputs inputs, std::size_t carried, std::size_t varying);

  /// Whether a step leaves this part of the state where it is, and so needs no output for it.
  bool is_in_place(std::size_t part) const { return in_place_[part]; }

  class Run {
   public:
    /// The outputs are contiguous. Those that are in place are undefined.
    Run(const CompiledBody& body, Inputs inputs, Inputs outputs);

    Place& input(std::size_t i) { return places_[body_.input_places_[i]]; }
    Place& output(std::size_t i) { return places_[body_.output_places_[i]]; }
    void step();

   private:
    void run_unfused();
    Value input_value(std::size_t i);
    Value output_value(std::size_t i);

    const CompiledBody& body_;
    SmallVector<Place, 16> places_;
    SmallVector<Ref<Storage>, 4> owned_;
  };

 private:
  // A scatter or an update of a slice, which changes a part of the state once the step has read it.
  struct Update {
    GraphNode node;
    std::size_t part;
    Layout base;
    /// Its other operands, as outputs of the step.
    std::vector<std::size_t> operands;
  };

  void split_updates(Graph& graph, std::size_t part);
  void assign_places(const Graph& graph);

  Mask in_place_;
  std::vector<Update> updates_;
  Ref<Executable> prelude_;
  std::size_t varying_;
  /// The step. Its inputs end with the prelude's results, and its outputs with the updates'
  /// operands.
  Ref<GraphProgram> program_;
  SizeBindings sizes_;
  /// Empty if the step has sizes that depend on data. The program then runs it.
  std::optional<passes::ThunkSequence> thunks_;
  std::vector<Layout> input_layouts_, output_layouts_;
  std::vector<int> input_places_, output_places_;
  /// For each output of the program, which of the step's it is.
  std::vector<std::size_t> outputs_;
  int place_count_ = 0;
};

/// Both are plain, and have data and one type. Nothing sees the work.
void copy_elements(const Value& source, const Value& target);
/// Uninitialised and contiguous.
Value allocate(const Type& type);

}  // namespace taper::detail::control

#include "compiler/executable.h"

#include "core/thread_state.h"
#include "primitives/layout.h"

namespace taper::detail {
namespace {

class Replay final : public Executable {
 public:
  explicit Replay(const Graph& graph) : graph_(inline_calls(graph)) { remove_dead_nodes(graph_); }

  Values run(Inputs inputs) const override {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    Values outputs = replay(graph_, inputs);
    for (Value& output : outputs) {
      for (const Graph::Constant& constant : graph_.constants) {
        if (output.storage() == constant.value.storage()) output = prim::copy(output);
      }
    }
    return outputs;
  }

  std::string explain(const Inputs*) const override { return to_string(graph_); }

 private:
  Graph graph_;
};

}  // namespace

Ref<Executable> build_executable(const Graph& graph) { return make_ref<Replay>(graph); }

}  // namespace taper::detail

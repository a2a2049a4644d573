#include "compiler/deferred/salvage.h"

#include <algorithm>

#include "primitives/check.h"
#include "primitives/layout.h"

namespace taper::detail {
namespace {

class Salvager {
 public:
  Salvager(const Graph& graph, Inputs inputs, const Overwritten& overwritten, SizeBindings& sizes)
      : graph_(graph),
        overwritten_(overwritten),
        constants_(constants_by_id(graph)),
        last_uses_(last_uses(graph)),
        values_(constants_),
        causes_(graph.values.size()),
        sizes_(sizes) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].has_data()) {
        values_[graph.inputs[i]] = inputs[i];
      } else {
        auto* cause = static_cast<Failure*>(inputs[i].storage()->annotation.get());
        causes_[graph.inputs[i]] = Ref<Failure>::share(cause);
      }
    }
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      for (const int id : graph.nodes[i].outputs) {
        const auto write = overwritten.find(id);
        if (write != overwritten.end())
          last_uses_[write->second] = std::max(last_uses_[write->second], i);
      }
    }
  }

  Salvage run() {
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) step(i);
    for (const int id : graph_.outputs)
      result_.outputs.push_back(causes_[id] ? Value() : values_[id]);
    result_.causes = std::move(causes_);
    return std::move(result_);
  }

 private:
  void step(std::size_t position) {
    const GraphNode& node = graph_.nodes[position];
    Ref<Failure> cause = cause_of(node);
    if (!cause) cause = try_node(position);
    if (cause) lose(node, cause);
    for (const int id : node.inputs) {
      if (last_uses_[id] == position) values_[id] = Value();
    }
  }

  Ref<Failure> try_node(std::size_t position) {
    const GraphNode& node = graph_.nodes[position];
    std::vector<int> ids;
    const Graph alone = subgraph(graph_.values, constants_, {&node, 1}, ids, node.outputs);
    Values operands;
    for (const int id : ids) operands.push_back(values_[id]);
    try {
      const Values results = replay(alone, operands, sizes_);
      for (std::size_t i = 0; i < results.size(); ++i) values_[node.outputs[i]] = results[i];
      return nullptr;
    } catch (const Error&) {
      auto failure = make_ref<Failure>(std::current_exception());
      result_.failures.push_back(failure);
      failure->is_urgent = node.primitive == &prim::kCheck;
      if (is_size_check(node)) {
        unsound_symbols_.emplace_back(symbols_in(node), failure);
      } else if (node.primitive == &prim::kCheck) {
        lose_operator_around(position, failure);
      }
      return failure;
    }
  }

  // The ids of the symbols in its attributes and in the shapes of its values, in order.
  Ints symbols_in(const GraphNode& node) const {
    std::vector<Size> symbols;
    collect_symbols(node.attrs, symbols);
    for (const ValueIds* ids : {&node.inputs, &node.outputs}) {
      for (const int id : *ids) {
        for (const Size& size : graph_.values[id].shape) collect_symbols(size, symbols);
      }
    }
    Ints ids;
    for (const Size& symbol : symbols) ids.push_back(symbol_id(symbol));
    std::sort(ids.begin(), ids.end());
    return ids;
  }

  Ref<Failure> cause_of(const GraphNode& node) const {
    for (const ValueIds* ids : {&node.inputs, &node.outputs}) {
      for (const int id : *ids) {
        if (causes_[id]) return causes_[id];
      }
    }
    const Ints symbols = symbols_in(node);
    for (const auto& [together, cause] : unsound_symbols_) {
      if (std::includes(symbols.begin(), symbols.end(), together.begin(), together.end()))
        return cause;
    }
    return nullptr;
  }

  void lose(const GraphNode& node, const Ref<Failure>& cause) {
    if (is_bind_size(node))
      unsound_symbols_.emplace_back(Ints{symbol_id(graph_.values[node.outputs[0]].shape[0])},
                                    cause);
    for (const int id : node.outputs) {
      causes_[id] = cause;
      const auto write = overwritten_.find(id);
      if (write == overwritten_.end() || !values_[write->second] || causes_[write->second])
        continue;
      values_[id] = prim::copy(values_[write->second]);
      causes_[id] = nullptr;
      cause->is_urgent = true;
    }
  }

  // No node reads a check. Its operator's results are among the neighbours that have the same
  // origin and are joined to it by values.
  void lose_operator_around(std::size_t position, const Ref<Failure>& cause) {
    const std::vector<GraphNode>& nodes = graph_.nodes;
    const auto is_neighbour = [&](std::size_t i) {
      return nodes[i].origin == nodes[position].origin || is_size_check(nodes[i]);
    };
    std::size_t first = position;
    while (first > 0 && is_neighbour(first - 1)) --first;
    std::unordered_map<int, std::vector<std::size_t>> touching;
    for (std::size_t i = first; i < nodes.size() && is_neighbour(i); ++i) {
      for (const int id : nodes[i].inputs) {
        if (!constants_[id]) touching[id].push_back(i);
      }
      for (const int id : nodes[i].outputs) touching[id].push_back(i);
    }
    std::vector<std::size_t> reached{position};
    const auto follow = [&](int id) {
      if (const auto users = touching.extract(id))
        reached.insert(reached.end(), users.mapped().begin(), users.mapped().end());
    };
    while (!reached.empty()) {
      const std::size_t i = reached.back();
      reached.pop_back();
      for (const int id : nodes[i].inputs) follow(id);
      for (const int id : nodes[i].outputs) {
        follow(id);
        if (i > position || !overwritten_.contains(id)) causes_[id] = cause;
      }
    }
  }

  const Graph& graph_;
  const Overwritten& overwritten_;
  const std::vector<Value> constants_;
  std::vector<std::size_t> last_uses_;
  /// By id.
  std::vector<Value> values_;
  std::vector<Ref<Failure>> causes_;
  /// A later node is lost if it has all the symbols of one of these: those of a check that failed,
  /// or one that could not be computed.
  std::vector<std::pair<Ints, Ref<Failure>>> unsound_symbols_;
  SizeBindings& sizes_;
  Salvage result_;
};

}  // namespace

Salvage salvage(const Graph& graph, Inputs inputs, const Overwritten& overwritten,
                SizeBindings& sizes) {
  return Salvager(graph, inputs, overwritten, sizes).run();
}

}  // namespace taper::detail

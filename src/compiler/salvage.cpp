#include "compiler/salvage.h"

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
        known_sizes_(sizes),
        sizes_(sizes) {
    for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs[i]] = inputs[i];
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
    for (const int id : graph_.outputs) {
      const Ref<Failure> cause = causes_[id] ? causes_[id] : cause_of(graph_.values[id].shape);
      result_.outputs.push_back(cause ? Value() : values_[id]);
      result_.causes.push_back(cause);
    }
    SizeBindings sound = known_sizes_;
    for (const GraphNode& node : graph_.nodes) {
      if (!is_bind_size(node)) continue;
      const Size& symbol = graph_.values[node.outputs[0]].shape[0];
      if (!cause_of({symbol})) sound.bind(symbol, sizes_.substitute(symbol));
    }
    sizes_ = std::move(sound);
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
        // From the check on, the program took the two sizes for one.
        lose_symbols(node.attrs.sizes, failure);
      } else if (node.primitive == &prim::kCheck) {
        lose_operator_around(position, failure);
      }
      return failure;
    }
  }

  Ref<Failure> cause_of(const Shape& sizes) const {
    std::vector<Size> symbols;
    for (const Size& size : sizes) collect_symbols(size, symbols);
    for (const Size& symbol : symbols) {
      const auto lost = lost_symbols_.find(symbol_id(symbol));
      if (lost != lost_symbols_.end()) return lost->second;
    }
    return nullptr;
  }

  Ref<Failure> cause_of(const GraphNode& node) const {
    for (const int id : node.inputs) {
      if (causes_[id]) return causes_[id];
      if (Ref<Failure> cause = cause_of(graph_.values[id].shape)) return cause;
    }
    for (const int id : node.outputs) {
      if (causes_[id]) return causes_[id];
    }
    return cause_of(node.attrs.sizes);
  }

  void lose(const GraphNode& node, const Ref<Failure>& cause) {
    if (is_bind_size(node)) lose_symbols(graph_.values[node.outputs[0]].shape, cause);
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

  void lose_symbols(const Shape& sizes, const Ref<Failure>& cause) {
    std::vector<Size> symbols;
    for (const Size& size : sizes) collect_symbols(size, symbols);
    for (const Size& symbol : symbols) {
      if (!known_sizes_.covers(symbol)) lost_symbols_.emplace(symbol_id(symbol), cause);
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
  std::unordered_map<int64_t, Ref<Failure>> lost_symbols_;
  /// Those of earlier graphs.
  const SizeBindings known_sizes_;
  SizeBindings& sizes_;
  Salvage result_;
};

}  // namespace

Salvage salvage(const Graph& graph, Inputs inputs, const Overwritten& overwritten,
                SizeBindings& sizes) {
  return Salvager(graph, inputs, overwritten, sizes).run();
}

}  // namespace taper::detail

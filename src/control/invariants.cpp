// Loop-invariant code motion:
//
//   for t: h = tanh(exp(w) * h + x[t])   =>   e = exp(w); for t: h = tanh(e * h + x[t])
//
// Views and constants stay in the body too, where they cost nothing and the passes can see them.
#include <algorithm>

#include "control/control.h"

namespace taper::detail::control {

Graph hoist_invariants(Graph& body, std::size_t first) {
  std::vector<int> inputs(body.inputs.begin() + static_cast<std::ptrdiff_t>(first),
                          body.inputs.end());
  const std::vector<bool> varies = varying_values(body, first);
  const std::vector<bool> is_computed = varying_values(body, body.inputs.size());
  // A size that depends on data cannot pass from one graph to another.
  const bool may_move = !any_node(body, is_bind_size);
  const std::vector<Value> constants = constants_by_id(body);
  std::vector<GraphNode> before, kept;
  std::vector<int> results;
  for (GraphNode& node : body.nodes) {
    const bool is_invariant = may_move && !node.outputs.empty() && !varies[node.outputs[0]];
    if (is_invariant) before.push_back(node);
    if (is_invariant && is_computed[node.outputs[0]] && !is_view(body, node)) {
      results.insert(results.end(), node.outputs.begin(), node.outputs.end());
    } else {
      kept.push_back(std::move(node));
    }
  }
  body.nodes = std::move(kept);
  remove_dead_nodes(body);
  std::vector<bool> is_read(body.values.size());
  for (const int id : body.outputs) is_read[id] = true;
  for (const GraphNode& node : body.nodes) {
    for (const int id : node.inputs) is_read[id] = true;
  }
  std::erase_if(results, [&](int id) { return !is_read[id]; });
  body.inputs.insert(body.inputs.end(), results.begin(), results.end());
  Graph prelude = subgraph(body.values, constants, before, inputs, results);
  remove_dead_nodes(prelude);
  return prelude;
}

}  // namespace taper::detail::control

#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

bool any_symbolic(const Shape& sizes) {
  return std::any_of(sizes.begin(), sizes.end(), [](const Size& s) { return s.is_symbolic(); });
}

// Copies `from` into `to`, given the ids there of its inputs. Returns the ids of its outputs.
std::vector<int> splice(const Graph& from, std::span<const int> inputs,
                        bool (*keep)(const GraphNode&), Graph& to) {
  std::vector<int> ids(from.values.size(), -1);
  for (std::size_t i = 0; i < inputs.size(); ++i) ids[from.inputs[i]] = inputs[i];
  for (const Graph::Constant& constant : from.constants) {
    ids[constant.id] = to.add_constant(constant.value);
  }
  for (const GraphNode& node : from.nodes) {
    ValueIds operands;
    for (const int id : node.inputs) operands.push_back(ids[id]);
    if (node.call_body() && !(keep && keep(node))) {
      const std::vector<int> results = splice(*node.call_body(), operands, keep, to);
      for (std::size_t i = 0; i < results.size(); ++i) ids[node.outputs[i]] = results[i];
      continue;
    }
    GraphNode copy = node;
    copy.inputs = std::move(operands);
    copy.outputs.clear();
    if (node.call_body())
      copy.bodies[0] = std::make_shared<Graph>(inline_calls(*node.call_body(), keep));
    for (const int id : node.outputs)
      copy.outputs.push_back(ids[id] = to.add_value(from.values[id]));
    to.nodes.push_back(std::move(copy));
  }
  std::vector<int> outputs;
  for (const int id : from.outputs) outputs.push_back(ids[id]);
  return outputs;
}

}  // namespace

const Graph* GraphNode::call_body() const {
  return primitive == &kCall && !bodies.empty() ? bodies[0].get() : nullptr;
}

int Graph::add_value(Layout layout) {
  values.push_back(std::move(layout));
  return static_cast<int>(values.size()) - 1;
}

int Graph::add_input(Layout layout) {
  inputs.push_back(add_value(std::move(layout)));
  return inputs.back();
}

int Graph::add_constant(Value value) {
  const int id = add_value(value.layout());
  constants.push_back({id, std::move(value)});
  return id;
}

bool is_symbolic(const Layout& layout) {
  return any_symbolic(layout.shape) || any_symbolic(layout.strides) || layout.offset.is_symbolic();
}

Layout substitute(const Layout& layout, const SizeBindings& sizes) {
  return {{sizes.substitute(layout.shape), layout.dtype, layout.device},
          sizes.substitute(layout.strides),
          sizes.substitute(layout.offset)};
}

bool is_size_check(const GraphNode& node) {
  return node.primitive == &prim::kCheck && node.inputs.empty();
}

bool is_bind_size(const GraphNode& node) { return node.primitive == &prim::kBindSize; }

bool is_view(const Graph& graph, const GraphNode& node) {
  if (!node.primitive->may_be_view()) return false;
  const Layout& input = graph.values[node.inputs[0]];
  return is_symbolic(input) || node.attrs.is_symbolic() ||
         node.primitive->is_view_of(input, node.attrs);
}

bool any_node(const Graph& graph, bool (*test)(const GraphNode&)) {
  return std::ranges::any_of(graph.nodes,
                             [&](const GraphNode& node) { return any_node(node, test); });
}

bool any_node(const GraphNode& node, bool (*test)(const GraphNode&)) {
  return test(node) || (node.call_body() && any_node(*node.call_body(), test));
}

bool has_effect(const GraphNode& node) {
  return node.primitive->has_effect() || std::ranges::any_of(node.bodies, [](const auto& body) {
           return std::ranges::any_of(body->nodes, has_effect);
         });
}

bool can_fail(const Graph& graph, const GraphNode& node) {
  const DType first = node.inputs.empty() ? bool_ : graph.values[node.inputs[0]].dtype;
  if (node.primitive->can_fail(first)) return true;
  // Indices that a fused operator works out for itself, as a resampling does, are in range.
  const auto is_integer = [&](int id) { return !is_inexact(graph.values[id].dtype); };
  const bool has_own_indices = node.call_body() && node.attrs.as<Callable>().kernel() &&
                               std::none_of(node.inputs.begin(), node.inputs.end(), is_integer);
  return std::ranges::any_of(node.bodies, [&](const auto& body) {
    return std::ranges::any_of(body->nodes, [&](const GraphNode& inner) {
      return can_fail(*body, inner) && (!has_own_indices || has_effect(inner));
    });
  });
}

bool is_static(const Graph& graph) {
  const auto has_symbols = [&](int id) { return is_symbolic(graph.values[id]); };
  const auto is_fixed = [](const GraphNode& node) {
    return !is_bind_size(node) && !is_size_check(node) && !node.attrs.is_symbolic() &&
           (!node.call_body() || is_static(*node.call_body()));
  };
  return std::ranges::none_of(graph.inputs, has_symbols) &&
         std::ranges::all_of(graph.nodes, is_fixed);
}

Graph inline_calls(const Graph& graph, bool (*keep)(const GraphNode&)) {
  Graph result;
  result.values.reserve(graph.values.size());
  result.nodes.reserve(graph.nodes.size());
  for (const int id : graph.inputs) result.add_input(graph.values[id]);
  result.outputs = splice(graph, result.inputs, keep, result);
  return result;
}

Graph subgraph(const std::vector<Layout>& values, const std::vector<Value>& constants,
               std::span<const GraphNode> nodes, std::vector<int>& inputs,
               std::span<const int> outputs) {
  Graph result;
  std::unordered_map<int, int> ids;
  for (const int id : inputs) ids.try_emplace(id, result.add_input(values[id]));
  const auto renumber = [&](int id) {
    const auto [entry, is_new] = ids.try_emplace(id, 0);
    if (is_new && constants[id]) {
      entry->second = result.add_constant(constants[id]);
    } else if (is_new) {
      entry->second = result.add_input(values[id]);
      inputs.push_back(id);
    }
    return entry->second;
  };
  result.nodes.assign(nodes.begin(), nodes.end());
  for (GraphNode& node : result.nodes) {
    for (int& id : node.inputs) id = renumber(id);
    for (int& id : node.outputs) id = ids[id] = result.add_value(values[id]);
  }
  for (const int id : outputs) result.outputs.push_back(renumber(id));
  return result;
}

std::vector<Value> constants_by_id(const Graph& graph) {
  std::vector<Value> constants(graph.values.size());
  for (const Graph::Constant& constant : graph.constants) constants[constant.id] = constant.value;
  return constants;
}

std::vector<std::size_t> last_uses(const Graph& graph) {
  std::vector<std::size_t> last(graph.values.size(), 0);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int id : graph.nodes[i].outputs) last[id] = i;
    for (const int id : graph.nodes[i].inputs) last[id] = i;
  }
  for (const int id : graph.outputs) last[id] = graph.nodes.size();
  return last;
}

std::vector<bool> differentiable_uses(const Graph& graph) {
  std::vector<bool> is_used(graph.values.size());
  for (const GraphNode& node : graph.nodes) {
    if (node.primitive == &prim::kStopGradient) continue;
    for (const int id : node.inputs) is_used[id] = true;
  }
  return is_used;
}

std::vector<bool> varying_values(const Graph& graph, std::size_t count) {
  std::vector<bool> varies(graph.values.size());
  for (const int id : std::span(graph.inputs).first(count)) varies[id] = true;
  for (const GraphNode& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](int id) { return varies[id]; })) continue;
    for (const int id : node.outputs) varies[id] = true;
  }
  return varies;
}

std::vector<int> used_from(std::size_t position, std::span<const GraphNode> nodes,
                           const std::vector<std::size_t>& last_uses) {
  std::vector<int> used;
  for (const GraphNode& node : nodes) {
    for (const int id : node.outputs) {
      if (last_uses[id] >= position) used.push_back(id);
    }
  }
  return used;
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const int id : graph.outputs) needed[id] = true;
  const auto is_needed = [&](int id) { return static_cast<bool>(needed[id]); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::any_of(node->outputs.begin(), node->outputs.end(), is_needed) || has_effect(*node) ||
        can_fail(graph, *node)) {
      for (const int id : node->inputs) needed[id] = true;
    } else {
      node->primitive = nullptr;
    }
  }
  std::erase_if(graph.nodes, [](const GraphNode& node) { return !node.primitive; });
  std::erase_if(graph.constants, [&](const Graph::Constant& each) { return !needed[each.id]; });
}

}  // namespace taper::detail

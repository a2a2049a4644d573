#include "graph/graph.h"
#include "primitives/check.h"
#include "primitives/index.h"

namespace taper::detail {
namespace {

void bind_if_symbol(const Size& listed, const Size& real, SizeBindings& sizes) {
  const int64_t id = symbol_id(listed);
  if (id >= 0 && !sizes.find(id)) sizes.bind(listed, real);
}

void check_sizes(const GraphNode& node, const SizeBindings& sizes) {
  const auto& message = node.attrs.payload_as<prim::CheckMessage>();
  const Size left = sizes.substitute(node.attrs.sizes[0]);
  const Size right = sizes.substitute(node.attrs.sizes[1]);
  if (node.attrs.option == SizeCondition::kAtMost) {
    if (require_at_most(left, right, message.op)) return;
    message.raise(text(left, " is more than ", right));
  }
  if (require_equal(left, right, message.op)) return;
  const char* hint = left.is(1) || right.is(1)
                         ? ". A size that depends on data does not broadcast, even when it is 1"
                         : "";
  message.raise(text(left, " and ", right, hint));
}

// For each value, the last node that reads it. Outputs are read after all nodes.
std::vector<std::size_t> last_uses(const Graph& graph) {
  std::vector<std::size_t> last(graph.values.size(), 0);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int id : graph.nodes[i].outputs) last[id] = i;
    for (const int id : graph.nodes[i].inputs) last[id] = i;
  }
  for (const int id : graph.outputs) last[id] = graph.nodes.size();
  return last;
}

Values replay_node(const GraphNode& node, Inputs operands, SizeBindings& sizes) {
  if (node.body) return replay(*node.body, operands, sizes);
  const Donation donation(node.primitive->updates_first_input() ? operands[0] : literal(0, bool_));
  if (sizes.empty()) return bind(*node.primitive, operands, node.attrs);
  Attrs attrs = node.attrs;
  attrs.sizes = sizes.substitute(attrs.sizes);
  return bind(*node.primitive, operands, attrs);
}

}  // namespace

void bind_input_sizes(const Layout& listed, const Layout& real, SizeBindings& sizes) {
  for (std::size_t axis = 0; axis < listed.shape.size(); ++axis) {
    bind_if_symbol(listed.shape[axis], real.shape[axis], sizes);
  }
  for (std::size_t axis = 0; axis < listed.shape.size(); ++axis) {
    bind_if_symbol(listed.strides[axis], real.strides[axis], sizes);
  }
}

Values replay(const Graph& graph, Inputs inputs, SizeBindings& sizes) {
  std::vector<Value> values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    values[graph.inputs[i]] = inputs[i];
    bind_input_sizes(graph.values[graph.inputs[i]], inputs[i].layout(), sizes);
  }
  for (const Graph::Constant& constant : graph.constants) values[constant.id] = constant.value;
  const std::vector<std::size_t> last = last_uses(graph);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const GraphNode& node = graph.nodes[i];
    if (is_size_check(node)) {
      check_sizes(node, sizes);
      continue;
    }
    Values operands;
    for (const int id : node.inputs) operands.push_back(values[id]);
    for (const int id : node.inputs) {
      if (last[id] == i) values[id] = Value();
    }
    Values results = replay_node(node, operands, sizes);
    if (node.primitive == &prim::kBindSize) {
      sizes.bind(graph.values[node.outputs[0]].shape[0], results[0].size(0));
    }
    for (std::size_t j = 0; j < node.outputs.size(); ++j) {
      if (last[node.outputs[j]] > i) values[node.outputs[j]] = std::move(results[j]);
    }
  }
  Values outputs;
  for (const int id : graph.outputs) outputs.push_back(values[id]);
  return outputs;
}

Values replay(const Graph& graph, Inputs inputs) {
  SizeBindings sizes;
  return replay(graph, inputs, sizes);
}

Graph specialize(const Graph& graph, const std::vector<Layout>& inputs, SizeBindings sizes) {
  Graph result{graph.values, graph.inputs, graph.constants, {}, graph.outputs};
  std::vector<Value> values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bind_input_sizes(graph.values[graph.inputs[i]], inputs[i], sizes);
    values[graph.inputs[i]] = dataless_value(inputs[i]);
  }
  for (const Graph::Constant& constant : graph.constants) values[constant.id] = constant.value;
  for (GraphNode node : graph.nodes) {
    if (is_size_check(node)) {
      check_sizes(node, sizes);
      continue;
    }
    node.attrs.sizes = sizes.substitute(node.attrs.sizes);
    Values operands;
    for (const int id : node.inputs) operands.push_back(values[id]);
    Values results;
    if (node.body) {
      std::vector<Layout> layouts;
      for (const Value& operand : operands) layouts.push_back(operand.layout());
      node.body = std::make_shared<Graph>(specialize(*node.body, layouts, sizes));
      for (const int id : node.body->outputs) {
        results.push_back(dataless_value(node.body->values[id]));
      }
    } else {
      results = execute_without_data(*node.primitive, operands, node.attrs);
    }
    for (std::size_t j = 0; j < node.outputs.size(); ++j) values[node.outputs[j]] = results[j];
    result.nodes.push_back(std::move(node));
  }
  for (std::size_t id = 0; id < values.size(); ++id) {
    result.values[id] = values[id] ? values[id].layout() : Layout();
  }
  return result;
}

}  // namespace taper::detail

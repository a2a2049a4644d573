#include <algorithm>

#include "autograd/function.h"
#include "core/operator_name.h"
#include "core/thread_state.h"
#include "graph/graph.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "transforms/batch.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

void bind_if_symbol(const Size& listed, const Size& real, SizeBindings& sizes) {
  const int64_t id = symbol_id(listed);
  if (id >= 0 && !sizes.find(id)) sizes.bind(listed, real);
}

void check_sizes(const GraphNode& node, const SizeBindings& sizes) {
  const auto& message = node.attrs.as<prim::CheckAttrs>();
  const SizeCondition& condition = message.condition.value();
  const Size left = sizes.substitute(condition.left);
  const Size right = sizes.substitute(condition.right);
  if (condition.kind == SizeCondition::kNotEqual) {
    if (left != right) return;
    message.raise(text("both are ", left));
  }
  if (condition.kind == SizeCondition::kAtMost) {
    if (require_at_most(left, right, message.op)) return;
    message.raise(text(left, " is more than ", right));
  }
  if (require_equal(left, right, message.op)) return;
  message.raise(text(left, " and ", right));
}

// The rules of a call matter only to a transform or a mode. They need its own body to run again,
// because they may use what that saves.
Values replay_call(const GraphNode& node, Inputs operands, SizeBindings& sizes) {
  const auto& callable = node.attrs.as<Callable>();
  const Inputs arguments = operands.first(operands.size() - node.captured);
  const auto is_plain = [](const Value& value) { return value.is_plain(); };
  const bool is_watched =
      thread_state().mode || !std::all_of(arguments.begin(), arguments.end(), is_plain);
  const bool has_kernel = callable.kernel() && node.captured == 0 && node.leaked == 0;
  if (!has_kernel && !(is_watched && callable.has_derivative())) {
    return replay(*node.call_body(), operands, sizes);
  }
  Values results;
  {
    const ScopedValue ambient(thread_state().ambient_sizes, &sizes);
    results = call(callable.renewed(), arguments);
  }
  if (node.leaked > 0 || any_node(*node.call_body(), is_bind_size)) {
    Values detached;
    for (const Value& operand : operands) {
      detached.push_back(operand.is_plain() ? operand : prim::stop_gradient(operand));
    }
    // A Function that is told of more gradients may save more than it did in the trace.
    results.resize(node.outputs.size() - node.leaked);
    results.append(replay(*node.call_body(), detached, sizes).sub(results.size()));
  }
  return results;
}

Values replay_primitive(const Primitive& primitive, Inputs operands, const Attrs& attrs) {
  if (&primitive == &prim::kNextKeys) return {draw_again(attrs)};
  if (&primitive == &prim::kBitcast)
    return {prim::bitcast(operands[0], attrs.as<prim::DTypeAttrs>().dtype)};
  if (!primitive.updates_first_input()) return bind(primitive, operands, attrs);
  const Donation donation(operands[0]);
  return bind(primitive, operands, attrs);
}

Values replay_node(const GraphNode& node, Inputs operands, SizeBindings& sizes) {
  int64_t& floor = thread_state().recording_floor;
  const ScopedValue recording(floor, node.no_grad ? kNoLevel : floor);
  const ScopedValue naming(thread_state().operator_name, node.origin);
  if (node.call_body()) return replay_call(node, operands, sizes);
  try {
    return replay_primitive(*node.primitive, operands, sizes.substitute(node.attrs));
  } catch (const Error& error) {
    // It may come from a thread of the pool, which does not know the operator.
    if (error.op() != node.primitive->name()) throw;
    raise_again(error);
  }
}

}  // namespace

Value draw_again(const Attrs& attrs, std::size_t axis) {
  if (!thread_state().transform) return bind_one(prim::kNextKeys, {}, attrs);
  const auto& [shape, generator] = attrs.as<prim::KeyAttrs>();
  if (axis == shape.size()) return draw_keys(generator, Device(), "random");
  const BatchScope scope(shape[axis], Randomness::kDifferent);
  return scope.output(draw_again(attrs, axis + 1));
}

void bind_input_sizes(const Layout& listed, const Layout& real, SizeBindings& sizes) {
  for (std::size_t axis = 0; axis < listed.shape.size(); ++axis) {
    bind_if_symbol(listed.shape[axis], real.shape[axis], sizes);
  }
  for (std::size_t axis = 0; axis < listed.shape.size(); ++axis) {
    bind_if_symbol(listed.strides[axis], real.strides[axis], sizes);
  }
}

Values replay(const Graph& graph, Inputs inputs, SizeBindings& sizes) {
  std::vector<Value> values = constants_by_id(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    values[graph.inputs[i]] = inputs[i];
    bind_input_sizes(graph.values[graph.inputs[i]], inputs[i].layout(), sizes);
  }
  const std::vector<std::size_t> last = last_uses(graph);
  std::vector<bool> is_used;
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
      if (node.call_body() && !results[j].is_plain() && j + node.leaked < node.outputs.size()) {
        if (is_used.empty()) is_used = differentiable_uses(graph);
        if (is_used[node.outputs[j]])
          refuse_unknown_tangent(node.attrs.as<Callable>(), j, results[j]);
      }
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
  std::vector<Value> values = constants_by_id(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bind_input_sizes(graph.values[graph.inputs[i]], inputs[i], sizes);
    values[graph.inputs[i]] = dataless_value(inputs[i]);
  }
  for (GraphNode node : graph.nodes) {
    if (is_size_check(node)) {
      check_sizes(node, sizes);
      continue;
    }
    node.attrs = sizes.substitute(node.attrs);
    Values operands;
    for (const int id : node.inputs) operands.push_back(values[id]);
    Values results;
    if (node.call_body()) {
      std::vector<Layout> layouts;
      for (const Value& operand : operands) layouts.push_back(operand.layout());
      node.bodies[0] = std::make_shared<Graph>(specialize(*node.call_body(), layouts, sizes));
      for (const int id : node.call_body()->outputs) {
        results.push_back(dataless_value(node.call_body()->values[id]));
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

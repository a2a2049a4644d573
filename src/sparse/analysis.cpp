#include "sparse/analysis.h"

#include <algorithm>
#include <cstring>

#include "control/control.h"
#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail {
namespace {

using control::ControlAttrs;

// The operand of a loop or a branch that is this input of its bodies.
int operand_of(const GraphNode& node, std::size_t input) {
  return node.inputs[input + (node.primitive == &control::kCond)];
}

void encode_attrs(const GraphNode& node, const SizeBindings& sizes, std::vector<Size>& symbols,
                  CacheKey& key) {
  if (!node.primitive->higher_order()) return sizes.substitute(node.attrs).encode(symbols, key);
  ControlAttrs control = node.attrs.as<ControlAttrs>();
  control.bodies.clear();
  sizes.substitute(Attrs(std::move(control))).encode(symbols, key);
}

}  // namespace

Analysis::Analysis(const Graph& source, const Origins& inputs) : graph(inline_calls(source)) {
  remove_dead_nodes(graph);
  origins.resize(graph.values.size(), Origin::kFixed);
  is_needed.resize(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) origins[graph.inputs[i]] = inputs[i];
  for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
    const GraphNode& node = graph.nodes[position];
    const Primitive& primitive = *node.primitive;
    const bool is_opaque = (primitive.has_effect() && !is_bind_size(node)) ||
                           primitive.higher_order() || &primitive == &prim::kEmpty;
    Origin origin = is_opaque ? Origin::kUnknown : Origin::kFixed;
    for (const int id : node.inputs) origin = std::max(origin, origins[id]);
    for (const int id : node.outputs) origins[id] = origin;
    if (&primitive == &control::kScan || (origin == Origin::kTangent && primitive.higher_order()))
      analyse_bodies(position);
  }
}

// Only a scan is followed step by step, and so only its results can be known. Those include the
// indices that reverse mode keeps.
void Analysis::analyse_bodies(std::size_t position) {
  const GraphNode& node = graph.nodes[position];
  const auto& control = node.attrs.as<ControlAttrs>();
  const bool is_scan = node.primitive == &control::kScan;
  for (const int id : node.outputs)
    origins[id] = is_scan && !control.counted ? Origin::kFixed : Origin::kUnknown;
  for (const control::Body& body : control.bodies) {
    Origins inputs, before;
    for (std::size_t i = 0; i < body.graph().inputs.size(); ++i)
      inputs.push_back(origins[operand_of(node, i)]);
    for (int64_t i = 0; i < control.carried && !is_scan; ++i)
      inputs[i] = std::max(inputs[i], Origin::kUnknown);
    Analysis& inner = bodies[position].emplace_back(body.graph(), inputs);
    const auto origin_of = [&](std::size_t i) { return inner.origins[inner.graph.outputs[i]]; };
    while (true) {
      before = inputs;
      for (int64_t i = 0; i < control.carried; ++i) inputs[i] = std::max(inputs[i], origin_of(i));
      if (inputs == before) break;
      inner = Analysis(body.graph(), inputs);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const Origin own = std::cmp_less(i, control.carried) ? inputs[i] : origin_of(i);
      origins[node.outputs[i]] = std::max(origins[node.outputs[i]], own);
    }
  }
}

bool Analysis::matters(const GraphNode& node) const {
  return has_tangent(node) ||
         std::ranges::any_of(node.outputs, [&](int id) { return is_needed[id]; });
}

bool Analysis::has_tangent(const GraphNode& node) const {
  return std::ranges::any_of(node.outputs, [&](int id) { return origins[id] == Origin::kTangent; });
}

void Analysis::consult(const GraphNode& node) {
  const auto need = [&](int id, Origin most) {
    is_needed[id] = is_needed[id] || origins[id] <= most;
  };
  if (const auto first = node.primitive->first_index()) {
    for (std::size_t i = *first; i < node.inputs.size(); ++i) need(node.inputs[i], Origin::kGiven);
  }
  const std::optional<Op> op = prim::op_of(*node.primitive);
  if (op == Op::kWhere) need(node.inputs[0], Origin::kFixed);
  if (op != Op::kMul && node.primitive != &prim::kContract) return;
  // A plain number is a coefficient, and may well change.
  for (const int id : node.inputs) {
    if (!graph.values[id].shape.empty()) need(id, Origin::kFixed);
  }
}

void Analysis::find_needed_in_bodies(std::size_t position) {
  const GraphNode& node = graph.nodes[position];
  for (Analysis& body : bodies[position]) {
    const int64_t carried = node.attrs.as<ControlAttrs>().carried;
    std::vector<bool> outputs, before;
    for (const int id : node.outputs) outputs.push_back(is_needed[id]);
    do {
      before = outputs;
      body.find_needed(outputs);
      for (int64_t i = 0; i < carried; ++i) {
        const int input = body.graph.inputs[i];
        outputs[i] = body.is_needed[input] = outputs[i] || body.is_needed[input];
      }
    } while (outputs != before);
    for (std::size_t i = 0; i < body.graph.inputs.size(); ++i) {
      if (body.is_needed[body.graph.inputs[i]]) is_needed[operand_of(node, i)] = true;
    }
  }
}

void Analysis::find_needed(const std::vector<bool>& needed_outputs) {
  for (std::size_t i = 0; i < needed_outputs.size(); ++i) {
    if (needed_outputs[i]) is_needed[graph.outputs[i]] = true;
  }
  for (std::size_t position = graph.nodes.size(); position-- > 0;) {
    const GraphNode& node = graph.nodes[position];
    if (is_bind_size(node) && origins[node.outputs[0]] <= Origin::kGiven)
      is_needed[node.outputs[0]] = true;
    if (!matters(node)) continue;
    if (bodies.contains(position)) {
      find_needed_in_bodies(position);
    } else if (has_tangent(node)) {
      consult(node);
    } else {
      for (const int id : node.inputs) is_needed[id] = true;
    }
  }
}

void Analysis::encode(const SizeBindings& sizes, std::vector<Size>& symbols, CacheKey& key) const {
  const auto add_list = [&](const auto& list) {
    key.push_back(std::ssize(list)), key.append(list);
  };
  const auto add_value = [&](int id) {
    const Layout& layout = graph.values[id];
    key.append(Ints{id, static_cast<int>(layout.dtype), static_cast<int>(origins[id]),
                    is_needed[id], layout.shape.ssize()});
    for (const Size& size : layout.shape) encode_size(sizes.substitute(size), symbols, key);
  };
  key.append(Ints{std::ssize(graph.inputs), std::ssize(graph.constants), std::ssize(graph.nodes)});
  add_list(graph.outputs);
  for (const int id : graph.inputs) add_value(id);
  for (const auto& [id, value] : graph.constants) {
    add_value(id);
    if (is_needed[id]) encode_elements(prim::transfer(value, Device()), key);
  }
  for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
    const GraphNode& node = graph.nodes[position];
    key.push_back(node.primitive->id());
    add_list(node.inputs);
    for (const int id : node.outputs) add_value(id);
    if (!matters(node)) continue;
    encode_attrs(node, sizes, symbols, key);
    const auto found = bodies.find(position);
    for (std::size_t i = 0; found != bodies.end() && i < found->second.size(); ++i) {
      SizeBindings inner;
      inner.bind_through(node.attrs.as<ControlAttrs>().bodies[i].bindings(), sizes);
      found->second[i].encode(inner, symbols, key);
    }
  }
}

void encode_elements(const Value& value, CacheKey& key) {
  const Value dense = prim::contiguous(value);
  const std::size_t bytes = dense.numel().concrete() * itemsize(dense.dtype()), end = key.size();
  key.resize(end + bytes / sizeof(int64_t) + 1);
  if (bytes > 0) std::memcpy(&key[end], dense.bytes(), bytes);
}

}  // namespace taper::detail

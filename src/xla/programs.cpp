// A compiled program on an xla device. Its work there becomes one node of the pending graph, a
// `cond` with one branch, so a call costs the same whatever its size, and its numbers stay
// constants.
//
// What remains around that node is the outline: work on CPU tensors before it, and after it the
// views that outputs are.
#include <algorithm>

#include "primitives/layout.h"
#include "xla/device.h"

namespace taper::detail::xla {
namespace {

// Keys in GraphProgram::derived, beside those of the transforms' rules.
constexpr int64_t kOutlineKey = -2;
// A larger constant would make the module's text slow to read, so it is uploaded once.
constexpr int64_t kMaxConstantBytes = 64 << 10;

struct Outline final : Object {
  Graph graph;
};

Graph outline(Graph graph, Device device) {
  const auto is_there = [&](int id) { return graph.values[id].device == device; };
  const auto any_there = [&](const ValueIds& ids) { return std::ranges::any_of(ids, is_there); };
  std::vector<Value> constants = constants_by_id(graph);
  std::vector<GraphNode> before, inside, after;
  for (const GraphNode& node : graph.nodes) {
    const bool is_inside = any_there(node.inputs) || any_there(node.outputs);
    // The host needs a result in the middle of the work.
    if (is_inside && !std::ranges::all_of(node.outputs, is_there)) return graph;
    const Value& source = node.primitive == &prim::kTransfer ? constants[node.inputs[0]] : Value();
    if (source && source.numel() * itemsize(source.dtype()) > kMaxConstantBytes) {
      const Value uploaded = execute(prim::kTransfer, {&source, 1}, node.attrs)[0];
      inside.push_back({&prim::kCopy, {}, {graph.add_constant(uploaded)}, node.outputs});
      constants.emplace_back();  // To the body it is an operand.
    } else {
      (is_inside ? inside : before).push_back(node);
    }
  }
  std::vector<bool> is_wanted(graph.values.size());
  for (const int id : graph.outputs) is_wanted[id] = true;
  std::vector<int> results;
  for (auto node = inside.rbegin(); node != inside.rend(); ++node) {
    for (const int id : node->outputs) {
      if (!is_wanted[id]) continue;
      if (is_view(graph, *node)) {
        after.push_back(*node);
        is_wanted[node->inputs[0]] = true;
      } else {
        results.push_back(id);
      }
    }
  }
  std::vector<int> operands;
  Graph body = subgraph(graph.values, constants, inside, operands, results);
  remove_dead_nodes(body);
  const Attrs attrs =
      control::ControlAttrs{.bodies = {control::Body(std::move(body))}, .device = device};
  if (!interned(attrs, device)) return graph;

  GraphNode call{&control::kCond, attrs, {graph.add_constant(literal(0, int64))}};
  call.inputs.append(operands);
  for (const int id : results) {
    const Layout layout = graph.values[id];
    const Layout plain = contiguous_layout(layout);
    call.outputs.push_back(layout.strides == plain.strides ? id : graph.add_value(plain));
    if (call.outputs.back() == id) continue;
    after.push_back({&prim::kCopy,
                     prim::AxesAttrs{stride_order(layout.shape, layout.strides)},
                     {call.outputs.back()},
                     {id}});
  }
  graph.nodes = std::move(before);
  graph.nodes.push_back(std::move(call));
  graph.nodes.insert(graph.nodes.end(), after.rbegin(), after.rend());
  std::vector<int> inputs = graph.inputs;
  // Only the values that remain are numbered, so that a replay does not pay for the others.
  return subgraph(graph.values, constants_by_id(graph), graph.nodes, inputs, graph.outputs);
}

// What is the same for every call of a program.
struct Facts final : Object {
  std::vector<Size> symbols;
  bool binds_sizes = false;
};

const Facts& facts_of(const GraphProgram& program, Ref<Object>& held) {
  const CacheKey key{kOutlineKey};
  held = program.derived().find(key);
  if (!held) {
    const auto facts = make_ref<Facts>();
    collect_attribute_symbols(program.graph(), facts->symbols);
    facts->binds_sizes = any_node(program.graph(), is_bind_size);
    program.derived().insert(key, held = facts, 0);
  }
  return static_cast<const Facts&>(*held);
}

}  // namespace

Values run_program(const GraphProgram& program, Inputs inputs, SizeBindings& sizes) {
  const ScopedValue unwatched(thread_state().mode, nullptr);
  const Graph& graph = program.graph();
  Ref<Object> held;
  const Facts& facts = facts_of(program, held);
  bool is_plain = !facts.binds_sizes;
  CacheKey key{kOutlineKey, 0};
  for (std::size_t i = 0; is_plain && i < inputs.size(); ++i) {
    is_plain = !is_symbolic(inputs[i].layout());
    bind_input_sizes(graph.values[graph.inputs[i]], inputs[i].layout(), sizes);
    if (is_plain) append_layout(inputs[i].layout(), key);
  }
  for (const Size& symbol : facts.symbols) {
    if (!is_plain) break;
    const Size size = sizes.substitute(symbol);
    is_plain = !size.is_symbolic();
    if (is_plain) key.push_back(size.concrete());
  }
  if (!is_plain) return replay(graph, inputs, sizes);
  Ref<Object> found = program.derived().find(key);
  if (!found) {
    std::vector<Layout> layouts;
    for (const Value& input : inputs) layouts.push_back(input.layout());
    const auto made = make_ref<Outline>();
    made->graph =
        outline(inline_calls(specialize(graph, layouts, sizes)), *program.program_device());
    program.derived().insert(key, found = made, program.estimated_bytes());
  }
  return replay(static_cast<const Outline&>(*found).graph, inputs);
}

}  // namespace taper::detail::xla

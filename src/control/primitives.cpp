#include <algorithm>
#include <unordered_map>

#include "control/rules.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/tape.h"

namespace taper::detail::control {
namespace {

void collect_symbols_of(const Graph& graph, std::vector<Size>& all, std::vector<Size>& own) {
  for (const int id : graph.inputs) {
    const Layout& layout = graph.values[id];
    for (const Size& size : layout.shape) collect_symbols(size, all);
    for (const Size& size : layout.strides) collect_symbols(size, all);
  }
  for (const GraphNode& node : graph.nodes) {
    collect_symbols(node.attrs, all);
    if (is_bind_size(node)) collect_symbols(graph.values[node.outputs[0]].shape[0], own);
    if (node.call_body()) collect_symbols_of(*node.call_body(), all, own);
  }
}

Types types_at(const Body& body, const std::vector<int>& ids) {
  const SizeBindings sizes = body.bindings();
  Types types;
  for (const int id : ids) {
    const Type& type = body.graph().values[id];
    types.push_back({sizes.substitute(type.shape), type.dtype, type.device});
  }
  return types;
}

// A device that defers comes first, because it takes over whatever has one of its values.
Device device_of(const std::vector<Body>& bodies) {
  Device device;
  for (const Body& body : bodies) {
    for (const Layout& value : body.graph().values) {
      if (!value.device.is_cpu() && !device.defers()) device = value.device;
    }
  }
  return device;
}

// In floating point, because the count may be past an integer's range.
double flops_of(const Graph& graph, const SizeBindings& sizes) {
  double total = 0;
  for (const GraphNode& node : graph.nodes) {
    const auto values = [&](const ValueIds& ids) {
      Values list;
      for (const int id : ids) list.push_back(dataless_value(substitute(graph.values[id], sizes)));
      return list;
    };
    const Attrs attrs = sizes.substitute(node.attrs);
    total += node.call_body()
                 ? flops_of(*node.call_body(), sizes)
                 : static_cast<double>(
                       node.primitive->flops(values(node.inputs), attrs, values(node.outputs))
                           .estimate());
  }
  return total;
}

struct Control final : HigherOrder {
  using HigherOrder::HigherOrder;

  void infer(Inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const auto& control = attrs.as<ControlAttrs>();
    for (Type& type : control.bodies[0].output_types()) {
      if (this == &kScan && std::cmp_greater_equal(outputs.size(), control.carried)) {
        type.shape.insert_at(0, control.length);
        check_shape(type.shape, name());
      }
      const bool has_left_lazy = type.device.type == DeviceType::kLazy && control.device.is_cpu();
      outputs.add(std::move(type.shape), type.dtype, has_left_lazy ? Device() : type.device);
    }
  }

  std::vector<std::shared_ptr<const Graph>> bodies(const Attrs& attrs) const override {
    std::vector<std::shared_ptr<const Graph>> graphs;
    for (const Body& body : attrs.as<ControlAttrs>().bodies)
      graphs.emplace_back(&body.graph(), [program = body.program](const Graph*) {});
    return graphs;
  }

  Values under(Interpreter& transform, Inputs inputs, const Attrs& attrs) const override {
    Values open;
    for (const Value& input : inputs) open.push_back(without_closed_wrappers(input));
    switch (transform.kind()) {
      case Interpreter::Kind::kBatch: return under_batch(transform, *this, open, attrs);
      case Interpreter::Kind::kForward: return under_forward(transform, *this, open, attrs);
      default: return under_tape(static_cast<Tape&>(transform), *this, open, attrs);
    }
  }

  void run(Inputs inputs, const Attrs& attrs, Inputs outputs) const override {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
    this == &kCond ? run_cond(inputs, attrs, outputs) : run_loop(*this, inputs, attrs, outputs);
  }

  // A while_loop counts as one step, and a cond as its costliest branch.
  Size flops(Inputs, const Attrs& attrs, Inputs) const override {
    const auto& control = attrs.as<ControlAttrs>();
    double most = 0;
    for (const Body& body : control.bodies)
      most = std::max(most, flops_of(body.graph(), body.bindings()));
    if (this == &kScan) most *= static_cast<double>(control.length.estimate());
    return most < 0x1p63 ? static_cast<int64_t>(most) : INT64_MAX;
  }
};

const Control scan_primitive("scan");
const Control while_primitive("while_loop");
const Control cond_primitive("cond");

// Drops the inputs from `first` on that nothing reads, and their operands.
void drop_unused_inputs(Graph& graph, Values& operands, std::size_t first) {
  remove_dead_nodes(graph);
  std::vector<bool> is_read(graph.values.size());
  for (const int id : graph.outputs) is_read[id] = true;
  for (const GraphNode& node : graph.nodes) {
    for (const int id : node.inputs) is_read[id] = true;
  }
  for (std::size_t i = operands.size(); i-- > first;) {
    if (is_read[graph.inputs[i]]) continue;
    graph.inputs.erase(graph.inputs.begin() + static_cast<std::ptrdiff_t>(i));
    operands.erase_at(i);
  }
}

}  // namespace

const Primitive& kScan = scan_primitive;
const Primitive& kWhileLoop = while_primitive;
const Primitive& kCond = cond_primitive;

Body::Body(Ref<const GraphProgram> traced) : program(std::move(traced)) {
  std::vector<Size> all, own;
  collect_symbols_of(program->graph(), all, own);
  for (const Size& symbol : all) {
    const auto is_same = [&](const Size& other) { return symbol_id(other) == symbol_id(symbol); };
    if (std::ranges::none_of(own, is_same)) symbols.push_back(symbol);
  }
  sizes = symbols;
}

SizeBindings Body::bindings() const {
  SizeBindings bindings;
  for (std::size_t i = 0; i < symbols.size(); ++i) bindings.bind(symbols[i], sizes[i]);
  return bindings;
}

Values Body::replay(Inputs inputs) const {
  SizeBindings own = bindings();
  return rules::unfused(*program, inputs, own);
}

Types Body::input_types() const { return types_at(*this, graph().inputs); }
Types Body::output_types() const { return types_at(*this, graph().outputs); }

void ControlAttrs::fields(FieldVisitor& visit) {
  for (Body& body : bodies) visit.object("body", *body.program), visit("sizes", body.sizes);
  visit("carried", carried), visit("scanned", scanned), visit("length", length);
  visit("reverse", reverse), visit("rematerialise", rematerialise), visit("counted", counted);
  visit("device", device);
}

std::string ControlAttrs::describe() const {
  if (length.is(0) && scanned == 0) return carried > 0 ? text("carried=", carried) : "";
  return text("carried=", carried, ", scanned=", scanned, ", length=", length,
              reverse ? ", reverse" : "", rematerialise ? ", rematerialise" : "",
              counted ? ", counted" : "");
}

Types types_of(Inputs values) {
  Types types;
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

TracedBody trace_body(const Types& arguments, const Function& function) {
  rules::RuleTracer tracer;
  {
    Values inputs;
    for (const Type& type : arguments)
      inputs.push_back(tracer.input(dataless_value(contiguous_layout(type))));
    tracer.outputs(function(inputs));
  }
  Trace trace = tracer.finish();
  TracedBody body{std::move(trace.graph)};
  body.captured.append(Inputs(trace.inputs).subspan(arguments.size()));
  if (!std::all_of(body.captured.begin(), body.captured.end(), can_run_on)) {
    fail("backward", "a custom derivative in a loop or a branch uses a tensor that is not among ",
         "its arguments. Pass that tensor as an argument");
  }
  return body;
}

Loop::Loop(const Primitive& primitive, Inputs inputs, const Attrs& attrs) : primitive(&primitive) {
  const auto& control = attrs.as<ControlAttrs>();
  if (control.counted) count = inputs.back();
  state.append(inputs.first(control.carried));
  xs.append(inputs.subspan(control.carried, control.scanned));
  captured.append(inputs.subspan(control.carried + control.scanned));
  if (control.counted) captured.pop_back();
  length = control.length, reverse = control.reverse, rematerialise = control.rematerialise;
}

Values Loop::operands() const {
  Values all = state;
  all.append(xs);
  all.append(captured);
  return all;
}

Types Loop::body_types() const {
  Types types = types_of(operands());
  for (std::size_t i = 0; i < xs.size(); ++i) types[state.size() + i].shape.erase_at(0);
  return types;
}

Loop Loop::narrowed(const Size& first, const Size& steps) const {
  Loop part = *this;
  part.length = steps;
  for (Value& x : part.xs) x = prim::narrow(x, 0, first, steps);
  return part;
}

Values Loop::run(TracedBody body) const {
  Values inputs = operands();
  inputs.append(body.captured);
  const std::size_t varying = state.size() + xs.size();
  // A loop that may take no step must not raise, or spoil a gradient, for work that it never does.
  if (is_scan() && !count && length.lower() >= 1) {
    inputs.append(Body(hoist_invariants(body.graph, varying)).replay(inputs.sub(varying)));
  }
  drop_unused_inputs(body.graph, inputs, varying);
  if (count) inputs.push_back(count);
  ControlAttrs attrs{.bodies = {Body(std::move(body.graph))},
                     .carried = state.ssize(),
                     .scanned = xs.ssize(),
                     .length = length,
                     .reverse = reverse,
                     .rematerialise = rematerialise,
                     .counted = static_cast<bool>(count)};
  attrs.device = device_of(attrs.bodies);
  return bind(*primitive, inputs, std::move(attrs));
}

Values bind_cond(const Value& index, Inputs operands, std::vector<TracedBody> branches) {
  Values inputs{index};
  inputs.append(operands);
  std::unordered_map<const ValueImpl*, std::size_t> positions;
  for (const TracedBody& branch : branches) {
    for (const Value& value : branch.captured) {
      if (positions.try_emplace(value.impl(), inputs.size() - 1).second) inputs.push_back(value);
    }
  }
  ControlAttrs attrs;
  for (auto& [graph, captured] : branches) {
    const std::vector<int> own = graph.inputs;
    graph.inputs.resize(operands.size());
    graph.inputs.resize(inputs.size() - 1, -1);
    Values all = inputs.sub(1);
    for (std::size_t i = 0; i < captured.size(); ++i) {
      int& input = graph.inputs[positions[captured[i].impl()]];
      const int id = own[operands.size() + i];
      if (input < 0) {
        input = id;
      } else {  // Two tensors have this one value.
        const prim::ShapeAttrs same{graph.values[id].shape};
        graph.nodes.insert(graph.nodes.begin(), {&prim::kBroadcast, same, {input}, {id}});
      }
    }
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      if (graph.inputs[i] < 0) graph.inputs[i] = graph.add_value(contiguous_layout(all[i].type()));
    }
    attrs.bodies.emplace_back(std::move(graph));
  }
  attrs.device = device_of(attrs.bodies);
  return bind(kCond, inputs, std::move(attrs));
}

std::vector<TracedBody> transform_branches(const ControlAttrs& cond, const Types& arguments,
                                           Mask& marked, const Transformed& transformed) {
  std::vector<TracedBody> branches;
  while (branches.size() < cond.bodies.size()) {
    const Mask before = marked;
    TracedBody next = trace_body(arguments, [&](Inputs inputs) {
      return transformed(cond.bodies[branches.size()], inputs, marked);
    });
    if (marked != before && !branches.empty()) {
      branches.clear();
    } else {
      branches.push_back(std::move(next));
    }
  }
  return branches;
}

Values marked_or_zeros(Inputs values, const Types& types, Mask& marked) {
  Values results;
  marked.resize(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    marked[i] = marked[i] || values[i];
    if (marked[i]) results.push_back(values[i] ? values[i] : prim::zeros(types[i]));
  }
  return results;
}

Values step_if(const Value& holds, const Body& body, Inputs inputs, std::size_t carried) {
  const Types arguments = types_of(inputs);
  const auto skip = [&](Inputs given) {
    Values results(given.begin(), given.begin() + static_cast<std::ptrdiff_t>(carried));
    const Types types = body.output_types();
    for (const Type& type : std::span(types).subspan(carried)) results.push_back(prim::zeros(type));
    return results;
  };
  const auto step = [&](Inputs given) { return body.replay(given); };
  return bind_cond(prim::convert(holds, int64), inputs,
                   {trace_body(arguments, skip), trace_body(arguments, step)});
}

}  // namespace taper::detail::control

// A captured graph is one traced call, as compile makes them, that is replayed instead of fused.
#include "taper/graph/capture.h"

#include <algorithm>
#include <map>

#include "compiler/frontend/call_tracer.h"
#include "compiler/frontend/captured_parts.h"
#include "compiler/transforms/segments.h"
#include "graph/modes/checkpoint.h"
#include "primitives/layout.h"
#include "taper/tensor/modes.h"

namespace taper {

using namespace detail;

namespace {

using Variable = CapturedGraph::Variable;

struct GuardList final : SizeObserver {
  void guard(const SizeCondition& condition) override { conditions.push_back(condition); }
  std::vector<SizeCondition> conditions;
};

// A symbol, and the bounds that the user gave it. Guards may narrow the symbol's own.
struct Bounded {
  Size symbol;
  int64_t min, max;
};

// Tensors without data that share nothing, so that the graph does not depend on which were given.
Tensors proxies_for(const Tensors& examples, const CaptureOptions& options,
                    std::map<std::string, Bounded>& symbols) {
  std::vector<Type> types;
  for (const Tensor& example : examples) {
    types.push_back({to_shape(concrete(example.shape())), example.dtype(), example.device()});
  }
  for (const SymbolicDim& dim : options.symbolic) {
    if (dim.argument >= types.size()) {
      fail<IndexError>("capture", "got a symbolic dimension of argument ", dim.argument,
                       ", and has ", types.size());
    }
    if (dim.min < 2) {
      fail<ValueError>("capture", "needs a symbolic size of at least 2, got min=", dim.min,
                       ". Sizes 0 and 1 broadcast differently, and need graphs of their own");
    }
    const int64_t example = examples[dim.argument].size(dim.dim).concrete();
    const std::string name = dim.name.empty() ? text("s", symbols.size()) : dim.name;
    const Bounded made{input_size(name, example, dim.min, dim.max), dim.min, dim.max};
    const Bounded& bounded = symbols.try_emplace(name, made).first->second;
    if (present_value(bounded.symbol) != example || bounded.min != dim.min ||
        bounded.max != dim.max) {
      fail<ValueError>("capture", "the dimensions named ", name,
                       " must agree in size and bounds, got ", *present_value(bounded.symbol),
                       " and ", example);
    }
    Shape& shape = types[dim.argument].shape;
    shape[wrap_dim(dim.dim, shape.ssize(), "capture")] = bounded.symbol;
  }
  Tensors tensors;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Tensor leaf = finish(dataless_value(contiguous_layout(types[i])),
                               {.requires_grad = examples[i].requires_grad()});
    const GradMode recording(true);
    tensors.push_back(examples[i].is_leaf() ? leaf : leaf.clone());
  }
  return tensors;
}

std::vector<Variable> variables(const Graph& graph, const std::vector<std::string>& names,
                                std::span<const int> ids) {
  std::vector<Variable> list;
  for (const int id : ids) {
    const Type& type = graph.values[id];
    list.push_back({names[id], type.shape, type.dtype, type.device});
  }
  return list;
}

std::vector<CapturedGraph::Node> nodes_of(const Graph& graph, const GraphNames& given) {
  const std::vector<std::string> names = value_names(graph, given);
  std::vector<CapturedGraph::Node> nodes;
  for (const GraphNode& node : graph.nodes) {
    std::vector<CapturedGraph::Node> inside;
    for (const auto& body : node.bodies)
      std::ranges::move(nodes_of(*body, {}), std::back_inserter(inside));
    nodes.push_back({node.primitive->name(), node.attrs.describe(),
                     variables(graph, names, node.inputs), variables(graph, names, node.outputs),
                     std::move(inside)});
  }
  return nodes;
}

}  // namespace

struct CapturedGraph::State {
  Ref<CompiledCall> call;
  std::size_t argument_count = 0;
  bool touches_grads = false;
  std::vector<SizeCondition> guards;
  /// As it is shown, and as it runs.
  Graph graph, program;
  GraphNames names;
  std::vector<std::string> input_names;
  std::map<std::string, Bounded> symbols;

  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... pieces) const {
    fail(names.graph, pieces..., ". Capture the function again for these inputs");
  }

  void name_inputs(const CaptureOptions& options) {
    names.graph = options.name;
    int captured = 0;
    int keys = 0;
    for (const LiftedInput& lifted : call->guards().inputs()) {
      const auto index = static_cast<std::size_t>(lifted.source.index);
      if (lifted.source.kind == Source::kArgument) {
        input_names.push_back(index < options.argument_names.size() ? options.argument_names[index]
                                                                    : text("x", index));
      } else {
        input_names.push_back(lifted.source.kind == Source::kCaptured
                                  ? text("captured", captured++)
                                  : input_names[index] + ".grad");
      }
    }
    for (const ProgramInput& input : call->inputs()) {
      names.inputs.push_back(input.lifted >= 0 ? input_names[input.lifted]
                             : input.draw      ? text("key", keys++)
                                               : text("captured", captured++));
    }
  }

  // Unlike a compiled call, it takes other strides, and tensors that the example's tape did not
  // see.
  void check_input(std::size_t index, const Tensor& tensor, SizeBindings& sizes) const {
    const LiftedInput& lifted = call->guards().inputs()[index];
    const std::string& name = input_names[index];
    if (!tensor.defined()) refuse(name, " was a tensor, and is now None");
    const Value& value = value_of(tensor);
    const Layout& listed = lifted.layout;
    bool fits = value.dtype() == listed.dtype && value.device() == listed.device &&
                value.rank() == listed.shape.ssize();
    if (fits) bind_input_sizes(listed, value.layout(), sizes);
    if (!fits || !require_equal(sizes.substitute(listed.shape), value.shape(), names.graph)) {
      refuse("needs ", name, " to be ", static_cast<const Type&>(listed), " on ", listed.device,
             ", got ", value.type(), " on ", value.device());
    }
    if (call->guards().assumes(Guards::kSameOffsets) && listed.offset != value.layout().offset) {
      refuse("depends on the storage offset of ", name, ", which has changed");
    }
    if (touches_grads && history_of(value) != lifted.history) {
      refuse("runs backward, and requires_grad or is_leaf has changed for ", name);
    }
  }

  CallTensors find_inputs(const Tensors& arguments, SizeBindings& sizes) const {
    if (arguments.size() != argument_count) {
      fail<TypeError>(names.graph, "needs ", argument_count, " tensors, got ", arguments.size());
    }
    CallTensors tensors;
    const auto find = [&](const Source& source) { return source.find(arguments, tensors); };
    for (const LiftedInput& lifted : call->guards().inputs()) {
      tensors.push_back(find(lifted.source));
      check_input(tensors.size() - 1, tensors.back(), sizes);
    }
    for (const auto& [source, index] : call->guards().identities()) {
      if (index < 0 ? !find(source).defined() : find(source).is_same(tensors[index])) continue;
      refuse(index < 0
                 ? input_names[source.index] + ".grad was None, and is now a tensor"
                 : input_names[index] + " was reached in two ways, which now lead to two tensors");
    }
    for (const auto& [name, bounded] : symbols) {
      const Size size = sizes.substitute(bounded.symbol);
      if (size >= bounded.min && (bounded.max == INT64_MAX || size <= bounded.max)) continue;
      refuse("needs ", name,
             size < bounded.min ? text(" >= ", bounded.min) : text(" <= ", bounded.max), ", got ",
             size);
    }
    for (const SizeCondition& guard : guards) {
      if (!sizes.satisfies(guard)) refuse("the inputs break its guard ", guard);
    }
    if (const char* fault = call->guards().fault_in_histories(tensors))
      refuse("the function cannot be one graph: ", fault);
    if (call->guards().written_overlaps(tensors) != call->guards().overlaps())
      refuse("writes to a tensor that shares memory in another way");
    return tensors;
  }

  Values replay_on(const Graph& program, const CallTensors& tensors, SizeBindings& sizes) const {
    call->effects().set_leaves(tensors, true);
    Values values;
    for (const ProgramInput& input : call->inputs()) {
      if (input.draw) {
        const Attrs attrs = sizes.substitute(*input.draw);
        values.push_back(draw_again(attrs));
      } else if (input.lifted < 0) {
        values.push_back(input.memory);
      } else {
        const Value& value = value_of(tensors[input.lifted]);
        // Backward may need the elements that are about to be overwritten.
        values.push_back(call->guards().inputs()[input.lifted].is_written ? prim::copy(value)
                                                                          : value);
        if (touches_grads && !call->is_differentiable())
          values.back() = prim::stop_gradient(values.back());
      }
    }
    return replay_with_checkpoints(program, values, sizes);
  }
};

CapturedGraph::CapturedGraph(const std::function<Results(const Tensors&)>& function,
                             const Tensors& examples, const CaptureOptions& options) {
  if (!function) fail<ValueError>("capture", "needs a function, and got an empty one");
  auto state = std::make_shared<State>();
  GuardList guards;
  Tensors arguments;
  {
    const ScopedValue observing(thread_state().size_observer, &guards);
    arguments = proxies_for(examples, options, state->symbols);
  }
  CallTracer tracer(CallTracer::Client::kCapture, true, [](int, const Shape&) { return Mask(); });
  CallTracer::Description made;
  try {
    CallResults results;
    {
      Tensors proxies;
      for (const Tensor& argument : arguments) proxies.push_back(tracer.add_argument(argument));
      const Results given = function(proxies);
      for (const Tensor& tensor : given.tensors) results.tensors.push_back(tensor);
      results.sizes = given.sizes;
    }
    tracer.review(results);
    if (!tracer.fallback()) made = tracer.describe(std::move(results), true);
    if (!made.call) fail("capture", "the function cannot be one graph: ", tracer.fallback()->text);
  } catch (...) {
    tracer.abandon();
    if (!tracer.has_refused()) throw;
    fail(
        "capture", "the function reads a tensor's elements, or branches on a size that depends on ",
        "them, and a graph cannot hold that. Use where() in place of the branch, or use compile()");
  }
  CallTensors& tensors = made.lifted;
  Trace& trace = made.trace;
  state->call = made.call;
  state->argument_count = arguments.size();
  state->touches_grads = made.touches_grads;
  state->guards = made.call->guards().sizes();
  state->guards.insert(state->guards.end(), guards.conditions.begin(), guards.conditions.end());
  state->name_inputs(options);
  if (!trace.escaped.empty()) {
    // The function kept tensors that it made, such as a cache. They get the examples' values.
    SizeBindings sizes;
    for (std::size_t i = 0; i < examples.size(); ++i) {
      tensors[i] = examples[i].detach();
      bind_input_sizes(state->call->guards().inputs()[i].layout, value_of(tensors[i]).layout(),
                       sizes);
    }
    const Values outputs = state->replay_on(trace.graph, tensors, sizes);
    trace.fill_escaped(outputs, sizes);
    trace.drop_escaped();
  }
  state->graph = std::move(trace.graph);
  remove_dead_nodes(state->graph);
  state->program = state->graph;
  rules::read_results_from_their_copies(state->program);
  state_ = std::move(state);
}

CapturedGraph::Results CapturedGraph::run(const Tensors& arguments) const {
  SizeBindings sizes;
  const CallTensors tensors = state_->find_inputs(arguments, sizes);
  const Values outputs = state_->replay_on(state_->program, tensors, sizes);
  // An output that shares an input's memory is laid out for the example's strides.
  for (const Outputs::Recipe& recipe : state_->call->outputs().recipes()) {
    if (recipe.shares_input < 0) continue;
    const Value& given = value_of(tensors[recipe.shares_input]);
    const Shape strides =
        sizes.substitute(state_->call->guards().inputs()[recipe.shares_input].layout.strides);
    for (int64_t axis = 0; axis < given.rank() && !is_transformed(given); ++axis) {
      if (given.size(axis).is(1) || known_equal(strides[axis], given.strides()[axis])) continue;
      fail(state_->names.graph, "returns the memory of ", state_->input_names[recipe.shares_input],
           ", and so needs its strides to be ", strides, ", got ", given.strides());
    }
  }
  const CallResults results = state_->call->commit(tensors, outputs, sizes);
  return {{results.tensors.begin(), results.tensors.end()}, results.sizes};
}

std::vector<Variable> CapturedGraph::inputs() const {
  return variables(state_->graph, value_names(state_->graph, state_->names), state_->graph.inputs);
}

std::vector<Variable> CapturedGraph::outputs() const {
  return variables(state_->graph, value_names(state_->graph, state_->names), state_->graph.outputs);
}

std::vector<CapturedGraph::Node> CapturedGraph::nodes() const {
  return nodes_of(state_->graph, state_->names);
}

std::vector<std::string> CapturedGraph::guards() const {
  std::vector<std::string> lines;
  for (const SizeCondition& guard : state_->guards) lines.push_back(to_string(guard));
  return lines;
}

std::string to_string(const CapturedGraph& graph) {
  std::string lines = to_string(graph.state_->graph, graph.state_->names);
  std::string guards;
  for (const std::string& guard : graph.guards()) guards += text("  guard ", guard, "\n");
  return lines.insert(lines.find('\n') + 1, guards);
}

CapturedParts::CapturedParts(const CapturedGraph& captured)
    : graph(captured.state_->program),
      call(captured.state_->call),
      guards(captured.state_->guards) {
  for (const auto& [name, bounded] : captured.state_->symbols) symbols[name] = bounded.symbol;
}

CapturedGraph capture(const std::function<Tensors(const Tensors&)>& function,
                      const Tensors& examples, const CaptureOptions& options) {
  if (!function) fail<ValueError>("capture", "needs a function, and got an empty one");
  return {[&](const Tensors& arguments) { return CapturedGraph::Results{function(arguments)}; },
          examples, options};
}

}  // namespace taper

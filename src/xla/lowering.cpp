#include "xla/lowering.h"

#include <algorithm>

#include "compiler/deferred/structure_cache.h"
#include "export/decompose/padding.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "xla/array.h"

namespace taper::detail::xla {
namespace {

using namespace exporting;
using control::Body;
using control::ControlAttrs;

// Keys in GraphProgram::derived, beside those of the transforms' rules.
constexpr int64_t kInternedKey = -1;

// Past this, LAPACK on the host is many times faster than a loop over the columns.
constexpr int64_t kMaxFactored = 128;

// A body on an xla device, or null if it cannot be lowered.
struct Interned final : Object {
  Ref<const GraphProgram> program;
};

template <class T>
Cache<T>& shared_cache() {
  static auto* const cache = new Cache<T>;
  return *cache;
}

struct Verdict final : Object {
  bool can_lower = false;
};

Ref<Interned> intern_anew(const Body& body, Device device) {
  SymbolCopies copy;
  const auto again = [&](Inputs inputs) { return body.replay(inputs); };
  Graph graph =
      inline_calls(body.symbols.empty() ? body.graph() : retrace(body.input_types(), copy, again));
  for (GraphNode& node : graph.nodes) {
    if (!node.primitive->higher_order()) continue;
    // A loop whose sizes come from this body would need their values.
    node.attrs = node.attrs.is_symbolic() ? Attrs() : interned(node.attrs, device);
    if (!node.attrs) return make_ref<Interned>();
    node.bodies = node.primitive->higher_order()->bodies(node.attrs);
  }
  CacheKey key = Structure(graph).code;
  key.push_back(device.index);
  if (Ref<Interned> found = shared_cache<Interned>().find(key)) return found;
  const auto made = make_ref<Interned>();
  const auto program = make_ref<GraphProgram>(moved(graph, device));
  if (can_lower(graph)) made->program = program;
  shared_cache<Interned>().insert(key, made, program->estimated_bytes());
  return made;
}

bool is_on(const ControlAttrs& control, Device device) {
  return std::ranges::all_of(control.bodies, [&](const Body& body) {
    return std::ranges::all_of(body.graph().values,
                               [&](const Layout& value) { return value.device == device; });
  });
}

Attrs moved_attrs(const Attrs& attrs, Device device) {
  if (!attrs.is<ControlAttrs>()) return attrs.device().is_cpu() ? attrs : attrs.on_device(device);
  ControlAttrs control = attrs.as<ControlAttrs>();
  if (is_on(control, device)) return attrs;
  for (Body& body : control.bodies)
    body.program = make_ref<GraphProgram>(moved(body.graph(), device));
  control.device = device;
  return control;
}

}  // namespace

Graph moved(const Graph& original, Device device) {
  // The ids of a graph without calls stay as they are.
  const auto is_call = [](const GraphNode& node) { return node.call_body() != nullptr; };
  Graph graph = any_node(original, is_call) ? inline_calls(original) : original;
  for (Layout& layout : graph.values) layout.device = device;
  for (GraphNode& node : graph.nodes) {
    node.attrs = moved_attrs(node.attrs, device);
    if (const HigherOrder* control = node.primitive->higher_order())
      node.bodies = control->bodies(node.attrs);
    if (node.primitive != &prim::kTransfer) continue;
    node.primitive = &prim::kCopy;
    node.attrs = prim::AxesAttrs{range(0, graph.values[node.inputs[0]].shape.ssize())};
  }
  return graph;
}

bool can_lower(const Graph& graph) {
  const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
  control::Types types;
  for (const int id : graph.inputs)
    types.push_back({room(graph.values[id].shape), graph.values[id].dtype});
  const auto run = [&](Inputs inputs) {
    // Any value does for a size. One that the graph binds itself replaces it.
    SizeValues sizes;
    for (const Size& symbol : Structure(graph).symbols)
      sizes[symbol_id(symbol)] = literal(1, int64);
    return replay_padded(moved(graph, Device()), inputs, std::move(sizes));
  };
  try {
    SymbolCopies copy;
    ExportTarget target = stablehlo::target();
    target.max_factored = kMaxFactored;
    decompose(retrace(types, copy, run), target);
    return true;
  } catch (const NotImplementedError&) {
    return false;
  }
}

// The decompositions say what they lack by raising, so this tries the one primitive.
bool can_lower(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const bool always_can = primitive.may_be_view() || primitive.updates_first_input();
  if ((always_can && &primitive != &prim::kBitcast) ||
      stablehlo::target().has(primitive, inputs, attrs))
    return true;
  Graph graph;
  GraphNode node{&primitive, attrs};
  for (const Value& input : inputs) {
    node.inputs.push_back(input.is_literal() ? graph.add_constant(literal(1, input.dtype()))
                                             : graph.add_input(contiguous_layout(input.type())));
  }
  for (const Value& output : execute_without_data(primitive, inputs, attrs))
    node.outputs.push_back(graph.add_value(output.layout()));
  graph.outputs.assign(node.outputs.begin(), node.outputs.end());
  graph.nodes.push_back(std::move(node));
  const CacheKey key = Structure(graph).code;
  Ref<Verdict> verdict = shared_cache<Verdict>().find(key);
  if (!verdict) {
    verdict = make_ref<Verdict>();
    verdict->can_lower = can_lower(graph);
    shared_cache<Verdict>().insert(key, verdict, sizeof(key));
  }
  return verdict->can_lower;
}

Attrs interned(const Attrs& attrs, Device device) {
  const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
  ControlAttrs control = attrs.as<ControlAttrs>();
  for (Body& body : control.bodies) {
    CacheKey key{kInternedKey, device.index};
    key.append(concrete(body.sizes));
    Ref<Object> found = body.program->derived().find(key);
    if (!found) body.program->derived().insert(key, found = intern_anew(body, device), 0);
    const Ref<const GraphProgram>& program = static_cast<const Interned&>(*found).program;
    if (!program) return {};
    body = Body(program, {}, {});
  }
  control.device = device;
  return control;
}

Lowered lower(const Trace& trace, std::span<const GivenSize> sizes, const char* precision) {
  Lowered result;
  stablehlo::ModuleOptions options{.precision = precision, .inherits_failure = true};
  control::Types types, vectors;
  // For each input, its argument or else where it starts in its vector.
  Ints places;
  for (const Value& input : trace.inputs) {
    if (const Array* array = array_of(*input.storage())) {
      places.push_back(std::ssize(types));
      types.push_back({to_shape(array->room), input.dtype()});
      continue;
    }
    auto vector = std::ranges::find(vectors, input.dtype(), &Type::dtype);
    if (vector == vectors.end()) vector = vectors.insert(vector, {{0}, input.dtype()});
    places.push_back(vector->shape[0].concrete());
    vector->shape[0] += input.numel();
  }
  const std::size_t arrays = types.size();
  for (const Type& vector : vectors)
    types.push_back(vector), result.number_dtypes.push_back(vector.dtype);
  for (const Trace::Written& write : trace.written)
    options.donated.push_back(int(places[write.input]));

  Graph graph = moved(trace.graph, Device());
  remove_dead_nodes(graph);
  const auto run = [&](Inputs arguments) {
    Values inputs;
    for (const Value& input : trace.inputs) {
      const int64_t place = places[inputs.size()];
      const auto vector = std::ranges::find(vectors, input.dtype(), &Type::dtype);
      inputs.push_back(
          array_of(*input.storage())
              ? arguments[place]
              : prim::reshape(prim::narrow(arguments[arrays + (vector - vectors.begin())], 0, place,
                                           input.numel()),
                              input.shape()));
    }
    SizeValues given;
    for (const auto& [symbol, id] : sizes) {
      const auto position = std::ranges::find(trace.graph.inputs, id) - trace.graph.inputs.begin();
      given[symbol_id(symbol)] = inputs[position];
    }
    Values outputs = replay_padded(graph, inputs, std::move(given));
    for (std::size_t i = 0; i < options.donated.size(); ++i)
      outputs[i] = fit(outputs[i], types[options.donated[i]].shape);
    for (const Value& output : outputs) result.rooms.push_back(concrete(output.shape()));
    return outputs;
  };
  SymbolCopies copy;
  result.module =
      stablehlo::emit_module(decompose(retrace(types, copy, run), stablehlo::target()), options);
  return result;
}

}  // namespace taper::detail::xla

#include "control/compiled_body.h"

#include <algorithm>

#include "compiler/deferred/structure_cache.h"
#include "core/operator_name.h"
#include "core/sanitizer.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail::control {
namespace {

// Copying a smaller state costs less than a kernel of its own.
constexpr int64_t kMinUpdatedBytes = 2 << 10;
constexpr int64_t kCompiledBodyKey = -1;

// Never destroyed: other threads may still be running at exit.
StructureCache& known_bodies = *new StructureCache;

bool has_kernel(const GraphNode& call) {
  return call.attrs.as<Callable>().kernel() && !any_node(*call.call_body(), is_bind_size);
}

// The one body with this structure. It has none of the user's derivatives, which may hold anything.
Body interned(const Body& body) {
  Graph graph = inline_calls(body.graph(), has_kernel);
  for (GraphNode& node : graph.nodes) {
    const HigherOrder* control = node.primitive->higher_order();
    if (!control) continue;
    ControlAttrs attrs = node.attrs.as<ControlAttrs>();
    for (Body& inner : attrs.bodies) inner = interned(inner);
    node.attrs = std::move(attrs);
    node.bodies = control->bodies(node.attrs);
  }
  const Structure structure(graph);
  const Ref<const StructureCache::Entry> entry = known_bodies.find_or_build(structure, graph);
  const SizeBindings sizes = body.bindings();
  Body shared(entry->program, {}, {});
  for (std::size_t i = 0; i < structure.symbols.size(); ++i) {
    if (!sizes.covers(structure.symbols[i])) continue;
    shared.symbols.push_back(entry->symbols[i]);
    shared.sizes.push_back(sizes.substitute(structure.symbols[i]));
  }
  return shared;
}

using passes::place_of;

Value value_at(const Place& place, Layout layout) {
  layout.offset = place.offset / itemsize(layout.dtype);
  return {std::move(layout), Ref<Storage>::share(place.storage)};
}

// Follows a part of the new state back through the updates that made it.
class UpdateChain {
 public:
  explicit UpdateChain(const Graph& graph)
      : graph_(graph), makers_(graph.values.size()), uses_(graph.values.size()) {
    for (const int id : graph.outputs) ++uses_[id];
    for (const GraphNode& node : graph.nodes) {
      for (const int id : node.inputs) ++uses_[id];
      for (const int id : node.outputs) makers_[id] = &node;
    }
  }

  /// Whether `id` is `start` after `updates`, which are listed from the last to the first.
  bool leads_to(int id, int start) {
    for (id = before_updates(id, false); id != start;) {
      const GraphNode* node = makers_[id];
      if (!node || uses_[id] > 1 || prim::op_of(*node->primitive) != Op::kAdd) return false;
      // A gradient is added to its sum as updates of zeros.
      const Shape& shape = graph_.values[id].shape;
      const auto is_whole = [&](int input) { return graph_.values[input].shape == shape; };
      if (!std::ranges::all_of(node->inputs, is_whole)) return false;
      if (!is_zeros(before_updates(node->inputs[1], true))) return false;
      id = before_updates(node->inputs[0], false);
    }
    return true;
  }

  std::vector<const GraphNode*> updates;

 private:
  static bool keeps_elements(const GraphNode& node) {
    return node.primitive == &prim::kCopy || node.primitive == &prim::kReshape ||
           node.primitive == &prim::kStopGradient;
  }
  static bool adds(const GraphNode& node) {
    return node.primitive == &prim::kScatter
               ? node.attrs.as<prim::IndexAttrs>().combine == Combine::kSum
               : node.attrs.as<prim::UpdateAttrs>().adds;
  }

  int before_updates(int id, bool only_adds) {
    for (; makers_[id]; id = makers_[id]->inputs[0]) {
      const GraphNode& node = *makers_[id];
      if (keeps_elements(node) && (uses_[id] == 1 || !is_update(node.inputs[0]))) continue;
      if (uses_[id] > 1 || !is_update(id) || (only_adds && !adds(node))) break;
      updates.push_back(&node);
    }
    return id;
  }
  bool is_update(int id) const {
    const GraphNode* node = makers_[id];
    return node && (node->primitive == &prim::kScatter || node->primitive == &prim::kUpdateSlice);
  }
  bool is_zeros(int id) const {
    const GraphNode* node = makers_[id];
    if (node && node->primitive == &prim::kBroadcast) return is_zeros(node->inputs[0]);
    return node && node->primitive == &prim::kFull &&
           node->attrs.as<prim::FullAttrs>().value.equals(0);
  }

  const Graph& graph_;
  std::vector<const GraphNode*> makers_;
  std::vector<int> uses_;
};

}  // namespace

void copy_elements(const Value& source, const Value& target) {
  if (target.numel().is(0)) return;
  backend_for(target.device()).run({{&source, 1}, kNoAttrs, {&target, 1}, &prim::kCopy});
}

Value allocate(const Type& type) {
  const int64_t bytes = numel(type.shape).concrete() * itemsize(type.dtype);
  return {contiguous_layout(type), backend_for(type.device).allocate(bytes, type.device)};
}

Ref<const CompiledBody> CompiledBody::find(const Body& body, Inputs inputs, std::size_t carried,
                                           std::size_t varying) {
  const auto find_in = [&](const Body& owner, const auto& build) {
    CacheKey key{kCompiledBodyKey, static_cast<int64_t>(carried), static_cast<int64_t>(varying)};
    for (const Value& input : inputs) append_layout(input.layout(), key);
    key.append(concrete(owner.sizes));
    ObjectCache& cache = owner.program->derived();
    if (const Ref<Object> found = cache.find(key))
      return Ref<CompiledBody>::share(static_cast<CompiledBody*>(found.get()));
    Ref<CompiledBody> built = build();
    cache.insert(key, built, owner.program->estimated_bytes());
    return built;
  };
  return find_in(body, [&] {
    const Body shared = interned(body);
    return find_in(shared,
                   [&] { return make_ref<CompiledBody>(shared, inputs, carried, varying); });
  });
}

CompiledBody::CompiledBody(const Body& body, Inputs inputs, std::size_t carried,
                           std::size_t varying)
    : in_place_(body.graph().outputs.size(), false), varying_(varying), sizes_(body.bindings()) {
  for (const Value& input : inputs) input_layouts_.push_back(input.layout());
  for (const Type& type : body.output_types()) output_layouts_.push_back(contiguous_layout(type));
  const bool is_static = !any_node(body.graph(), is_bind_size);
  Graph graph = is_static ? specialize(body.graph(), input_layouts_, sizes_) : body.graph();
  for (std::size_t part = 0; is_static && part < carried; ++part) split_updates(graph, part);
  const std::vector<int> results = std::exchange(graph.outputs, {});
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (i < in_place_.size() && in_place_[i]) continue;
    outputs_.push_back(i);
    graph.outputs.push_back(results[i]);
  }
  if (is_static && varying < inputs.size()) {
    const Graph prelude = hoist_invariants(graph, varying);
    if (!prelude.nodes.empty()) prelude_ = build_executable(prelude);
    for (const int id : prelude.outputs) input_layouts_.push_back(prelude.values[id]);
  }
  // A copy gives each output memory of its own, and is never made where it already has that.
  for (std::size_t i = 0; is_static && i < outputs_.size(); ++i) {
    const Layout& layout = output_layouts_[outputs_[i]];
    const int copy = graph.add_value(layout);
    const prim::AxesAttrs order{range(0, layout.shape.ssize())};
    graph.nodes.push_back({&prim::kCopy, order, {std::exchange(graph.outputs[i], copy)}, {copy}});
  }
  if (is_static) thunks_ = build_thunks(graph);
  assign_places(graph);
  program_ = make_ref<GraphProgram>(std::move(graph));
}

void CompiledBody::split_updates(Graph& graph, std::size_t part) {
  const Layout& layout = input_layouts_[part];
  in_place_[part] = graph.outputs[part] == graph.inputs[part];
  if (in_place_[part] || numel(layout.shape) * itemsize(layout.dtype) < kMinUpdatedBytes) return;
  UpdateChain chain(graph);
  if (!chain.leads_to(graph.outputs[part], graph.inputs[part])) return;
  in_place_[part] = true;
  for (auto node = chain.updates.rbegin(); node != chain.updates.rend(); ++node) {
    Update update{**node, part, contiguous_layout(graph.values[(*node)->outputs[0]])};
    for (const int id : (*node)->inputs.sub(1)) {
      update.operands.push_back(graph.outputs.size());
      graph.outputs.push_back(id);
      output_layouts_.push_back(contiguous_layout(graph.values[id]));
    }
    updates_.push_back(std::move(update));
  }
  // They can fail, so dead-code elimination would keep them, and then it takes what reads them.
  std::vector<bool> is_gone(graph.values.size());
  for (const GraphNode* node : chain.updates) is_gone[node->outputs[0]] = true;
  std::erase_if(graph.nodes, [&](const GraphNode& node) {
    const auto gone = [&](int id) { return is_gone[id]; };
    if (std::ranges::any_of(node.inputs, gone)) is_gone[node.outputs[0]] = true;
    return std::ranges::any_of(node.outputs, gone);
  });
  graph.outputs[part] = graph.inputs[part];
}

void CompiledBody::assign_places(const Graph& graph) {
  input_places_.resize(graph.inputs.size(), -1);
  output_places_.resize(output_layouts_.size(), -1);
  if (thunks_) {
    for (const passes::Source& source : thunks_->sources) {
      if (source.input >= 0) input_places_[source.input] = place_count_;
      ++place_count_;
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      output_places_[outputs_[i]] = thunks_->outputs[i].source;
  }
  for (std::vector<int>* places : {&input_places_, &output_places_}) {
    for (int& place : *places) place = place < 0 ? place_count_++ : place;
  }
}

CompiledBody::Run::Run(const CompiledBody& body, Inputs inputs, Inputs outputs)
    : body_(body), places_(body.place_count_, Place()) {
  const auto keep = [&](const Value& value) {
    owned_.push_back(value.storage());
    return place_of(value);
  };
  for (std::size_t i = 0; body.thunks_ && i < body.thunks_->sources.size(); ++i) {
    const passes::Source& source = body.thunks_->sources[i];
    if (source.constant) places_[i] = place_of(source.constant);
    if (!source.is_arena) continue;
    places_[i] = keep(allocate({{source.bytes}, uint8, source.device}));
    if (kAddressSanitizer) source.arena.guard(places_[i].storage->data);
  }
  if (body.thunks_) note_running_body(*body.thunks_);
  std::size_t next = 0;
  for (const Value& given : inputs) input(next++) = place_of(given);
  if (body.prelude_) {
    for (const Value& result : body.prelude_->run(inputs.subspan(body.varying_)))
      input(next++) = keep(result);
  }
  for (const std::size_t i : body.outputs_)
    output(i) = i < outputs.size() ? place_of(outputs[i]) : keep(allocate(body.output_layouts_[i]));
}

Value CompiledBody::Run::input_value(std::size_t i) {
  return value_at(input(i), body_.input_layouts_[i]);
}

Value CompiledBody::Run::output_value(std::size_t i) {
  return value_at(output(i), body_.output_layouts_[i]);
}

void CompiledBody::Run::run_unfused() {
  Values inputs;
  for (std::size_t i = 0; i < body_.input_layouts_.size(); ++i) inputs.push_back(input_value(i));
  SizeBindings sizes = body_.sizes_;
  const GraphProgram& program = *body_.program_;
  const Values results = body_.thunks_ ? program.replay(inputs, sizes) : program.run(inputs, sizes);
  for (std::size_t i = 0; i < results.size(); ++i)
    copy_elements(results[i], output_value(body_.outputs_[i]));
}

void CompiledBody::Run::step() {
  if (!body_.thunks_) return run_unfused();
  try {
    for (const passes::Thunk& thunk : body_.thunks_->thunks) thunk.run(places_.data());
  } catch (const Error& error) {
    // Only the graph knows which operator a kernel stands for.
    if (error.kind() == ErrorKind::kOutOfMemory) throw;
    run_unfused();
  }
  for (const Update& update : body_.updates_) {
    Values operands{value_at(input(update.part), update.base)};
    for (const std::size_t i : update.operands) operands.push_back(output_value(i));
    if (operands[1].numel().is(0)) continue;
    const ScopedValue naming(thread_state().operator_name, update.node.origin);
    backend_for(update.base.device)
        .run({operands, update.node.attrs, Inputs(operands).first(1), update.node.primitive});
  }
}

}  // namespace taper::detail::control

#include "graph/modes/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "graph/modes/mode_frame.h"
#include "graph/modes/rematerialisation.h"
#include "graph/trace/tracer.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "taper/autograd/saved_tensors.h"
#include "transforms/call.h"

namespace taper {
namespace detail {
namespace {

using Kept = Rematerialisation::Kept;

bool have_same_bytes(const Value& a, const Value& b) {
  return std::memcmp(a.bytes(), b.bytes(), a.numel().concrete() * itemsize(a.dtype())) == 0;
}

class Recorder final : public Mode, public SavedValueHooks {
 public:
  explicit Recorder(AroundRematerialisation around)
      : region_(make_ref<Rematerialisation>(std::move(around))) {}

  void run(const std::function<void()>& region) {
    const ModeScope watching(*this);
    const ScopedValue saving(thread_state().saved_value_hooks, this);
    region();
    // A buffer that the region updates will be updated again, by the next call, before backward.
    const ScopedValue unwatched(thread_state().mode, parent);
    for (auto& [storage, memory] : outside_) {
      if (memory.is_written) take_copies(memory);
    }
  }

  bool keeps_calls() const override { return true; }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (const Callable* callable = callable_of(primitive, attrs)) {
      if (!is_traced_ && !callable->kernel()) return run_body_under(*this, inputs, attrs);
      if (callable->undefined_is_unused()) return call_users_function(inputs, attrs);
    }
    forget_dead_values();
    const bool is_write = &primitive == &prim::kWrite;
    if (is_write && is_traced_) written.push_back(inputs[0]);
    if (is_write && !is_made(inputs[0])) {
      before_write(inputs[0]);
      return bind(primitive, inputs, attrs);
    }
    Values outputs = bind(primitive, inputs, attrs);
    if (&primitive == &prim::kBindSize && is_traced_) sizes.push_back(outputs[0]);
    // Random keys and sizes are kept, and checks have passed.
    if (is_write || !primitive.has_effect()) add_step(primitive, inputs, attrs, outputs);
    return outputs;
  }

  // Code that has the elements may change them unseen, so from now on they are kept.
  Value read(const Value& value) override {
    made_.erase(value.storage().get());
    return Mode::read(value);
  }

  Ref<PackedValue> pack(const Value& value, const Interpreter& tape) override {
    if (is_made(value.innermost())) return region_->save(operand_for(value.innermost()), value);
    return outer_ ? outer_->pack(value, tape) : nullptr;
  }

  /// In a trace: what the region may have written to, and the outputs of its `bind_size`s.
  std::vector<Value> written, sizes;

 private:
  struct Numbered {
    Value value;
    int slot;
  };
  // Memory from before the region, and the views of it that steps read.
  struct Outside {
    Ref<Storage> storage;
    std::vector<Ref<Kept>> readers;
    /// If NumPy can reach it: the view that was read last, and the copy that was taken of it.
    Value last_view;
    Ref<Kept> last_copy;
    bool is_written = false;
  };

  bool is_made(const Value& value) const { return made_.contains(value.storage().get()); }

  // A graph must have the call, for its rules. Its body is then out of sight, and must not run
  // twice, so whatever it touches is kept.
  Values call_users_function(Inputs inputs, const Attrs& attrs) {
    for (const Value& input : inputs) made_.erase(input.storage().get());
    written.insert(written.end(), inputs.begin(), inputs.end());
    return bind(kCall, inputs, attrs);
  }

  // The maps hold their values, so that no address comes twice. Looking for those that nothing else
  // holds takes a constant time for each primitive, and for each page that it allocates.
  void forget_dead_values() {
    credit_ += 32;
    if (credit_ < std::ssize(views_)) return;
    credit_ = 0;
    std::erase_if(views_, [](const auto& entry) { return entry.first->use_count() == 1; });
    std::erase_if(made_, [](const auto& entry) { return entry.first->use_count() == 1; });
  }

  void add_step(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs) {
    const auto is_new = [&](const Value& output) {
      const auto shares = [&](const Value& input) { return input.storage() == output.storage(); };
      return !output.device().defers() && !is_made(output) && std::ranges::none_of(inputs, shares);
    };
    const auto is_inside = [&](const Value& output) { return is_made(output) || is_new(output); };
    if (!outputs.empty() && std::ranges::none_of(outputs, is_inside)) return;
    std::vector<int>& memories = region_->memories;
    Rematerialisation::Record step{.primitive = &primitive,
                                   .attrs = attrs,
                                   .inputs = {},
                                   .first_slot = static_cast<int>(memories.size()),
                                   .slot_count = static_cast<int>(outputs.size()),
                                   .no_grad = thread_state().recording_floor > kEagerTapeLevel};
    for (const Value& input : inputs) step.inputs.push_back(operand_for(input));
    for (const Value& output : outputs) {
      const int slot = static_cast<int>(memories.size());
      const Ref<Storage>& storage = output.storage();
      if (is_new(output)) {
        made_[storage.get()] = {Value(output.layout(), storage), slot};
        credit_ += storage->nbytes.lower() / 4096;
      }
      memories.push_back(is_made(output) ? made_[storage.get()].slot : slot);
      if (is_made(output)) views_[output.impl()] = {output, slot};
    }
    region_->steps.push_back(std::move(step));
  }

  Rematerialisation::Source operand_for(const Value& value) {
    const auto memory = made_.find(value.storage().get());
    if (memory == made_.end()) return {.kept = keep(value)};
    const auto view = views_.find(value.impl());
    if (view != views_.end()) return {.slot = view->second.slot};
    return {.slot = memory->second.slot, .layout = value.layout()};
  }

  Ref<Kept> keep(const Value& value) {
    auto kept = make_ref<Kept>();
    auto* enclosing = dynamic_cast<Recorder*>(outer_);
    if (enclosing && enclosing->is_made(value)) {
      kept->packed = enclosing->region_->save(enclosing->operand_for(value), value);
      return kept;
    }
    kept->value = value;
    kept->version = value.storage()->version;
    if (value.is_literal()) return kept;
    Outside& memory = outside(value);
    if (is_traced_ || !value.storage()->exported || !value.has_data()) {
      memory.readers.push_back(kept);
      return kept;
    }
    // NumPy can change it at any time, and no version would tell.
    take_copy(*kept);
    if (!memory.last_view || !memory.last_view.is_same_view(value) || !kept->value.has_data() ||
        !have_same_bytes(memory.last_copy->value, kept->value)) {
      memory.last_view = value;
      memory.last_copy = kept;
    }
    return memory.last_copy;
  }

  Outside& outside(const Value& value) {
    Outside& memory = outside_[value.storage().get()];
    memory.storage = value.storage();
    return memory;
  }

  void before_write(const Value& target) {
    Outside& memory = outside(target);
    memory.is_written = true;
    take_copies(memory);
  }

  static void take_copy(Kept& kept) {
    const ScopedValue recording(thread_state().recording_floor, 0);
    kept.value = prim::copy(kept.value);
    kept.version = kept.value.storage()->version;
  }

  static void take_copies(Outside& memory) {
    for (const Ref<Kept>& reader : std::exchange(memory.readers, {})) take_copy(*reader);
  }

  const Ref<Rematerialisation> region_;
  const bool is_traced_ = running_tracer() != nullptr;
  SavedValueHooks* const outer_ = thread_state().saved_value_hooks;
  std::unordered_map<const Storage*, Numbered> made_;
  std::unordered_map<const ValueImpl*, Numbered> views_;
  std::unordered_map<const Storage*, Outside> outside_;
  int64_t credit_ = 0;
};

// It has no operands and no results: the tracer finds what the region reads and what outlives it.
// A replay uses the graph of the body, so the body itself runs only once.
struct RegionCall final : Callable {
  std::string describe() const override { return "checkpoint"; }
  Values body(Inputs) const override {
    std::exchange(region, nullptr)();
    return {};
  }

  mutable std::function<void()> region;
};

bool is_checkpoint(const GraphNode& node) {
  return node.call_body() && dynamic_cast<const RegionCall*>(node.attrs.payload());
}

}  // namespace

void checkpoint(const std::function<void()>& region, AroundRematerialisation around) {
  ThreadState& state = thread_state();
  if (state.recording_floor == kNoLevel) return region();
  Recorder recorder(std::move(around));
  Tracer* const tracer = running_tracer();
  if (!tracer) return recorder.run(region);
  const auto whole = make_ref<RegionCall>();
  whole->region = [&, innermost = state.mode] {
    {
      const ScopedValue modes(state.mode, innermost);
      recorder.run(region);
    }
    // The end of a call drops the history that a write under no_grad has kept, unless the tensor
    // has been read since.
    const ScopedValue recording(state.recording_floor, 0);
    for (const Value& value : recorder.written) prim::stop_gradient(value);
  };
  const ScopedValue only_tracer(state.mode, tracer);
  call(whole, {});
  // Backward may need these sizes, so they must be among the call's outputs.
  for (const Value& value : recorder.sizes) prim::stop_gradient(value);
}

Values replay_with_checkpoints(const Graph& graph, Inputs inputs, SizeBindings& sizes) {
  const std::span<const GraphNode> nodes = graph.nodes;
  if (std::ranges::none_of(nodes, is_checkpoint)) return replay(graph, inputs, sizes);
  const std::vector<Value> constants = constants_by_id(graph);
  const std::vector<std::size_t> last = last_uses(graph);
  std::vector<Value> values = constants;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    values[graph.inputs[i]] = inputs[i];
    bind_input_sizes(graph.values[graph.inputs[i]], inputs[i].layout(), sizes);
  }
  for (std::size_t begin = 0, end = 1; end <= nodes.size(); ++end) {
    if (end < nodes.size() && !is_checkpoint(nodes[begin]) && !is_checkpoint(nodes[end])) continue;
    const GraphNode& first = nodes[begin];
    std::vector<int> from;
    std::vector<int> to;
    Graph part;
    if (is_checkpoint(first)) {
      from.assign(first.inputs.begin(), first.inputs.end());
      to.assign(first.outputs.begin(), first.outputs.end());
    } else {
      const auto between = nodes.subspan(begin, end - begin);
      to = used_from(end, between, last);
      part = subgraph(graph.values, constants, between, from, to);
    }
    Values operands;
    for (const int id : from) operands.push_back(values[id]);
    for (const int id : from) {
      if (last[id] < end) values[id] = Value();
    }
    Values results;
    if (is_checkpoint(first)) {
      checkpoint([&] { results = replay_with_checkpoints(*first.call_body(), operands, sizes); },
                 nullptr);
    } else {
      results = replay(part, operands, sizes);
    }
    for (std::size_t i = 0; i < to.size(); ++i) values[to[i]] = std::move(results[i]);
    begin = end;
  }
  Values outputs;
  for (const int id : graph.outputs) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace detail

void checkpoint(const std::function<void()>& region) { detail::checkpoint(region, nullptr); }

}  // namespace taper

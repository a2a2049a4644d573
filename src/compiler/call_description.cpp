// The ends of a CallTracer's trace: describe, settle and abandon.
#include <algorithm>

#include "compiler/call_tracer.h"
#include "core/generator_state.h"
#include "taper/tensor/modes.h"
#include "transforms/engine.h"

namespace taper::detail {
namespace {

using Recipe = CompiledCall::Recipe;
using Effect = CompiledCall::Effect;

const Node* node_of(const Value& value) {
  const Recorded* recorded = find_recorded(value);
  return recorded ? recorded->edge.node.get() : nullptr;
}

Size first_byte(const Value& value) { return value.layout().offset * itemsize(value.dtype()); }

// Whether requires_grad_() is all that happened to it.
bool became_leaf(const Value& before, const Value& after) {
  return before.is_plain() && node_of(after) && node_of(after)->is_leaf() &&
         after.innermost().is_same(before);
}

}  // namespace

// Writes the recipes for the tensors that the function returned or stored.
class CallTracer::Describer {
 public:
  explicit Describer(CallTracer& tracer) : tracer_(tracer), call_(*tracer.call_) {}

  /// Call it for every tensor before asking for any recipe.
  void count(const Tensor& tensor) {
    TensorImpl& impl = *tensor._impl();
    impl.current();
    if (counted_.insert(&impl).second) ++family_sizes_[&impl.root()];
  }

  int recipe_for(TensorImpl& impl) {
    if (const auto found = recipes_.find(&impl); found != recipes_.end()) return found->second;
    const int port = tracer_.port_of(&impl);
    const int base_port = tracer_.port_of(impl.base.get());
    const bool has_family =
        impl.base && !impl.is_gathered() && (base_port >= 0 || family_sizes_[impl.base.get()] > 1);
    // After `x.data = y` the views of x are views of y, which x is only once the effects are done.
    const bool is_rebased = base_port >= 0 && tracer_.shadows_[base_port].is_reset() &&
                            !call_.ports[base_port].becomes_leaf;
    int index = 0;
    if (port >= 0) {
      index = add({Recipe::kPort, port});
    } else if (has_family && !is_rebased) {
      index = recipe_for_view(impl);
    } else {
      index = recipe_for(impl.current());
    }
    return recipes_[&impl] = index;
  }

  int recipe_for_view(const TensorImpl& impl) {
    const int base = recipe_for(*impl.base);
    return add({Recipe::kView, base, impl.view, impl.view_floor > kEagerTapeLevel ? kNoLevel : 0});
  }

  int recipe_for(const Value& value) {
    const Value& plain = value.innermost();
    Recipe recipe{Recipe::kOutput, output(plain)};
    recipe.is_spent = tracer_.spent_.contains(node_of(value));
    call_.is_differentiable |= node_of(value) && !recipe.is_spent;
    const int root = tracer_.root_of(plain);
    recipe.layout = plain.layout();
    recipe.bytes_apart = first_byte(plain) - first_byte(tracer_.roots_[root].whole);
    recipe.shares_port = tracer_.source_of(tracer_.roots_[root].whole).port;
    const int index = add(std::move(recipe));
    if (call_.recipes[index].shares_port < 0) by_root_[root].push_back(index);
    return index;
  }

  /// Outputs over one storage are made over one more output, which is the whole of it.
  void join_aliases() {
    for (const auto& [root, recipes] : by_root_) {
      if (recipes.size() < 2) continue;
      const int whole = output(Value(tracer_.roots_[root].whole));
      for (const int recipe : recipes) call_.recipes[recipe].shares_output = whole;
    }
  }

 private:
  int add(Recipe recipe) {
    call_.recipes.push_back(std::move(recipe));
    return static_cast<int>(call_.recipes.size()) - 1;
  }
  int output(const Value& plain) {
    tracer_.output(plain);
    return static_cast<int>(tracer_.graph_.outputs.size()) - 1;
  }

  CallTracer& tracer_;
  CompiledCall& call_;
  std::unordered_set<const TensorImpl*> counted_;
  std::unordered_map<const TensorImpl*, int> family_sizes_, recipes_;
  std::map<int, std::vector<int>> by_root_;
};

// Looks through the history that the function gave to these values.
void CallTracer::survey_tape(std::span<const Value> values) {
  std::unordered_set<const Node*> seen;
  for (const Shadow& shadow : shadows_) {
    if (became_leaf(shadow.first_value, shadow.value())) seen.insert(node_of(shadow.value()));
  }
  std::vector<const Node*> nodes;
  const auto reach = [&](const Node* node) {
    if (node && node->sequence > first_node_ && seen.insert(node).second) nodes.push_back(node);
  };
  for (const Value& value : values) reach(node_of(value));
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows while it is walked.
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Node::Slot& input : nodes[i]->inputs) reach(input.edge.node.get());
  }
  std::sort(nodes.begin(), nodes.end(),
            [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
  for (const Node* node : nodes) {
    bool is_spent = node->released;
    for (const Node::Slot& input : node->inputs) is_spent |= spent_.contains(input.edge.node.get());
    if (is_spent) spent_.insert(node);
    for (const Node::Listener& each : node->listeners) {
      if (each.listener->removed || (is_spent && !each.listener->is_sink())) continue;
      obstacle_ = "it leaves a new leaf, a hook or a retained gradient in the history of a result";
    }
  }
}

bool CallTracer::writes_to_relative(std::size_t port) const {
  const Shadow& shadow = shadows_[port];
  if (!roots_[shadow.root].is_written) return false;
  const MemoryRange range(shadow.real_value.innermost());
  return std::any_of(shadows_.begin(), shadows_.end(), [&](const Shadow& other) {
    return &other != &shadow && &own_impl(other.real)->root() == &own_impl(shadow.real)->root() &&
           range.overlaps(MemoryRange(other.real_value.innermost()));
  });
}

std::string CallTracer::obstacle(const CallResults& results) {
  // Each shadow has a history of its own, which a write to another does not reach.
  const bool is_in_transform = !can_settle();
  for (std::size_t port = 0; port < shadows_.size(); ++port) {
    const Shadow& shadow = shadows_[port];
    if (!is_inexact(shadow.first_value.dtype()) || !writes_to_relative(port)) continue;
    call_->writes_to_relatives = true;
    if (is_in_transform || node_of(shadow.value()) != node_of(shadow.first_value)) {
      is_broken_ = true;
      return "it gives a new history to one of several views of the same tensor";
    }
  }
  if (*left_the_function_) return "its backward goes on into the history of one of its inputs";
  if (has_draws_ && generator_uses != generator_uses_) {
    return "it both draws random numbers and sets or reads the state of a generator";
  }
  call_->runs_backward = eager_backward_passes != backward_passes_;
  for (std::size_t port = 0; call_->runs_backward && port < shadows_.size(); ++port) {
    if (call_->ports[port].history != CompiledCall::History::kLeaf) continue;
    for (const Node::Listener& each : node_of(shadows_[port].real_value)->listeners) {
      if (each.listener->removed || dynamic_cast<const GradSlot*>(each.listener.get())) continue;
      return "it runs backward, and a leaf from outside has a hook";
    }
  }
  std::vector<Value> kept;
  for (const Tensor& tensor : results.tensors) kept.push_back(value_of(tensor));
  std::unordered_set<const Storage*> port_storages;
  for (const Shadow& shadow : shadows_) {
    port_storages.insert(shadow.first_value.innermost().storage().get());
    const Value& value = shadow.value();
    if (node_of(value) != node_of(shadow.first_value) && !became_leaf(shadow.first_value, value)) {
      if (shadow.is_reset()) return "it changes whether or how a tensor from outside requires grad";
      kept.push_back(value);
    }
    if (shadow.slot && shadow.slot->grad.defined()) kept.push_back(value_of(shadow.slot->grad));
  }
  for (const int root : input_roots_) {
    if (roots_[root].is_hidden && port_storages.contains(roots_[root].whole.storage().get())) {
      return "it reads the memory around a tensor from outside";
    }
  }
  survey_tape(kept);
  return obstacle_;
}

bool CallTracer::can_settle() const {
  const auto needs_new_value = [&](const Shadow& shadow) {
    return shadow.functional_version && roots_[shadow.root].is_written;
  };
  return !is_broken_ && std::none_of(shadows_.begin(), shadows_.end(), needs_new_value) &&
         std::none_of(sources_.begin(), sources_.end(),
                      [](const auto& source) { return is_transformed(source.second.second); });
}

CompiledCall::Input CallTracer::source_of(const Value& input) const {
  const auto found = sources_.find(input.impl());
  return found == sources_.end() ? CompiledCall::Input{.memory = input} : found->second.first;
}

Values CallTracer::real_inputs(const Trace& trace) const {
  Values inputs;
  for (const Value& input : trace.inputs) {
    const auto found = sources_.find(input.impl());
    inputs.push_back(found == sources_.end() ? input : found->second.second.innermost());
  }
  return inputs;
}

void CallTracer::release_shadows() {
  // The first shadow of a storage has its earliest version.
  for (; !shadows_.empty(); shadows_.pop_back()) {
    const Shadow& shadow = shadows_.back();
    if (shadow.functional_version)
      shadow.real_value.innermost().storage()->version = *shadow.functional_version;
    if (shadow.slot) shadow.slot->grad = shadow.first_grad;
    // The slot is the real tensor's, and must outlast the shadow.
    if (shadow.impl->grad == own_impl(shadow.real)->grad) shadow.impl->grad = nullptr;
  }
}

Ref<CompiledCall> CallTracer::describe(CallResults results, PortTensors& tensors, Trace& trace) {
  CompiledCall& call = *call_;
  {
    Describer describer(*this);
    for (const Tensor& tensor : results.tensors) describer.count(tensor);
    for (std::size_t port = 0; port < shadows_.size(); ++port) {
      const Shadow& shadow = shadows_[port];
      call.ports[port].becomes_leaf = became_leaf(shadow.first_value, shadow.value());
      if (shadow.is_reshaped()) ports_[shadow.impl->base.get()] = static_cast<int>(port);
      if (shadow.slot && shadow.slot->grad.defined()) describer.count(shadow.slot->grad);
    }
    for (const Tensor& tensor : results.tensors) {
      call.result_recipes.push_back(describer.recipe_for(*tensor._impl()));
    }
    for (int port = 0; port < std::ssize(shadows_); ++port) {
      const Shadow& shadow = shadows_[port];
      const Value& value = shadow.value();
      if (shadow.is_reshaped())
        call.effects.push_back({Effect::kBecome, port, describer.recipe_for_view(*shadow.impl)});
      if (shadow.is_reset() && !call.ports[port].becomes_leaf) {
        call.effects.push_back({Effect::kSetData, port, describer.recipe_for(value.innermost())});
      } else if (!shadow.is_reset() && node_of(value) != node_of(shadow.first_value)) {
        call.is_differentiable = true;
      }
      if (!shadow.slot || (shadow.read_grad && shadow.slot->grad.is_same(shadow.first_grad)))
        continue;
      const Tensor grad = shadow.slot->grad;
      call.effects.push_back(
          {Effect::kSetGrad, port, grad.defined() ? describer.recipe_for(*grad._impl()) : -1});
    }
    describer.join_aliases();
  }
  call.result_sizes = std::exchange(results, {}).sizes;
  for (const Shadow& shadow : shadows_) tensors.push_back(shadow.real);
  stop();
  release_shadows();
  draws_.undo();
  trace = finish();
  for (const Value& input : trace.inputs) call.inputs.push_back(source_of(input));
  call.first_write = trace.result_count;
  call.written = trace.written;
  for (const Trace::Written& write : trace.written) {
    const int port = call.inputs[write.input].port;
    if (port >= 0) call.ports[port].is_written = true;
  }
  call.guards = trace.guards;
  call.aliasing = call.aliasing_of(tensors);
  return call_;
}

void CallTracer::move_to_real_base(TensorImpl& view, const SizeBindings& sizes) const {
  const TensorImpl& base = view.root();
  for (const Shadow& shadow : shadows_) {
    if (shadow.impl->first_base() != &base || view.generation != base.generation) continue;
    const ScopedValue floor(thread_state().recording_floor, view.view_floor);
    const Tensor made = view_by_steps(shadow.real, view.view.get(), sizes);
    const TensorImpl& real = *own_impl(made);
    view.base = real.base;
    view.view = real.view;
    view.generation = real.generation;
    // A history that the trace gave it may have hooks, and serves until the base's changes.
    view.epoch = view.epoch == base.epoch ? real.epoch : real.epoch - 1;
    return;
  }
}

void CallTracer::settle(CallResults& results) {
  for (Tensor& tensor : results.tensors) {
    if (const int port = port_of(own_impl(tensor)); port >= 0) tensor = shadows_[port].real;
  }
  stop();
  const Trace trace = finish();
  SizeBindings sizes;
  const Values outputs = replay(without_branch_checks(trace.graph), real_inputs(trace), sizes);
  std::vector<Size> symbols;
  for (const Layout& layout : trace.graph.values) {
    for (const Size& size : layout.shape) collect_symbols(size, symbols);
  }
  for (const Size& symbol : symbols) {
    if (sizes.covers(symbol)) set_symbol_value(symbol, sizes.substitute(symbol).concrete());
  }
  trace.commit(outputs, sizes);
  draws_.keep();
  // A wrapper has its own copy of the layout, which still has symbols.
  for (const Tensor& tensor : results.tensors) {
    Value& value = own_impl(tensor)->value;
    if (!value.is_plain() && is_symbolic(value.layout()))
      value = value.wrapper()->rewrap(value.wrapper()->inner);
  }
  results.sizes = sizes.substitute(results.sizes);
  for (Shadow& shadow : shadows_) {
    TensorImpl& real = *own_impl(shadow.real);
    if (!real.grad && shadow.impl->grad) {
      real.grad = shadow.impl->grad;
      real.grad->owner = &real;
    }
    shadow.slot = nullptr;
    const GradMode recording(true);
    if (shadow.is_reset()) {
      real.reset(shadow.value());
    } else if (!shadow.value().is_same(shadow.first_value)) {
      assign(shadow.real, shadow.value(), "compile");
    }
  }
  for (const Tensor& tensor : results.tensors) {
    if (own_impl(tensor)->base) move_to_real_base(*own_impl(tensor), sizes);
  }
  for (const Shadow& shadow : shadows_) {
    if (shadow.is_reshaped())
      become(shadow.real, view_by_steps(shadow.real, shadow.impl->view.get(), sizes));
  }
}

void CallTracer::settle_after_error() {
  if (!can_settle()) return abandon();
  try {
    CallResults none;
    settle(none);
  } catch (const Error&) {
    // A check has failed too, and nothing was stored. The caller has the error that matters.
    return;
  }
}

void CallTracer::abandon() {
  stop();
  release_shadows();
  draws_.undo();
  const bool is_plain = can_settle();
  const Trace trace = finish();
  if (!is_plain || trace.escaped.empty()) return;
  try {
    SizeBindings sizes;
    const Values outputs = replay(without_branch_checks(trace.graph), real_inputs(trace), sizes);
    trace.fill_escaped(outputs, sizes);
  } catch (const Error&) {
    // The tensors stay without data. The caller has the error that matters.
    return;
  }
}

}  // namespace taper::detail

// The ends of a CallTracer's trace: review, and then describe or abandon.
#include <algorithm>

#include "compiler/frontend/call_tracer.h"
#include "core/generator_state.h"
#include "core/thread_state.h"
#include "transforms/call.h"
#include "transforms/engine.h"

namespace taper::detail {
namespace {

using Recipe = Outputs::Recipe;
using Assignment = Effects::Assignment;

const Node* node_of(const Value& value) {
  const Recorded* recorded = find_recorded(value);
  return recorded ? recorded->edge.node.get() : nullptr;
}

Size first_byte(const Value& value) { return value.layout().offset * itemsize(value.dtype()); }

bool has_kernel(const GraphNode& call) { return call.attrs.as<Callable>().kernel(); }

}  // namespace

bool CallTracer::Proxy::became_leaf() const {
  const Node* node = node_of(value());
  return first_value.is_plain() && node && node->is_leaf() &&
         value().innermost().is_same(first_value);
}

// Writes the recipes for the tensors that the function returned or stored.
class CallTracer::RecipeWriter {
 public:
  RecipeWriter(CallTracer& tracer, Outputs& outputs) : tracer_(tracer), outputs_(outputs) {}

  /// Call it for every tensor before asking for any recipe.
  void count(const Tensor& tensor) {
    TensorImpl& impl = *tensor._impl();
    impl.current();
    if (counted_.insert(&impl).second) ++family_sizes_[&impl.root()];
  }

  int recipe_for(TensorImpl& impl) {
    if (const auto found = recipes_.find(&impl); found != recipes_.end()) return found->second;
    const int input = tracer_.index_of(&impl);
    const int base_input = tracer_.index_of(impl.base.get());
    const bool has_family = impl.base && (base_input >= 0 || family_sizes_[impl.base.get()] > 1);
    // After `x.data = y` the views of x are views of y, which x is only once the effects are done.
    const bool is_rebased = base_input >= 0 && tracer_.proxies_[base_input].is_reset() &&
                            !tracer_.proxies_[base_input].became_leaf();
    int position = 0;
    if (input >= 0) {
      position = outputs_.add({Recipe::kInput, input});
    } else if (has_family && !is_rebased && !impl.is_gathered()) {
      // The view is taken again outside the program, where no other result's gradient passes it.
      const Node* node = node_of(impl.current());
      if (node && node != node_of(impl.base->value) && tracer_.consumed_.contains(node) &&
          !tracer_.spent_.contains(node)) {
        tracer_.fall_back("it returns a view that another result was computed from");
      }
      position = recipe_for_view(impl);
    } else {
      if (impl.is_gathered() && (has_family || lifted_root(impl.base->value) >= 0))
        tracer_.fall_back("it returns a view that a tensor selects");
      position = recipe_for(impl.current(), impl.is_inference);
    }
    return recipes_[&impl] = position;
  }

  int recipe_for_view(const TensorImpl& impl) {
    const int base = recipe_for(*impl.base);
    return outputs_.add(
        {Recipe::kView, base, impl.view, impl.view_floor > kEagerTapeLevel ? kNoLevel : 0});
  }

  int recipe_for(const Value& value, bool is_inference = false) {
    const Value& plain = value.innermost();
    Recipe recipe{Recipe::kOutput, output(plain)};
    recipe.is_spent = tracer_.spent_.contains(node_of(value));
    recipe.is_inference = is_inference;
    is_differentiable |= node_of(value) && !recipe.is_spent;
    const int root = tracer_.root_of(plain);
    recipe.layout = plain.layout();
    recipe.bytes_apart = first_byte(plain) - first_byte(tracer_.roots_[root].whole);
    recipe.shares_input = lifted_root(plain);
    const bool shares_input = recipe.shares_input >= 0;
    const int position = outputs_.add(std::move(recipe));
    if (shares_input) tracer_.assume(Guards::kNoTransform);
    if (!shares_input) by_root_[root].push_back(position);
    return position;
  }

  /// Outputs over one storage are made over one more output, which is the whole of it.
  void join_aliases() {
    for (const auto& [root, recipes] : by_root_) {
      if (recipes.size() < 2) continue;
      tracer_.assume(Guards::kNoTransform);
      const int whole = output(Value(tracer_.roots_[root].whole));
      for (const int recipe : recipes) outputs_.recipe(recipe).shares_output = whole;
    }
  }

  bool is_differentiable = false;

 private:
  int lifted_root(const Value& value) {
    return tracer_.source_of(tracer_.roots_[tracer_.root_of(value.innermost())].whole).lifted;
  }
  int output(const Value& plain) {
    tracer_.output(plain);
    return static_cast<int>(tracer_.graph_.outputs.size()) - 1;
  }

  CallTracer& tracer_;
  Outputs& outputs_;
  std::unordered_set<const TensorImpl*> counted_;
  std::unordered_map<const TensorImpl*, int> family_sizes_, recipes_;
  std::map<int, std::vector<int>> by_root_;
};

// Looks through the history that the function gave to these values.
void CallTracer::survey_tape(std::span<const Value> values) {
  std::unordered_set<const Node*> seen;
  for (const Proxy& proxy : proxies_) {
    if (proxy.became_leaf()) seen.insert(node_of(proxy.value()));
  }
  std::vector<const Node*> nodes;
  const auto reach = [&](const Node* node) {
    if (node && node->sequence > first_node_ && seen.insert(node).second) nodes.push_back(node);
  };
  for (const Value& value : values) reach(node_of(value));
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows while it is walked.
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Node::Slot& input : nodes[i]->inputs) {
      consumed_.insert(input.edge.node.get());
      reach(input.edge.node.get());
    }
  }
  std::sort(nodes.begin(), nodes.end(),
            [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
  for (const Node* node : nodes) {
    bool is_spent = node->released;
    for (const Node::Slot& input : node->inputs) is_spent |= spent_.contains(input.edge.node.get());
    if (is_spent) spent_.insert(node);
    for (const Node::Listener& each : node->listeners) {
      if (each.listener->removed || (is_spent && !each.listener->is_sink())) continue;
      fall_back("it leaves a new leaf, a hook or a retained gradient in the history of a result",
                true);
    }
  }
}

// Each proxy has a history of its own, which a write to another does not reach.
void CallTracer::review_aliases() {
  for (int index = 0; index < std::ssize(proxies_); ++index) {
    const Value& real = proxies_[index].real_value.innermost();
    const bool is_written = guards_.input(index).is_written =
        roots_[proxies_[index].root].is_written;
    if (is_written && is_expanded(real.shape(), real.strides()))
      fall_back("it writes to an expanded tensor from outside", true);
  }
  const CallTensors tensors = lifted_tensors();
  const ScopedValue outside(thread_state().tensor_observer, nullptr);
  const ScopedValue unwatched(thread_state().mode, nullptr);
  for (const Guards::Overlap& overlap : guards_.written_overlaps(tensors)) {
    const Proxy& proxy = proxies_[overlap.written];
    if (!overlap.has_one_base || !is_inexact(proxy.first_value.dtype())) continue;
    guards_.assume(Guards::kNoTransform);
    if (node_of(proxy.value()) != node_of(proxy.first_value))
      fall_back("it gives a new history to one of several views of the same tensor", true);
  }
}

void CallTracer::review_histories(const CallResults& results) {
  if (thread_state().eager_backward_passes != backward_passes_)
    guards_.assume(Guards::kSeparateHistories);
  std::vector<Value> kept;
  for (const Tensor& tensor : results.tensors) kept.push_back(value_of(tensor));
  for (const Proxy& proxy : proxies_) {
    const Value& value = proxy.value();
    const Node* first = node_of(proxy.first_value);
    if (node_of(value) != first && !proxy.became_leaf()) {
      if (proxy.is_reset())
        fall_back("it changes whether or how a tensor from outside requires grad", true);
      kept.push_back(value);
    }
    if (first && !first->is_leaf() && !first->listeners.empty())
      fall_back("it retains the gradient of a tensor from outside", true);
    if (proxy.slot && proxy.slot->grad.defined()) kept.push_back(value_of(proxy.slot->grad));
  }
  survey_tape(kept);
}

void CallTracer::review(const CallResults& results) {
  const ThreadState& state = thread_state();
  if (CallSettings::current() != guards_.settings() || state.detect_anomaly || state.dual_level)
    fall_back("it leaves grad mode, autocast or another setting changed");
  if (has_draws_ && thread_state().generator_uses != generator_uses_)
    fall_back("it both draws random numbers and sets or reads the state of a generator", true);
  review_aliases();
  review_histories(results);
  std::unordered_set<const Storage*> lifted_storages;
  for (const Proxy& proxy : proxies_)
    lifted_storages.insert(proxy.first_value.innermost().storage().get());
  for (const int root : input_roots_) {
    if (!roots_[root].is_hidden) continue;
    const Storage* storage = roots_[root].whole.storage().get();
    if (lifted_storages.contains(storage))
      fall_back("it reads the memory around a tensor from outside", true);
    if (storage->exported) fall_back("it makes a tensor on memory that other code can change");
  }
}

ProgramInput CallTracer::source_of(const Value& input) const {
  const auto found = sources_.find(input.impl());
  return found == sources_.end() ? ProgramInput{.memory = input} : found->second.first;
}

CallTensors CallTracer::lifted_tensors() const {
  CallTensors tensors;
  for (const Proxy& proxy : proxies_) tensors.push_back(proxy.real);
  return tensors;
}

bool CallTracer::guard_captures() {
  bool has_assigned = false;
  for (const auto& [address, capture] : captures_) {
    if (!capture.handle || !capture.handle->get()) continue;
    has_assigned |= own_impl(*address) != capture.held.get();
    const int index = index_of(capture.held.get());
    if (index < 0) continue;
    const Source source{.kind = Source::kHandle, .handle = capture.handle};
    if (Source& first = guards_.input(index).source; first.kind == Source::kCaptured) {
      first = source;
    } else {
      guards_.require_identity(source, index);
    }
  }
  return has_assigned;
}

void CallTracer::release_proxies() {
  // The first proxy of a storage has its earliest version.
  for (; !proxies_.empty(); proxies_.pop_back()) {
    const Proxy& proxy = proxies_.back();
    // Other threads may be reading a tensor that the call did not write to.
    uint32_t& version = proxy.real_value.innermost().storage()->version;
    if (version != proxy.version) version = proxy.version;
    if (proxy.slot) proxy.slot->grad = proxy.first_grad;
    if (proxy.barrier) {
      std::erase_if(as_recorded(proxy.real_value)->edge.node->listeners,
                    [&](const Node::Listener& each) { return each.listener == proxy.barrier; });
    }
    // The slot is the real tensor's, and must outlast the proxy.
    if (proxy.impl->grad == own_impl(proxy.real)->grad) proxy.impl->grad = nullptr;
  }
}

CallTracer::Description CallTracer::describe(CallResults results, bool keeps_graph) {
  Outputs outputs;
  Effects effects;
  RecipeWriter writer(*this, outputs);
  for (const Tensor& tensor : results.tensors) writer.count(tensor);
  for (int index = 0; index < std::ssize(proxies_); ++index) {
    const Proxy& proxy = proxies_[index];
    if (proxy.is_reshaped()) indices_[proxy.impl->base.get()] = index;
    if (proxy.slot && proxy.slot->grad.defined()) writer.count(proxy.slot->grad);
  }
  std::vector<int> result_recipes;
  for (const Tensor& tensor : results.tensors)
    result_recipes.push_back(writer.recipe_for(*tensor._impl()));
  outputs.set_results(std::move(result_recipes), std::exchange(results, {}).sizes);
  for (int index = 0; index < std::ssize(proxies_); ++index) {
    const Proxy& proxy = proxies_[index];
    const Value& value = proxy.value();
    if (proxy.is_reshaped())
      effects.add(Assignment{Assignment::kShape, index, writer.recipe_for_view(*proxy.impl)});
    if (proxy.became_leaf()) {
      effects.add_leaf(index);
    } else if (proxy.is_reset()) {
      effects.add(Assignment{Assignment::kData, index, writer.recipe_for(value.innermost())});
    } else if (node_of(value) != node_of(proxy.first_value)) {
      writer.is_differentiable = true;
    }
    if (proxy.read_grad) {
      const int grad = index_of(own_impl(proxy.first_grad));
      const bool is_written = grad >= 0 && roots_[proxies_[grad].root].is_written;
      if (is_written || !proxy.slot->grad.is_same(proxy.first_grad))
        effects.add_accumulation(index);
    }
    if (!proxy.slot || (proxy.read_grad && proxy.slot->grad.is_same(proxy.first_grad))) continue;
    const Tensor grad = proxy.slot->grad;
    effects.add(Assignment{Assignment::kGrad, index,
                           grad.defined() ? writer.recipe_for(*grad._impl()) : -1});
  }
  writer.join_aliases();
  if (keeps_rules_out_) guards_.assume(Guards::kNoTransform);
  if (keeps_rules_out_ && writer.is_differentiable)
    fall_back("the backward of a result will run a custom derivative");
  Description made{.lifted = lifted_tensors()};
  for (const Proxy& proxy : proxies_) made.touches_grads |= static_cast<bool>(proxy.slot);
  stop();
  if (const char* fault = guards_.fault_in_histories(made.lifted)) fall_back(fault, true);
  if (const char* broken = guards_.broken_assumption(made.lifted)) fall_back(broken);
  if (fallback_) return made;

  std::vector<Ref<TensorImpl>> impls;
  for (const Proxy& proxy : proxies_) impls.push_back(proxy.impl);
  release_proxies();
  draws_.undo();
  if (handle_watch_) {
    const auto is_kept = [](const Ref<TensorImpl>& impl) { return impl->use_count() > 1; };
    made.has_escapes = guard_captures() || std::any_of(impls.begin(), impls.end(), is_kept);
  }
  impls.clear();
  Trace& trace = made.trace = finish();
  // Only garbage still holds them.
  if (client_ == Client::kPython) trace.drop_escaped();
  made.has_escapes |= !trace.escaped.empty();
  if (keeps_rules_out_) trace.graph = inline_calls(trace.graph, has_kernel);
  std::vector<ProgramInput> inputs;
  for (const Value& input : trace.inputs) inputs.push_back(source_of(input));
  std::size_t output = trace.result_count;
  for (const Trace::Written& write : trace.written) {
    const ProgramInput& input = inputs[write.input];
    effects.add(Effects::Write{input.lifted, input.memory, output++, write.keeps_history,
                               write.is_detached});
  }
  guards_.finish(trace.guards, made.lifted);
  Graph graph = keeps_graph || made.has_escapes ? trace.graph : std::move(trace.graph);
  graph.outputs.resize(output);
  made.call =
      make_ref<CompiledCall>(std::move(guards_), std::move(outputs), std::move(effects),
                             std::move(inputs), std::move(graph), trace, writer.is_differentiable);
  return made;
}

void CallTracer::abandon() {
  stop();
  release_proxies();
  for (const auto& [address, capture] : captures_) {
    if (capture.handle && capture.handle->get() && own_impl(*address) != capture.held.get())
      const_cast<Tensor&>(*address) = Tensor(capture.held);  // The function assigned to it.
  }
  draws_.undo();
  const Trace trace = finish();
  if (client_ == Client::kPython || trace.escaped.empty()) return;
  Values inputs;
  for (const Value& input : trace.inputs) {
    const auto found = sources_.find(input.impl());
    inputs.push_back(found == sources_.end() ? input : found->second.second);
    if (is_transformed(inputs.back()) || !inputs.back().innermost().has_data()) return;
    inputs.back() = Value(inputs.back().innermost());
  }
  try {
    SizeBindings sizes;
    trace.fill_escaped(replay(without_branch_checks(trace.graph), inputs, sizes), sizes);
  } catch (const Error&) {
    // The tensors stay without data. The body's next run raises the error that matters.
    return;
  }
}

}  // namespace taper::detail

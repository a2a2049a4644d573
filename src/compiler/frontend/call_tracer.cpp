#include "compiler/frontend/call_tracer.h"

#include <algorithm>

#include "core/generator_state.h"
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/check.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "transforms/call.h"
#include "transforms/engine.h"

namespace taper::detail {
namespace {

// A trace must not run backward through what was there before it, since that cannot be undone.
void stop_backward(uint32_t serial, const char* reason) {
  if (!thread_state().tensor_observer || thread_state().tensor_observer->serial != serial) return;
  static_cast<CallTracer*>(thread_state().tensor_observer)->fall_back(reason, true);
  fail("compile", reason);
}

// The step from an input into the history that it had before the call.
class Boundary final : public Callable {
 public:
  std::string describe() const override { return "CompiledFunctionInput"; }
  Values body(Inputs inputs) const override { return {inputs[0]}; }
  bool has_vjp() const override { return true; }
  Values vjp(const Site&, Inputs cotangents) const override {
    stop_backward(serial_, "its backward goes on into the history of one of its inputs");
    return {cotangents[0]};
  }

 private:
  const uint32_t serial_ = thread_state().tensor_observer->serial;
};

// Goes before the hooks of a leaf from outside.
class HookBarrier final : public CotangentListener {
 public:
  bool is_sink() const override { return false; }
  Value receive(Value) override {
    stop_backward(serial_, "it runs backward, and a tensor from outside has a hook");
    return {};
  }

 private:
  const uint32_t serial_ = thread_state().tensor_observer->serial;
};

Value behind_boundary(const Value& real, const Value& proxy) {
  Tape& tape = tape_inside(nullptr);
  auto node = make_ref<Node>(Ref<Interpreter>::share(&tape));
  node->primitive = &kCall;
  node->attrs = make_ref<Boundary>();
  const Value before = is_transformed(real) ? tape.leaf(proxy) : real;
  node->inputs.push_back({real.type(), find_recorded(before)->edge});
  node->outputs.push_back({proxy.type()});
  return Value(make_ref<Recorded>(proxy, Edge{std::move(node), 0}));
}

// An axis that steps over the whole of the next one in does so for any sizes.
Shape strides_for(const Shape& shape, const Layout& real) {
  Shape strides = real.strides;
  Ints inner_axes;
  const Ints order = stride_order(real.shape, real.strides);
  for (std::size_t i = order.size(); i-- > 0; inner_axes.insert_at(0, order[i])) {
    for (const int64_t inner : inner_axes) {
      if (real.strides[order[i]] != real.strides[inner] * real.shape[inner]) continue;
      strides[order[i]] = strides[inner] * shape[inner];
      break;
    }
  }
  return strides;
}

}  // namespace

// The function is traced as if no transform were running.
class CallTracer::Active {
 public:
  explicit Active(CallTracer& tracer)
      : scope_(tracer),
        tensors_(thread_state().tensor_observer, &tracer),
        grads_(thread_state().grad_observer, &tracer),
        settings_(tracer.guards_.settings()) {}
  ~Active() { std::copy_n(settings_.autocast, std::size(state_.autocast), state_.autocast); }

 private:
  ThreadState& state_ = thread_state();
  TraceScope scope_;
  ScopedValue<TensorObserver*> tensors_;
  ScopedValue<GradObserver*> grads_;
  const CallSettings settings_;
  ScopedValue<Interpreter*> transform_{state_.transform, nullptr};
  ScopedValue<Interpreter*> dual_level_{state_.dual_level, nullptr};
  ScopedValue<SavedValueHooks*> hooks_{state_.saved_value_hooks, nullptr};
  ScopedValue<int64_t> floor_{state_.recording_floor,
                              state_.recording_floor == kNoLevel ? kNoLevel : 0};
  ScopedValue<bool> inference_{state_.inference, state_.inference};
  ScopedValue<bool> anomaly_{state_.detect_anomaly, false};
};

// For real work in the middle of the trace.
class CallTracer::Outside {
 public:
  explicit Outside(const CallTracer& tracer)
      : transform_(thread_state().transform, tracer.outer_transform_) {}

 private:
  ScopedValue<Interpreter*> transform_;
  ScopedValue<Mode*> mode_{thread_state().mode, nullptr};
  ScopedValue<SavedValueHooks*> hooks_{thread_state().saved_value_hooks, nullptr};
  ScopedValue<TensorObserver*> tensors_{thread_state().tensor_observer, nullptr};
  ScopedValue<GradObserver*> grads_{thread_state().grad_observer, nullptr};
};

CallTracer::CallTracer(Client client, bool fullgraph, ChooseSymbols choose_symbols)
    : client_(client), fullgraph_(fullgraph), choose_symbols_(std::move(choose_symbols)) {
  if (client == Client::kCpp) handle_watch_.emplace();
  default_generator();
  generator_uses_ = thread_state().generator_uses;
  backward_passes_ = thread_state().eager_backward_passes;
  first_node_ = Node(nullptr).sequence;
  active_ = std::make_unique<Active>(*this);
}

CallTracer::~CallTracer() {
  stop();
  release_proxies();
}

CallTracer* active_call_tracer() {
  for (Mode* mode = thread_state().mode; mode; mode = mode->parent) {
    if (auto* tracer = dynamic_cast<CallTracer*>(mode)) return tracer;
  }
  return nullptr;
}

void CallTracer::run(const std::function<void()>& body) {
  const ScopedValue capturing(is_capturing_, handle_watch_.has_value());
  body();
}

void CallTracer::stop() {
  active_.reset();
  computed_.clear();
}

void CallTracer::fall_back(std::string reason, bool breaks_graph) {
  if (fallback_ || (client_ == Client::kCapture && !breaks_graph)) return;
  fallback_ = {std::move(reason), breaks_graph};
}

int CallTracer::index_of(const TensorImpl* impl) const {
  const auto found = indices_.find(impl);
  return found == indices_.end() ? -1 : found->second;
}

Tensor CallTracer::add_argument(const Tensor& tensor) {
  const Value& plain = own_impl(tensor)->value.innermost();
  if (client_ != Client::kCapture && (!will_have_elements(plain) || is_symbolic(plain.layout()) ||
                                      plain.device().type == DeviceType::kLazy)) {
    fall_back("an argument is a fake, meta or lazy tensor");
    fail("compile", fallback_->text);
  }
  const int position = argument_count_++;
  const Mask symbolic = choose_symbols_(position, own_impl(tensor)->value.shape());
  return Tensor(proxies_[lift(tensor, {Source::kArgument, position}, symbolic)].impl);
}

Tensor CallTracer::add_lookup(const Tensor& handle, Lookup lookup) {
  const ScopedValue uncaptured(is_capturing_, false);
  const Tensor found = lookup(handle);
  if (client_ != Client::kCpp) return found;
  if (const auto [entry, is_new] = lookups_.try_emplace(&handle); is_new || !entry->second->get()) {
    entry->second = make_ref<WatchedHandle>(handle);
    lift(found,
         {.kind = Source::kHandle, .captured = handle, .handle = entry->second, .lookup = lookup});
  }
  return Tensor(proxies_[index_of(own_impl(found))].impl);
}

int CallTracer::lift(const Tensor& tensor, Source source, const Mask& symbolic) {
  const ScopedValue uncaptured(is_capturing_, false);
  TensorImpl& real = *own_impl(tensor);
  if (const int index = index_of(&real); index >= 0) {
    guards_.require_identity(std::move(source), index);
    return index;
  }
  const int index = static_cast<int>(proxies_.size());
  Proxy proxy{.real = tensor};
  {
    const Outside outside(*this);
    proxy.real_value = without_closed_wrappers(real.current());
  }
  const Value& value = proxy.real_value;
  proxy.version = value.innermost().storage()->version;
  const ScopedValue observer(thread_state().size_observer, this);
  Layout layout = value.layout();
  for (std::size_t axis = 0; axis < symbolic.size(); ++axis) {
    if (!symbolic[axis] || layout.shape[axis] < 2) continue;
    layout.shape[axis] = input_size(text("s", symbol_count_++), layout.shape[axis].concrete(), 2);
  }
  if (is_symbolic(layout)) layout.strides = strides_for(layout.shape, value.layout());
  const ScopedValue here(thread_state().mode, this);
  const Value traced = input(Value(layout, value.innermost().storage()));
  proxy.root = root_of(traced);
  sources_[roots_[proxy.root].whole.impl()] = {{.lifted = index}, value};

  const History history = history_of(value);
  proxy.first_value = traced;
  if (history == History::kOther) proxy.first_value = behind_boundary(value, traced);
  if (history == History::kLeaf) {
    proxy.first_value = value.wrapper()->rewrap(traced);
    if (Node& leaf = *as_recorded(value)->edge.node; has_hook(leaf)) {
      proxy.barrier = make_ref<HookBarrier>();
      leaf.listeners.insert(leaf.listeners.begin(), {0, proxy.barrier});
    }
  }
  proxy.impl = make_ref<TensorImpl>(proxy.first_value);
  proxy.impl->scope = nullptr;
  proxy.impl->observer = serial;  // The body of a loop may have an observer of its own now.
  proxy.impl->grad = real.grad;
  proxy.impl->is_inference = real.is_inference;
  if (real.grad) slot_owners_[real.grad.get()] = index;
  indices_[&real] = indices_[proxy.impl.get()] = index;
  guards_.add_input({std::move(source), std::move(layout), history, real.is_inference});
  proxies_.push_back(std::move(proxy));
  return index;
}

void CallTracer::capture(const Tensor& handle) {
  if (!is_capturing_) return;
  const auto [entry, is_new] = captures_.try_emplace(&handle);
  // A temporary's address may be used again.
  if (is_new || (entry->second.handle && !entry->second.handle->get()))
    entry->second = {make_ref<WatchedHandle>(handle), Ref<TensorImpl>::share(own_impl(handle))};
}

TensorImpl* CallTracer::proxy_for(const Tensor& handle) {
  capture(handle);
  int index = index_of(own_impl(handle));
  if (index < 0) {
    const ScopedValue uncaptured(is_capturing_, false);
    index = lift(handle, {Source::kCaptured, 0, handle});
  }
  return proxies_[index].impl.get();
}

void CallTracer::before_export() {
  fall_back("it takes a pointer to a tensor's elements", true);
  fail("compile", fallback_->text);
}

void CallTracer::before_access(GradSlot& slot, bool replaces) {
  if (handle_watch_) captures_[&slot.grad] = {};
  if (!slot_owners_.contains(&slot) && slot.owner) {
    // An input that had no slot has made one by now.
    if (const int index = index_of(slot.owner); index >= 0) slot_owners_[&slot] = index;
  }
  const auto owner = slot_owners_.find(&slot);
  if (owner == slot_owners_.end() || proxies_[owner->second].slot) return;
  const int index = owner->second;
  proxies_[index].slot = Ref<GradSlot>::share(&slot);
  proxies_[index].first_grad = slot.grad;
  proxies_[index].read_grad = !replaces;
  if (replaces) return;
  if (!slot.grad.defined()) return guards_.require_identity({Source::kGrad, index}, -1);
  lift(slot.grad, {Source::kGrad, index});
}

// Shape rules treat a plain 0 or 1 specially, so a symbolic size must be neither.
void CallTracer::inspect(Layout& layout) {
  for (Size& size : layout.shape) {
    if (!size.is_symbolic() || size.is_data_dependent() || size >= 2) continue;
    size = size.concrete();
  }
}

Values CallTracer::process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive != &prim::kNextKeys) {
    try {
      return Tracer::process(primitive, inputs, attrs);
    } catch (const NotImplementedError& error) {
      if (error.op() == "capture") fall_back("a graph " + error.reason());
      throw;
    }
  }
  // Keys are drawn before the program runs, which keeps it pure.
  const Value proxy = input(execute_without_data(primitive, inputs, attrs)[0]);
  const Attrs now = attrs.map_symbolic_sizes([](const Size& size) {
    return size.is_data_dependent() ? size.concrete() : size.estimate();
  });
  const Outside outside(*this);
  has_draws_ = true;
  draws_.before_draw(attrs);
  const bool is_late = numel(attrs.as<prim::KeyAttrs>().shape).is_data_dependent();
  sources_[roots_[root_of(proxy)].whole.impl()] = {{.draw = is_late ? now : attrs},
                                                   draw_again(now)};
  return {proxy};
}

void CallTracer::require_whole_graph(const char* what) {
  if (!fullgraph_) return;
  has_refused_ = true;
  const char* op = thread_state().operator_name;
  fall_back(text("it ", what, op ? " in " : "", op ? op : "",
                 ". Use where() in place of a branch on data, or pass fullgraph=False"),
            true);
  fail("compile", fallback_->text);
}

Value CallTracer::evaluate(int wanted) {
  // Later nodes can read only the present values of live roots, and views of those.
  for (; roots_seen_ < roots_.size(); ++roots_seen_) {
    live_roots_.push_back(static_cast<int>(roots_seen_));
  }
  std::erase_if(live_roots_, [&](int root) { return !is_live(roots_[root]); });
  std::unordered_set<int> bases{wanted < 0 ? -1 : bases_[wanted]};
  for (const int root : live_roots_) {
    bases.insert(bases_[roots_[root].id]);
    if (roots_[root].history >= 0) bases.insert(bases_[roots_[root].history]);
  }
  for (const auto& [step, history] : detached_histories_) bases.insert(bases_[history.second]);
  const std::vector<GraphNode> nodes = nodes_since(computed_nodes_);
  std::vector<int> inputs;
  std::vector<int> outputs;
  for (const GraphNode& node : nodes) {
    for (const int id : node.outputs) {
      if (bases.contains(bases_[id])) outputs.push_back(id);
    }
  }
  if (wanted >= 0) outputs.push_back(wanted);
  Graph part = subgraph(graph_.values, constants_by_id(graph_), nodes, inputs, outputs);
  remove_dead_nodes(part);
  for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
    const Value& whole = roots_[input_roots_[i]].whole;
    const auto source = sources_.find(whole.impl());
    const Value& real = source == sources_.end() ? whole : source->second.second;
    computed_.try_emplace(graph_.inputs[i], real);
    bind_input_sizes(whole.layout(), real.layout(), computed_sizes_);
  }
  Values operands;
  for (const int id : inputs) operands.push_back(computed_.at(id));
  const Outside outside(*this);
  const ScopedValue unrecorded(thread_state().recording_floor, kNoLevel);
  Values results;
  try {
    results = replay(without_branch_checks(part), operands, computed_sizes_);
  } catch (const Error& error) {
    // The function might catch it here, and eager raises it earlier.
    fall_back(text("an operator raised: ", error.what()));
    throw;
  }
  computed_nodes_ = graph_.nodes.size();
  std::erase_if(computed_, [&](const auto& entry) { return !bases.contains(bases_[entry.first]); });
  for (std::size_t i = 0; i < outputs.size(); ++i) computed_[outputs[i]] = results[i];
  for (const GraphNode& node : nodes) {
    if (!is_bind_size(node)) continue;
    const Size& symbol = graph_.values[node.outputs[0]].shape[0];
    set_symbol_value(symbol, computed_sizes_.substitute(symbol).concrete());
  }
  return wanted < 0 ? Value() : results.back();
}

Value CallTracer::read(const Value& value) {
  if (value.is_literal()) return value;
  require_whole_graph("reads the elements of a tensor");
  return specialize_on(value);
}

Value CallTracer::specialize_on(const Value& value) {
  const char* op = thread_state().operator_name;
  const ScopedValue here(thread_state().mode, this);
  const Value real = evaluate(id_of(value));
  Value seen;
  Value expected;
  try {
    const Outside outside(*this);
    seen = prim::copy(detail::read(real, op ? op : "compile"));
    expected = prim::copy(seen, range(0, seen.rank()));
  } catch (const Error& error) {
    fall_back(text("reading a tensor raised: ", error.what()));
    throw;
  }
  if (!require_equal(value.shape(), seen.shape(), kBranchCheck)) fail("compile", "lost a size");
  // A device that queues its work would report the check too late to choose another branch.
  const bool is_queued = value.device().type >= DeviceType::kXpu;
  const Value found = is_queued ? prim::transfer(value, Device()) : value;
  expected = prim::transfer(expected, found.device());
  Value same = prim::eq(found, expected);
  if (is_inexact(found.dtype())) {
    // The reciprocal tells the two zeros apart.
    const Value one = literal(1, found.dtype());
    if (!is_complex(found.dtype())) same = same & prim::eq(one / found, one / expected);
    same = same | (prim::ne(found, found) & prim::ne(expected, expected));
  }
  prim::check(same, ErrorKind::kRuntime, kBranchCheck, "a value is not the one that was read");
  return seen;
}

void CallTracer::resolve(const Size&) {
  require_whole_graph("branches on a size that depends on data");
  evaluate(-1);
}

void CallTracer::guard(const SizeCondition& condition) {
  if (!(condition.left - condition.right).is_data_dependent()) return Tracer::guard(condition);
  add_size_check(condition, kBranchCheck, "a size is not the one that was read: {}");
}

}  // namespace taper::detail

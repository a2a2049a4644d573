#include "compiler/call_tracer.h"

#include <algorithm>

#include "core/generator_state.h"
#include "primitives/check.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "transforms/call.h"
#include "transforms/engine.h"

namespace taper::detail {
namespace {

// The step from a port into the history that it had before the call.
class Boundary final : public Callable {
 public:
  explicit Boundary(std::shared_ptr<bool> crossed) : crossed_(std::move(crossed)) {}
  std::string describe() const override { return "CompiledFunctionInput"; }
  Values body(Inputs inputs) const override { return {inputs[0]}; }
  bool has_vjp() const override { return true; }
  Values vjp(const Site&, Inputs cotangents) const override {
    *crossed_ = true;
    return {cotangents[0]};
  }

 private:
  std::shared_ptr<bool> crossed_;
};

Value behind_boundary(const Value& real, const Value& proxy, std::shared_ptr<bool> crossed) {
  Tape& tape = tape_inside(nullptr);
  auto node = make_ref<Node>(Ref<Interpreter>::share(&tape));
  node->primitive = &kCall;
  node->attrs.payload = make_ref<Boundary>(std::move(crossed));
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
      : scope_(tracer), tensors_(tensor_observer, &tracer), grads_(grad_observer, &tracer) {}

 private:
  ThreadState& state_ = thread_state();
  TraceScope scope_;
  ScopedValue<TensorObserver*> tensors_;
  ScopedValue<GradObserver*> grads_;
  ScopedValue<Interpreter*> transform_{state_.transform, nullptr};
  ScopedValue<Interpreter*> dual_level_{state_.dual_level, nullptr};
  ScopedValue<SavedValueHooks*> hooks_{state_.saved_value_hooks, nullptr};
  ScopedValue<int64_t> floor_{state_.recording_floor,
                              state_.recording_floor == kNoLevel ? kNoLevel : 0};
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
  ScopedValue<TensorObserver*> tensors_{tensor_observer, nullptr};
  ScopedValue<GradObserver*> grads_{grad_observer, nullptr};
};

CallTracer::CallTracer(std::span<const Tensor> arguments, const std::vector<Mask>& varying,
                       bool stand_ins, bool fullgraph)
    : call_(make_ref<CompiledCall>()), stand_ins_(stand_ins), fullgraph_(fullgraph) {
  call_->settings = CallSettings::current();
  call_->argument_count = arguments.size();
  default_generator();
  generator_uses_ = generator_uses;
  backward_passes_ = eager_backward_passes;
  first_node_ = Node(nullptr).sequence;
  active_ = std::make_unique<Active>(*this);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const int port = add_port(arguments[i], {Place::kArgument, static_cast<int>(i)}, varying[i]);
    arguments_.push_back(Tensor(shadows_[port].impl));
  }
}

CallTracer::~CallTracer() {
  stop();
  release_shadows();
}

void CallTracer::stop() {
  active_.reset();
  arguments_.clear();
  computed_.clear();
}

int CallTracer::port_of(const TensorImpl* impl) const {
  const auto found = ports_.find(impl);
  return found == ports_.end() ? -1 : found->second;
}

int CallTracer::add_port(const Tensor& tensor, Place place, const Mask& varying) {
  TensorImpl& real = *own_impl(tensor);
  if (const int port = port_of(&real); port >= 0) {
    call_->identities.push_back({std::move(place), port});
    return port;
  }
  const int port = static_cast<int>(shadows_.size());
  Shadow shadow{.real = tensor};
  {
    const Outside outside(*this);
    shadow.real_value = without_closed_wrappers(real.current());
  }
  const Value& value = shadow.real_value;
  if (real.root().is_functional()) shadow.functional_version = value.innermost().storage()->version;
  Layout layout = value.layout();
  for (std::size_t axis = 0; axis < varying.size(); ++axis) {
    if (!varying[axis] || layout.shape[axis] < 2) continue;
    layout.shape[axis] = input_size(text("s", symbol_count_++), layout.shape[axis].concrete(), 2);
    has_symbols_ = true;
  }
  if (is_symbolic(layout)) layout.strides = strides_for(layout.shape, value.layout());
  const ScopedValue here(thread_state().mode, this);
  const Value proxy = input(Value(layout, value.innermost().storage()));
  shadow.root = root_of(proxy);
  sources_[roots_[shadow.root].whole.impl()] = {{.port = port}, value};

  CompiledCall::Port record{std::move(place), std::move(layout), history_of(value)};
  shadow.first_value = proxy;
  if (record.history == CompiledCall::History::kLeaf) {
    shadow.first_value = value.wrapper()->rewrap(proxy);
    record.listeners = as_recorded(value)->edge.node->listeners.size();
  } else if (record.history == CompiledCall::History::kOther) {
    shadow.first_value = behind_boundary(value, proxy, left_the_function_);
  }
  shadow.impl = make_ref<TensorImpl>(shadow.first_value);
  shadow.impl->scope = nullptr;
  shadow.impl->grad = real.grad;
  shadow.impl->is_inference = real.is_inference;
  if (real.grad) slot_owners_[real.grad.get()] = port;
  ports_[&real] = ports_[shadow.impl.get()] = port;
  call_->ports.push_back(std::move(record));
  shadows_.push_back(std::move(shadow));
  return port;
}

void CallTracer::pin(const Tensor& captured) {
  const int port = port_of(own_impl(captured));
  if (port < 0 || call_->ports[port].place.kind == Place::kCaptured) return;
  if (std::exchange(shadows_[port].is_pinned, true)) return;
  call_->identities.push_back({{Place::kCaptured, 0, captured}, port});
}

TensorImpl* CallTracer::proxy_for(const Tensor& tensor) {
  int port = port_of(own_impl(tensor));
  if (port < 0) {
    port = add_port(tensor, {Place::kCaptured, 0, tensor});
  } else if (stand_ins_ && call_->ports[port].place.kind == Place::kArgument) {
    pin(tensor);
  }
  return shadows_[port].impl.get();
}

void CallTracer::before_access(GradSlot& slot, bool replaces) {
  if (!slot_owners_.contains(&slot)) {
    // A port that had no slot has made one by now.
    for (std::size_t port = 0; port < shadows_.size(); ++port) {
      if (shadows_[port].impl->grad.get() == &slot) slot_owners_[&slot] = static_cast<int>(port);
    }
  }
  const auto owner = slot_owners_.find(&slot);
  if (owner == slot_owners_.end() || shadows_[owner->second].slot) return;
  const int port = owner->second;
  call_->touches_grads = true;
  shadows_[port].slot = Ref<GradSlot>::share(&slot);
  shadows_[port].first_grad = slot.grad;
  shadows_[port].read_grad = !replaces;
  if (replaces) return;
  if (!slot.grad.defined()) return call_->identities.push_back({{Place::kGradOfPort, port}, -1});
  add_port(slot.grad, {Place::kGradOfPort, port});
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
      is_broken_ |= error.op() == "capture";
      throw;
    }
  }
  // Keys are drawn before the program runs, which keeps it pure.
  const Value proxy = input(execute_without_data(primitive, inputs, attrs)[0]);
  Attrs now = attrs;
  for (Size& size : now.sizes) size = size.is_data_dependent() ? size.concrete() : size.estimate();
  const Outside outside(*this);
  has_draws_ = true;
  draws_.before_draw(attrs);
  const bool is_late = numel(attrs.sizes).is_data_dependent();
  sources_[roots_[root_of(proxy)].whole.impl()] = {{.draw = is_late ? now : attrs},
                                                   draw_again(now)};
  return {proxy};
}

void CallTracer::require_whole_graph(const char* what) {
  if (!fullgraph_) return;
  has_refused_ = true;
  const char* op = thread_state().operator_name;
  fail("compile", "fullgraph=True, and the function ", what, op ? " in " : "", op ? op : "",
       ". Use where() in place of a branch on data, or pass fullgraph=False");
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
  const Values results = replay(without_branch_checks(part), operands, computed_sizes_);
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
  const char* op = thread_state().operator_name;
  require_whole_graph("reads the elements of a tensor");
  const ScopedValue here(thread_state().mode, this);
  const Value real = evaluate(id_of(value));
  Value seen;
  Value expected;
  {
    const Outside outside(*this);
    seen = prim::copy(detail::read(real, op ? op : "compile"));
    expected = prim::copy(seen, range(0, seen.rank()));
  }
  if (!require_equal(value.shape(), seen.shape(), kBranchCheck)) fail("compile", "lost a size");
  // A device that queues its work would report the check too late to choose another branch.
  const bool is_queued = value.device().type == DeviceType::kXpu;
  const Value found = is_queued ? prim::transfer(value, Device()) : value;
  expected = prim::transfer(expected, found.device());
  Value same = prim::eq(found, expected);
  if (is_inexact(found.dtype()))
    same = same | (prim::ne(found, found) & prim::ne(expected, expected));
  prim::check(same, ErrorKind::kRuntime, kBranchCheck, "a value is not the one that was read");
  call_->has_branches = true;
  return seen;
}

void CallTracer::resolve(const Size&) {
  require_whole_graph("branches on a size that depends on data");
  evaluate(-1);
}

void CallTracer::guard(const SizeCondition& condition) {
  if (!(condition.left - condition.right).is_data_dependent()) return Tracer::guard(condition);
  add_size_check(condition, kBranchCheck, "a size is not the one that was read: {}");
  call_->has_branches = true;
}

Graph without_branch_checks(Graph graph) {
  std::erase_if(graph.nodes, is_branch_check);
  for (GraphNode& node : graph.nodes) {
    if (!node.body || !any_node(*node.body, is_branch_check)) continue;
    node.body = std::make_shared<Graph>(without_branch_checks(*node.body));
  }
  return graph;
}

}  // namespace taper::detail

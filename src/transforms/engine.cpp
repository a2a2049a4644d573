#include "transforms/engine.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "profiler/span.h"
#include "transforms/call.h"
#include "transforms/forward.h"
#include "transforms/fusion.h"
#include "transforms/node_hook.h"
#include "transforms/write_log.h"

namespace taper::detail {
namespace {

using Callbacks = std::vector<std::function<void()>>;
constinit std::atomic<int> early_leaves_count = 0;

struct RunningPass {
  /// Given when it is first asked for.
  int64_t number = -1;
  Callbacks at_end;
};
constinit thread_local RunningPass* running_pass = nullptr;

template <class T>
struct PoolAllocator {
  using value_type = T;
  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>&) {}
  T* allocate(std::size_t count) { return static_cast<T*>(pool_allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { pool_free(block, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

// A user's backward sees which of its saved tensors require grad, and may return None.
bool is_users_function(const Node& node) {
  const Callable* callable = callable_of(*node.primitive, node.attrs);
  return callable && callable->undefined_is_unused() && node.tape->is_open();
}

class NodeSite final : public Site {
 public:
  NodeSite(const Ref<Node>& node, const Mask& needs, bool create_graph)
      : node_(node),
        needs_(needs),
        has_history_(create_graph || is_users_function(*node)),
        tangents_(dual_tangents_of(*node)) {}

  const Attrs& attrs() const override { return node_->attrs; }
  std::size_t input_count() const override { return node_->inputs.size(); }
  std::size_t output_count() const override { return node_->outputs.size(); }
  const Type& input_type(std::size_t i) const override { return node_->inputs[i].type; }
  const Type& output_type(std::size_t i) const override { return node_->outputs[i].type; }
  bool needs(std::size_t i) const override { return needs_[i]; }

  Value input(std::size_t i) const override {
    const Node::Slot& slot = node_->inputs[i];
    Value value = restore(slot, "input", i);
    if (has_history_ && slot.edge.node) value = Value(make_ref<Recorded>(value, slot.edge));
    return tangents_ ? tangents_->level->dual(value, tangents_->inputs[i]) : value;
  }

  Value output(std::size_t i) const override {
    Value value = restore(node_->outputs[i], "output", i);
    const Callable* callable = callable_of(*node_->primitive, node_->attrs);
    if (has_history_ && is_inexact(value.dtype()) &&
        (!callable || callable->is_differentiable(i))) {
      value = Value(make_ref<Recorded>(value, Edge{node_, static_cast<int>(i)}));
    }
    return tangents_ ? tangents_->level->dual(value, tangents_->outputs[i]) : value;
  }

 private:
  Value restore(const Node::Slot& slot, const char* side, std::size_t i) const {
    if (slot.packed) return slot.packed->unpack();
    if (node_->released) {
      fail(*node_, "cannot run backward through the graph a second time, because the first pass ",
           "freed its saved values. Pass retain_graph=True to the first");
    }
    if (!slot.saved) fail(*node_, "its ", side, " ", i, " was not saved for backward");
    const uint32_t version = slot.saved.innermost().storage()->version;
    if (version != slot.version && !is_untouched_since(slot.saved.innermost(), slot.version)) {
      fail(*node_,
           "a value needed for the gradient has been modified by an inplace operation: ", side, " ",
           i, " (", slot.type, ") was saved at version ", slot.version, " and is now at version ",
           version, ". clone() it before writing to it");
    }
    return slot.saved;
  }

  const Ref<Node>& node_;
  const Mask& needs_;
  bool has_history_;
  const DualTangents* tangents_;
};

void accumulate(Value& total, Value term) {
  if (!total) {
    total = std::move(term);
    return;
  }
  if (total.is_plain() && term.is_plain()) {
    const bool total_is_spare = is_exclusive(total);
    // A sum is laid out as its first full operand, whichever buffer it reuses.
    const auto term_has_the_layout = [&] {
      return known_equal(total.strides(), term.strides()) ||
             is_expanded(total.shape(), total.strides());
    };
    if (total_is_spare || (is_exclusive(term) && term_has_the_layout())) {
      const Value operands[] = {total_is_spare ? total : term, total_is_spare ? term : total};
      if (try_execute_in_place(prim::primitive_of(Op::kAdd), operands)) {
        total = operands[0];
        return;
      }
    }
  }
  total = total + term;
}

void check_for_nan(const Node& node, const Value& cotangent, std::size_t index) {
  const Value& plain = cotangent.innermost();
  if (!will_have_elements(plain)) return;
  const Value any = prim::reduce(prim::kMax, prim::ne(plain, plain), range(0, plain.rank()));
  if (!*read(any, "detect_anomaly").data<bool>()) return;
  const Callable* callable = callable_of(*node.primitive, node.attrs);
  const std::string own = callable ? callable->describe() : node.primitive->name();
  fail(node, "returned nan values in its gradient at index ", index, ". The forward operator was ",
       node.origin ? node.origin : own);
}

class Engine {
 public:
  Engine(std::span<const Edge> targets, const BackwardPass& pass)
      : pass_(pass), results_(targets.size(), Value()) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      targets_.push_back({targets[i].node->sequence, targets[i].index, i});
    }
    std::sort(targets_.begin(), targets_.end(),
              [](const Target& a, const Target& b) { return a.sequence < b.sequence; });
  }

  Values run(std::span<const Edge> roots, Inputs cotangents) {
    RunningPass running;
    const ScopedValue innermost(running_pass, &running);
    if (pass_.prune) find_needed(roots);
    if (pass_.feed_sinks && targets_.empty() && early_leaves_count > 0) find_first_users(roots);
    for (std::size_t i = 0; i < roots.size(); ++i) {
      if (!cotangents[i] || !is_needed(roots[i])) continue;
      accumulate(total_at(roots[i]), as_gradient(cotangents[i], *roots[i].node));
    }
    for (int64_t count = 1; !pending_.empty(); ++count) {
      if (count % 4 == 0) poll_interrupt();
      if (propagate_fused()) continue;
      auto latest = pending_.extract(std::prev(pending_.end()));
      deliver(latest.mapped());
      if (!latest.mapped().node->is_leaf()) propagate(latest.mapped());
      if (!first_users_.empty()) deliver_complete_leaves(*latest.mapped().node);
    }
    // NOLINTNEXTLINE(modernize-loop-convert): a callback may add another.
    for (std::size_t i = 0; i < running.at_end.size(); ++i) std::exchange(running.at_end[i], {})();
    return std::move(results_);
  }

 private:
  // A node that has been reached. Its cotangents may all be undefined, for zero.
  struct Pending {
    Ref<Node> node;
    Values cotangents;
    Mask reached;
  };
  struct Target {
    int64_t sequence;
    int index;
    std::size_t position;
  };

  // What the user supplies may have a history, which a gradient keeps only under create_graph.
  Value as_gradient(Value value, const Node& node) const {
    return !pass_.create_graph && node.tape->owns(value) ? value.wrapper()->inner
                                                         : std::move(value);
  }

  bool is_needed(const Edge& edge) const {
    return edge.node && (!pass_.prune || needed_.contains(edge.node.get()));
  }

  void find_needed(std::span<const Edge> roots) {
    if (targets_.empty()) return;
    std::vector<const Node*> reached;
    std::unordered_set<const Node*> seen;
    const auto reach = [&](const Edge& edge) {
      const Node* node = edge.node.get();
      if (node && node->sequence >= targets_[0].sequence && seen.insert(node).second) {
        reached.push_back(node);
      }
    };
    for (const Edge& root : roots) reach(root);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows while it is walked.
    for (std::size_t i = 0; i < reached.size(); ++i) {
      for (const Node::Slot& input : reached[i]->inputs) reach(input.edge);
    }
    std::sort(reached.begin(), reached.end(),
              [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
    auto target = targets_.begin();
    for (const Node* node : reached) {
      while (target != targets_.end() && target->sequence < node->sequence) ++target;
      bool needed = target != targets_.end() && target->sequence == node->sequence;
      for (const Node::Slot& input : node->inputs) needed = needed || is_needed(input.edge);
      if (needed) needed_.insert(node);
    }
  }

  void find_first_users(std::span<const Edge> roots) {
    std::vector<const Node*> waiting;
    for (const Edge& root : roots) {
      if (root.node) waiting.push_back(root.node.get());
    }
    while (!waiting.empty()) {
      const Node* user = waiting.back();
      waiting.pop_back();
      for (const Node::Slot& input : user->inputs) {
        if (!input.edge.node) continue;
        const auto [first, is_new] = first_users_.try_emplace(input.edge.node.get(), user);
        if (is_new) waiting.push_back(first->first);
        if (user->sequence < first->second->sequence) first->second = user;
      }
    }
  }

  // No later node of the pass adds to a leaf after the one that used it first.
  void deliver_complete_leaves(const Node& user) {
    for (const Node::Slot& input : user.inputs) {
      const Node* leaf = input.edge.node.get();
      if (!leaf || !leaf->is_leaf() || first_users_[leaf] != &user) continue;
      if (auto complete = pending_.extract(leaf->sequence)) deliver(complete.mapped());
    }
  }

  Value& total_at(const Edge& edge) {
    Pending& pending = pending_[edge.node->sequence];
    if (!pending.node) {
      pending.node = edge.node;
      pending.cotangents.resize(edge.node->outputs.size());
      pending.reached.resize(edge.node->outputs.size());
    }
    pending.reached[edge.index] = true;
    return pending.cotangents[edge.index];
  }

  // Hands a node's cotangents, now complete, to its hooks, to the caller and to its sinks.
  void deliver(Pending& pending) {
    const Node& node = *pending.node;
    const auto defined = [&](int index) -> Value& {
      Value& cotangent = pending.cotangents[index];
      if (!cotangent) cotangent = prim::zeros(node.outputs[index].type);
      return cotangent;
    };
    const auto listeners = node.listeners;  // A hook may add or remove hooks.
    for (const auto& [index, hook] : listeners) {
      if (hook->removed || hook->is_sink() || !pending.reached[index]) continue;
      if (Value replaced = hook->receive(defined(index))) {
        pending.cotangents[index] =
            fit_cotangent(as_gradient(replaced, node), node.outputs[index].type, "hook", 0);
      }
    }
    for (; !targets_.empty() && targets_.back().sequence >= node.sequence; targets_.pop_back()) {
      const Target& target = targets_.back();
      if (target.sequence == node.sequence && pending.reached[target.index])
        results_[target.position] = defined(target.index);
    }
    const bool accumulates = node.is_leaf() && pass_.feed_sinks;
    const NodeHooks node_hooks = accumulates ? hooks_of(node) : NodeHooks();
    run_prehooks(node_hooks, pending);
    const Values received = node_hooks.empty() ? Values() : pending.cotangents;
    bool given_up = false;
    for (const auto& [index, sink] : listeners) {
      if (sink->removed || !sink->is_sink() || !pass_.feed_sinks || !pending.reached[index])
        continue;
      // A leaf gives its cotangent up, so that it can become `.grad` without a copy. Its other
      // sinks are hooks that wait for that.
      if (!node.is_leaf()) {
        sink->receive(defined(index));
      } else {
        sink->receive(std::exchange(given_up, true) ? Value() : std::move(defined(index)));
      }
    }
    for (const Ref<NodeHook>& hook : node_hooks) {
      Values none;
      hook->after(none, received);
    }
  }

  using NodeHooks = SmallVector<Ref<NodeHook>, 1>;

  static NodeHooks hooks_of(const Node& node) {
    NodeHooks hooks;
    for (const Node::Listener& each : node.listeners) {
      if (each.listener->is_sink()) continue;
      if (auto* hook = dynamic_cast<NodeHook*>(each.listener.get()))
        hooks.push_back(Ref<NodeHook>::share(hook));
    }
    return hooks;
  }

  void run_prehooks(const NodeHooks& hooks, Pending& pending) const {
    const Node& node = *pending.node;
    for (const Ref<NodeHook>& hook : hooks) {
      hook->before(pending.cotangents);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (Value& each = pending.cotangents[i])
          each = fit_cotangent(as_gradient(each, node), node.outputs[i].type, "hook", i);
      }
    }
  }

  void run_posthooks(const NodeHooks& hooks, const Pending& pending, const Mask& needs,
                     Values& terms) const {
    const Node& node = *pending.node;
    for (const Ref<NodeHook>& hook : hooks) {
      for (std::size_t i = 0; i < terms.size(); ++i) {
        terms[i] =
            needs[i] && terms[i] ? fit_cotangent(terms[i], node.inputs[i].type, node, i) : Value();
      }
      hook->after(terms, pending.cotangents);
    }
  }

  // Large elementwise nodes in a row share their passes over memory. Returns whether any came next.
  bool propagate_fused() {
    constexpr int kMaxNodes = 32;
    const auto next = [&] { return std::prev(pending_.end()); };
    if (!can_fuse(next()->second) || !can_start_fusion(next()->second.cotangents[0])) return false;
    Span span;
    if (is_profiling()) span.open_backward("FusedBackward", next()->first);
    fused(next()->second.cotangents[0], [&] {
      for (int count = 0; count < kMaxNodes && !pending_.empty() && can_fuse(next()->second);
           ++count) {
        auto latest = pending_.extract(next());
        deliver(latest.mapped());
        propagate(latest.mapped());
      }
    });
    return true;
  }

  // None of the user's code may run while results are deferred.
  bool can_fuse(const Pending& pending) const {
    const Node& node = *pending.node;
    if (node.is_leaf() || !prim::op_of(*node.primitive)) return false;
    const auto is_packed = [](const Node::Slot& slot) { return static_cast<bool>(slot.packed); };
    return node.listeners.empty() && first_users_.empty() && !is_packed(node.outputs[0]) &&
           std::none_of(node.inputs.begin(), node.inputs.end(), is_packed);
  }

  void propagate(Pending& pending) {
    Node& node = *pending.node;
    Mask needs;
    for (const Node::Slot& input : node.inputs) needs.push_back(is_needed(input.edge));
    if (!needs.contains(true)) return;
    Span span;
    if (is_profiling()) span.open_backward(to_string(node), node.sequence);
    const NodeHooks hooks = hooks_of(node);
    run_prehooks(hooks, pending);
    const NodeSite site(pending.node, needs, pass_.create_graph);
    const bool is_zero = std::none_of(pending.cotangents.begin(), pending.cotangents.end(),
                                      [](const Value& value) { return static_cast<bool>(value); });
    Values terms;
    if (!is_zero && (!hooks.empty() || !accumulates_directly(site, pending))) {
      terms = node.primitive->vjp(site, pending.cotangents);
    }
    terms.resize(needs.size());
    run_posthooks(hooks, pending, needs, terms);
    pending.cotangents.clear();
    const Callable* callable = callable_of(*node.primitive, node.attrs);
    const bool undefined_is_unused = !is_zero && callable && callable->undefined_is_unused();
    for (std::size_t i = 0; i < needs.size(); ++i) {
      if (!needs[i] || (!terms[i] && undefined_is_unused)) continue;
      Value& total = total_at(node.inputs[i].edge);
      if (!terms[i]) continue;
      if (thread_state().detect_anomaly) check_for_nan(node, terms[i], i);
      accumulate(total, fit_cotangent(as_gradient(std::move(terms[i]), node), node.inputs[i].type,
                                      node, i));
    }
    if (!pass_.keep_graph) node.release_saved();
  }

  bool accumulates_directly(const Site& site, const Pending& pending) {
    if (!site.needs(0) || !pending.cotangents[0]) return false;
    const Edge& edge = pending.node->inputs[0].edge;
    const auto waiting = pending_.find(edge.node->sequence);
    if (waiting == pending_.end()) return false;
    Value& total = waiting->second.cotangents[edge.index];
    return total && pending.node->primitive->accumulate_vjp(site, pending.cotangents[0], total);
  }

  const BackwardPass& pass_;
  std::vector<Target> targets_;
  Values results_;
  std::unordered_set<const Node*> needed_;
  std::unordered_map<const Node*, const Node*> first_users_;
  std::map<int64_t, Pending, std::less<>, PoolAllocator<std::pair<const int64_t, Pending>>>
      pending_;
};

}  // namespace

Values run_backward(std::span<const Edge> roots, Inputs cotangents, std::span<const Edge> targets,
                    const BackwardPass& pass) {
  if (!roots.empty() && roots[0].node && roots[0].node->tape->level() == kEagerTapeLevel) {
    ++thread_state().eager_backward_passes;
  }
  // Rules see the dtypes that the forward pass chose, whatever autocast says now.
  std::optional<ScopedValue<bool>> uncast[kDeviceTypeCount];
  for (int device = 0; device < kDeviceTypeCount; ++device)
    uncast[device].emplace(thread_state().autocast[device].enabled, false);
  if (!pass.feed_sinks || thread_state().callbacks_of_pass)
    return Engine(targets, pass).run(roots, cotangents);
  Callbacks callbacks;
  const ScopedValue outermost(thread_state().callbacks_of_pass, &callbacks);
  Values results = Engine(targets, pass).run(roots, cotangents);
  thread_state().callbacks_of_pass = nullptr;
  for (const auto& callback : callbacks) callback();
  return results;
}

void after_backward(std::function<void()> callback) {
  if (!thread_state().callbacks_of_pass) fail("after_backward", "no backward pass is running");
  thread_state().callbacks_of_pass->push_back(std::move(callback));
}

void after_this_pass(std::function<void()> callback) {
  if (!running_pass) fail("queue_callback", "no backward pass is running");
  running_pass->at_end.push_back(std::move(callback));
}

int64_t current_pass() {
  static constinit std::atomic<int64_t> count = 0;
  if (running_pass && running_pass->number < 0) running_pass->number = count++;
  return running_pass ? running_pass->number : -1;
}

void with_site(const Ref<Node>& node, const std::function<void(const Site&)>& function) {
  Mask needs;
  for (const Node::Slot& input : node->inputs) needs.push_back(static_cast<bool>(input.edge.node));
  function(NodeSite(node, needs, /*create_graph=*/true));
}

EarlyLeaves::EarlyLeaves() { ++early_leaves_count; }
EarlyLeaves::~EarlyLeaves() { --early_leaves_count; }

Value fit_cotangent(Value cotangent, const Type& input, Piece node, std::size_t index) {
  if (!known_equal(cotangent.shape(), input.shape)) {
    if (!is_expandable_to(input.shape, cotangent.shape(), node)) {
      fail(node, "returned an invalid gradient at index ", index, ": got the shape ",
           cotangent.shape(), ", and needs ", input.shape, " or a shape that it expands to");
    }
    cotangent = prim::sum_to(cotangent, input.shape);
  }
  if (cotangent.dtype() != input.dtype) {
    if (is_complex(cotangent.dtype()) && !is_complex(input.dtype)) {
      fail(node, "returned an invalid gradient at index ", index, ": got the dtype ",
           cotangent.dtype(), ", and needs ", input.dtype);
    }
    cotangent = prim::convert(cotangent, input.dtype);
  }
  if (cotangent.device() != input.device) {
    if (cotangent.rank() > 0) {
      fail(node, "returned an invalid gradient at index ", index, ": got the device ",
           cotangent.device(), ", and needs ", input.device);
    }
    cotangent = prim::transfer(cotangent, input.device);
  }
  return cotangent;
}

Values Pullback::operator()(Inputs cotangents, bool last_use) const {
  return run_backward(outputs_, cotangents, inputs_, {.keep_graph = !last_use, .prune = false});
}

ReverseScope::ReverseScope() : TransformScope(make_ref<Tape>(next_level())) {}

Value ReverseScope::input(const Value& value) {
  Value wrapped = static_cast<Tape&>(interpreter()).leaf(without_closed_wrappers(value));
  pullback_.inputs_.push_back(as_recorded(wrapped)->edge);
  return wrapped;
}

Value ReverseScope::output(const Value& value) {
  const Value& result = leaving(value);
  pullback_.outputs_.push_back(interpreter().owns(result) ? as_recorded(result)->edge : Edge());
  return unwrap(result);
}

Value ReverseScope::unwrap(const Value& value) const {
  const Value& result = leaving(value);
  return interpreter().owns(result) ? result.wrapper()->inner : result;
}

}  // namespace taper::detail

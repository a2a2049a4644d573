#include "autograd/hooks.h"

namespace taper {
namespace detail {

Value UserHook::receive(Value cotangent) {
  const autograd::Hook running = *hook;  // It may remove itself.
  if (!running) return {};
  if (slot_) {
    if (slot_->owner && !slot_->owner->former_leaf)
      running(Tensor(Ref<TensorImpl>::share(slot_->owner)));
    return {};
  }
  const Tensor given = wrap(cotangent);
  const Tensor result = running(given);
  if (!result.defined()) return value_of(given);
  if (result.dtype() != cotangent.dtype() ||
      !require_equal(result.shape(), cotangent.shape(), "hook")) {
    fail("hook", "got a gradient of type ", cotangent.type(), " and must return one like it, not ",
         value_of(result).type());
  }
  return value_of(result);
}

UserHook& add_hook(const Tensor& tensor, autograd::Hook hook, bool after_accumulation) {
  const char* op = after_accumulation ? "register_post_accumulate_grad_hook" : "register_hook";
  const Edge& edge = gradient_edge(tensor, op);
  if (after_accumulation && !edge.node->is_leaf())
    fail(op, "needs a leaf, and got the result of ", *edge.node);
  auto slot = Ref<GradSlot>::share(after_accumulation ? &tensor._impl()->grad_slot() : nullptr);
  const auto listener = make_ref<UserHook>(std::move(hook), std::move(slot));
  std::erase_if(edge.node->listeners, [](const Node::Listener& other) {
    const auto* user = dynamic_cast<const UserHook*>(other.listener.get());
    return user && !*user->hook;
  });
  edge.node->listeners.push_back({edge.index, listener});
  return *listener;
}

}  // namespace detail

namespace autograd {

using namespace detail;

HookHandle register_hook(const Tensor& tensor, Hook hook) {
  return HookHandle(add_hook(tensor, std::move(hook), false).hook);
}

HookHandle register_post_accumulate_grad_hook(const Tensor& leaf,
                                              std::function<void(const Tensor&)> hook) {
  const auto without_result = [hook = std::move(hook)](const Tensor& tensor) {
    hook(tensor);
    return Tensor();
  };
  return HookHandle(add_hook(leaf, without_result, true).hook);
}

const Node& GradFn::_node() const {
  if (!node_) fail("grad_fn", "is empty");
  return *node_;
}

std::string GradFn::name() const { return to_string(_node()); }

std::vector<GradFn> GradFn::next_functions() const {
  std::vector<GradFn> next;
  for (const Node::Slot& input : _node().inputs)
    next.emplace_back(input.edge.node, input.edge.index);
  return next;
}

Tensor GradFn::variable() const {
  for (const Node::Listener& entry : _node().listeners) {
    const auto* slot = dynamic_cast<const GradSlot*>(entry.listener.get());
    if (slot && node_->is_leaf()) return Tensor(Ref<TensorImpl>::share(slot->owner));
  }
  return {};
}

GradFn grad_fn(const Tensor& tensor) {
  if (tensor.is_leaf()) return {};
  const Edge& edge = gradient_edge(tensor, "grad_fn");
  return {edge.node, edge.index};
}

}  // namespace autograd
}  // namespace taper

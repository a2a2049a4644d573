// requires_grad and .grad.
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "taper/tensor/modes.h"
#include "tensor/compact_gradient.h"
#include "transforms/forward.h"

namespace taper {
namespace detail {

namespace {

// Applies `change` beneath a forward_ad dual, which stays above the tape.
template <class Change>
Value beneath_dual(const Value& value, const Change& change) {
  const Value& open = without_closed_wrappers(value);
  const Wrapper* wrapper = open.wrapper();
  return wrapper && is_dual_level(*wrapper->interpreter) ? wrapper->rewrap(change(wrapper->inner))
                                                         : change(open);
}

// A real tensor would keep a fake value after its mode had ended, and be spoilt.
void check_not_fake(const Value& value, const TensorImpl* holder, const char* op) {
  const Value& plain = value.innermost();
  const Device device = plain.device();
  if (device.defers() || plain.has_data() || !holder || device.type == DeviceType::kMeta) return;
  for (const Mode* mode = thread_state().mode; mode; mode = mode->parent) {
    // A traced value gets its elements later. Of the modes, only tracers follow sizes.
    if (mode == thread_state().deferring_mode || dynamic_cast<const SizeObserver*>(mode)) return;
  }
  if (has_elements(plain) || !has_elements(holder->value.innermost())) return;
  fail(op, "cannot give a real tensor (", holder->value.type(), ") a fake gradient or fake data. ",
       "Make it inside FakeTensorMode, or convert it with from_tensor()");
}

void listen(TensorImpl& impl) {
  GradSlot& slot = impl.grad_slot();
  slot.order = stride_order(impl.value.shape(), impl.value.strides());
  const Edge& edge = find_recorded(impl.value)->edge;
  edge.node->listeners.push_back({edge.index, impl.grad});
}

void take(TensorImpl& impl, Value value) {
  if (!impl.base && impl.is_functional()) return impl.replace(std::move(value));
  impl.reset(std::move(value));
}

}  // namespace

Tensor GradSlot::get() {
  if (CompactGradient* compact = compact_gradient(*this)) {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    const ScopedValue unobserved(thread_state().tensor_observer, nullptr);
    const ScopedValue untransformed(thread_state().transform, nullptr);
    grad = compact->dense();
    own_impl(grad)->is_gradient = true;
  }
  if (thread_state().grad_observer) thread_state().grad_observer->before_access(*this, false);
  return grad;
}

void GradSlot::set(Tensor tensor) {
  if (thread_state().grad_observer) thread_state().grad_observer->before_access(*this, true);
  if (tensor.defined()) own_impl(tensor)->is_gradient = true;
  grad = std::move(tensor);
}

std::unique_lock<std::mutex> GradSlot::lock() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    const LongWork waiting;  // The holder may need the GIL to finish.
    lock.lock();
  }
  return lock;
}

Value GradSlot::receive(Value cotangent) {
  if (owner && owner->former_leaf) return {};  // It was frozen after the forward pass.
  check_not_fake(cotangent, owner, "backward");
  const auto held = lock();
  const Tensor total = get();
  if (!total.defined()) {
    const bool fits = is_exclusive(cotangent) && is_dense(cotangent.shape(), cotangent.strides()) &&
                      stride_order(cotangent.shape(), cotangent.strides()) == order;
    set(wrap(
        fits ? std::move(cotangent)
             : prim::copy(cotangent, order.size() == cotangent.shape().size() ? order : Ints())));
  } else if (is_grad_enabled()) {
    set(wrap(value_of(total) + cotangent));
  } else {
    binary_in_place(Op::kAdd, total, wrap(std::move(cotangent)), "backward");
  }
  return {};
}

GradSlot& TensorImpl::grad_slot() {
  if (!grad) {
    grad = make_ref<GradSlot>();
    grad->owner = this;
  }
  return *grad;
}

const Edge& gradient_edge(const Tensor& tensor, Piece op) {
  const Recorded* recorded = find_recorded(value_of(tensor));
  if (!recorded) fail(op, "needs a tensor that requires grad, and got one that does not");
  return recorded->edge;
}

void set_data(const Tensor& tensor, const Tensor& source) {
  TensorImpl& impl = *tensor._impl();
  Value elements = prim::stop_gradient(value_of(source));
  if (elements.level() > (impl.root().is_functional() ? impl.root().scope->level() : 0)) {
    fail("data", "cannot give a tensor from outside vmap a value from inside it");
  }
  check_not_fake(elements, &impl, "data");
  // `x.data -= step` ends here, and must neither cut off x's views nor disturb other threads.
  if (const Value& now = impl.current(); elements.is_plain() && now.device() == elements.device() &&
                                         known_equal(now.strides(), elements.strides()) &&
                                         now.innermost().is_same_view(elements)) {
    return;
  }
  if (const Recorded* recorded = find_recorded(impl.value)) {
    const Type& before = impl.value.type();
    if (!is_inexact(elements.dtype())) {
      fail("data", "a tensor that requires grad needs floating-point or complex data, got ",
           elements.dtype());
    }
    if (before.dtype == elements.dtype() && before.device == elements.device() &&
        known_equal(before.shape, elements.shape())) {
      elements = recorded->rewrap(elements);
    } else {
      elements = static_cast<Tape&>(*recorded->interpreter).leaf(elements);
      if (recorded->edge.node->is_leaf())
        as_recorded(elements)->edge.node->listeners = recorded->edge.node->listeners;
    }
    impl.grad_slot().order = stride_order(elements.shape(), elements.strides());
  }
  impl.reset(std::move(elements));
}

}  // namespace detail

using namespace detail;

bool Tensor::requires_grad() const { return find_recorded(value_of(*this)) != nullptr; }

bool Tensor::is_leaf() const {
  const Recorded* recorded = find_recorded(value_of(*this));
  return !recorded || recorded->edge.node->is_leaf();
}

const Tensor& Tensor::requires_grad_(bool required) const {
  TensorImpl& impl = *_impl();
  Interpreter* home = impl.scope && impl.scope->is_open() ? impl.scope.get() : nullptr;
  const Recorded* recorded = find_recorded(impl.current());
  if (!required) {
    if (!recorded) return *this;
    if (!is_leaf())
      fail("requires_grad_", "only a leaf can stop requiring grad. Use detach() on other tensors");
    impl.former_leaf = recorded->edge.node;
    take(impl, beneath_dual(impl.value, [](const Value& value) { return value.wrapper()->inner; }));
    return *this;
  }
  if (!is_inexact(dtype())) {
    fail("requires_grad_", "only floating-point and complex tensors can require gradients, got ",
         dtype());
  }
  Tape& tape = tape_inside(home);
  if (recorded && recorded->level >= tape.level()) return *this;
  take(impl, beneath_dual(impl.value, [&](const Value& value) { return tape.leaf(value); }));
  listen(impl);
  if (const Ref<Node> former = std::exchange(impl.former_leaf, nullptr)) {
    for (const Node::Listener& entry : former->listeners) {
      if (entry.listener.get() != impl.grad.get())
        find_recorded(impl.value)->edge.node->listeners.push_back(entry);
    }
  }
  return *this;
}

Tensor Tensor::grad() const {
  return _impl()->grad || thread_state().grad_observer ? _impl()->grad_slot().get() : Tensor();
}

void Tensor::set_grad(const Tensor& grad) const {
  if (grad.defined()) {
    if (is_same(grad)) fail("grad", "a tensor cannot be its own gradient");
    if (grad.dtype() != dtype() || grad.device() != device() ||
        !require_equal(grad.shape(), shape(), "grad")) {
      fail("grad", "a tensor of type ", value_of(*this).type(), " on ", device(),
           " needs a gradient like it, got ", value_of(grad).type(), " on ", grad.device());
    }
    check_not_fake(value_of(grad), _impl(), "grad");
  }
  _impl()->grad_slot().set(grad);
}

void Tensor::retain_grad() const {
  if (gradient_edge(*this, "retain_grad").node->is_leaf() || _impl()->retains_grad) return;
  _impl()->retains_grad = true;
  listen(*_impl());
}

}  // namespace taper

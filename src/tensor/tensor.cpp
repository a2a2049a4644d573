#include <atomic>
#include <cstring>

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "dispatch/primitive_observer.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "tensor/impl.h"

namespace taper {
namespace detail {

namespace {
std::atomic<uint32_t> observer_count = 0;

uint32_t version_of(const TensorImpl& base) { return base.value.innermost().storage()->version; }

// However a view that shows its whole base in order was made, one reshape gives it.
void shorten_chain(TensorImpl& impl) {
  const ViewStep& last = *impl.view;
  if (!last.parent || !last.parent->parent || !last.is_layout_only) return;
  const Value& whole = impl.base->value;
  if (impl.value.innermost().storage() == whole.innermost().storage() &&
      known_equal(impl.value.numel(), whole.numel()) && impl.value.is_contiguous() &&
      whole.is_contiguous()) {
    impl.view = make_ref<ViewStep>(nullptr, prim::kReshape, prim::ShapeAttrs{impl.value.shape()});
  }
}

}  // namespace

TensorObserver::TensorObserver() : serial(++observer_count) {}

TensorImpl::TensorImpl(Value value) : value(std::move(value)) {
  const ThreadState& state = thread_state();
  scope = Ref<Interpreter>::share(state.transform);
  is_inference = state.inference;
  if (thread_state().tensor_observer) observer = thread_state().tensor_observer->serial;
}

TensorImpl::~TensorImpl() {
  if (!grad) return;
  // After backward(create_graph=True) the gradient's graph leads back to this slot.
  grad->removed = true;
  grad->owner = nullptr;
  grad->grad = Tensor();
}

void TensorImpl::follow_moved_base() {
  if (generation + 1 != base->generation) return reset(value);
  base = Ref<TensorImpl>(base->base);
  generation = base->generation;
}

void TensorImpl::derive() {
  if (&root() == this) return;
  if (generation != base->generation) return reset(value);
  if (epoch == base->epoch && base_version == version_of(*base)) return;
  const ScopedValue floor(thread_state().recording_floor, view_floor);
  value = derive_view(view.get(), base->value);
  epoch = base->epoch;
  base_version = version_of(*base);
  retain_newest();
}

void TensorImpl::replace(Value next) {
  value = std::move(next);
  ++epoch;
  retain_newest();
}

void TensorImpl::retain_newest() {
  if (const Recorded* recorded = retains_grad ? find_recorded(value) : nullptr) {
    auto slot = make_ref<GradSlot>();
    slot->grad = grad->grad;
    slot->owner = std::exchange(grad->owner, nullptr);
    std::exchange(grad, slot)->removed = true;
    recorded->edge.node->listeners.push_back({recorded->edge.index, slot});
  }
}

void TensorImpl::reset(Value next) {
  if (base) shares_storage = !base->is_functional();
  value = std::move(next);
  base = nullptr;
  view = nullptr;
  ++epoch;
  ++generation;
}

const Value& value_of(const Tensor& tensor) { return tensor._impl()->current(); }

Values values_of(const Tensors& tensors) {
  Values values;
  for (const Tensor& tensor : tensors) values.push_back(value_of(tensor));
  return values;
}

Tensor wrap(Value value) {
  if (!value) return {};
  if (value.is_literal()) value = prim::copy(value);
  return Tensor(make_ref<TensorImpl>(std::move(value)));
}

Tensors wrap_all(Inputs values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(wrap(value));
  return tensors;
}

Tensor wrap_apart(Value result, const Tensor& input) {
  const bool aliases = result.innermost().storage() == value_of(input).innermost().storage();
  return wrap(aliases ? prim::copy(result) : std::move(result));
}

Tensor finish(Value value, const Options& options) {
  Tensor tensor = wrap(std::move(value));
  if (options.requires_grad) tensor.requires_grad_();
  return tensor;
}

Tensor from_host(Value host, const Options& options) {
  if (thread_state().primitive_observer) thread_state().primitive_observer->after_import(host);
  // A mode must see the tensor being made, and a traced program must get a new one on each run.
  if (thread_state().mode) host = prim::copy(host);
  host = prim::convert(host, options.dtype.value_or(host.dtype()));
  return finish(prim::transfer(host, options.device.value_or(Device())), options);
}

Tensor from_memory(void* first, Layout layout, Ref<Object> owner) {
  check_shape(layout.shape, "from_blob");
  Size low = 0;
  Size high = 0;
  const bool is_empty = numel(layout.shape).is(0);
  for (std::size_t axis = 0; axis < layout.shape.size() && !is_empty; ++axis) {
    const Size reach = (layout.shape[axis] - 1) * layout.strides[axis];
    (reach < 0 ? low : high) += reach;
  }
  if (is_empty) return wrap(host_value(contiguous_layout(layout)));
  if (!first)
    fail<ValueError>("from_blob", "needs memory for the shape ", layout.shape, ", got null");
  const int64_t width = itemsize(layout.dtype);
  layout.offset = -low;
  auto storage = make_ref<Storage>(static_cast<char*>(first) + low.concrete() * width,
                                   ((high - low + 1) * width).concrete(), std::move(owner));
  storage->exported = true;
  Tensor tensor = wrap(Value(std::move(layout), std::move(storage)));
  tensor._impl()->shares_storage = true;
  if (thread_state().primitive_observer)
    thread_state().primitive_observer->after_import(tensor._impl()->value);
  return tensor;
}

Tensor make_view(const Tensor& tensor, const Primitive& primitive, Attrs attrs) {
  TensorImpl& parent = *tensor._impl();
  const Value& whole = parent.current();
  // Bytes that are seen as bools may be neither 0 nor 1. See dispatch/bools.h.
  if (&primitive == &prim::kBitcast && !is_truths(attrs) &&
      attrs.as<prim::DTypeAttrs>().dtype == bool_ && itemsize(whole.dtype()) == 1) {
    const Value& plain = whole.innermost();
    if (is_watched() || parent.root().is_functional() || !plain.device().is_cpu()) {
      attrs = truths_attrs();
    } else {
      prepare_for_write(plain);
      plain.storage()->exported = true;
    }
  }
  auto impl = make_ref<TensorImpl>(apply_view(primitive, attrs, whole));
  TensorImpl& root = parent.root();
  const bool aliases = &primitive == &prim::kGather || is_truths(attrs) ||
                       impl->value.innermost().storage() == whole.innermost().storage();
  // Under vmap a reshape may have to copy the batch, although it is a view of each example.
  if (!aliases && (&primitive != &prim::kReshape || !primitive.is_view_of(whole.layout(), attrs)))
    return Tensor(std::move(impl));
  impl->base = Ref<TensorImpl>::share(&root);
  impl->view = followed_by(parent.view, primitive, std::move(attrs));
  impl->view_floor = std::max(parent.base ? parent.view_floor : 0, thread_state().recording_floor);
  impl->epoch = root.epoch;
  impl->generation = root.generation;
  impl->base_version = version_of(root);
  shorten_chain(*impl);
  return Tensor(std::move(impl));
}

Tensor view_by_steps(const Tensor& base, const ViewStep* last, const SizeBindings& sizes) {
  Tensor view = base;
  for (const ViewStep* step : steps_from_base(last)) {
    view = make_view(view, step->primitive, sizes.substitute(step->attrs));
  }
  return view;
}

bool share_base(const Tensor& a, const Tensor& b) {
  return &a._impl()->root() == &b._impl()->root();
}

void become(const Tensor& tensor, const Tensor& view) {
  TensorImpl& impl = *tensor._impl();
  TensorImpl& other = *view._impl();
  if (&impl == &other) return;
  const Recorded* recorded = find_recorded(impl.current());
  if (recorded && recorded->edge.node->is_leaf()) {
    if (static_cast<Tape&>(*recorded->interpreter).is_recording()) {
      fail("in-place view",
           "a leaf tensor that requires grad cannot change its shape. Use no_grad()");
    }
    return set_data(tensor, view);
  }
  if (&other.root() != &impl.root()) return impl.reset(other.current());
  if (!impl.base) {
    // Its views must go on seeing its writes, so the old shape moves to a base that all share.
    auto moved = make_ref<TensorImpl>(impl.value);
    moved->scope = impl.scope;
    moved->observer = impl.observer;
    moved->shares_storage = impl.shares_storage;
    moved->epoch = ++impl.epoch;
    moved->generation = ++impl.generation;
    impl.base = std::move(moved);
    impl.view_floor = 0;
  }
  // It derives itself, and so keeps its history even under no_grad.
  impl.view = other.view;
  impl.epoch = impl.base->epoch + 1;
  impl.current();
}

}  // namespace detail

using detail::fail;
using detail::Value;
using detail::value_of;
using detail::wrap;

detail::TensorImpl* Tensor::_impl() const {
  if (!impl_) fail("Tensor", "needs a defined tensor, and got an undefined one");
  detail::TensorObserver* observer = detail::thread_state().tensor_observer;
  if (observer && impl_->observer != observer->serial) [[unlikely]]
    return observer->proxy_for(*this);
  return impl_.get();
}

// A write never changes a tensor's type, so these need not derive a view again.
const Shape& Tensor::shape() const { return _impl()->value.shape(); }
const Shape& Tensor::strides() const { return _impl()->value.strides(); }
Size Tensor::storage_offset() const {
  if (detail::thread_state().tensor_observer)
    detail::thread_state().tensor_observer->before_offset_read();
  return _impl()->value.layout().offset;
}
int64_t Tensor::dim() const { return shape().ssize(); }
Size Tensor::numel() const { return detail::numel(shape()); }
DType Tensor::dtype() const { return _impl()->value.dtype(); }
Device Tensor::device() const { return _impl()->value.device(); }
bool Tensor::is_contiguous() const { return _impl()->value.is_contiguous(); }

Size Tensor::size(int64_t dim) const {
  if (shape().empty())
    fail<IndexError>("size", "got dimension ", dim, " for a tensor with no dimensions");
  return shape()[detail::wrap_dim(dim, this->dim(), "size")];
}

Scalar Tensor::item() const {
  if (numel() != 1) fail("item", "needs a tensor with one element, got the shape ", shape());
  const Value host = detail::read(value_of(*this), "item");
  return Scalar::load(host.bytes(), host.dtype());
}

void Tensor::copy_to_host(void* target, DType dtype) const {
  const Value host = detail::read(value_of(*this), "to_vector");
  const detail::ScopedValue unwatched(detail::thread_state().mode, nullptr);
  const Value packed = prim::contiguous(prim::convert(host, dtype));
  const int64_t bytes = packed.numel().concrete() * itemsize(dtype);
  if (bytes > 0) std::memcpy(target, packed.bytes(), bytes);
}

void* Tensor::data_ptr(std::optional<DType> dtype) const {
  if (!device().is_cpu()) fail<TypeError>("data_ptr", "needs a CPU tensor, got one on ", device());
  if (dtype && *dtype != this->dtype()) {
    fail<TypeError>("data_ptr", "was asked for ", *dtype, " elements, and the tensor holds ",
                    this->dtype());
  }
  if (detail::thread_state().tensor_observer)
    detail::thread_state().tensor_observer->before_export();
  const Value host = detail::read(value_of(*this), "data_ptr");
  host.storage()->exported = true;
  return host.bytes();
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : wrap(prim::convert(value_of(*this), dtype));
}

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : wrap(prim::transfer(value_of(*this), device));
}

Tensor Tensor::clone() const { return wrap(prim::copy(value_of(*this))); }

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : wrap(prim::contiguous(value_of(*this)));
}

Tensor Tensor::detach() const {
  if (_impl()->root().is_functional()) {
    Tensor view = detail::make_view(*this, prim::kStopGradient, {});
    view._impl()->view = detail::detaching_step(_impl()->view);
    return view;
  }
  if (detail::TensorImpl& impl = *_impl(); impl.current() && impl.is_gathered())
    return detail::view_by_steps(Tensor(impl.base).detach(), impl.view.get());
  // Sharing the storage is enough, and does not keep this tensor's graph alive.
  Tensor detached = wrap(prim::stop_gradient(value_of(*this)));
  detached._impl()->shares_storage = true;
  return detached;
}

}  // namespace taper

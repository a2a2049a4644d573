// Every write to a tensor comes here, and no transform has a rule for one.
//
// A tensor made inside a running func transform just takes a new value. Any other has the elements
// stored in its memory; if a derivative is involved, its base also takes a new value over that
// same memory, with the history of a pure update.
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "tensor/read_only.h"
#include "tensor/writes.h"
#include "transforms/forward.h"
#include "transforms/fusion.h"
#include "transforms/wrappers.h"
#include "transforms/write_log.h"

namespace taper {
namespace detail {
namespace {

using Update = std::function<Value(const Value&)>;

bool is_recording(const Recorded* recorded) {
  return recorded && static_cast<const Tape&>(*recorded->interpreter).is_recording();
}

// Whether an operator on this value would be seen by some transform.
bool is_tracked(const Value& value) {
  const Value& open = without_closed_wrappers(value);
  if (open.is_plain()) return false;
  const Recorded* recorded = as_recorded(open);
  return !recorded || is_recording(recorded) || is_tracked(recorded->inner);
}

// Under no_grad a write changes the elements and leaves the history.
Value with_silent_history(const Value& before, Value after) {
  const Value& open = without_closed_wrappers(before);
  if (open.is_plain() || after.level() > open.level()) return after;
  const Wrapper& old = *open.wrapper();
  if (after.level() == open.level()) {
    const Wrapper& present = *after.wrapper();
    const Value inner = with_silent_history(old.inner, present.inner);
    return inner.is_same(present.inner) ? after : present.rewrap(inner);
  }
  const Recorded* recorded = as_recorded(open);
  if (!recorded || is_recording(recorded)) return after;
  return old.rewrap(with_silent_history(old.inner, std::move(after)));
}

// Whether a tape that does not record now has wrapped the value, beneath another transform.
bool has_silent_history_inside(const Value& value) {
  for (const Value* at = &value; !at->is_plain(); at = &at->wrapper()->inner) {
    const Recorded* recorded = as_recorded(at->wrapper()->inner);
    if (recorded && !is_recording(recorded) && recorded->interpreter->is_open()) return true;
  }
  return false;
}

// Whether a tape that records now, and that did not when the view was made, has wrapped the value.
bool is_hidden_from(const TensorImpl& view, const Value& value) {
  for (const Value* at = &value; !at->is_plain(); at = &at->wrapper()->inner) {
    const Recorded* recorded = as_recorded(*at);
    if (is_recording(recorded) && recorded->interpreter->is_open() && at->level() < view.view_floor)
      return true;
  }
  return false;
}

// These views lack the history of their elements in the base, so a write would cut it.
void check_history_of_view(TensorImpl& view, const Value& source, bool is_partial, Piece op) {
  if (view.view_floor == 0 && !view.is_gathered()) return;
  const Value& whole = view.root().value;
  for (const ViewStep* step = view.view.get(); step; step = step->parent.get()) {
    if (&step->primitive == &prim::kStopGradient) return;
    const std::string* function = function_at(*step);
    if (function && (is_partial || step != view.view.get()) &&
        (is_tracked(view.value) || is_tracked(source))) {
      fail(op, "cannot write to a part of a view that ", *function,
           " returned, because that would ", "bypass its derivative. clone() the result first");
    }
  }
  if (is_hidden_from(view, whole) || is_hidden_from(view, source)) {
    fail(op, "a view that was made under no_grad or inference_mode cannot be written to while its ",
         "base or the source records a gradient. Make the view and the write in the same mode");
  }
}

void check_same_shape(const Shape& result, const Tensor& tensor, Piece op) {
  if (!require_equal(result, tensor.shape(), op))
    fail(op, "the result has the shape ", result, ", and the written tensor ", tensor.shape());
}

// The view that shows each element of an expanded tensor once.
Tensor without_repeats(const Tensor& tensor) {
  prim::Window window = prim::Window::identity(tensor.shape());
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.strides()[axis].is(0)) window.shape[axis] = Size::min(window.shape[axis], 1);
  }
  return make_view(tensor, prim::kSlice, window);
}

void check_writable(TensorImpl& target, const Value& source, bool is_partial, Piece op) {
  TensorImpl& root = target.root();
  require_writable(root.value, op);
  if (is_expanded(target.value.shape(), target.value.strides())) {
    fail(op,
         "several elements of the written tensor refer to one place in memory. clone() it first");
  }
  const Recorded* recorded = find_recorded(root.value);
  const bool through_detach = target.base && !find_recorded(target.value) && root.is_functional();
  if (is_recording(recorded) && recorded->edge.node->is_leaf() && !through_detach) {
    fail(op, target.base ? "a view of " : "",
         "a leaf tensor that requires grad cannot be used in an ",
         "in-place operation. Use no_grad(), or clone() it first");
  }
  if (target.base) check_history_of_view(target, source, is_partial, op);
  const int64_t level = without_closed_wrappers(source).level();
  const auto is_too_new = [&] {
    return level > 3 + (root.is_functional() ? root.scope->level() : 0);
  };
  for (WriteObserver* at = is_too_new() ? thread_state().write_observer : nullptr; at;
       at = at->outer)
    at->before_write_from_inside(root, level);
  if (is_too_new()) {
    fail(op, "cannot write a value from inside vmap, grad or jvp into a tensor made outside it. ",
         "Make the tensor inside the function, or pass it as an argument");
  }
}

// `whole` is the replacement if that is defined, and otherwise `update` makes it.
Value updated_base(TensorImpl& target, const Value& whole, const Update* update) {
  const Value& base = target.root().value;
  Value next = update ? update_view(target.view.get(), base, *update)
                      : replace_view(target.view.get(), base, whole);
  // What was overwritten whole stays in the graph, with a gradient of zero.
  const Value& open = without_closed_wrappers(base);
  if (next.level() < open.level() &&
      (is_recording(find_recorded(base)) || has_silent_history_inside(open))) {
    next = prim::update_slice(base, prim::Window::identity(base.shape()), next);
  }
  return with_silent_history(base, std::move(next));
}

void write_functionally(TensorImpl& target, Value whole, const Update* update, bool in_place) {
  TensorImpl& root = target.root();
  // The view's own hold on the buffer would prevent its reuse. Only its layout must remain.
  if (target.base) {
    target.value = Value(target.value.layout(), nullptr);
    target.epoch = root.epoch - 1;
  }
  const bool whole_is_spare = !whole || is_exclusive(whole);
  Value next;
  {
    const Donation donation(root.value, in_place);
    next = updated_base(target, whole, update);
  }
  if (in_place) return root.replace(std::move(next));
  const Value& before = root.value;
  const bool borrowed =
      !whole_is_spare && next.innermost().storage() == whole.innermost().storage();
  const Ints order = stride_order(before.shape(), before.strides());
  const bool same_layout =
      is_dense(next.shape(), next.strides()) && stride_order(next.shape(), next.strides()) == order;
  root.replace(borrowed || !same_layout ? with_silent_history(next, prim::copy(next, order))
                                        : std::move(next));
}

void write_to_storage(TensorImpl& target, const Value& source, const Value& whole,
                      const Update* update) {
  TensorImpl& root = target.root();
  const bool has_history = is_tracked(root.value) || is_tracked(source);
  if (!has_history && !target.is_gathered()) {
    const Value memory = target.current().innermost();
    if (!update) return prim::write(memory, whole.innermost());
    const Donation donation(memory, true);
    return prim::write(memory, (*update)(memory).innermost());
  }
  const Value memory = root.value.innermost();
  Value next;
  {
    const Donation donation(root.value, true);
    next = updated_base(target, whole, update);
  }
  prim::write(memory, next.innermost());
  if (has_history) root.replace(over_memory(next, memory));
}

// The elements that a write to `target` may change, if it is an alias without history.
const Value& elements_of_alias(TensorImpl& target) {
  static const Value none;
  const TensorImpl& root = target.root();
  return root.shares_storage && root.value.is_plain() && !target.is_gathered()
             ? target.value.innermost()
             : none;
}

void write(const Tensor& tensor, const Value& source, Value whole, const Update* update, Piece op) {
  TensorImpl& target = *tensor._impl();
  target.current();
  check_writable(target, update ? source : whole, update != nullptr, op);
  // The update of a part needs a donated buffer, which no mode allows.
  const FusionPause pause(update || thread_state().write_observer ||
                          target.root().is_functional() ||
                          (target.base && (is_tracked(target.root().value) || is_tracked(whole))));
  if (target.root().is_functional()) {
    const bool in_place =
        thread_state().write_observer &&
        thread_state().write_observer->writes_in_place(target.root(), update ? source : whole);
    write_functionally(target, std::move(whole), update, in_place);
  } else {
    const LoggedWrite logged(elements_of_alias(target));
    write_to_storage(target, update ? source : whole, whole, update);
  }
  for (WriteObserver* at = thread_state().write_observer; at; at = at->outer)
    at->after_write(target);
}

}  // namespace

WriteObserver::WriteObserver() : outer(std::exchange(thread_state().write_observer, this)) {}
WriteObserver::~WriteObserver() { thread_state().write_observer = outer; }

void check_broadcasts_to(const Tensor& tensor, const Operand& operand, Piece op) {
  if (operand.is_tensor() && !known_equal(operand.tensor().shape(), tensor.shape()))
    check_same_shape(broadcast_shapes(tensor.shape(), operand.tensor().shape(), op), tensor, op);
}

void check_result_fits(const Tensor& tensor, const std::function<Tensor()>& function, Piece op) {
  ShapesOnly mode;
  // A tracer or a fake mode runs no kernel anyway.
  if (is_watched()) return;
  Shape shape;
  try {
    const ModeScope scope(mode);
    const ScopedValue silent(thread_state().recording_floor, kNoLevel);
    shape = function().shape();
  } catch (const Error&) {
    return;  // It needs the elements, or will raise again.
  }
  check_same_shape(shape, tensor, op);
}

void assign(const Tensor& tensor, Value replacement, Piece op) {
  write(tensor, {}, std::move(replacement), nullptr, op);
}

void modify(const Tensor& tensor, const Value& source, const Update& update, Piece op) {
  write(tensor, source, {}, &update, op);
}

void store_result(const Tensor& tensor, Tensor result, Piece op) {
  if (!can_cast(result.dtype(), tensor.dtype())) {
    fail(op, "the result type ", result.dtype(), " cannot be cast to the written tensor's ",
         tensor.dtype());
  }
  check_same_shape(result.shape(), tensor, op);
  if (result.device() != tensor.device()) {
    fail(op, "the result is on ", result.device(), ", and the written tensor on ", tensor.device());
  }
  Value value = prim::convert(value_of(result), tensor.dtype());
  result = Tensor();
  assign(tensor, std::move(value), op);
}

const Tensor& in_place(const Tensor& tensor, Piece op,
                       const std::function<Tensor(const Tensor&)>& function) {
  const bool lands = !tensor._impl()->root().is_functional();
  if (!lands || !is_inexact(tensor.dtype()) || thread_state().recording_floor == kNoLevel) {
    store_result(tensor, function(tensor), op);
    return tensor;
  }
  // If the tape saves the elements that are about to be overwritten, it gets a copy of them.
  struct CopyOverwritten final : SavedValueHooks {
    struct Copy final : PackedValue {
      explicit Copy(Value value) : value(std::move(value)) {}
      Value unpack() const override { return value; }
      Value value;
    };
    Ref<PackedValue> pack(const Value& value, const Interpreter& tape) override {
      const Value kept = value.innermost().storage() == overwritten ? prim::copy(value) : value;
      if (Ref<PackedValue> packed = outer ? outer->pack(kept, tape) : nullptr) return packed;
      return kept.is_same(value) ? nullptr : make_ref<Copy>(kept);
    }
    Ref<Storage> overwritten;
    SavedValueHooks* outer = thread_state().saved_value_hooks;
  } hooks;
  hooks.overwritten = value_of(tensor).innermost().storage();
  Tensor result;
  {
    const ScopedValue watching(thread_state().saved_value_hooks, &hooks);
    result = function(tensor);
  }
  store_result(tensor, std::move(result), op);
  return tensor;
}

const Tensor& binary_in_place(Op op, const Tensor& tensor, const Operand& other, const char* name,
                              bool to_float) {
  DType dtype = result_type(tensor, other);
  if (to_float) dtype = inexact(dtype);
  const Value& target = value_of(tensor);
  TensorImpl& impl = *tensor._impl();
  if (dtype == target.dtype() && !impl.root().is_functional() && !impl.is_gathered() &&
      !thread_state().write_observer && !is_tracked(impl.root().value) && !is_read_only(target)) {
    const Value operand = operand_value(other, dtype, target.device());
    const Value plain[] = {target.innermost(), operand.innermost()};
    const LoggedWrite logged(elements_of_alias(impl));
    if (!is_tracked(operand) && try_execute_in_place(prim::primitive_of(op), plain)) return tensor;
  }
  check_broadcasts_to(tensor, other, name);
  return fused(target, [&]() -> const Tensor& {
    return in_place(tensor, name, [&](const Tensor& x) { return binary(op, x, other, to_float); });
  });
}

}  // namespace detail

const Tensor& Tensor::copy_(const Operand& source) const {
  if (source.is_scalar() && !source.scalar().fits(dtype())) {
    detail::fail("copy_", "the value ", source.scalar(), " cannot be converted to ", dtype(),
                 " without overflow");
  }
  const detail::Value value = detail::value_of(detail::as_tensor(source, dtype(), device()));
  if (!detail::is_expandable_to(value.shape(), shape(), "copy_")) {
    detail::fail("copy_", "cannot write a source of shape ", value.shape(),
                 " to a tensor of shape ", shape());
  }
  // Elements that share a place cannot disagree about one number.
  if (value.rank() == 0 && detail::is_expanded(shape(), strides())) {
    const Tensor distinct = detail::without_repeats(*this);
    detail::assign(distinct, prim::broadcast(value, distinct.shape()), "copy_");
    return *this;
  }
  detail::assign(*this, prim::broadcast(value, shape()), "copy_");
  return *this;
}

const Tensor& Tensor::zero_() const { return copy_(0); }

void Tensor::operator=(const Operand& source) && { copy_(source); }

}  // namespace taper

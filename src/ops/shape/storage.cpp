#include "taper/ops/shape/storage.h"

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "ops/common.h"
#include "primitives/window.h"
#include "tensor/impl.h"

namespace taper {

using namespace detail;

namespace {

// How many elements lie from the first of such a view to its last.
Size span_of(const Shape& shape, const Ints& strides, const char* op) {
  check_shape(shape, op);
  if (shape.size() != strides.size())
    fail(op, "needs one stride for each dimension of ", shape, ", got ", strides);
  Size span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] < 0) fail(op, "needs strides of at least 0, got ", strides);
    span += (shape[axis] - 1) * strides[axis];
  }
  return numel(shape) == 0 ? 0 : span;
}

prim::Window strided_window(const Shape& shape, const Ints& strides, const Size& start) {
  prim::Window window{{start}, {}, {}};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) window.shape.push_back(shape[axis]);
    if (strides[axis] != 0) window.add_axis(shape[axis], 0, strides[axis]);
  }
  return window;
}

bool holds(const Tensor& x, const Size& start, const Size& span) {
  return span == 0 ||
         (start >= x.storage_offset() && start + span <= x.storage_offset() + x.numel());
}

// A vector on the memory around x that holds [start, start + span), if there is one.
Tensor memory_around(const Tensor& x, const Size& start, const Size& span) {
  // Deriving it first cuts it off from a base that has been given other memory.
  const Value value = value_of(x);
  const Tensor base = x._impl()->base ? Tensor(x._impl()->base) : x;
  for (const Tensor& candidate :
       {x, base.requires_grad() == x.requires_grad() ? base : base.detach()}) {
    if (candidate.dtype() == x.dtype() && is_dense(candidate.shape(), candidate.strides()) &&
        holds(candidate, start, span)) {
      return candidate.permute(stride_order(candidate.shape(), candidate.strides()))
          .reshape({candidate.numel()});
    }
  }
  // Memory that belongs to no tensor has no derivative, and no mode knows of it.
  if (!value.is_plain() || is_watched()) return {};
  const Tensor whole = wrap(Value(
      contiguous_layout({{value.storage()->nbytes / itemsize(x.dtype())}, x.dtype(), x.device()}),
      value.storage()));
  return holds(whole, start, span) ? whole : Tensor();
}

// The same elements as a window onto x's own, if they are among those. `start` counts from x's
// first.
std::optional<prim::Window> window_onto(const Tensor& x, const Shape& shape, const Ints& strides,
                                        int64_t start) {
  const Ints order = stride_order(x.shape(), x.strides());
  Ints furthest(x.dim(), 0);
  // Splits a distance in memory into steps along x's axes, the longest first.
  const auto split = [&](int64_t distance, const auto& step_along) {
    for (const int64_t axis : order) {
      const int64_t stride = x.strides()[axis].concrete();
      if (stride <= 0 || x.shape()[axis] == 1 || distance < stride) continue;
      step_along(axis, distance / stride);
      distance %= stride;
    }
    return distance == 0;
  };
  prim::Window window{Shape(x.dim(), 0), shape, {}};
  bool fits = start >= 0 && split(start, [&](int64_t axis, int64_t steps) {
                window.start[axis] = furthest[axis] = steps;
              });
  for (int64_t part = 0; fits && part < shape.ssize(); ++part) {
    fits = shape[part] == 1 || split(strides[part], [&](int64_t axis, int64_t steps) {
             window.terms.push_back({part, axis, steps});
             furthest[axis] += steps * (shape[part].concrete() - 1);
           });
  }
  for (int64_t axis = 0; axis < x.dim(); ++axis) fits = fits && furthest[axis] < x.shape()[axis];
  return fits ? std::optional(window) : std::nullopt;
}

}  // namespace

Tensor as_strided(const Tensor& x, const Shape& shape, const Ints& strides,
                  const std::optional<Size>& offset) {
  const Size span = span_of(shape, strides, "as_strided");
  const Size start = offset.value_or(x.storage_offset());
  const Tensor memory = start < 0 ? Tensor() : memory_around(x, start, span);
  if (!memory.defined()) {
    // A transform sees only the tensor's own elements, and not its gaps.
    if (const auto window = window_onto(x, shape, strides, (start - x.storage_offset()).concrete()))
      return make_view(x, prim::kSlice, *window);
    fail("as_strided", "the shape ", shape, ", strides ", strides, " and offset ", start,
         " are out of bounds for the memory of a tensor of shape ", x.shape(),
         is_dense(x.shape(), x.strides())
             ? ""
             : ". A transform cannot see into its gaps: use contiguous()");
  }
  return make_view(memory, prim::kSlice,
                   strided_window(shape, strides, span == 0 ? 0 : start - memory.storage_offset()));
}

Tensor empty_strided(const Shape& shape, const Ints& strides, const Options& options) {
  const Value memory = prim::empty(type_from({span_of(shape, strides, "empty_strided")}, options));
  return finish(prim::slice(memory, strided_window(shape, strides, 0)), options);
}

const Tensor& resize_(const Tensor& x, const Shape& shape) {
  check_shape(shape, "resize_");
  if (x.shape() == shape) return x;
  if (x.requires_grad()) fail("resize_", "cannot resize a tensor that requires grad");
  if (const Tensor memory = memory_around(x, x.storage_offset(), numel(shape)); memory.defined()) {
    become(x, as_strided(x, shape, concrete(contiguous_strides(shape))));
    return x;
  }
  const Size used = span_of(x.shape(), concrete(x.strides()), "resize_");
  const Value kept = value_of(as_strided(x, {Size::min(used, numel(shape))}, {1}));
  set_data(x, wrap(prim::reshape(prim::pad(kept, 0, 0, numel(shape) - kept.size(0)), shape)));
  return x;
}

}  // namespace taper

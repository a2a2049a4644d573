#include "primitives/window.h"

#include <algorithm>

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

Value update(const Value& base, const Window& window, const Value& source, bool adds) {
  return bind_one(kUpdateSlice, {base, broadcast(source, window.shape)}, UpdateAttrs{window, adds});
}

// Indexing by a tensor takes such a slice first.
bool takes_all(const Site& site) {
  const auto& window = site.attrs().as<Window>();
  const Shape& shape = site.input_type(0).shape;
  const auto is_zero = [](const Size& start) { return start.is(0); };
  return known_equal(window.shape, shape) && std::ranges::all_of(window.start, is_zero) &&
         window.terms == Window::identity(shape).terms;
}

const struct Slice final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    outputs.add_view(0, layout_through(attrs.as<Window>(), inputs[0].layout()));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    if (takes_all(site)) return {cotangent};
    const auto& window = site.attrs().as<Window>();
    return {update(zeros(site.input_type(0)), window, cotangent, may_repeat(window))};
  }
  // Adding into the total costs the slice's size rather than the whole's.
  bool accumulate_vjp(const Site& site, const Value& cotangent, Value& total) const override {
    if (takes_all(site)) return false;
    const Donation donation(total);
    total = add_to_slice(total, site.attrs().as<Window>(), cotangent);
    return true;
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return {slice(inputs[0], batched(attrs.as<Window>(), batch.size))};
  }
  bool may_be_view() const override { return true; }
  bool only_rearranges() const override { return true; }
} slice_primitive("slice");

const struct UpdateSlice final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& base = inputs[0];
    const auto& [window, adds] = attrs.as<UpdateAttrs>();
    if (base.dtype() != inputs[1].dtype() ||
        !require_equal(window.shape, inputs[1].shape(), name())) {
      fail(name(), "cannot put ", inputs[1].type(), " in a ", window.shape, " part of ",
           base.type());
    }
    if (!adds && may_repeat(window)) {
      fail(name(), "several elements of the written tensor refer to one place. clone() it first");
    }
    outputs.add(base.shape(),
                dense_strides(base.shape(), stride_order(base.shape(), base.strides())),
                base.dtype(), common_device(inputs, name()));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    const auto& [window, adds] = site.attrs().as<UpdateAttrs>();
    if (adds || !site.needs(0)) {
      return {site.needs(0) ? cotangent : Value(),
              site.needs(1) ? slice(cotangent, window) : Value()};
    }
    // The part is copied out so that the rest can be cleared in place.
    const Value part = site.needs(1) ? copy(slice(cotangent, window)) : Value();
    const Donation donation(cotangent);
    return {update_slice(cotangent, window, zeros(site.input_type(1))), part};
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    const Values operands = all_batched(inputs, batch);
    const auto& [window, adds] = attrs.as<UpdateAttrs>();
    return {update(operands[0], batched(window, batch.size), operands[1], adds)};
  }
  bool updates_first_input() const override { return true; }
} update_slice_primitive("update_slice");

}  // namespace

const Primitive& kSlice = slice_primitive;
const Primitive& kUpdateSlice = update_slice_primitive;

Window batched(Window window, const Size& size) {
  window.start.insert_at(0, 0);
  window.shape.insert_at(0, size);
  for (AffineTerm& term : window.terms) term = {term.view_axis + 1, term.base_axis + 1, term.step};
  window.terms.insert_at(0, {0, 0, 1});
  return window;
}

bool may_repeat(const Window& window) {
  const auto& [start, shape, terms] = window;
  // An axis of the window is told apart by one of the base along which no two positions coincide.
  Mask told_apart(shape.size(), false);
  for (int64_t base_axis = 0; base_axis < start.ssize(); ++base_axis) {
    Shape lengths;
    Shape steps;
    for (const AffineTerm& term : terms) {
      if (term.base_axis != base_axis) continue;
      lengths.push_back(shape[term.view_axis]);
      steps.push_back(term.step);
    }
    if (may_overlap_itself(lengths, steps)) continue;
    for (const AffineTerm& term : terms) told_apart[term.view_axis] |= term.base_axis == base_axis;
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!told_apart[axis] && shape[axis].upper() > 1) return !numel(shape).is(0);
  }
  return false;
}

Layout layout_through(const Window& window, const Layout& base) {
  const Shape& shape = window.shape;
  Layout layout{{shape, base.dtype, base.device},
                window.strides(base.strides),
                base.offset + window.offset(base.strides)};
  // A new axis of size 1 gets the stride that it would have in a dense tensor.
  for (int64_t axis = shape.ssize() - 1; axis >= 0; --axis) {
    if (!shape[axis].is(1) || !layout.strides[axis].is(0)) continue;
    const bool last = axis + 1 == shape.ssize();
    layout.strides[axis] = last ? Size(1) : layout.strides[axis + 1] * shape[axis + 1];
  }
  return layout;
}

Value slice(const Value& x, const Window& window) { return bind_one(kSlice, {x}, window); }

Value narrow(const Value& x, int64_t axis, const Size& start, const Size& length, int64_t step) {
  if (start.is(0) && step == 1 && known_equal(length, x.size(axis))) return x;
  axis = axis < 0 ? axis + x.rank() : axis;
  Window window = Window::identity(x.shape());
  window.start[axis] = start;
  window.shape[axis] = length;
  window.terms[axis].step = step;
  return slice(x, window);
}

Value select(const Value& x, int64_t axis, const Size& index) {
  axis = axis < 0 ? axis + x.rank() : axis;
  Window window{Shape(x.rank(), 0), {}, {}};
  window.start[axis] = index;
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis) window.add_axis(x.size(other), other);
  }
  return slice(x, window);
}

Value reverse(const Value& x, const Ints& axes) {
  Window window = Window::identity(x.shape());
  for (const int64_t axis : axes) {
    window.start[axis] = Size::max(x.size(axis) - 1, 0);
    window.terms[axis].step = -1;
  }
  return slice(x, window);
}

Value diagonal(const Value& x) {
  Window window = Window::identity(x.shape());
  window.shape.pop_back();
  window.shape.back() = Size::min(x.size(-1), x.size(-2));
  window.terms.back().view_axis = x.rank() - 2;
  return slice(x, window);
}

Value update_slice(const Value& base, const Window& window, const Value& source) {
  return update(base, window, source, false);
}

Value add_to_slice(const Value& base, const Window& window, const Value& source) {
  return update(base, window, source, true);
}

Value pad(const Value& x, int64_t axis, const Size& before, const Size& after) {
  if (before.is(0) && after.is(0)) return x;
  axis = axis < 0 ? axis + x.rank() : axis;
  Window window = Window::identity(x.shape());
  window.start[axis] = before;
  Type whole = x.type();
  whole.shape[axis] += before + after;
  return update_slice(zeros(whole), window, x);
}

}  // namespace taper::detail::prim

#include "primitives/window.h"

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

Window batched(Window window, const Size& size) {
  window.start.insert_at(0, 0);
  window.shape.insert_at(0, size);
  for (AffineTerm& term : window.terms) term = {term.view_axis + 1, term.base_axis + 1, term.step};
  window.terms.insert_at(0, {0, 0, 1});
  return window;
}

// As in "[2, i0, 1 + 3*i1]".
std::string describe_window(const Attrs& attrs) {
  const Window window = Window::from_attrs(attrs);
  std::string result = "[";
  for (int64_t axis = 0; axis < window.start.ssize(); ++axis) {
    std::string index = window.start[axis].is(0) ? "" : to_string(window.start[axis]);
    for (const AffineTerm& term : window.terms) {
      if (term.base_axis != axis) continue;
      index += text(index.empty() ? "" : " + ", term.step == 1 ? "" : text(term.step, "*"), "i",
                    term.view_axis);
    }
    result += text(axis > 0 ? ", " : "", index.empty() ? "0" : index);
  }
  return result + "]";
}

Value update(const Value& base, const Window& window, const Value& source, bool add) {
  Attrs attrs = window.to_attrs();
  attrs.option = add ? 1 : 0;
  return bind_one(kUpdateSlice, {base, broadcast(source, window.shape)}, attrs);
}

const struct Slice final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    outputs.add_view(0, Window::from_attrs(attrs).apply(inputs[0].layout()));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    const Window window = Window::from_attrs(site.attrs());
    return {update(zeros(site.input_type(0)), window, cotangent, window.may_repeat())};
  }
  // Adding into the total costs the slice's size rather than the whole's.
  bool accumulate_vjp(const Site& site, const Value& cotangent, Value& total) const override {
    const Donation donation(total);
    total = add_to_slice(total, Window::from_attrs(site.attrs()), cotangent);
    return true;
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return {slice(inputs[0], batched(Window::from_attrs(attrs), batch.size))};
  }
  std::string describe(const Attrs& attrs) const override { return describe_window(attrs); }
} slice_primitive("slice");

const struct UpdateSlice final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& base = inputs[0];
    const Window window = Window::from_attrs(attrs);
    if (base.dtype() != inputs[1].dtype() ||
        !require_equal(window.shape, inputs[1].shape(), name())) {
      fail(name(), "cannot put ", inputs[1].type(), " in a ", window.shape, " part of ",
           base.type());
    }
    if (attrs.option == 0 && window.may_repeat()) {
      fail(name(), "several elements of the written tensor refer to one place. clone() it first");
    }
    outputs.add(base.shape(),
                dense_strides(base.shape(), stride_order(base.shape(), base.strides())),
                base.dtype(), common_device(inputs, name()));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    const Window window = Window::from_attrs(site.attrs());
    if (site.attrs().option == 1 || !site.needs(0)) {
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
    const Window window = batched(Window::from_attrs(attrs), batch.size);
    return {update(operands[0], window, operands[1], attrs.option == 1)};
  }
  bool updates_first_input() const override { return true; }
  std::string describe(const Attrs& attrs) const override {
    return describe_window(attrs) + (attrs.option == 1 ? ", add" : "");
  }
} update_slice_primitive("update_slice");

}  // namespace

const Primitive& kSlice = slice_primitive;
const Primitive& kUpdateSlice = update_slice_primitive;

Window Window::all_of(const Shape& shape) {
  Window window;
  window.start.resize(shape.size(), 0);
  for (int64_t axis = 0; axis < shape.ssize(); ++axis) window.add_axis(shape[axis], axis);
  return window;
}

void Window::add_axis(Size length, int64_t whole, int64_t step) {
  terms.push_back({shape.ssize(), whole, step});
  shape.push_back(std::move(length));
}

bool Window::may_repeat() const {
  // A window axis is told apart by a whole axis along which no two positions coincide.
  Mask told_apart(shape.size(), false);
  for (int64_t whole = 0; whole < start.ssize(); ++whole) {
    Shape lengths;
    Shape steps;
    for (const Walk& term : terms) {
      if (term.base_axis != whole) continue;
      lengths.push_back(shape[term.view_axis]);
      steps.push_back(term.step);
    }
    if (may_overlap_itself(lengths, steps)) continue;
    for (const Walk& term : terms) told_apart[term.view_axis] |= term.base_axis == whole;
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!told_apart[axis] && shape[axis].upper() > 1) return !numel(shape).is(0);
  }
  return false;
}

Layout Window::apply(const Layout& whole) const {
  Layout layout{{shape, whole.dtype, whole.device}, Shape(shape.size(), 0), whole.offset};
  for (std::size_t axis = 0; axis < start.size(); ++axis) {
    layout.offset += start[axis] * whole.strides[axis];
  }
  for (const Walk& term : terms)
    layout.strides[term.view_axis] += whole.strides[term.base_axis] * term.step;
  // A new axis of size 1 gets the stride that it would have in a dense tensor.
  for (int64_t axis = shape.ssize() - 1; axis >= 0; --axis) {
    if (!shape[axis].is(1) || !layout.strides[axis].is(0)) continue;
    const bool last = axis + 1 == shape.ssize();
    layout.strides[axis] = last ? Size(1) : layout.strides[axis + 1] * shape[axis + 1];
  }
  return layout;
}

Attrs Window::to_attrs() const {
  Attrs attrs{.ints = {start.ssize()}, .sizes = start};
  attrs.sizes.append(shape);
  for (const Walk& term : terms) {
    attrs.ints.push_back(term.view_axis << 8 | term.base_axis);
    attrs.ints.push_back(term.step);
  }
  return attrs;
}

Window Window::from_attrs(const Attrs& attrs) {
  Window window{attrs.sizes.sub(0, attrs.ints[0]), attrs.sizes.sub(attrs.ints[0]), {}};
  for (std::size_t i = 1; i < attrs.ints.size(); i += 2) {
    window.terms.push_back({attrs.ints[i] >> 8, attrs.ints[i] & 0xff, attrs.ints[i + 1]});
  }
  return window;
}

Value slice(const Value& x, const Window& window) {
  return bind_one(kSlice, {x}, window.to_attrs());
}

Value narrow(const Value& x, int64_t axis, const Size& start, const Size& length, int64_t step) {
  if (start.is(0) && step == 1 && known_equal(length, x.size(axis))) return x;
  axis = axis < 0 ? axis + x.rank() : axis;
  Window window = Window::all_of(x.shape());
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
  Window window = Window::all_of(x.shape());
  for (const int64_t axis : axes) {
    window.start[axis] = Size::max(x.size(axis) - 1, 0);
    window.terms[axis].step = -1;
  }
  return slice(x, window);
}

Value diagonal(const Value& x) {
  Window window = Window::all_of(x.shape());
  window.shape.pop_back();
  window.shape.back() = Size::min(x.size(-1), x.size(-2));
  window.terms.back().part = x.rank() - 2;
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
  Window window = Window::all_of(x.shape());
  window.start[axis] = before;
  Type whole = x.type();
  whole.shape[axis] += before + after;
  return update_slice(zeros(whole), window, x);
}

}  // namespace taper::detail::prim

#include "transforms/view_chain.h"

#include <algorithm>
#include <optional>

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

struct Selected final : Payload {
  Ints axes;
  Values indices;
};

constexpr int kSelectFlags = prim::kWrapNegative | prim::kUniqueIndices;

// The history that a detached tensor has gained by being written to. Its base does not share it.
struct OwnHistory final : Payload {
  mutable Value value;
};

// Marks a bitcast to bool that compares the bytes with zero.
struct Truths final : Payload {};

struct FunctionView final : Payload {
  explicit FunctionView(std::string function) : function(std::move(function)) {}
  std::string describe() const override { return function; }
  const std::string function;
  mutable bool is_in_base = false;
  /// Set for a rewrapping_step, which can be derived again.
  std::function<Value(const Value&)> apply;
  std::function<Value(const Value&, const Value&)> undo;
};

// The same elements, with a derivative that raises.
Value after_write_to_base(const FunctionView& view, const Value& whole) {
  if (view.apply) return view.apply(whole);
  if (view.is_in_base || !(carries_derivative(whole) || is_watched())) return whole;
  const auto refuse = [name = view.function](const Site&, Inputs) -> Values {
    fail(name, "it returned a view, whose base has since been modified by an inplace operation. ",
         "clone() the result, in forward or after it");
  };
  return call_one({.name = "stale_view",
                   .body = [](Inputs inputs) { return Values{inputs[0]}; },
                   .jvp = refuse,
                   .vjp = refuse,
                   .reads_inputs = 0,
                   .reads_outputs = 0,
                   .accepts_leading_axes = true},
                  {whole});
}

// The step as a window onto a value of this shape, if it is one.
std::optional<prim::Window> as_window(const Primitive& primitive, const Attrs& attrs,
                                      const Shape& shape) {
  if (&primitive == &prim::kSlice) return attrs.as<prim::Window>();
  prim::Window window{Shape(shape.size(), 0), {}, {}};
  if (&primitive == &prim::kPermute) {
    for (const int64_t axis : attrs.as<prim::AxesAttrs>().axes) window.add_axis(shape[axis], axis);
    return window;
  }
  if (!primitive.only_rearranges()) return std::nullopt;
  window.shape = attrs.as<prim::ShapeAttrs>().shape;
  if (&primitive == &prim::kBroadcast) {
    const int64_t lead = window.shape.ssize() - shape.ssize();
    for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
      if (shape[axis].is(1)) continue;
      if (!known_equal(shape[axis], window.shape[lead + axis])) return std::nullopt;
      window.terms.push_back({lead + axis, axis, 1});
    }
    return window;
  }
  // Only a reshape that adds or removes axes of size 1.
  int64_t base_axis = 0;
  for (int64_t view_axis = 0; view_axis < window.shape.ssize(); ++view_axis) {
    if (window.shape[view_axis].is(1)) continue;
    while (base_axis < shape.ssize() && shape[base_axis].is(1)) ++base_axis;
    if (base_axis == shape.ssize() || !known_equal(shape[base_axis], window.shape[view_axis]))
      return std::nullopt;
    window.terms.push_back({view_axis, base_axis++, 1});
  }
  while (base_axis < shape.ssize() && shape[base_axis].is(1)) ++base_axis;
  return base_axis == shape.ssize() ? std::optional(window) : std::nullopt;
}

// How many of the first steps make one `slice` of a value of this shape. If no two do, it is 1.
std::size_t as_one_slice(std::span<const ViewStep* const> steps, const Shape& shape,
                         std::optional<Attrs>& slice) {
  std::size_t count = 1;
  std::optional<prim::Window> window;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto next =
        as_window(steps[i]->primitive, steps[i]->attrs, window ? window->shape : shape);
    if (!next || numel(next->shape).is(0)) break;
    window = window ? window->then(*next) : *next;
    if (i == 0 || &steps[i]->primitive != &prim::kSlice || prim::may_repeat(*window)) continue;
    count = i + 1;
    slice = *window;
  }
  return count;
}

Values aligned_indices(const Attrs& attrs, int64_t rank) {
  Values indices = attrs.as<Selected>().indices;
  for (Value& index : indices) index = prim::reshape(index, Shape(rank, 1));
  return indices;
}

Value apply_step(const ViewStep& step, const Value& whole) {
  if (step.attrs.is<OwnHistory>()) {
    const Value& history = step.attrs.as<OwnHistory>().value;
    return history ? detached_write(history, prim::stop_gradient(whole))
                   : prim::stop_gradient(whole);
  }
  return apply_view(step.primitive, step.attrs, whole);
}

// A write through detach() changes the elements and leaves the history.
Value with_derivative_of(const Value& history, const Value& elements) {
  if (history.is_plain()) return prim::stop_gradient(elements);
  return detached_write(history, elements);
}

Value undo_step(const ViewStep& step, const Value& whole, const Value& part) {
  const Primitive* primitive = &step.primitive;
  if (primitive == &prim::kSlice) {
    return prim::update_slice(whole, step.attrs.as<prim::Window>(), part);
  }
  if (primitive == &prim::kGather) {
    const Ints& axes = step.attrs.as<Selected>().axes;
    Shape shape = whole.shape();
    for (const int64_t axis : axes) shape[axis] = 1;
    return prim::scatter(whole, prim::reshape(part, std::move(shape)),
                         aligned_indices(step.attrs, whole.rank()), axes, Combine::kAssign,
                         kSelectFlags);
  }
  if (primitive == &prim::kPermute)
    return prim::permute(part, inverse_permutation(step.attrs.as<prim::AxesAttrs>().axes));
  if (primitive == &prim::kBitcast) return prim::bitcast(part, whole.dtype());
  if (primitive == &kCall) {
    const auto& view = step.attrs.as<FunctionView>();
    view.is_in_base |= thread_state().recording_floor != kNoLevel;
    return view.undo ? view.undo(whole, part) : part;
  }
  if (primitive == &prim::kStopGradient) {
    // Under no_grad a write changes the elements and leaves the history.
    const bool is_silent = thread_state().recording_floor == kNoLevel && !carries_derivative(part);
    if (step.attrs && !is_silent)
      step.attrs.as<OwnHistory>().value = carries_derivative(part) ? part : Value();
    return with_derivative_of(whole, part);
  }
  if (primitive == &prim::kBroadcast && whole.numel() != part.numel()) {
    if (part.numel() == 0) return whole;
    fail("write",
         "several elements of the written tensor refer to one place, because it comes from ",
         "expand(). clone() it first");
  }
  return prim::reshape(part, whole.shape());
}

// `make_part` gets the last step, if any, and the value that it applies to.
template <class MakePart>
Value rebuild(const ViewStep* last, const Value& base, const MakePart& make_part) {
  const auto all = steps_from_base(last);
  SmallVector<Ref<const ViewStep>, 4> steps;
  Values wholes{base};
  for (std::size_t i = 0; i < all.size();) {
    if (i > 0) wholes.push_back(apply_step(*steps.back(), wholes.back()));
    // One update serves for a run of steps, and reaches through an expansion that a slice undoes.
    std::optional<Attrs> slice;
    const std::size_t count =
        i + 1 < all.size() ? as_one_slice({&all[i], all.size() - i}, wholes.back().shape(), slice)
                           : 1;
    steps.push_back(slice ? make_ref<ViewStep>(nullptr, prim::kSlice, std::move(*slice))
                          : Ref<const ViewStep>::share(all[i]));
    i += count;
  }
  Value part = make_part(steps.empty() ? nullptr : steps.back().get(), wholes.back());
  for (std::size_t i = steps.size(); i-- > 0;) part = undo_step(*steps[i], wholes[i], part);
  return part;
}

}  // namespace

ViewStep::ViewStep(Ref<const ViewStep> earlier, const Primitive& primitive, Attrs attrs)
    : parent(std::move(earlier)),
      primitive(primitive),
      attrs(std::move(attrs)),
      is_gathered(&primitive == &prim::kGather || &primitive == &kCall || is_truths(this->attrs) ||
                  (parent && parent->is_gathered)),
      is_layout_only(primitive.only_rearranges() && (!parent || parent->is_layout_only)) {}

SmallVector<const ViewStep*, 4> steps_from_base(const ViewStep* last) {
  SmallVector<const ViewStep*, 4> steps;
  for (; last; last = last->parent.get()) steps.push_back(last);
  std::reverse(steps.begin(), steps.end());
  return steps;
}

Attrs select_attrs(Ints axes, Inputs indices) {
  auto selected = make_ref<Selected>();
  for (const Value& index : indices) selected->indices.push_back(prim::copy(index));
  selected->axes = std::move(axes);
  return selected;
}

Value gather_selected(const Value& whole, const Attrs& attrs) {
  const Ints& axes = attrs.as<Selected>().axes;
  Shape shape;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (!axes.contains(axis)) shape.push_back(whole.size(axis));
  }
  const Values indices = aligned_indices(attrs, whole.rank());
  return prim::reshape(prim::gather(whole, indices, axes, kSelectFlags), std::move(shape));
}

Value detached_write(const Value& history, const Value& elements) {
  const auto pass_on = [](const Site&, Inputs derivatives) { return Values{derivatives[0]}; };
  return call_one({.name = "detached_write",
                   .body = [](Inputs inputs) { return Values{prim::copy(inputs[1])}; },
                   .jvp = pass_on,
                   .vjp = pass_on,
                   .reads_inputs = 0,
                   .reads_outputs = 0,
                   .accepts_leading_axes = true},
                  {history, elements});
}

Ref<const ViewStep> detaching_step(Ref<const ViewStep> parent) {
  return make_ref<ViewStep>(std::move(parent), prim::kStopGradient, make_ref<OwnHistory>());
}

Ref<const ViewStep> function_step(Ref<const ViewStep> parent, std::string function) {
  return make_ref<ViewStep>(std::move(parent), kCall, make_ref<FunctionView>(std::move(function)));
}

Ref<const ViewStep> rewrapping_step(
    Ref<const ViewStep> parent, std::function<Value(const Value&)> apply,
    std::function<Value(const Value& whole, const Value& part)> undo) {
  auto view = make_ref<FunctionView>("");
  view->is_in_base = true;
  view->apply = std::move(apply);
  view->undo = std::move(undo);
  return make_ref<ViewStep>(std::move(parent), kCall, std::move(view));
}

const std::string* function_at(const ViewStep& step) {
  if (&step.primitive != &kCall) return nullptr;
  const auto& view = step.attrs.as<FunctionView>();
  return view.is_in_base ? nullptr : &view.function;
}

Ref<const ViewStep> followed_by(Ref<const ViewStep> last, const Primitive& primitive, Attrs attrs) {
  // Most chains are short, and are not worth the work.
  if (last && last->parent && &last->primitive == &prim::kSlice) {
    const auto& window = last->attrs.as<prim::Window>();
    const auto next = as_window(primitive, attrs, window.shape);
    if (next && !numel(next->shape).is(0)) {
      const prim::Window both = window.then(*next);
      if (!prim::may_repeat(both)) return make_ref<ViewStep>(last->parent, prim::kSlice, both);
    }
  }
  return make_ref<ViewStep>(std::move(last), primitive, std::move(attrs));
}

Attrs truths_attrs() { return make_ref<Truths>(); }
bool is_truths(const Attrs& attrs) { return attrs.is<Truths>(); }

Value apply_view(const Primitive& primitive, const Attrs& attrs, const Value& whole) {
  if (&primitive == &prim::kBitcast)
    return is_truths(attrs) ? prim::convert(whole, bool_)
                            : prim::bitcast(whole, attrs.as<prim::DTypeAttrs>().dtype);
  if (&primitive == &prim::kGather) return gather_selected(whole, attrs);
  if (&primitive == &kCall) return after_write_to_base(attrs.as<FunctionView>(), whole);
  return std::move(bind(primitive, {&whole, 1}, attrs)[0]);
}

Value derive_view(const ViewStep* last, const Value& base) {
  Value value = base;
  for (const ViewStep* step : steps_from_base(last)) value = apply_step(*step, value);
  return value;
}

Value replace_view(const ViewStep* last, const Value& base, const Value& replacement) {
  return rebuild(last, base, [&](const ViewStep*, const Value&) { return replacement; });
}

Value update_view(const ViewStep* last, const Value& base,
                  const std::function<Value(const Value&)>& update) {
  return rebuild(last, base, [&](const ViewStep* step, const Value& whole) {
    return update(step ? apply_step(*step, whole) : whole);
  });
}

}  // namespace taper::detail

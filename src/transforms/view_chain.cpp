#include "transforms/view_chain.h"

#include <algorithm>

#include "core/thread_state.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

struct Selected final : Payload {
  std::string describe() const override { return ""; }
  Values indices;
};

constexpr int kSelectFlags = prim::kWrapNegative | prim::kUniqueIndices;

// The history that a detached tensor has gained by being written to. Its base does not share it.
struct OwnHistory final : Payload {
  std::string describe() const override { return ""; }
  mutable Value value;
};

Values aligned_indices(const Attrs& attrs, int64_t rank) {
  Values indices = attrs.payload_as<Selected>().indices;
  for (Value& index : indices) index = prim::reshape(index, Shape(rank, 1));
  return indices;
}

Value apply_step(const ViewStep& step, const Value& whole) {
  if (&step.primitive == &prim::kStopGradient && step.attrs.payload) {
    const Value& history = step.attrs.payload_as<OwnHistory>().value;
    return history ? detached_write(history, prim::stop_gradient(whole))
                   : prim::stop_gradient(whole);
  }
  if (&step.primitive == &prim::kBitcast) return prim::bitcast(whole, step.attrs.dtype);
  if (&step.primitive == &prim::kGather) return gather_selected(whole, step.attrs);
  return bind_one(step.primitive, {whole}, step.attrs);
}

// A write through detach() changes the elements and leaves the history.
Value with_derivative_of(const Value& history, const Value& elements) {
  if (history.is_plain()) return prim::stop_gradient(elements);
  return detached_write(history, elements);
}

Value undo_step(const ViewStep& step, const Value& whole, const Value& part) {
  const Primitive* primitive = &step.primitive;
  if (primitive == &prim::kSlice) {
    return prim::update_slice(whole, prim::Window::from_attrs(step.attrs), part);
  }
  if (primitive == &prim::kGather) {
    Shape shape = whole.shape();
    for (const int64_t axis : step.attrs.ints) shape[axis] = 1;
    return prim::scatter(whole, prim::reshape(part, std::move(shape)),
                         aligned_indices(step.attrs, whole.rank()), step.attrs.ints,
                         Combine::kAssign, kSelectFlags);
  }
  if (primitive == &prim::kPermute)
    return prim::permute(part, inverse_permutation(step.attrs.ints));
  if (primitive == &prim::kBitcast) return prim::bitcast(part, whole.dtype());
  if (primitive == &prim::kStopGradient) {
    // Under no_grad a write changes the elements and leaves the history.
    const bool is_silent = thread_state().recording_floor == kNoLevel && !carries_derivative(part);
    if (step.attrs.payload && !is_silent)
      step.attrs.payload_as<OwnHistory>().value = carries_derivative(part) ? part : Value();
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
  const auto steps = steps_from_base(last);
  Values wholes{base};
  for (std::size_t i = 0; i + 1 < steps.size(); ++i)
    wholes.push_back(apply_step(*steps[i], wholes.back()));
  Value part = make_part(wholes.back());
  for (std::size_t i = steps.size(); i-- > 0;) part = undo_step(*steps[i], wholes[i], part);
  return part;
}

}  // namespace

ViewStep::ViewStep(Ref<const ViewStep> earlier, const Primitive& primitive, Attrs attrs)
    : parent(std::move(earlier)),
      primitive(primitive),
      attrs(std::move(attrs)),
      is_gathered(&primitive == &prim::kGather || (parent && parent->is_gathered)),
      is_layout_only(!is_gathered && &primitive != &prim::kBitcast &&
                     &primitive != &prim::kStopGradient && (!parent || parent->is_layout_only)) {}

SmallVector<const ViewStep*, 4> steps_from_base(const ViewStep* last) {
  SmallVector<const ViewStep*, 4> steps;
  for (; last; last = last->parent.get()) steps.push_back(last);
  std::reverse(steps.begin(), steps.end());
  return steps;
}

Attrs select_attrs(Ints axes, Inputs indices) {
  auto selected = make_ref<Selected>();
  for (const Value& index : indices) selected->indices.push_back(prim::copy(index));
  return {.ints = std::move(axes), .payload = std::move(selected)};
}

Value gather_selected(const Value& whole, const Attrs& attrs) {
  Shape shape;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (!attrs.ints.contains(axis)) shape.push_back(whole.size(axis));
  }
  const Values indices = aligned_indices(attrs, whole.rank());
  return prim::reshape(prim::gather(whole, indices, attrs.ints, kSelectFlags), std::move(shape));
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
  return make_ref<ViewStep>(std::move(parent), prim::kStopGradient,
                            Attrs{.payload = make_ref<OwnHistory>()});
}

Value derive_view(const ViewStep* last, const Value& base) {
  Value value = base;
  for (const ViewStep* step : steps_from_base(last)) value = apply_step(*step, value);
  return value;
}

Value replace_view(const ViewStep* last, const Value& base, const Value& replacement) {
  return rebuild(last, base, [&](const Value&) { return replacement; });
}

Value update_view(const ViewStep* last, const Value& base,
                  const std::function<Value(const Value&)>& update) {
  return rebuild(last, base, [&](const Value& whole) {
    return update(last ? apply_step(*last, whole) : whole);
  });
}

}  // namespace taper::detail

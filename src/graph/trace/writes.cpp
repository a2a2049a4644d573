#include "graph/trace/tracer.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

// The last stop_gradient among the steps, or null.
const ViewStep* last_detach(const ViewStep* step) {
  while (step && &step->primitive != &prim::kStopGradient) step = step->parent.get();
  return step;
}

// The steps that follow `first`, as a chain of their own.
Ref<const ViewStep> steps_after(const ViewStep* first, const ViewStep* last) {
  const auto steps = steps_from_base(last);
  Ref<const ViewStep> chain;
  for (int64_t i = steps.index_of(first) + 1; i < steps.ssize(); ++i)
    chain = make_ref<ViewStep>(chain, steps[i]->primitive, steps[i]->attrs);
  return chain;
}

// no_grad hides a write from the tapes, and not from forward mode.
Value unrecorded_write(const Value& history, const Value& elements) {
  return call_one({.name = "unrecorded_write",
                   .body = [](Inputs inputs) { return Values{prim::copy(inputs[1])}; },
                   .jvp = [](const Site&, Inputs tangents) { return Values{tangents[1]}; },
                   .vjp = [](const Site&, Inputs cotangents) { return Values{cotangents[0]}; },
                   .reads_inputs = 0,
                   .reads_outputs = 0,
                   .accepts_leading_axes = true},
                  {history, elements});
}

// Where a layout's elements are in a flat array that has its first element at `start`.
prim::Window window_at(const Size& start, const Layout& layout) {
  prim::Window window{{start}, {}, {}};
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    window.add_axis(layout.shape[axis], 0, layout.strides[axis].concrete());
  }
  return window;
}

// How far the elements reach before the first one, and from it on.
std::pair<Size, Size> reach(const Layout& layout) {
  Size before = 0;
  Size after = 1;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const int64_t stride = layout.strides[axis].concrete();
    (stride < 0 ? before : after) += (layout.shape[axis] - 1) * std::abs(stride);
  }
  return {before, after};
}

// As may_overlap_itself, with a guard where that would have to assume the worst.
bool overlaps_itself(const Layout& layout) {
  if (!may_overlap_itself(layout.shape, layout.strides)) return false;
  if (!is_symbolic(layout) || is_expanded(layout.shape, layout.strides)) return true;
  const Ints order = stride_order(layout.shape, layout.strides);
  Size covered = 0;
  for (std::size_t i = order.size(); i-- > 0;) {
    if (layout.shape[order[i]].is(1)) continue;
    const Size step = Size::max(layout.strides[order[i]], -layout.strides[order[i]]);
    if (covered >= step) return true;
    covered += (layout.shape[order[i]] - 1) * step;
  }
  return false;
}

bool passes_through_repeats(const ViewStep* step) {
  for (; step; step = step->parent.get()) {
    if (&step->primitive == &prim::kBroadcast ||
        (&step->primitive == &prim::kSlice && prim::may_repeat(step->attrs.as<prim::Window>())))
      return true;
  }
  return false;
}

// Where the window repeats an element, the last assignment to it stands.
Value assigned(const Value& flat, const prim::Window& window, const Value& part) {
  if (!prim::may_repeat(window)) return prim::update_slice(flat, window, part);
  const Shape count{numel(window.shape)};
  const Value places =
      prim::reshape(prim::slice(prim::iota(flat.size(0), flat.device()), window), count);
  return prim::scatter(flat, prim::reshape(prim::broadcast(part, window.shape), count),
                       {&places, 1}, {0}, Combine::kAssign);
}

// The elements of `target` after those of `source`, which starts `apart` elements earlier in the
// same memory, are stored.
Value overlaid(const Layout& target, const Value& old, const Layout& source, const Value& stored,
               const Size& apart) {
  const auto [source_before, source_after] = reach(source);
  const auto [target_before, target_after] = reach(target);
  const Size start = Size::max(source_before, target_before - apart);
  const Size length = start + Size::max(source_after, apart + target_after);
  const auto as_target_sees = [&](const Value& part) {
    const Value flat = prim::zeros({{length}, part.dtype(), source.device});
    return prim::slice(assigned(flat, window_at(start, source), part),
                       window_at(start + apart, target));
  };
  const Value is_shared = as_target_sees(prim::full({{}, bool_, source.device}, true));
  return prim::where(is_shared, as_target_sees(stored), old);
}

}  // namespace

void Tracer::set_root(int index, const Value& elements) {
  const int id = id_of(elements);
  Root& root = roots_[index];
  root.id = id;
  root.is_borrowed = true;
  ++root.version;
}

void Tracer::record_write(const Value& target, const Value& source) {
  const Value elements = pure(id_of(source));
  const Origin origin = locate(target);
  if (origin.root < 0) fail("write", "cannot write to a constant");
  const ScopedValue here(thread_state().mode, this);
  const ViewStep* view = origin.view.get();
  const ViewStep* detach = last_detach(view);
  const bool is_detached = detach != nullptr;
  const bool keeps_history = is_no_grad() || is_detached;
  if (roots_[origin.root].history >= 0 &&
      (!keeps_history || is_detached != roots_[origin.root].history_has_tangent)) {
    restore_history(origin.root);
  }
  const int before = roots_[origin.root].id;
  set_root(origin.root, updated_root(origin.root, view, target, elements));
  const bool needs_history =
      keeps_history && !is_device_ && is_inexact(roots_[origin.root].whole.dtype());
  if (needs_history && !is_no_grad()) {
    const Value own = detach == view ? elements
                                     : replace_view(steps_after(detach, view).get(),
                                                    derive(detach, pure(before)), elements);
    detached_histories_[detach] = {origin.view, id_of(own)};
  }

  // Recording a primitive adds roots, and so moves this one.
  Root& root = roots_[origin.root];
  root.keeps_history &= keeps_history;
  root.is_detached |= is_detached;
  if (needs_history) {
    if (root.history < 0) root.history = before;
    root.history_has_tangent = is_detached;
  }
  if (root.input < 0) return;
  root.is_written = true;
  for (const int other : overlapping_inputs(origin.root)) copy_overlap(origin.root, other);
}

// A view's steps can be undone one by one only if none of them shows an element twice. Otherwise
// this goes by where the elements are in memory.
Value Tracer::updated_root(int root, const ViewStep* view, const Value& target,
                           const Value& elements) {
  const Value old = pure(roots_[root].id);
  const Layout whole = roots_[root].whole.layout();
  const Layout& part = target.layout();
  if (part.dtype != whole.dtype || !(passes_through_repeats(view) || overlaps_itself(whole)))
    return replace_view(view, old, elements);
  if (target.numel().is(0)) return old;
  if (is_dense(whole.shape, whole.strides) && !may_overlap_itself(part.shape, part.strides))
    return replace_view(steps_between(whole, part).get(), old, elements);
  return overlaid(whole, old, part, elements, whole.offset - part.offset);
}

std::vector<int> Tracer::overlapping_inputs(int root) {
  for (; indexed_inputs_ < input_roots_.size(); ++indexed_inputs_) {
    const int input = input_roots_[indexed_inputs_];
    input_index_.add(roots_[input].whole, input);
  }
  std::vector<int> others = input_index_.overlapping(roots_[root].whole);
  std::erase(others, root);
  return others;
}

void Tracer::restore_history(int root) {
  const ScopedValue here(thread_state().mode, this);
  const ScopedValue recording(thread_state().recording_floor, 0);
  const Value history = pure(std::exchange(roots_[root].history, -1));
  const auto combine = roots_[root].history_has_tangent ? detached_write : unrecorded_write;
  set_root(root, combine(history, pure(roots_[root].id)));
}

Value Tracer::derive(const ViewStep* last, const Value& root) {
  if (detached_histories_.empty()) return derive_view(last, root);
  Value value = root;
  for (const ViewStep* step : steps_from_base(last)) {
    value = bind_one(step->primitive, {value}, step->attrs);
    const auto own = detached_histories_.find(step);
    if (own != detached_histories_.end()) value = detached_write(pure(own->second.second), value);
  }
  return value;
}

void Tracer::copy_overlap(int from, int to) {
  const Value source = roots_[from].whole;
  const Value target = roots_[to].whole;
  const bool shares_storage = source.storage() == target.storage();
  if (!shares_storage && !(source.storage()->exported && target.storage()->exported)) return;
  const MemoryRange source_range(source);
  const MemoryRange target_range(target);
  const int64_t bytes_apart = target_range.first - source_range.first;
  if (source.dtype() != target.dtype() || bytes_apart % itemsize(source.dtype()) != 0) {
    fail<NotImplementedError>("capture", "cannot follow a write to memory that is seen both as ",
                              source.type(), " and as ", target.type(), ". clone() one of them");
  }
  const ScopedValue here(thread_state().mode, this);
  // The two may be one tensor or two, so neither takes the other's history.
  if (!is_device_ && roots_[to].history < 0 && is_inexact(target.dtype())) {
    roots_[to].history = roots_[to].id;
    roots_[to].history_has_tangent = true;
  }
  const Value elements = pure(roots_[from].id);
  if (source.is_same_view(target)) return set_root(to, elements);
  const Size apart = shares_storage ? target.layout().offset - source.layout().offset
                                    : Size(bytes_apart / itemsize(source.dtype()));
  set_root(to, overlaid(target.layout(), pure(roots_[to].id), source.layout(), elements, apart));
}

void Tracer::give_own_memory(int index) {
  if (!roots_[index].is_borrowed) return;
  const ScopedValue here(thread_state().mode, this);
  const ScopedValue recording(thread_state().recording_floor, 0);
  const Layout whole = roots_[index].whole.layout();
  set_root(index, prim::copy(pure(roots_[index].id), stride_order(whole.shape, whole.strides)));
  roots_[index].is_borrowed = false;
}

}  // namespace taper::detail

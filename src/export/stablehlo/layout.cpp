// Primitives that make or move elements. XLA chooses layouts itself, so a copy is nothing.
#include "primitives/layout.h"

#include <algorithm>

#include "export/decompose/rules.h"
#include "export/stablehlo/rules.h"

namespace taper::detail::stablehlo {
namespace {

using namespace prim;

// A padded update fuses with its neighbours, and visits the whole base. Up to this size that is
// cheaper than a kernel of its own.
constexpr int64_t kMaxPaddedBase = 256;

Ssas same(Builder&, const Node& node) { return {node.x()}; }

Ssas bitcast(Builder& b, const Node& node) {
  const Ssa& x = node.x();
  const ArrayType& out = node.out();
  if (x.dtype == out.dtype) return {x};
  if (out.rank() > x.rank()) {
    Ints column = x.shape;
    column.push_back(1);
    const auto part = [&](const char* name) {
      return b.reshape(b.op(name, {x}, x.with(out.dtype)), column);
    };
    return {b.op("concatenate", {part("real"), part("imag")}, out,
                 text("dimension = ", x.rank(), " : i64"))};
  }
  if (out.rank() < x.rank()) {
    const auto part = [&](int64_t which) {
      Ints start(x.rank(), 0), shape = x.shape;
      start.back() = which, shape.back() = 1;
      return b.reshape(b.slice(x, start, shape, Ints(x.rank(), 1)), out.shape);
    };
    return {b.op("complex", {part(0), part(1)}, out)};
  }
  if (x.dtype == bool_ || out.dtype == bool_) return {b.convert(x, out.dtype)};
  return {b.op("bitcast_convert", {x}, out)};
}

bool has_bitcast(const Primitive&, Inputs inputs, const Attrs& attrs) {
  const DType from = inputs[0].dtype(), to = attrs.as<DTypeAttrs>().dtype;
  return is_complex(from) == is_complex(to) || to_real(from) == to_real(to);
}

// A window that takes a strided range along each axis of its base.
struct Ranges {
  explicit Ranges(const Window& window)
      : start(concrete(window.start)), shape(start.size(), 1), steps(start.size(), 1) {
    for (const AffineTerm& term : exporting::moving_terms(window)) {
      const int64_t axis = term.base_axis;
      shape[axis] = window.shape[term.view_axis].concrete();
      steps[axis] = std::abs(term.step);
      base_axes.push_back(axis), view_axes.push_back(term.view_axis);
      moving.push_back(shape[axis]);
      if (term.step > 0) continue;
      reversed.push_back(axis);
      start[axis] += (shape[axis] - 1) * term.step;
    }
    order = base_axes;
    for (int64_t axis = 0; axis < start.ssize(); ++axis) {
      if (!base_axes.contains(axis)) order.push_back(axis);
    }
  }

  Ints start, shape, steps, reversed;
  /// For each axis along which it moves, in the view's order: its two places and its length.
  Ints base_axes, view_axes, moving;
  /// `base_axes`, and then the others.
  Ints order;
};

Ssas slice(Builder& b, const Node& node) {
  const Ranges r(node.attrs.as<Window>());
  const Ssa part = b.reverse(b.slice(node.x(), r.start, r.shape, r.steps), r.reversed);
  const Ssa turned = std::ranges::is_sorted(r.base_axes) ? part : b.transpose(part, r.order);
  if (turned.count() == node.out().count()) return {b.reshape(turned, node.out().shape)};
  return {b.broadcast(b.reshape(turned, r.moving), node.out().shape, r.view_axes)};
}

Ssa spread(Builder& b, const Ssa& part, const Ranges& r, const Ints& whole, const Scalar& filler) {
  if (part.shape == whole) return part;
  Ints high, between;
  for (int64_t axis = 0; axis < part.rank(); ++axis) {
    between.push_back(r.steps[axis] - 1);
    high.push_back(whole[axis] - r.start[axis] - (r.shape[axis] - 1) * r.steps[axis] - 1);
  }
  return b.op("pad", {part, b.full(part.element(), filler)}, part.with(whole),
              text("edge_padding_low = ", array(r.start), ", edge_padding_high = ", array(high),
                   ", interior_padding = ", array(between)));
}

Ssas update_slice(Builder& b, const Node& node) {
  const auto& [window, adds] = node.attrs.as<UpdateAttrs>();
  const Ssa& base = node.x();
  if (node.inputs[1].count() == 0) return {base};
  const Ranges r(window);
  Ssa part = node.inputs[1];
  if (!std::ranges::is_sorted(r.base_axes)) {
    Ints ordered = r.moving;
    ordered.resize(base.rank(), 1);
    part = b.transpose(b.reshape(part, ordered), inverse_permutation(r.order));
  }
  part = b.reverse(b.reshape(part, r.shape), r.reversed);
  if (base.splat && (!adds || base.splat->equals(0)))
    return {spread(b, part, r, base.shape, *base.splat)};
  if (!adds && part.shape == base.shape) return {part};
  const char* add = base.dtype == bool_ ? "or" : "add";
  const bool is_strided = r.steps != Ints(base.rank(), 1);
  if (is_strided || base.count() <= std::max(kMaxPaddedBase, 4 * part.count())) {
    // Adding -0 changes nothing, not even the sign of a zero.
    const Ssa whole = spread(b, part, r, base.shape, -0.0);
    if (adds) return {b.map(add, {base, whole})};
    return {b.select(spread(b, b.full(part.with(bool_), true), r, base.shape, false), whole, base)};
  }
  Ssas operands{base, adds ? b.map(add, {b.slice(base, r.start, r.shape, r.steps), part}) : part};
  for (const int64_t start : r.start) operands.push_back(b.full({{}, int64}, start));
  return {b.op("dynamic_update_slice", operands, base)};
}

Ssas concat(Builder& b, const Node& node) {
  Ssa result = b.op("concatenate", node.inputs, node.out(),
                    text("dimension = ", node.attrs.as<AxisAttrs>().axis, " : i64"));
  result.interval = node.x().interval;
  for (const Ssa& input : node.inputs) {
    result.interval = {std::min(result.interval.lower, input.interval.lower),
                       std::max(result.interval.upper, input.interval.upper)};
  }
  return {result};
}

}  // namespace

Rules layout_rules() {
  using N = const Node&;
  return {
      {&kFull,
       [](Builder& b, N n) { return Ssas{b.full(n.out(), n.attrs.as<FullAttrs>().value)}; }},
      {&kEmpty, [](Builder& b, N n) { return Ssas{b.full(n.out(), 0)}; }},
      {&kIota, [](Builder& b, N n) { return Ssas{b.iota(n.out(), 0)}; }},
      {&kSizeValue,
       [](Builder& b, N n) {
         return Ssas{b.full(n.out(), n.attrs.as<SizeAttrs>().size.concrete())};
       }},
      {&kReshape, [](Builder& b, N n) { return Ssas{b.reshape(n.x(), n.out().shape)}; }},
      {&kPermute,
       [](Builder& b, N n) { return Ssas{b.transpose(n.x(), n.attrs.as<AxesAttrs>().axes)}; }},
      {&kBroadcast, [](Builder& b, N n) { return Ssas{b.broadcast(n.x(), n.out().shape)}; }},
      {&kBitcast, bitcast, has_bitcast},
      {&kStopGradient, same},
      {&kCopy, same},
      {&kTransfer, same},
      {&kConcat, concat},
      {&kSlice, slice,
       [](const Primitive&, Inputs, const Attrs& attrs) {
         return exporting::takes_ranges(attrs.as<Window>());
       }},
      {&kUpdateSlice, update_slice,
       [](const Primitive&, Inputs inputs, const Attrs& attrs) {
         const Window& window = attrs.as<UpdateAttrs>().window;
         return inputs[1].numel().is(0) || (exporting::takes_ranges(window) && !may_repeat(window));
       }},
  };
}

}  // namespace taper::detail::stablehlo

// Scans, searches and convolutions, from loops, gathers, windows and contractions.
#include "export/decompose/rules.h"
#include "primitives/convolution.h"
#include "primitives/index.h"
#include "primitives/order.h"
#include "primitives/scan.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;

Value widened(const Value& x) {
  return is_inexact(x.dtype()) ? convert(x, promote_types(x.dtype(), float64)) : x;
}

// Runs along an axis, and stacks the last part of the state after each step.
Value scan_along(const ScanAttrs& along, Values state, Values xs,
                 const std::function<Values(Inputs state, Inputs xs)>& step) {
  control::Loop loop(control::kScan);
  loop.length = xs[0].size(along.axis);
  loop.reverse = along.direction == Direction::kBackwards;
  for (const Value& x : xs)
    loop.xs.push_back(move_axis(broadcast(x, xs[0].shape()), along.axis, 0));
  for (const Value& part : state) loop.state.push_back(broadcast(part, loop.xs[0].shape().sub(1)));
  const Values results = loop.run([&](Inputs given) {
    Values next = step(given.first(state.size()), given.subspan(state.size()));
    next.push_back(Value(next.back()));
    return next;
  });
  return move_axis(results.back(), 0, along.axis);
}

Value running_total(const Value& x, const ScanAttrs& along, Op op) {
  const Value wide = widened(x);
  return scan_along(
      along, {full({{}, wide.dtype()}, op == Op::kMul ? 1 : 0)}, {wide},
      [op](Inputs total, Inputs next) { return Values{apply(op, total[0], next[0])}; });
}

Value product(Value x, const ReduceAttrs& attrs) {
  for (const int64_t axis : attrs.axes)
    x = narrow(cumprod(widened(x), axis), axis, x.size(axis) - 1, 1);
  for (std::size_t i = attrs.axes.size(); !attrs.keepdim && i-- > 0;) x = squeeze(x, attrs.axes[i]);
  return x;
}

Value linked_total(const Value& links, const Value& terms, const ScanAttrs& along) {
  const int64_t before = along.direction == Direction::kForwards ? 1 : 0;
  const Value padded = narrow(pad(widened(links), along.axis, before, 1 - before), along.axis, 0,
                              terms.size(along.axis));
  return scan_along(along, {full({{}, padded.dtype()}, 0)}, {widened(terms), padded},
                    [](Inputs total, Inputs next) {
                      return Values{choose(eq(next[1], 0), next[0], next[1] * total[0] + next[0])};
                    });
}

Value running_extreme_position(const Value& x, const ExtremeScanAttrs& attrs) {
  const auto step = [&](Inputs best, Inputs next) {
    const Value is_beyond =
        attrs.extreme == Combine::kMax ? le(best[0], next[0]) : le(next[0], best[0]);
    const Value wins = is_beyond | ne(next[0], next[0]) | eq(next[1], 0);
    return Values{choose(wins, next[0], best[0]), choose(wins, next[1], best[1])};
  };
  return scan_along({attrs.axis}, {full({{}, x.dtype()}, 0), full({{}, int64}, 0)},
                    {x, positions(x, attrs.axis)}, step);
}

Value extreme_position(const Value& x, const ReduceAttrs& attrs, const Primitive& extreme) {
  const int64_t axis = attrs.axes[0];
  const Value wins = eq(x, reduce(extreme, x, attrs.axes, true)) | ne(x, x);
  const Value places = choose(wins, positions(x, axis), size_value(x.size(axis), int64, Device()));
  return reduce(kMin, places, attrs.axes, attrs.keepdim);
}

// Bisection, with NaN after every number.
Value search(const Value& sorted, const Value& queries, const SearchAttrs& attrs) {
  const Size& length = sorted.size(attrs.axis);
  const Value none = zeros({queries.shape(), int64});
  if (length.is(0)) return none;
  const auto precedes = [](const Value& a, const Value& b) {
    return lt(a, b) | (ne(b, b) & eq(a, a));
  };
  const auto goes_on = [](Inputs s, Inputs) { return lt(s[0], s[1]); };
  const auto step = [&](Inputs s, Inputs f) {
    const Value is_open = lt(s[0], s[1]), middle = (s[0] + s[1]) / 2;
    const Value found = take_along(f[0], masked(is_open, middle), attrs.axis);
    const Value is_left = is_open & (attrs.right ? ~precedes(f[1], found) : precedes(found, f[1]));
    return Values{choose(is_left, middle + 1, s[0]), choose(is_left, s[1], middle)};
  };
  return repeat_while({none, none + size_value(length, int64, Device())}, {sorted, queries},
                      goes_on, step)[0];
}

// Each true element goes to its rank among them, and the others to one place past the end.
Value positions_of_true(const Value& mask, const Size& count) {
  const Value end = size_value(count, int64, Device());
  const Value place =
      apply(Op::kMinimum, choose(mask, cumsum(convert(mask, int64), 0) - 1, end), end);
  return narrow(
      scatter(zeros({{count + 1}, int64}), positions(mask, 0), {&place, 1}, {0}, Combine::kAssign),
      0, 0, count);
}

// The input's windows, as a view of a copy that has zeros wherever one of them is out of range.
// The view's axes are the input's labelled ones, then the output's positions, then the weight's.
class Windows {
 public:
  Windows(const Convolution& conv, const Shape& input, const Shape& weight, const Shape& output) {
    const int64_t spatial = conv.stride.ssize(), lead = input.ssize() - spatial;
    padded = input;
    inside = Window::identity(input);
    windows = {Shape(input.size(), 0), {}, {}};
    for (int64_t axis = 0; axis < lead; ++axis) windows.add_axis(input[axis], axis);
    const Shape steps = output.sub(output.size() - spatial),
                taps = weight.sub(weight.size() - spatial);
    for (int64_t d = 0; d < spatial; ++d) {
      const int64_t axis = lead + d, before = std::max<int64_t>(conv.padding[d], 0);
      inside.start[axis] = before;
      windows.start[axis] = before - conv.padding[d];
      const Size reach = (steps[d] - 1) * conv.stride[d] + (taps[d] - 1) * conv.dilation[d] + 1;
      padded[axis] = Size::max(input[axis] + before, windows.start[axis] + reach);
      windows.add_axis(steps[d], axis, conv.stride[d]);
    }
    for (int64_t d = 0; d < spatial; ++d) windows.add_axis(taps[d], lead + d, conv.dilation[d]);
  }

  Shape padded;
  Window inside, windows;
};

Value convolution(Inputs inputs, const Convolution& conv) {
  using enum Convolution::Role;
  const Value out = execute_without_data(kConvolution, inputs, conv)[0];
  Values operands{inputs[0], inputs[1], out};
  const int input = conv.place_of(kInput);
  const Windows view(conv, operands[input].shape(), operands[conv.place_of(kWeight)].shape(),
                     operands[conv.place_of(kOutput)].shape());
  Contraction labels = conv.labels;
  Ints* const lists[] = {&labels.left, &labels.right, &labels.out};
  int64_t next = 0;
  for (const Ints* list : lists) {
    for (const int64_t label : *list) next = std::max(next, label + 1);
  }
  for (const auto role : {kOutput, kWeight}) {
    const Ints spatial = range(next, next + conv.stride.ssize());
    next += spatial.ssize();
    lists[input]->append(spatial);
    lists[conv.place_of(role)]->append(spatial);
  }
  for (Value& operand : std::span(operands).first(2))
    operand = convert(operand, compute_dtype(out.dtype()));
  const Value room = zeros({view.padded, operands[0].dtype()});
  if (input == 2) {
    const Value products = contract(operands[0], operands[1], labels);
    return slice(add_to_slice(room, view.windows, products), view.inside);
  }
  Value& x = operands[input];
  x = slice(known_equal(view.padded, x.shape()) ? x : update_slice(room, view.inside, x),
            view.windows);
  return contract(operands[0], operands[1], labels);
}

}  // namespace

Values decompose_array(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive == &kCumSum) return {running_total(inputs[0], attrs.as<ScanAttrs>(), Op::kAdd)};
  if (&primitive == &kCumProd) return {running_total(inputs[0], attrs.as<ScanAttrs>(), Op::kMul)};
  if (&primitive == &kProd) return {product(inputs[0], attrs.as<ReduceAttrs>())};
  if (&primitive == &kRecurrence)
    return {linked_total(inputs[0], inputs[1], attrs.as<ScanAttrs>())};
  if (&primitive == &kCumArgExtreme)
    return {running_extreme_position(inputs[0], attrs.as<ExtremeScanAttrs>())};
  if (&primitive == &kArgMax || &primitive == &kArgMin)
    return {
        extreme_position(inputs[0], attrs.as<ReduceAttrs>(), &primitive == &kArgMax ? kMax : kMin)};
  if (&primitive == &kArgSort && is_half(inputs[0].dtype()))
    return {bind_one(kArgSort, {convert(inputs[0], float32)}, attrs)};
  if (&primitive == &kSearchSorted) return {search(inputs[0], inputs[1], attrs.as<SearchAttrs>())};
  if (&primitive == &kTruePositions)
    return {positions_of_true(inputs[0], attrs.as<ShapeAttrs>().shape[0])};
  if (&primitive == &kConvolution) return {convolution(inputs, attrs.as<Convolution>())};
  return {};
}

}  // namespace taper::detail::exporting

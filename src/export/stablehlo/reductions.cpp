// Reductions, running totals and sorts.
#include <limits>

#include "export/decompose/rules.h"
#include "export/stablehlo/rules.h"
#include "primitives/order.h"
#include "primitives/scan.h"

namespace taper::detail::stablehlo {
namespace {

using namespace prim;

// As on the CPU, long products and running totals are in double precision.
DType widest(DType dtype) { return is_inexact(dtype) ? promote_types(dtype, float64) : dtype; }

Ssas reduction(Builder& b, const Node& node) {
  const Primitive* const which = &node.primitive;
  const DType dtype = node.x().dtype;
  const bool is_sum = which == &kSum, is_product = which == &kProd, is_max = which == &kMax;
  const char* name = is_sum ? "add" : is_product ? "multiply" : is_max ? "maximum" : "minimum";
  if (dtype == bool_) name = is_sum || is_max ? "or" : "and";
  const Scalar identity = is_sum       ? 0
                          : is_product ? 1
                                       : exporting::extreme_of(dtype, /*is_lowest=*/is_max);
  const Ssa wide = b.convert(node.x(), is_product ? widest(dtype) : compute_dtype(dtype));
  const Ssa total = b.reduce(name, wide, node.attrs.as<ReduceAttrs>().axes, identity);
  Ssa result = b.reshape(b.convert(total, dtype), node.out().shape);
  if (!is_sum && !is_product) result.interval = node.x().interval;
  return {result};
}

// Whether a comes before b in rising order, where NaN is last.
Ssa precedes(Builder& b, const Ssa& first, const Ssa& second) {
  if (!is_inexact(first.dtype)) return b.compare(first, "LT", second);
  return b.map("and",
               {b.compare(first, "EQ", first), b.map("not", {b.compare(second, "LE", first)})});
}

// XLA is faster with 32-bit positions.
DType position_dtype(int64_t length) { return length <= INT32_MAX ? int32 : int64; }

Ssa as_positions(Builder& b, const Ssa& narrow, int64_t length) {
  Ssa positions = b.convert(narrow, int64);
  positions.interval = {0, length - 1};
  return positions;
}

Ssas extreme_position(Builder& b, const Node& node) {
  const bool is_max = &node.primitive == &kArgMax;
  const int64_t axis = node.attrs.as<ReduceAttrs>().axes[0], length = node.x().shape[axis];
  const Ssa x = b.convert(node.x(), compute_dtype(node.x().dtype));
  const ArrayType element{{}, x.dtype}, position{{}, position_dtype(length)};
  const auto choose = [&](const Ssas& s) {
    Ssa beats = b.compare(s[0], is_max ? "GT" : "LT", s[2]), ties = b.compare(s[0], "EQ", s[2]);
    if (is_inexact(x.dtype)) {
      const Ssa is_nan = b.compare(s[0], "NE", s[0]);
      beats = b.map("or", {beats, b.map("and", {is_nan, b.compare(s[2], "EQ", s[2])})});
      ties = b.map("or", {ties, is_nan});
    }
    const Ssa wins = b.map("or", {beats, b.map("and", {ties, b.compare(s[1], "LT", s[3])})});
    return Ssas{b.select(wins, s[0], s[2]), b.select(wins, s[1], s[3])};
  };
  Ints shape = x.shape;
  shape.erase_at(axis);
  const Ssas found =
      b.op("reduce",
           {x, b.iota(x.with(position.dtype), axis),
            b.full(element, exporting::extreme_of(x.dtype, is_max)), b.full(position, length - 1)},
           {x.with(shape), position.with(shape)}, "dimensions = " + array({axis}),
           {b.region({element, position, element, position}, choose)});
  return {b.reshape(as_positions(b, found[1], length), node.out().shape)};
}

// XLA turns this window into a tree of partial totals.
Ssas running_total(Builder& b, const Node& node) {
  const auto [axis, direction] = node.attrs.as<ScanAttrs>();
  const bool is_sum = &node.primitive == &kCumSum;
  const Ssa x = b.convert(node.x(), widest(node.x().dtype));
  Ints window(x.rank(), 1);
  window[axis] = x.shape[axis];
  std::vector<std::string> padding(x.rank(), "[0, 0]");
  padding[axis] = list(direction == Direction::kForwards ? Ints{window[axis] - 1, 0}
                                                         : Ints{0, window[axis] - 1});
  const Ssa totals = b.op("reduce_window", {x, b.full(x.element(), is_sum ? 0 : 1)}, x,
                          text("window_dimensions = ", array(window), ", padding = dense<[",
                               joined(padding), "]> : tensor<", x.rank(), "x2xi64>"),
                          {b.combiner(is_sum ? "add" : "multiply", x.dtype)});
  return {b.convert(totals, node.out().dtype)};
}

Ssas argsort(Builder& b, const Node& node) {
  const auto& sort = node.attrs.as<SortAttrs>();
  const Ssa& x = node.x();
  const int64_t length = x.shape[sort.axis];
  const ArrayType element{{}, x.dtype}, position{{}, position_dtype(length)};
  const auto compare = [&](const Ssas& s) {
    return Ssas{sort.descending ? precedes(b, s[1], s[0]) : precedes(b, s[0], s[1])};
  };
  const Ssas sorted =
      b.op("sort", {x, b.iota(x.with(position.dtype), sort.axis)}, {x, x.with(position.dtype)},
           text("dimension = ", sort.axis, " : i64, is_stable = true"),
           {b.region({element, element, position, position}, compare)});
  return {as_positions(b, b.narrow(sorted[1], sort.axis, sort.count.concrete()), length)};
}

}  // namespace

Rules reduction_rules() {
  return {{&kSum, reduction},        {&kProd, reduction},          {&kMax, reduction},
          {&kMin, reduction},        {&kArgMax, extreme_position}, {&kArgMin, extreme_position},
          {&kCumSum, running_total}, {&kCumProd, running_total},   {&kArgSort, argsort}};
}

}  // namespace taper::detail::stablehlo

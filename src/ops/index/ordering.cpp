#include "taper/ops/index/ordering.h"

#include <cmath>

#include "ops/along_dim.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/order.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/window.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

namespace {

Value elements_at(const Lines& lines, const Value& places) {
  return prim::take_along(lines.value, places, lines.axis, prim::kUniqueIndices);
}

Selected one_of_each(const Lines& lines, const Value& place, bool keepdim) {
  return {lines.reduced(elements_at(lines, place), keepdim), lines.reduced(place, keepdim)};
}

void check_not_empty(const Lines& lines, const char* op) {
  if (!require_at_most(1, lines.length(), op)) {
    fail<IndexError>(op, "needs dimension ", lines.axis, " to have a non-zero size, got the shape ",
                     lines.value.shape());
  }
}

Selected extreme(const Primitive& position, const Tensor& x, int64_t dim, bool keepdim,
                 const char* op) {
  const Lines lines(x, dim, op);
  check_not_empty(lines, op);
  return one_of_each(lines, prim::reduce(position, lines.value, {lines.axis}, true), keepdim);
}

const Tensor& not_empty(const Tensor& x, const char* op) {
  if (!require_at_most(1, x.numel(), op))
    fail(op, "needs at least one element or a dimension, got the shape ", x.shape());
  return x;
}

// How many elements of each line are not NaN.
Tensor number_count(const Lines& lines) {
  return wrap(
      prim::sum(prim::convert(prim::eq(lines.value, lines.value), int64), {lines.axis}, true));
}

// Where the lower middle element is, if NaN comes last or is skipped.
Value middle_place(const Lines& lines, bool skips_nan) {
  const Size half = (lines.length() + 1) / 2;
  const Value order = prim::argsort(lines.value, lines.axis, half);
  if (!skips_nan) return prim::narrow(order, lines.axis, half - 1, 1);
  return prim::take_along(order, value_of(div(number_count(lines) - 1, 2, "trunc")), lines.axis);
}

Selected middle(const Tensor& x, int64_t dim, bool keepdim, bool skips_nan, const char* op) {
  const Lines lines(x, dim, op);
  check_not_empty(lines, op);
  const Value place = middle_place(lines, skips_nan);
  if (skips_nan) return one_of_each(lines, place, keepdim);
  // The greatest element is the first NaN, if there is one.
  const Value top = prim::reduce(prim::kArgMax, lines.value, {lines.axis}, true);
  const Value greatest = elements_at(lines, top);
  return one_of_each(lines, prim::where(prim::ne(greatest, greatest), top, place), keepdim);
}

// With one NaN in place of no elements, where only the data can say whether there are any.
Tensor never_empty(const Tensor& x) {
  const Size count = x.numel();
  if (!count.is_data_dependent() || count.lower() > 0 || !is_floating_point(x.dtype())) return x;
  const Value filler = prim::full({{1 - Size::min(count, 1)}, x.dtype(), x.device()}, NAN);
  return wrap(prim::concat(Values{value_of(x.flatten()), filler}, 0));
}

Tensor middle_of_all(const Tensor& given, bool skips_nan, const char* op) {
  const Tensor x = never_empty(given);
  if (x.numel().is(0)) return is_floating_point(x.dtype()) ? sum(x) + NAN : sum(not_empty(x, op));
  const Lines lines(x.detach().flatten(), 0, op);
  check_not_empty(lines, op);
  const Tensor value = lines.reduced(elements_at(lines, middle_place(lines, skips_nan)), false);
  if (!is_floating_point(x.dtype())) return value;
  // The extreme of the ties is the same number, and shares its derivative among them.
  return fused(value_of(x), [&] {
    const Tensor spoils = skips_nan ? (x != x) & (value != value) : x != x;
    return amax(where((x == value) | spoils, x, -INFINITY));
  });
}

Tensor quantiles(const Tensor& x, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                 const std::string& interpolation, bool skips_nan, const char* op) {
  if (!is_floating_point(x.dtype())) fail(op, "needs a floating-point tensor, got ", x.dtype());
  const DType wide = compute_dtype(x.dtype());
  // Ranks are rounded as the input's numbers are, unless that is too coarse to count the elements.
  Lines lines(dim ? x.to(wide) : x.to(wide).flatten(), dim.value_or(0), op);
  const Tensor levels =
      as_tensor(q, lines.length().estimate() > (1 << 24) ? float64 : wide, x.device());
  if (levels.dim() > 1)
    fail(op, "needs q to be a number or a vector, got the shape ", levels.shape());
  if (!require_at_most(1, lines.length(), op))
    fail(op, "needs at least one element, got the shape ", x.shape());
  prim::check(value_of((levels >= 0) & (levels <= 1)), ErrorKind::kRuntime, op,
              "needs q to be in [0, 1], got {}", value_of(levels));
  const Value sorted = elements_at(lines, prim::argsort(lines.value, lines.axis));
  const Tensor numbers = number_count(lines);
  Tensor rank =
      wrap(lying_along(value_of(levels), lines.axis, sorted.rank())) * maximum(numbers - 1, 0);
  if (!skips_nan) rank = where(numbers < Operand(lines.length()), lines.length() - 1, rank);
  const auto at = [&](const Tensor& place) {
    return wrap(prim::take_along(sorted, value_of(place.to(int64)), lines.axis));
  };
  const Tensor below = wrap(prim::apply(Op::kFloor, value_of(rank.detach())));
  const Tensor above = below + (rank > below);
  Tensor result;
  if (interpolation == "linear" || interpolation == "midpoint") {
    const Tensor weight =
        interpolation == "linear" ? (rank - below).to(wide) : full({}, 0.5, {wide, x.device()});
    const Tensor low = at(below);
    const Tensor high = at(above);
    // Between two equal infinities there is no gap. A whole gap may overflow.
    const Tensor half = where((high == low) & (abs(low) == INFINITY), 0, high * 0.5 - low * 0.5);
    result = where(weight < 0.5, low + weight * 2 * half, high - (1 - weight) * 2 * half);
  } else if (interpolation == "lower" || interpolation == "higher") {
    result = at(interpolation == "lower" ? below : above);
  } else if (interpolation == "nearest") {
    result = at(wrap(prim::apply(Op::kRound, value_of(rank))));
  } else {
    fail(op, "needs interpolation to be linear, lower, higher, midpoint or nearest, got '",
         interpolation, "'");
  }
  const Ints reduced = reduced_axes(x, dim ? Dims(*dim) : Dims(), op);
  Shape shape = levels.shape();
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (keepdim || !reduced.contains(axis))
      shape.push_back(reduced.contains(axis) ? 1 : x.shape()[axis]);
  }
  return wrap(prim::reshape(prim::move_axis(value_of(result.to(x.dtype())), lines.axis, 0), shape));
}

}  // namespace

Tensor max(const Tensor& x) { return amax(not_empty(x, "max")); }
Tensor min(const Tensor& x) { return amin(not_empty(x, "min")); }
Selected max(const Tensor& x, int64_t dim, bool keepdim) {
  return extreme(prim::kArgMax, x, dim, keepdim, "max");
}
Selected min(const Tensor& x, int64_t dim, bool keepdim) {
  return extreme(prim::kArgMin, x, dim, keepdim, "min");
}

Extremes aminmax(const Tensor& x, const Dims& dims, bool keepdim) {
  if (dims.empty()) not_empty(x, "aminmax");
  return {amin(x, dims, keepdim), amax(x, dims, keepdim)};
}

Selected sort(const Tensor& x, int64_t dim, bool descending) {
  return topk(x, Lines(x, dim, "sort").length(), dim, descending);
}

Tensor argsort(const Tensor& x, int64_t dim, bool descending) {
  const Lines lines(x, dim, "argsort");
  return lines.result(prim::argsort(lines.value, lines.axis, lines.length(), descending));
}

Tensor msort(const Tensor& x) { return sort(x, 0).values; }

Selected topk(const Tensor& x, const Size& k, int64_t dim, bool largest) {
  const Lines lines(x, dim, "topk");
  const Value order = prim::argsort(lines.value, lines.axis, k, largest);
  return {lines.result(elements_at(lines, order)), lines.result(order)};
}

Selected kthvalue(const Tensor& x, const Size& k, int64_t dim, bool keepdim) {
  const Lines lines(x, dim, "kthvalue");
  check_not_empty(lines, "kthvalue");
  if (!require_at_most(1, k, "kthvalue"))
    fail("kthvalue", "k is out of range: it counts from 1, got ", k);
  return one_of_each(
      lines,
      prim::copy(prim::narrow(prim::argsort(lines.value, lines.axis, k), lines.axis, k - 1, 1)),
      keepdim);
}

Tensor median(const Tensor& x) { return middle_of_all(x, false, "median"); }
Tensor nanmedian(const Tensor& x) { return middle_of_all(x, true, "nanmedian"); }
Selected median(const Tensor& x, int64_t dim, bool keepdim) {
  return middle(x, dim, keepdim, false, "median");
}
Selected nanmedian(const Tensor& x, int64_t dim, bool keepdim) {
  return middle(x, dim, keepdim, true, "nanmedian");
}

Selected mode(const Tensor& x, int64_t dim, bool keepdim) {
  const Lines lines(x, dim, "mode");
  check_not_empty(lines, "mode");
  const int64_t axis = lines.axis;
  const Value order = prim::argsort(lines.value, axis);
  const Value sorted = elements_at(lines, order);
  const Value starts = prim::pad(
      prim::ne(prim::all_but_first(sorted, axis), prim::all_but_last(sorted, axis)), axis, 1, 0);
  const Value place = prim::iota_along(lines.length(), axis, sorted.rank(), x.device());
  const Value marks = prim::masked(starts, place);
  const Value run_start =
      prim::take_along(marks, prim::cum_arg_extreme(marks, axis, Combine::kMax), axis);
  return one_of_each(
      lines,
      prim::take_along(order, prim::reduce(prim::kArgMax, place - run_start, {axis}, true), axis),
      keepdim);
}

Tensor quantile(const Tensor& x, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                const std::string& interpolation) {
  return quantiles(autocast_float32(x), q, dim, keepdim, interpolation, false, "quantile");
}

Tensor nanquantile(const Tensor& x, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                   const std::string& interpolation) {
  return quantiles(autocast_float32(x), q, dim, keepdim, interpolation, true, "nanquantile");
}

}  // namespace taper

#include "taper/ops/reduce/scans.h"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "ops/along_dim.h"
#include "ops/entry.h"
#include "primitives/index.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/window.h"

namespace taper {

using namespace detail;

namespace {

Tensor widened(const Tensor& x, std::optional<DType> dtype) {
  return x.to(dtype.value_or(is_inexact(x.dtype()) ? x.dtype() : int64));
}

Selected running_extreme(const Lines& lines, Combine extreme) {
  const Value places = prim::cum_arg_extreme(lines.value, lines.axis, extreme);
  return {lines.result(prim::take_along(lines.value, places, lines.axis)), lines.result(places)};
}

// The whole turns to add to the principal logarithms `y`. Each angle stays near that of the larger
// of the two numbers that were added: the total so far, or the new element.
Value windings(const Value& x, const Value& y, int64_t axis) {
  const auto part = [](Tensor (*of)(const Tensor&), const Value& z) {
    return value_of(of(wrap(z).detach()));
  };
  const Value angle = part(imag, y);
  const Size first = Size::min(x.size(axis), 1);
  const Value follows =
      prim::le(prim::all_but_first(part(real, x), axis), prim::all_but_last(part(real, y), axis));
  const Value near =
      prim::where(prim::pad(follows, axis, first, 0),
                  prim::pad(prim::all_but_last(angle, axis), axis, first, 0), part(imag, x));
  const Value turns = prim::apply(Op::kRound, (near - angle) / (2 * std::numbers::pi));
  return prim::recurrence(prim::convert(follows, angle.dtype()),
                          prim::masked(prim::eq(turns, turns), turns), axis);
}

}  // namespace

Tensor prod(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const Primitive& reduction = dtype == bool_ ? prim::kMin : prim::kProd;
  return wrap_apart(prim::reduce(reduction, value_of(widened(autocast_float32(x), dtype)),
                                 reduced_axes(x, dims, "prod"), keepdim),
                    x);
}

Tensor cumsum(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  const Lines lines(widened(x, dtype), dim, "cumsum");
  return lines.result(prim::cumsum(lines.value, lines.axis));
}

Tensor cumprod(const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  const Lines lines(widened(x, dtype), dim, "cumprod");
  return lines.result(prim::cumprod(lines.value, lines.axis));
}

Selected cummax(const Tensor& x, int64_t dim) {
  return running_extreme({x, dim, "cummax"}, Combine::kMax);
}
Selected cummin(const Tensor& x, int64_t dim) {
  return running_extreme({x, dim, "cummin"}, Combine::kMin);
}

// The running sum is kept relative to the running maximum, and rescaled whenever that rises.
Tensor logcumsumexp(const Tensor& x, int64_t dim) {
  return run_operator("logcumsumexp", x, [&] {
    const DType dtype = inexact(x.dtype());
    const DType wide = compute_dtype(dtype);
    const Lines lines(x.to(wide), dim, "logcumsumexp");
    const double largest = to_real(wide) == float64 ? DBL_MAX : FLT_MAX;
    const Tensor highest = cummax(real(wrap(lines.value).detach()), lines.axis).values;
    const Value peak = prim::convert(value_of(minimum(maximum(highest, -largest), largest)), wide);
    const Value decay =
        prim::exp(prim::all_but_last(peak, lines.axis) - prim::all_but_first(peak, lines.axis));
    const Value total = prim::recurrence(decay, prim::exp(lines.value - peak), lines.axis);
    const Value is_empty = prim::eq(total, 0);
    Value finite = peak + prim::log(prim::where(is_empty, prim::constant(1, total), total));
    if (is_complex(wide)) {
      const Value turn = prim::constant(Scalar::complex(0, 2 * std::numbers::pi), finite);
      finite = finite + prim::convert(windings(lines.value, finite, lines.axis), wide) * turn;
    }
    return lines.result(
        prim::convert(prim::where(is_empty, prim::constant(-INFINITY, total), finite), dtype));
  });
}

}  // namespace taper

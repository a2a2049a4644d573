#include "compiler/passes/range_guard.h"

#include <cfloat>
#include <cmath>
#include <complex>

namespace taper::detail::passes {

RangeGuard::RangeGuard(Builder& build, DType dtype)
    : build_(build),
      dtype_(dtype),
      working_dtype_(build.ir().factoring == Factoring::kWidened
                         ? (is_complex(dtype) ? complex128 : float64)
                         : dtype),
      verdict_{.holds = build.number(true, bool_, {})} {}

RangeGuard::Term RangeGuard::factor(const View& view) {
  return {build_.convert(view, working_dtype_)};
}

RangeGuard::Term RangeGuard::scale(Op op, const Term& a, const Term& b) {
  const View result = build_.map(op, a.view, b.view);
  if (build_.is_number(b.view, -1)) return {result, a.floor, a.is_sum};
  multiply(a);
  const View other =
      op == Op::kMul ? least_magnitude(b) : build_.extreme(Combine::kMax, magnitude(b.view));
  return {result, build_.map(op, least_magnitude(a), other)};
}

RangeGuard::Term RangeGuard::contract(const Term& a, const Term& b, const Ints& axes) {
  multiply(a);
  multiply(b);
  return {build_.contract(a.view, b.view, axes),
          build_.map(Op::kMul, least_magnitude(a), least_magnitude(b)), !axes.empty()};
}

RangeGuard::Term RangeGuard::sum(const Term& term, const Ints& axes) {
  return {build_.reduce(Combine::kSum, term.view, axes), term.floor, term.is_sum || !axes.empty()};
}

View RangeGuard::finish(const Term& term) {
  View result = build_.convert(term.view, dtype_);
  // One product of two factors is what was written.
  if (verdict_.arrays.empty()) return result;
  const View own = restricted(result, varying_axes({&result, 1}));
  const View total = restricted(build_.reduce(Combine::kSum, own, range(0, own.shape.ssize())), {});
  const View is_finite = build_.map(
      Op::kEq, {build_.map(Op::kSub, total, total), build_.number(0, dtype_, {})}, bool_);
  verdict_.holds = build_.map(Op::kAnd, verdict_.holds, is_finite);
  verdict_.arrays.push_back(result.buffer);
  if (to_real(working_dtype_) == float32)
    verdict_.fallback = std::min(verdict_.fallback, Factoring::kWidened);
  build_.ir().verdicts.push_back(std::move(verdict_));
  return result;
}

// Of a complex number, within a factor of two.
View RangeGuard::magnitude(const View& view) {
  const DType real = to_real(working_dtype_);
  const View own = restricted(view, varying_axes({&view, 1}));
  const auto of_real_part = [&](const View& x) {
    return build_.map(Op::kAbs, {build_.convert(x, real)}, real);
  };
  if (real == working_dtype_) return of_real_part(own);
  const View i = build_.number(std::complex<double>(0, 1), working_dtype_, own.shape);
  return build_.map(Op::kMaximum, of_real_part(own), of_real_part(build_.map(Op::kMul, own, i)));
}

// Zeros aside, and infinite if there is nothing else.
View RangeGuard::least_magnitude(const Term& term) {
  if (term.floor && !term.is_sum) return *term.floor;
  const View sizes = magnitude(term.view);
  const DType real = build_.dtype_of(sizes);
  const View is_zero = build_.map(Op::kEq, {sizes, build_.number(0, real, sizes.shape)}, bool_);
  return build_.extreme(
      Combine::kMin,
      build_.map(Op::kWhere, {is_zero, build_.number(HUGE_VAL, real, sizes.shape), sizes}, real));
}

View RangeGuard::is_normal(const View& magnitude) {
  const DType real = to_real(working_dtype_);
  const View least = build_.number(real == float32 ? FLT_MIN : DBL_MIN, real, {});
  return build_.map(Op::kLe, {least, magnitude}, bool_);
}

void RangeGuard::multiply(const Term& term) {
  if (term.floor || term.is_sum) verdict_.arrays.push_back(term.view.buffer);
  if (!term.floor) return;
  View is_exact = is_normal(*term.floor);
  if (term.is_sum) {
    const View is_large = is_normal(build_.extreme(Combine::kMin, magnitude(term.view)));
    const bool is_quick = build_.ir().factoring == Factoring::kWithoutZeros;
    is_exact = is_quick ? is_large : build_.map(Op::kOr, is_exact, is_large);
    if (is_quick) verdict_.fallback = Factoring::kInOwnDtype;
  }
  verdict_.holds = build_.map(Op::kAnd, verdict_.holds, is_exact);
}

}  // namespace taper::detail::passes

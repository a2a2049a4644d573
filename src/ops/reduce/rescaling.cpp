#include "ops/reduce/rescaling.h"

#include <limits>

#include "dispatch/deferral.h"
#include "primitives/reduce.h"
#include "primitives/variants.h"
#include "taper/ops/factories.h"
#include "transforms/call.h"
#include "transforms/fusion.h"

namespace taper::detail {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// Each allows for 2^30 terms.
struct Limits {
  /// What underflowed is less than a rounding error of a sum this large.
  double trusted;
  /// The terms of a smaller sum can be multiplied by `scale` without overflow.
  double small;
  double scale;
};

Limits limits_of(DType dtype) {
  return dtype == float64 ? Limits{0x1p-960, 0x1p-200, 0x1p580} : Limits{0x1p-90, 0x1p-40, 0x1p80};
}

// The elements must be dense, as those of any new result are.
template <class T>
bool all_between(const Value& plain, T low, T high) {
  if (plain.numel() > 1024) {
    const auto extreme = [&](const Primitive& reduction) {
      return *prim::reduce(reduction, plain, range(0, plain.rank())).template data<T>();
    };
    return extreme(prim::kMin) >= low && extreme(prim::kMax) <= high;
  }
  const T* const elements = plain.data<T>();
  const int64_t count = plain.numel().concrete();
  int outside = 0;
  for (int64_t i = 0; i < count; ++i) outside |= !(elements[i] >= low) | !(elements[i] <= high);
  return outside == 0;
}

bool all_finite_from(const Value& plain, double low) {
  const FusionPause pause;
  const auto test = [&]<class T>(T highest) {
    return all_between<T>(plain, static_cast<T>(std::max<double>(low, -highest)), highest);
  };
  return plain.dtype() == float64 ? test(std::numeric_limits<double>::max())
                                  : test(std::numeric_limits<float>::max());
}

}  // namespace

bool is_inspectable(const Value& x) {
  if (!x.innermost().device().is_cpu()) return false;
  const FusionPause pause;
  return !is_watched() && has_elements(x.innermost());
}

bool is_known_true(const Value& condition) {
  if (!is_inspectable(condition)) return false;
  const FusionPause pause;
  const Value dense = prim::contiguous(condition.innermost());
  return has_elements(dense) && all_between<uint8_t>(dense, 1, 255);
}

Tensor divided_sum(const Tensor& total, const Operand& count, const Ints& axes,
                   const std::function<Tensor()>& terms) {
  const Value& plain = value_of(total).innermost();
  // To look at a sum that a fusion has deferred would store every intermediate before it.
  if (is_complex(total.dtype()) || is_fusing() ||
      (is_inspectable(plain) && all_finite_from(plain, -kUnbounded))) {
    return total / count;
  }
  const auto body = [axes](Inputs in) {
    constexpr double kScale = 0x1p-40;
    const Value& sum = in[0];
    const Value is_finite = prim::lt(prim::apply(Op::kAbs, sum), prim::constant(kUnbounded, sum));
    const Value scaled = prim::sum(in[2] * kScale, axes, sum.rank() == in[2].rank());
    return Values{prim::usually(is_finite, sum / in[1], scaled / in[1] / kScale)};
  };
  // The derivative is the plain quotient's.
  const auto jvp = [](const Site& site, Inputs t) { return Values{t[0] / site.input(1)}; };
  const auto vjp = [](const Site& site, Inputs c) { return Values{c[0] / site.input(1), {}, {}}; };
  const Tensor divisor = ones({}, {total.dtype(), total.device()}) * count;
  const Value summed = prim::stop_gradient(prim::convert(value_of(terms()), total.dtype()));
  return wrap(call_one(
      {.name = "mean", .body = body, .jvp = jvp, .vjp = vjp, .reads_inputs = 2, .reads_outputs = 0},
      {value_of(total), value_of(divisor), summed}));
}

Value dot_along(const Value& a, const Value& b, const Ints& axes) {
  return prim::sum(prim::real(prim::conj(a) * b), axes, true);
}

bool is_known_in_range(const Value& squares, double eps) {
  const double trusted = limits_of(squares.dtype()).trusted;
  return is_inspectable(squares) &&
         all_finite_from(squares.innermost(), eps < trusted ? trusted : 0);
}

Value is_in_range(const Value& squares, double eps) {
  const double trusted = limits_of(squares.dtype()).trusted;
  const Value is_finite = prim::lt(squares, prim::constant(kUnbounded, squares));
  return eps < trusted ? is_finite & prim::le(prim::constant(trusted, squares), squares)
                       : is_finite;
}

Value scale_for(const Value& squares, double eps) {
  const Limits limits = limits_of(squares.dtype());
  const auto number = [&](double value) { return prim::constant(value, squares); };
  const Value unless_large =
      eps < limits.trusted
          ? prim::where(prim::lt(squares, number(limits.small)), number(limits.scale), number(1))
          : number(1);
  return prim::where(prim::lt(squares, number(kUnbounded)), unless_large, number(1 / limits.scale));
}

namespace {

Value scale_if_needed(const Value& squares, double eps) {
  return prim::usually(is_in_range(squares, eps), prim::constant(1, squares),
                       scale_for(squares, eps));
}

}  // namespace

Value root_of_squares(const Value& x, const Ints& axes, DType dtype) {
  const Value squares = dot_along(x, x, axes);
  if (is_known_in_range(squares)) return prim::convert(prim::sqrt(squares), dtype);
  const Value scale = scale_if_needed(squares, 0);
  const Value scaled = x * scale;
  return prim::convert(prim::sqrt(dot_along(scaled, scaled, axes)), dtype) /
         prim::convert(scale, dtype);
}

MeanSquare mean_square(const Value& x, const Ints& axes, double eps) {
  Size count = 1;
  for (const int64_t axis : axes) count *= x.size(axis);
  const Value terms = prim::size_value(count, x.dtype(), x.device());
  const Value squares = dot_along(x, x, axes);
  if (is_known_in_range(squares, eps)) {
    const Value mean = squares / terms;
    return {mean, 1 / prim::sqrt(mean + eps)};
  }
  const Value scale = scale_if_needed(squares, eps);
  const Value scaled = x * scale;
  const Value mean = dot_along(scaled, scaled, axes) / terms;
  return {mean / scale / scale, 1 / prim::sqrt(mean + scale * eps * scale) * scale};
}

}  // namespace taper::detail

#include "taper/ops/reduce/statistics.h"

#include <cmath>

#include "ops/entry.h"
#include "ops/reduce/rescaling.h"
#include "primitives/check.h"
#include "primitives/reduce.h"
#include "primitives/variants.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/shape/shaping.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

// A variance or its root, as a call on (x, its mean, the count, the degrees of freedom). The second
// output is the rounding error of the mean, which matters where the spread is small beside it.
// Moving the mean changes nothing to first order, so only higher derivatives pass through it.
struct Dispersion {
  Values body(Inputs in) const {
    const Value &x = in[0], &centre = in[1], &count = in[2], &freedom = in[3];
    const Value plain = squares_of(x - centre);
    // The plain sum will do if it is still in range without this small part of the mean's square.
    const Value margin = plain - dot_along(centre, centre, {}) * (count * 0x1p-20);
    if (is_known_in_range(margin)) return {finished(plain / freedom), prim::zeros(centre.type())};
    const Value is_plain = is_in_range(margin);
    const auto unless_plain = [&](double usual, const Value& careful) {
      return prim::usually(is_plain, prim::constant(usual, careful), careful);
    };
    const auto like_x = [&](const Value& real) { return prim::convert(real, x.dtype()); };
    const Value scale = unless_plain(1, scale_for(squares_of(x)));
    const Value deviations = x * like_x(scale) - centre * like_x(scale);
    const Value drift = unless_plain(0, prim::sum(deviations, axes, true));
    const Value error = drift / like_x(count);
    const Value squares = squares_of(deviations) - dot_along(drift, error, {});
    const Value spread =
        finished(prim::apply(Op::kMaximum, squares, prim::constant(0, squares)) / freedom) / scale;
    return {takes_root ? spread : spread / scale, error / like_x(scale)};
  }

  Values jvp(const Site& site, const Value& tangent) const {
    return {tangent ? weighted(site, dot_along(direction(site), tangent, axes)) : Value(), Value()};
  }
  Values vjp(const Site& site, const Value& cotangent) const {
    const Value x = site.input(0);
    return fused(x, [&]() -> Values {
      const Value weight = prim::convert(weighted(site, cotangent), x.dtype());
      return {direction(site) * weight, {}, {}, {}};
    });
  }

  Ints axes;
  bool takes_root;

 private:
  Value squares_of(const Value& x) const { return dot_along(x, x, axes); }
  Value finished(const Value& variance) const {
    return takes_root ? prim::sqrt(variance) : variance;
  }

  // The gradient is the product of these two, which keeps each in range.
  Value direction(const Site& site) const {
    const Value x = site.input(0), spread = site.output(0);
    if (!takes_root) return x - site.input(1) - site.output(1);
    const Value divisor = prim::where(prim::eq(spread, 0), prim::constant(1, spread), spread);
    return (x - site.input(1) - site.output(1)) / prim::convert(divisor, x.dtype());
  }
  Value weighted(const Site& site, const Value& t) const {
    return (takes_root ? prim::masked(prim::ne(site.output(0), 0), t) : t * 2) / site.input(3);
  }
};

// Two passes, which do not cancel as a difference of two sums would.
Spread spread_of(const Tensor& x, const Dims& dims, double correction, bool keepdim,
                 bool takes_root, const char* op) {
  return fused(value_of(x), [&]() -> Spread {
    if (!is_inexact(x.dtype()))
      fail(op, "needs a floating-point or complex dtype, got ", x.dtype());
    const Dispersion rule{reduced_axes(x, dims, op), takes_root};
    const Size size = reduced_count(x, rule.axes);
    const Tensor wide = x.to(compute_dtype(x.dtype()));
    const Value centre = value_of(mean(wide, dims, true));
    const Value count = prim::size_value(size, to_real(wide.dtype()), x.device());
    const Value freedom =
        size.is_symbolic()
            ? prim::apply(Op::kMaximum, count - correction, prim::constant(0, count))
            : prim::constant(std::max(static_cast<double>(size.concrete()) - correction, 0.0),
                             count);
    const Value spread =
        call_one({.name = takes_root ? "std" : "var",
                  .body = [rule](Inputs in) { return rule.body(in); },
                  .jvp = [rule](const Site& site, Inputs t) { return rule.jvp(site, t[0]); },
                  .vjp = [rule](const Site& site, Inputs g) { return rule.vjp(site, g[0]); },
                  .constant_outputs = 0b10},
                 {value_of(wide), centre, count, freedom});
    Shape shape;
    for (int64_t axis = 0; axis < x.dim(); ++axis) {
      if (keepdim || !rule.axes.contains(axis)) shape.push_back(centre.size(axis));
    }
    // Under a transform these copy, because the caller may write to results that the rules read.
    const auto result = [&](const Value& value, DType dtype) {
      const Value shaped = prim::reshape(value, shape);
      const bool is_shared = shaped.dtype() == dtype && !shaped.is_plain();
      return wrap(is_shared ? prim::copy(shaped, range(0, shape.ssize()))
                            : prim::convert(shaped, dtype));
    };
    return {result(spread, to_real(x.dtype())), result(centre, x.dtype())};
  });
}

Tensor checked_weights(const Tensor& weights, const Tensor& rows, bool whole, const char* name) {
  if (weights.dim() > 1 || !require_equal(weights.numel(), rows.size(1), "cov") ||
      !(whole ? is_integral(weights.dtype()) : is_floating_point(weights.dtype()))) {
    fail("cov", "needs ", name, " to be ", rows.size(1),
         whole ? " integers" : " floating-point numbers", ", got ", value_of(weights).type());
  }
  prim::check(value_of(weights >= 0), ErrorKind::kRuntime, "cov",
              text(name, " cannot be negative, got {}"), value_of(weights));
  return weights.to(to_real(rows.dtype()));
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, double correction, bool keepdim) {
  return spread_of(x, dims, correction, keepdim, false, "var").spread;
}
Tensor std(const Tensor& x, const Dims& dims, double correction, bool keepdim) {
  return spread_of(x, dims, correction, keepdim, true, "std").spread;
}
Spread var_mean(const Tensor& x, const Dims& dims, double correction, bool keepdim) {
  return spread_of(x, dims, correction, keepdim, false, "var_mean");
}
Spread std_mean(const Tensor& x, const Dims& dims, double correction, bool keepdim) {
  return spread_of(x, dims, correction, keepdim, true, "std_mean");
}

Tensor nansum(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  return run_operator("nansum", x, [&] {
    return sum(is_inexact(x.dtype()) ? where(x == x, x, 0) : x, dims, keepdim, dtype);
  });
}

Tensor nanmean(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const DType result = dtype.value_or(x.dtype());
  if (!is_inexact(result)) fail("nanmean", "needs a floating-point or complex dtype, got ", result);
  const Tensor count = fused(value_of(x), [&] { return sum(x == x, dims, keepdim); });
  return divided_sum(nansum(x, dims, keepdim, compute_dtype(result)), count,
                     reduced_axes(x, dims, "nanmean"), [&] { return where(x == x, x, 0); })
      .to(result);
}

Tensor count_nonzero(const Tensor& x, const Dims& dims) {
  return run_operator("count_nonzero", x, [&] { return sum(x.to(bool_), dims); });
}

Tensor cov(const Tensor& x, double correction, const Tensor& frequencies, const Tensor& weights) {
  if (x.dim() > 2 || x.dtype() == bool_)
    fail("cov", "needs numbers in at most 2 dimensions, got ", value_of(x).type());
  const DType dtype = inexact(weights.defined() ? result_type(x, weights) : x.dtype());
  const Tensor rows = atleast_2d(x).to(compute_dtype(dtype));
  const Tensor relative =
      weights.defined() ? checked_weights(weights, rows, false, "aweights") : Tensor();
  Tensor weight =
      relative.defined() ? relative : ones({rows.size(1)}, {to_real(rows.dtype()), x.device()});
  if (frequencies.defined()) weight = weight * checked_weights(frequencies, rows, true, "fweights");
  const Tensor total = sum(weight);
  if (frequencies.defined() || weights.defined())
    prim::check(value_of(total != 0), ErrorKind::kRuntime, "cov", "the weights add up to zero");
  const Tensor centred = rows - sum(rows * weight, 1, true) / total;
  const Tensor freedom = total - (relative.defined() ? correction * sum(weight * relative) / total
                                                     : Operand(correction));
  const Tensor result =
      (matmul(centred, adjoint(centred * weight)) / where(freedom > 0, freedom, 0)).to(dtype);
  return rows.size(0) == 1 ? result.reshape({}) : result;
}

Tensor corrcoef(const Tensor& x) {
  const DType dtype = inexact(x.dtype());
  Tensor rows = x.to(x.dtype() == bool_ ? bool_ : compute_dtype(dtype));
  if (x.dim() > 0 && x.dtype() != bool_) {
    // A correlation does not depend on scale, and the covariance may be out of range.
    const Value squares = dot_along(value_of(rows), value_of(rows), {x.dim() - 1});
    if (!is_known_in_range(squares)) rows = rows * wrap(scale_for(squares));
  }
  const Tensor covariance = cov(rows);
  if (covariance.dim() == 0) return (covariance / covariance).to(dtype);
  const Tensor deviation = sqrt(real(diagonal(covariance)));
  const Tensor ratio = covariance / deviation.unsqueeze(1) / deviation;
  // Rounding may pass the bounds, which are not a reason for the gradient to vanish.
  const Tensor parts = is_complex(dtype) ? view_as_real(ratio) : ratio;
  const Tensor bounded = parts + (maximum(minimum(parts.detach(), 1), -1) - parts.detach());
  return (is_complex(dtype) ? view_as_complex(bounded) : bounded).to(dtype);
}

}  // namespace taper

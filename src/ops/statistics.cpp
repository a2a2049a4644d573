#include "taper/ops/statistics.h"

#include <cmath>

#include "ops/common.h"
#include "primitives/check.h"
#include "taper/ops/matmul.h"
#include "taper/ops/shaping.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

namespace {

Tensor squared_modulus(const Tensor& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

// Two passes, which do not cancel as a difference of two sums would.
Spread spread_of(const Tensor& x, const Dims& dims, double correction, bool keepdim,
                 bool takes_root, const char* op) {
  const Fusion fusion(value_of(x));
  if (!is_inexact(x.dtype())) fail(op, "needs a floating-point or complex dtype, got ", x.dtype());
  const Ints axes = reduced_axes(x, dims, op);
  const Size count = reduced_count(x, axes);
  const Tensor wide = x.to(compute_dtype(x.dtype()));
  const Tensor centre = mean(wide, dims, true);
  const Tensor squares = sum(squared_modulus(wide - centre), dims, keepdim);
  Tensor spread = count.is_symbolic()
                      ? squares / maximum(full({}, count, squares.options()) - correction, 0)
                      : squares / std::max(static_cast<double>(count.concrete()) - correction, 0.0);
  if (takes_root) {
    const Tensor is_zero = spread == 0;
    spread = where(is_zero, 0, sqrt(where(is_zero, 1, spread)));
  }
  return {spread.to(to_real(x.dtype())),
          wrap(prim::reshape(value_of(centre.to(x.dtype())), spread.shape()))};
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
  const Fusion fusion(value_of(x));
  return sum(is_inexact(x.dtype()) ? where(x == x, x, 0) : x, dims, keepdim, dtype);
}

Tensor nanmean(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const Fusion fusion(value_of(x));
  const DType result = dtype.value_or(x.dtype());
  if (!is_inexact(result)) fail("nanmean", "needs a floating-point or complex dtype, got ", result);
  return (nansum(x, dims, keepdim, compute_dtype(result)) / sum(x == x, dims, keepdim)).to(result);
}

Tensor count_nonzero(const Tensor& x, const Dims& dims) {
  const Fusion fusion(value_of(x));
  return sum(x.to(bool_), dims);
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
  const Tensor covariance = cov(x.to(x.dtype() == bool_ ? bool_ : compute_dtype(dtype)));
  if (covariance.dim() == 0) return (covariance / covariance).to(dtype);
  const Tensor deviation = sqrt(real(diagonal(covariance)));
  const Tensor ratio = covariance / deviation.unsqueeze(1) / deviation;
  // Rounding may pass the bounds, which are not a reason for the gradient to vanish.
  const Tensor parts = is_complex(dtype) ? view_as_real(ratio) : ratio;
  const Tensor bounded = parts + (maximum(minimum(parts.detach(), 1), -1) - parts.detach());
  return (is_complex(dtype) ? view_as_complex(bounded) : bounded).to(dtype);
}

}  // namespace taper

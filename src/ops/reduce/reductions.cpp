#include <algorithm>

#include "ops/common.h"
#include "ops/reduce/rescaling.h"
#include "primitives/reduce.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

Ints detail::reduced_axes(const Tensor& x, const Dims& dims, Piece op) {
  Ints axes = wrap_dims(dims, x.dim(), op);
  if (dims.empty() || x.dim() == 0) return range(0, x.dim());
  std::sort(axes.begin(), axes.end());
  return axes;
}

Size detail::reduced_count(const Tensor& x, const Ints& axes) {
  Size count = 1;
  for (const int64_t axis : axes) count *= x.shape()[axis];
  return count;
}

namespace {

Tensor reduce(const Primitive& reduction, const Tensor& x, DType dtype, Ints axes, bool keepdim) {
  return fused(x.dtype() == dtype ? Value() : value_of(x), [&] {
    return wrap_apart(
        prim::reduce(reduction, prim::convert(value_of(x), dtype), std::move(axes), keepdim), x);
  });
}

Tensor position_of(const Primitive& reduction, const Tensor& x, std::optional<int64_t> dim,
                   bool keepdim) {
  if (dim && x.dim() > 0) {
    return wrap(
        prim::reduce(reduction, value_of(x), {wrap_dim(*dim, x.dim(), reduction.name())}, keepdim));
  }
  wrap_dim(dim.value_or(0), x.dim(), reduction.name());
  const Value position = prim::reduce(reduction, prim::reshape(value_of(x), {x.numel()}), {0});
  return wrap(prim::reshape(position, Shape(keepdim ? x.dim() : 0, 1)));
}

Tensor quantify(const Primitive& reduction, const Tensor& x, const std::optional<Dims>& dims,
                bool keepdim, const char* op) {
  const Ints axes = dims && dims->empty() ? Ints() : reduced_axes(x, dims.value_or(Dims()), op);
  return reduce(reduction, x, bool_, axes, keepdim).to(x.dtype() == uint8 ? uint8 : bool_);
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const DType natural = is_inexact(x.dtype()) ? x.dtype() : int64;
  const Primitive& reduction = dtype == bool_ ? prim::kMax : prim::kSum;
  return reduce(reduction, x, dtype.value_or(natural), reduced_axes(x, dims, "sum"), keepdim);
}

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const DType result = dtype.value_or(x.dtype());
  if (!is_inexact(result)) fail("mean", "needs a floating-point or complex dtype, got ", result);
  const Ints axes = reduced_axes(x, dims, "mean");
  const DType wide = compute_dtype(result);
  const Tensor total = reduce(prim::kSum, x, wide, axes, keepdim);
  return divided_sum(total, reduced_count(x, axes), axes, [&] { return x; }).to(result);
}

Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce(prim::kMax, x, x.dtype(), reduced_axes(x, dims, "amax"), keepdim);
}

Tensor amin(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce(prim::kMin, x, x.dtype(), reduced_axes(x, dims, "amin"), keepdim);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return position_of(prim::kArgMax, x, dim, keepdim);
}
Tensor argmin(const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return position_of(prim::kArgMin, x, dim, keepdim);
}

Tensor all(const Tensor& x, const std::optional<Dims>& dims, bool keepdim) {
  return quantify(prim::kMin, x, dims, keepdim, "all");
}
Tensor any(const Tensor& x, const std::optional<Dims>& dims, bool keepdim) {
  return quantify(prim::kMax, x, dims, keepdim, "any");
}

}  // namespace taper

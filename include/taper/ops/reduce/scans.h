// Products and running totals. Integers and bools become int64 unless `dtype` says otherwise.
#pragma once

#include "taper/ops/index/ordering.h"

namespace taper {

/// The product. Its derivatives are exact where elements are zero.
Tensor prod(const Tensor& x, const Dims& dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
/// The running sum along a dimension.
Tensor cumsum(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
/// The running product along a dimension.
Tensor cumprod(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
/// The largest element so far, and where it last was.
Selected cummax(const Tensor& x, int64_t dim);
/// The smallest element so far, and where it last was.
Selected cummin(const Tensor& x, int64_t dim);
/// log(cumsum(exp(x))), without overflow.
Tensor logcumsumexp(const Tensor& x, int64_t dim);

}  // namespace taper

// Exponentials that are normalised along a dimension. A `dtype` converts the input first.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// exp(x) divided by its sum along `dim`.
Tensor softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
/// The softmax of -x.
Tensor softmin(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
/// The logarithm of the softmax, without underflow.
Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<DType> dtype = {});
/// log(sum(exp(x))), without overflow. An element that is -inf gets no gradient.
Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim = false);

}  // namespace taper

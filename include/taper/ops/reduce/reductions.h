// The basic reductions. With no dimensions given, they reduce all.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The sum. Integers and bools are summed as int64.
Tensor sum(const Tensor& x, const Dims& dims = {}, bool keepdim = false,
           std::optional<DType> dtype = {});
/// The mean of a floating-point or complex tensor.
Tensor mean(const Tensor& x, const Dims& dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
/// The largest element. Ties share the gradient.
Tensor amax(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The smallest element. Ties share the gradient.
Tensor amin(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The position of the first largest element, along a dimension or in row-major order.
Tensor argmax(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);
/// The position of the first smallest element, along a dimension or in row-major order.
Tensor argmin(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);
/// Whether all elements are nonzero.
Tensor all(const Tensor& x, const std::optional<Dims>& dims = {}, bool keepdim = false);
/// Whether any element is nonzero.
Tensor any(const Tensor& x, const std::optional<Dims>& dims = {}, bool keepdim = false);

}  // namespace taper

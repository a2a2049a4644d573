// Moments and counts. A variance divides by the number of elements less `correction`.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// A variance or a standard deviation, and the mean that it is around.
struct Spread {
  Tensor spread, mean;
};

/// The variance.
Tensor var(const Tensor& x, const Dims& dims = {}, double correction = 1, bool keepdim = false);
/// The standard deviation. Where it is zero, so is its gradient.
Tensor std(const Tensor& x, const Dims& dims = {}, double correction = 1, bool keepdim = false);
/// var and mean.
Spread var_mean(const Tensor& x, const Dims& dims = {}, double correction = 1,
                bool keepdim = false);
/// std and mean.
Spread std_mean(const Tensor& x, const Dims& dims = {}, double correction = 1,
                bool keepdim = false);
/// The sum of the elements that are not NaN.
Tensor nansum(const Tensor& x, const Dims& dims = {}, bool keepdim = false,
              std::optional<DType> dtype = {});
/// The mean of the elements that are not NaN.
Tensor nanmean(const Tensor& x, const Dims& dims = {}, bool keepdim = false,
               std::optional<DType> dtype = {});
/// How many elements are not zero.
Tensor count_nonzero(const Tensor& x, const Dims& dims = {});
/// The covariances of the rows. Each column may have a whole frequency and a relative weight.
Tensor cov(const Tensor& x, double correction = 1, const Tensor& frequencies = {},
           const Tensor& weights = {});
/// Pearson's correlation coefficients of the rows.
Tensor corrcoef(const Tensor& x);

}  // namespace taper

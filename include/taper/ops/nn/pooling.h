// Pooling. An input is [batch, channels, spatial...], with or without the batch. A kernel size,
// stride, padding or dilation is one number, or one for each spatial dimension. With no stride,
// windows lie side by side.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The greatest element of each window, and its row-major position among the spatial dimensions.
struct Pooled {
  Tensor values, indices;
};

/// An adaptive pool's output size: one size or one for each dimension, where none keeps the
/// input's.
struct PoolSize : std::vector<std::optional<int64_t>> {
  PoolSize(int64_t size) : vector{size} {}
  PoolSize(std::initializer_list<value_type> sizes) : vector(sizes) {}
  PoolSize(vector sizes) : vector(std::move(sizes)) {}
};

/// The greatest element of each window along one dimension, or NaN if it has one.
Tensor max_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = 0, const Dims& dilation = 1, bool ceil_mode = false);
/// As max_pool1d, along two dimensions.
Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = 0, const Dims& dilation = 1, bool ceil_mode = false);
/// As max_pool1d, along three dimensions.
Tensor max_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = 0, const Dims& dilation = 1, bool ceil_mode = false);

/// As max_pool1d, with the positions. Of equal elements it takes the first.
Pooled max_pool1d_with_indices(const Tensor& input, const Dims& kernel_size,
                               const Dims& stride = {}, const Dims& padding = 0,
                               const Dims& dilation = 1, bool ceil_mode = false);
/// As max_pool1d_with_indices, along two dimensions.
Pooled max_pool2d_with_indices(const Tensor& input, const Dims& kernel_size,
                               const Dims& stride = {}, const Dims& padding = 0,
                               const Dims& dilation = 1, bool ceil_mode = false);
/// As max_pool1d_with_indices, along three dimensions.
Pooled max_pool3d_with_indices(const Tensor& input, const Dims& kernel_size,
                               const Dims& stride = {}, const Dims& padding = 0,
                               const Dims& dilation = 1, bool ceil_mode = false);

/// Max pooling along one dimension, with windows that give `output_size` results.
Pooled adaptive_max_pool1d(const Tensor& input, const PoolSize& output_size);
/// As adaptive_max_pool1d, along two dimensions.
Pooled adaptive_max_pool2d(const Tensor& input, const PoolSize& output_size);
/// As adaptive_max_pool1d, along three dimensions.
Pooled adaptive_max_pool3d(const Tensor& input, const PoolSize& output_size);

/// Max pooling at random steps, which `samples` of [batch, channels, 2] in [0, 1) can fix.
Pooled fractional_max_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& output_size,
                             const Tensor& samples = {});
/// As fractional_max_pool2d, along three dimensions.
Pooled fractional_max_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& output_size,
                             const Tensor& samples = {});

/// Zeros the size of what max_pool1d was given, with its results back at their positions.
Tensor max_unpool1d(const Tensor& input, const Tensor& indices, const Dims& kernel_size,
                    const Dims& stride = {}, const Dims& padding = 0,
                    const std::optional<Shape>& output_size = {});
/// As max_unpool1d, along two dimensions.
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, const Dims& kernel_size,
                    const Dims& stride = {}, const Dims& padding = 0,
                    const std::optional<Shape>& output_size = {});
/// As max_unpool1d, along three dimensions.
Tensor max_unpool3d(const Tensor& input, const Tensor& indices, const Dims& kernel_size,
                    const Dims& stride = {}, const Dims& padding = 0,
                    const std::optional<Shape>& output_size = {});

/// The mean of each window along one dimension, or its sum over `divisor_override`.
Tensor avg_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = 0, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = {});
/// As avg_pool1d, along two dimensions.
Tensor avg_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = 0, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = {});
/// As avg_pool1d, along three dimensions.
Tensor avg_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = 0, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = {});

/// Average pooling along one dimension, with windows that give `output_size` results.
Tensor adaptive_avg_pool1d(const Tensor& input, const PoolSize& output_size);
/// As adaptive_avg_pool1d, along two dimensions.
Tensor adaptive_avg_pool2d(const Tensor& input, const PoolSize& output_size);
/// As adaptive_avg_pool1d, along three dimensions.
Tensor adaptive_avg_pool3d(const Tensor& input, const PoolSize& output_size);

/// The sum of the powers of each window along one dimension, to the inverse power.
Tensor lp_pool1d(const Tensor& input, double norm_type, const Dims& kernel_size,
                 const Dims& stride = {}, bool ceil_mode = false);
/// As lp_pool1d, along two dimensions.
Tensor lp_pool2d(const Tensor& input, double norm_type, const Dims& kernel_size,
                 const Dims& stride = {}, bool ceil_mode = false);
/// As lp_pool1d, along three dimensions.
Tensor lp_pool3d(const Tensor& input, double norm_type, const Dims& kernel_size,
                 const Dims& stride = {}, bool ceil_mode = false);

}  // namespace taper

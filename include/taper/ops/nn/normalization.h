// Normalisation layers. An undefined weight, bias or statistic means none.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Zero mean and unit variance over the last dimensions, which must have `normalized_shape`.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Unit mean square over the last dimensions. `eps` defaults to the precision it is computed in.
Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});
/// Zero mean and unit variance over each group of channels, in each example of [N, C, ...].
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Standardises each channel of [N, C, ...]. Training uses the batch and updates the statistics.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, bool training = false,
                  const Operand& momentum = 0.1, double eps = 1e-5);
/// As batch_norm, with the statistics of each example alone.
Tensor instance_norm(const Tensor& x, const Tensor& running_mean = {},
                     const Tensor& running_var = {}, const Tensor& weight = {},
                     const Tensor& bias = {}, bool use_input_stats = true,
                     const Operand& momentum = 0.1, double eps = 1e-5);
/// x / (k + alpha * m)^beta, where m is the mean square of `size` neighbouring channels.
Tensor local_response_norm(const Tensor& x, int64_t size, double alpha = 1e-4, double beta = 0.75,
                           double k = 1);

}  // namespace taper

// Layers that are random in training. They draw from the default generator.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Zeroes each element with probability p, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);
/// As dropout, for whole channels of [N, C, ...].
Tensor feature_dropout(const Tensor& x, double p = 0.5, bool training = true);
/// As dropout, for whole channels of [N, C, L] or [C, L].
Tensor dropout1d(const Tensor& x, double p = 0.5, bool training = true);
/// As dropout, for whole channels of [N, C, H, W].
Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);
/// As dropout, for whole channels of [N, C, D, H, W] or [C, D, H, W].
Tensor dropout3d(const Tensor& x, double p = 0.5, bool training = true);
/// The dropout that keeps zero mean and unit variance after selu.
Tensor alpha_dropout(const Tensor& x, double p = 0.5, bool training = false);
/// As alpha_dropout, for whole channels of [N, C, ...].
Tensor feature_alpha_dropout(const Tensor& x, double p = 0.5, bool training = false);
/// leaky_relu with slopes drawn from [lower, upper) in training, and their mean otherwise.
Tensor rrelu(const Tensor& x, double lower = 1.0 / 8, double upper = 1.0 / 3,
             bool training = false);
/// A relaxed draw of a class. With `hard` it is one-hot, and keeps the relaxed gradient.
Tensor gumbel_softmax(const Tensor& logits, const Operand& tau = 1, bool hard = false,
                      int64_t dim = -1);

}  // namespace taper

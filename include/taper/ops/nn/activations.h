// The nonlinearities of neural networks.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// max(x, 0), with slope 0 at 0.
Tensor relu(const Tensor& x);
/// min(max(x, 0), 6).
Tensor relu6(const Tensor& x);
/// x above zero, and negative_slope * x elsewhere.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// leaky_relu with a learned slope: one for all, or one for each channel (dimension 1).
Tensor prelu(const Tensor& x, const Tensor& weight);
/// x above zero, and alpha * (exp(x) - 1) elsewhere.
Tensor elu(const Tensor& x, double alpha = 1);
/// x above zero, and alpha * (exp(x / alpha) - 1) elsewhere.
Tensor celu(const Tensor& x, double alpha = 1);
/// elu, scaled to keep zero mean and unit variance.
Tensor selu(const Tensor& x);
/// x times the normal distribution function, exactly ("none") or by the "tanh" formula.
Tensor gelu(const Tensor& x, const std::string& approximate = "none");
/// x * sigmoid(x).
Tensor silu(const Tensor& x);
/// x * tanh(softplus(x)).
Tensor mish(const Tensor& x);
/// The first half along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& x, int64_t dim = -1);
/// log(sigmoid(x)), without underflow.
Tensor logsigmoid(const Tensor& x);
/// log(1 + exp(beta x)) / beta, and x where beta x is above the threshold.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
/// x / (1 + |x|).
Tensor softsign(const Tensor& x);
/// x - tanh(x).
Tensor tanhshrink(const Tensor& x);
/// x moved towards zero by `lambda`, and no further than zero.
Tensor softshrink(const Tensor& x, double lambda = 0.5);
/// x where |x| is above `lambda`, and 0 elsewhere.
Tensor hardshrink(const Tensor& x, double lambda = 0.5);
/// clamp, with slope 0 at the bounds.
Tensor hardtanh(const Tensor& x, const Scalar& min = -1, const Scalar& max = 1);
/// relu6(x + 3) / 6.
Tensor hardsigmoid(const Tensor& x);
/// x * hardsigmoid(x).
Tensor hardswish(const Tensor& x);
/// x above the threshold, and `value` elsewhere.
Tensor threshold(const Tensor& x, const Scalar& threshold, const Scalar& value);

}  // namespace taper

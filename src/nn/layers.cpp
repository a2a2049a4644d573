#include "taper/nn/layers.h"

#include <cmath>

#include "taper/ops/factories.h"
#include "taper/ops/nn/activations.h"
#include "taper/ops/nn/dropout.h"
#include "taper/ops/nn/linear.h"
#include "taper/ops/nn/normalization.h"
#include "taper/ops/random.h"

namespace taper::nn {
namespace {

using detail::fail;

// Uniform, with a spread that keeps a sum over `fan_in` inputs near the size of one.
Tensor initial(const Shape& shape, int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return uniform_(empty(shape), -bound, bound);
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, bool has_bias) {
  weight = register_parameter("weight", initial({out_features, in_features}, in_features));
  if (has_bias) bias = register_parameter("bias", initial({out_features}, in_features));
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight(), bias()); }

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, const Dims& kernel_size,
               ConvOptions options)
    : options_(std::move(options)) {
  const int64_t groups = options_.groups;
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail<ValueError>("Conv2d", "cannot divide ", in_channels, " and ", out_channels,
                     " channels into ", groups, " groups");
  }
  if (kernel_size.empty() || kernel_size.size() > 2) {
    fail<ValueError>("Conv2d", "needs one or two kernel sizes, got ", kernel_size.size());
  }
  const int64_t height = kernel_size[0], width = kernel_size.back();
  const int64_t fan_in = in_channels / groups * height * width;
  weight = register_parameter("weight",
                              initial({out_channels, in_channels / groups, height, width}, fan_in));
  if (options_.bias) bias = register_parameter("bias", initial({out_channels}, fan_in));
}

Tensor Conv2d::forward(const Tensor& x) const {
  return conv2d(x, weight(), bias(), options_.stride, options_.padding, options_.dilation,
                options_.groups);
}

LayerNorm::LayerNorm(const Dims& normalized_shape, double eps)
    : shape_(normalized_shape.begin(), normalized_shape.end()), eps_(eps) {
  weight = register_parameter("weight", ones(shape_));
  bias = register_parameter("bias", zeros(shape_));
}

Tensor LayerNorm::forward(const Tensor& x) const {
  return layer_norm(x, shape_, weight(), bias(), eps_);
}

BatchNorm::BatchNorm(int64_t channels, double eps, double momentum)
    : eps_(eps), momentum_(momentum) {
  weight = register_parameter("weight", ones({channels}));
  bias = register_parameter("bias", zeros({channels}));
  running_mean = register_buffer("running_mean", zeros({channels}));
  running_var = register_buffer("running_var", ones({channels}));
  num_batches_tracked = register_buffer("num_batches_tracked", zeros({}, {.dtype = int64}));
}

Tensor BatchNorm::forward(const Tensor& x) const {
  Tensor y = batch_norm(x, running_mean(), running_var(), weight(), bias(), is_training(),
                        momentum_, eps_);
  if (is_training()) num_batches_tracked().add_(1);
  return y;
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim,
                     std::optional<int64_t> padding_idx)
    : padding_idx_(padding_idx) {
  const Tensor table = randn({num_embeddings, embedding_dim});
  if (padding_idx) table.select(0, *padding_idx).zero_();
  weight = register_parameter("weight", table);
}

Tensor Embedding::forward(const Tensor& indices) const {
  return embedding(indices, weight(), {.padding_idx = padding_idx_});
}

Dropout::Dropout(double p) : p_(p) {
  if (!(p >= 0 && p <= 1)) fail<ValueError>("Dropout", "needs a probability in [0, 1], got ", p);
}

Tensor Dropout::forward(const Tensor& x) const { return dropout(x, p_, is_training()); }

Lambda ReLU() { return Lambda(relu); }
Lambda SiLU() { return Lambda(silu); }
Lambda Tanh() { return Lambda(&Tensor::tanh); }
Lambda Sigmoid() { return Lambda(&Tensor::sigmoid); }

Lambda LeakyReLU(double negative_slope) {
  return Lambda([=](const Tensor& x) { return leaky_relu(x, negative_slope); });
}

Lambda GELU(std::string approximate) {
  return Lambda([=](const Tensor& x) { return gelu(x, approximate); });
}

Lambda Flatten(int64_t start_dim, int64_t end_dim) {
  return Lambda([=](const Tensor& x) { return x.flatten(start_dim, end_dim); });
}

Lambda MaxPool2d(Dims kernel_size, Dims stride, Dims padding) {
  return Lambda([=](const Tensor& x) { return max_pool2d(x, kernel_size, stride, padding); });
}

Lambda AvgPool2d(Dims kernel_size, Dims stride, Dims padding) {
  return Lambda([=](const Tensor& x) { return avg_pool2d(x, kernel_size, stride, padding); });
}

Lambda AdaptiveAvgPool2d(PoolSize output_size) {
  return Lambda([=](const Tensor& x) { return adaptive_avg_pool2d(x, output_size); });
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor y = x;
  for (const auto& layer : *layers_) y = layer(y);
  return y;
}

}  // namespace taper::nn

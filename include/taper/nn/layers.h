// The common layers, with PyTorch's names for their weights and its initial distributions.
#pragma once

#include <functional>

#include "taper/nn/module.h"
#include "taper/ops/nn/convolution.h"
#include "taper/ops/nn/embedding.h"
#include "taper/ops/nn/pooling.h"

namespace taper::nn {

/// An affine map of the last dimension.
class Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, bool has_bias = true);
  Tensor forward(const Tensor& x) const override;

  Weight weight, bias;
};

/// The arguments of conv2d that a Conv2d fixes.
struct ConvOptions {
  Dims stride = 1;
  ConvPadding padding = 0;
  Dims dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

/// A convolution over [N, C, H, W].
class Conv2d : public Module {
 public:
  Conv2d(int64_t in_channels, int64_t out_channels, const Dims& kernel_size,
         ConvOptions options = {});
  Tensor forward(const Tensor& x) const override;

  Weight weight, bias;

 private:
  ConvOptions options_;
};

/// Standardises the last dimensions, then scales and shifts them.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Dims& normalized_shape, double eps = 1e-5);
  Tensor forward(const Tensor& x) const override;

  Weight weight, bias;

 private:
  Shape shape_;
  double eps_;
};

/// Standardises each channel of [N, C, ...]: by the batch in training, else by running statistics.
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t channels, double eps = 1e-5, double momentum = 0.1);
  Tensor forward(const Tensor& x) const override;

  Weight weight, bias, running_mean, running_var, num_batches_tracked;

 private:
  double eps_, momentum_;
};

/// PyTorch's names for it:
using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;

/// A table with one row for each index.
class Embedding : public Module {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx = {});
  Tensor forward(const Tensor& indices) const override;

  Weight weight;

 private:
  std::optional<int64_t> padding_idx_;
};

/// In training, zeroes each element with probability p and scales the others up.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  Tensor forward(const Tensor& x) const override;

 private:
  double p_;
};

/// A function without weights, as a module.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& x) const override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// The activations of the same names:
Lambda ReLU();
Lambda LeakyReLU(double negative_slope = 0.01);
Lambda GELU(std::string approximate = "none");
Lambda SiLU();
Lambda Tanh();
Lambda Sigmoid();
/// Joins a range of dimensions: by default, all but the batch.
Lambda Flatten(int64_t start_dim = 1, int64_t end_dim = -1);
/// The pools of the same names:
Lambda MaxPool2d(Dims kernel_size, Dims stride = {}, Dims padding = 0);
Lambda AvgPool2d(Dims kernel_size, Dims stride = {}, Dims padding = 0);
Lambda AdaptiveAvgPool2d(PoolSize output_size);

/// Modules applied one after another, and named "0", "1" and so on.
class Sequential : public Module {
 public:
  template <class... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }
  Tensor forward(const Tensor& x) const override;

  /// Adds a module at the end.
  template <class Layer>
  void append(Layer layer) {
    layers_->push_back(register_module(std::to_string(layers_->size()), std::move(layer)));
  }

 private:
  using List = std::vector<std::function<Tensor(const Tensor&)>>;
  std::shared_ptr<List> layers_ = std::make_shared<List>();
};

}  // namespace taper::nn

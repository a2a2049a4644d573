// Reverse mode on tensors that require grad.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper::autograd {

/// How a backward pass runs.
struct GradOptions {
  /// Whether the graph can be used again. By default, only with create_graph.
  std::optional<bool> retain_graph = {};
  /// Whether the gradients can be differentiated in turn.
  bool create_graph = false;
  /// For grad(): whether an input that the outputs do not depend on gets an undefined tensor.
  bool allow_unused = false;
  /// For grad(): whether such an input gets zeros instead.
  bool materialize_grads = false;
  /// For grad(): whether the first dimension of each of `grad_outputs` is a batch to map over.
  bool is_grads_batched = false;
};

/// Adds the gradient of `outputs` to grad() of `inputs`, or of all leaves if there are none. A
/// missing or undefined entry of `grad_outputs` is 1, which suits only a scalar.
void backward(const Tensors& outputs, const Tensors& grad_outputs = {},
              const GradOptions& options = {}, const Tensors& inputs = {});

/// The gradient of `outputs` with respect to each of `inputs`.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs = {},
             const GradOptions& options = {});

}  // namespace taper::autograd

// Operations on all of a model's gradients at once.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper::nn::utils {

/// The norm of all the tensors' elements together.
Tensor get_total_norm(const Tensors& tensors, double norm_type = 2);
/// Scales the parameters' gradients by max_norm / total_norm, if that is less than one.
void clip_grads_with_norm_(const Tensors& parameters, const Operand& max_norm,
                           const Tensor& total_norm);
/// Scales the gradients so that their total norm is at most `max_norm`. Returns the old norm.
Tensor clip_grad_norm_(const Tensors& parameters, const Operand& max_norm, double norm_type = 2);

}  // namespace taper::nn::utils

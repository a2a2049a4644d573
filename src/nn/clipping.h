// The steps of gradient clipping, which the Python package shares.
#pragma once

#include <utility>

#include "taper/tensor/tensor.h"

namespace taper::detail {

/// The norm of all the elements together: in the tensors' dtype, and in the widest one. Only the
/// second is finite for all finite gradients, so it is the one to clip by.
std::pair<Tensor, Tensor> total_norm(const Tensors& tensors, double norm_type);
/// Scales by max_norm / norm, if that is less than one.
void clip_gradients(const Tensors& gradients, const Operand& max_norm, const Tensor& norm);

}  // namespace taper::detail

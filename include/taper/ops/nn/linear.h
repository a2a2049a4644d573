// Affine layers. An undefined bias means none.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// x @ weight.T + bias, for a weight of shape [out, in] or [in].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// a @ weight[k] @ b + bias[k] for each k, over the last dimensions of a and b.
Tensor bilinear(const Tensor& a, const Tensor& b, const Tensor& weight, const Tensor& bias = {});

}  // namespace taper

#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The product of vectors, matrices or batches of matrices, which broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace taper

// Differences and integrals of sampled functions.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Each element less the one before it, `order` times over, after joining the two ends on.
Tensor diff(const Tensor& x, int64_t order = 1, int64_t dim = -1, const Tensor& prepend = {},
            const Tensor& append = {});
/// The slope along each dimension. Each spacing, or one for all, is a step or a vector of
/// coordinates.
Tensors gradient(const Tensor& x, const std::vector<Operand>& spacing = {},
                 const std::optional<Dims>& dims = {}, int64_t edge_order = 1);
/// The integral by the trapezoid rule. `spacing` is a step, or a tensor of coordinates.
Tensor trapezoid(const Tensor& y, const Operand& spacing = 1, int64_t dim = -1);
/// As trapezoid, up to each sample after the first.
Tensor cumulative_trapezoid(const Tensor& y, const Operand& spacing = 1, int64_t dim = -1);

}  // namespace taper

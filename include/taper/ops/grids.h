// Evenly spaced points, and all combinations of given ones.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Evenly spaced numbers from `start` to exactly `end`.
Tensor linspace(const Operand& start, const Operand& end, const Size& steps,
                const Options& options = {});
/// `base` to the powers that linspace() gives.
Tensor logspace(const Operand& start, const Operand& end, const Size& steps, double base = 10,
                const Options& options = {});
/// Views with vector i along dimension i of a grid. Indexing "xy" swaps the first two dimensions.
Tensors meshgrid(const Tensors& vectors, const std::string& indexing = "ij");
/// A row for each way to take one element from each vector.
Tensor cartesian_prod(const Tensors& vectors);
/// A row for each way to take `count` elements of a vector, in their order.
Tensor combinations(const Tensor& x, int64_t count = 2, bool with_replacement = false);

}  // namespace taper

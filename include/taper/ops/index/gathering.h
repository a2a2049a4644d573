// Reading elements at positions that tensors give. Results are new tensors.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// For each element of `index`, the element of x at the same place, but at that index along `dim`.
Tensor gather(const Tensor& x, int64_t dim, const Tensor& index);
/// As gather, where the other dimensions broadcast. Without a dimension, both are flattened.
Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int64_t> dim = {});
/// The slices at a vector of positions along a dimension.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index);
/// The elements at row-major positions, in the shape of `index`.
Tensor take(const Tensor& x, const Tensor& index);
/// The elements where the mask is true, as a vector. The two broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// The coordinates of each nonzero element, as a row.
Tensor nonzero(const Tensor& x);
/// The first `size` rows of nonzero(), with rows of `fill_value` after them if there are too few.
Tensor nonzero_static(const Tensor& x, const Size& size, int64_t fill_value = -1);
/// The coordinates of the nonzero elements, as a vector for each dimension.
Tensors where(const Tensor& condition);
/// The coordinates in a shape of row-major positions.
Tensors unravel_index(const Tensor& positions, const Shape& shape);
/// Repeats each slice, or without a dimension each element, by a count or by a vector of counts.
Tensor repeat_interleave(const Tensor& x, const Operand& repeats, std::optional<int64_t> dim = {},
                         const std::optional<Size>& output_size = {});
/// 0, 1, 2, ..., each as many times as a vector says. Given `output_size`, no size depends on data.
Tensor repeated_positions(const Tensor& repeats, const std::optional<Size>& output_size = {});

}  // namespace taper

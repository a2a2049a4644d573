// Joining tensors, and cutting one into views.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Joins tensors along a dimension that they have.
Tensor cat(const Tensors& tensors, int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const Tensors& tensors, int64_t dim = 0);
/// The parts at each position of a dimension.
Tensors unbind(const Tensor& x, int64_t dim = 0);
/// Parts of `size` positions each. The last may be shorter.
Tensors split(const Tensor& x, const Size& size, int64_t dim = 0);
/// Parts of the given sizes, which must add up to the dimension's.
Tensors split_with_sizes(const Tensor& x, const Shape& sizes, int64_t dim = 0);
/// At most `chunks` parts of equal size. The last may be shorter.
Tensors chunk(const Tensor& x, int64_t chunks, int64_t dim = 0);

}  // namespace taper

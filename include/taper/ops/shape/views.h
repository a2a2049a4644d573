// Tensors on another tensor's elements. A write to either shows in both.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The same elements under another shape, in which one size may be -1. Copies if it must.
Tensor reshape(const Tensor& x, const Shape& shape);
/// As reshape, and raises where that would copy.
Tensor view(const Tensor& x, const Shape& shape);
/// The same bytes as another dtype of the same width.
Tensor view_dtype(const Tensor& x, DType dtype);
/// Repeats dimensions of size 1, and adds leading ones, without copying. -1 keeps a size.
Tensor expand(const Tensor& x, const Shape& shape);
/// Dimension i of the result is dimension `dims[i]` of x.
Tensor permute(const Tensor& x, const Ints& dims);
/// Swaps two dimensions.
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
/// The transpose of a tensor of at most two dimensions.
Tensor t(const Tensor& x);
/// Swaps the last two dimensions.
Tensor mT(const Tensor& x);
/// Moves dimensions to new places, and keeps the others in order.
Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination);
/// Drops those of the given dimensions that have size 1, or all such.
Tensor squeeze(const Tensor& x, const std::optional<Dims>& dims = {});
/// Adds a dimension of size 1.
Tensor unsqueeze(const Tensor& x, int64_t dim);
/// Merges a run of dimensions. Copies if it must.
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);
/// Splits one dimension into several, of which one may be -1.
Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes);
/// The part at one position of a dimension, without that dimension.
Tensor select(const Tensor& x, int64_t dim, const Size& index);
/// A run of positions along a dimension.
Tensor narrow(const Tensor& x, int64_t dim, const Size& start, const Size& length);
/// A diagonal of two dimensions, as the last dimension. A positive offset is above the main one.
Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);
/// Windows of `size` elements, `step` apart along a dimension. The last dimension runs over a
/// window.
Tensor unfold(const Tensor& x, int64_t dim, const Size& size, int64_t step);
/// A complex tensor as pairs of real numbers.
Tensor view_as_real(const Tensor& x);
/// Pairs of real numbers as a complex tensor.
Tensor view_as_complex(const Tensor& x);
/// The real part.
Tensor real(const Tensor& x);
/// The imaginary part of a complex tensor.
Tensor imag(const Tensor& x);

}  // namespace taper

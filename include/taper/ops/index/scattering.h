// Copies of a tensor with some elements changed. The forms that end in an underscore change the
// tensor itself, at the cost of the change alone.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Puts each element of `source` where gather() would read it. Of several for one place, the last
/// wins.
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source);
/// scatter, in place.
const Tensor& scatter_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source);
/// As scatter, and adds.
Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source);
/// scatter_add, in place.
const Tensor& scatter_add_(const Tensor& x, int64_t dim, const Tensor& index,
                           const Operand& source);
/// As scatter, and combines by "sum", "prod", "mean", "amax" or "amin".
Tensor scatter_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source,
                      const std::string& reduce, bool include_self = true);

/// Puts the slices of `source` at a vector of positions along a dimension.
Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
/// index_copy, in place.
const Tensor& index_copy_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
/// As index_copy, and adds alpha times the slices.
Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                 const Scalar& alpha = 1);
/// index_add, in place.
const Tensor& index_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                         const Scalar& alpha = 1);
/// As index_copy, with one value for all elements.
Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value);
/// index_fill, in place.
const Tensor& index_fill_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value);
/// As index_copy, and combines as scatter_reduce does.
Tensor index_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                    const std::string& reduce, bool include_self = true);

/// Writes, or adds, `values` to what indexing with these tensors would read. An undefined one is
/// `:`.
Tensor index_put(const Tensor& x, const Tensors& indices, const Operand& values,
                 bool accumulate = false);
/// index_put, in place.
const Tensor& index_put_(const Tensor& x, const Tensors& indices, const Operand& values,
                         bool accumulate = false);
/// Writes, or adds, the elements of `source` at row-major positions.
Tensor put(const Tensor& x, const Tensor& index, const Tensor& source, bool accumulate = false);
/// Puts the elements of `source`, one after another, where the mask is true.
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

/// Replaces what select() would show.
Tensor select_scatter(const Tensor& x, const Tensor& source, int64_t dim, const Size& index);
/// Replaces the slice `start:end:step` along a dimension.
Tensor slice_scatter(const Tensor& x, const Tensor& source, int64_t dim = 0,
                     const std::optional<Size>& start = {}, const std::optional<Size>& end = {},
                     int64_t step = 1);
/// Replaces what diagonal() would show.
Tensor diagonal_scatter(const Tensor& x, const Tensor& source, int64_t offset = 0, int64_t dim1 = 0,
                        int64_t dim2 = 1);
/// Replaces what as_strided() would show of a contiguous copy.
Tensor as_strided_scatter(const Tensor& x, const Tensor& source, const Shape& shape,
                          const Ints& strides, const std::optional<Size>& offset = {});

}  // namespace taper

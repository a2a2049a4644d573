// Triangles and diagonals of matrices. A positive offset is above the main diagonal.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The last two dimensions, with zeros above a diagonal.
Tensor tril(const Tensor& x, const Size& offset = 0);
/// The last two dimensions, with zeros below a diagonal.
Tensor triu(const Tensor& x, const Size& offset = 0);
/// The rows, and under them the columns, of the elements that tril() keeps.
Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset = 0, const Options& options = {});
/// The rows, and under them the columns, of the elements that triu() keeps.
Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset = 0, const Options& options = {});
/// The sum of a matrix's main diagonal.
Tensor trace(const Tensor& x);
/// A matrix with a vector on a diagonal, or a copy of a matrix's diagonal.
Tensor diag(const Tensor& x, int64_t offset = 0);
/// Matrices in two new dimensions, with the last dimension of x on a diagonal.
Tensor diag_embed(const Tensor& x, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);
/// A matrix with all the elements of x on a diagonal.
Tensor diagflat(const Tensor& x, int64_t offset = 0);
/// A matrix with these blocks down its diagonal. A vector is a row.
Tensor block_diag(const Tensors& blocks);

}  // namespace taper

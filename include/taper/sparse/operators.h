// Operators on sparse tensors. They have derivatives in the values and in dense operands.
#pragma once

#include "taper/sparse/tensor.h"

namespace taper {

/// The entries of both, which have one shape, in the layout of `a`.
SparseTensor operator+(const SparseTensor& a, const SparseTensor& b);
SparseTensor operator-(const SparseTensor& a, const SparseTensor& b);
SparseTensor operator-(const SparseTensor& a);
/// Scales each entry by a number, or by its element of a dense tensor that expands to its shape.
SparseTensor operator*(const SparseTensor& a, const Operand& factor);
SparseTensor operator*(const Operand& factor, const SparseTensor& a);
SparseTensor operator/(const SparseTensor& a, const Operand& divisor);
/// The products at the places where both have an entry.
SparseTensor operator*(const SparseTensor& a, const SparseTensor& b);

/// The elements of `x` at the entries of `mask`.
SparseTensor sparse_mask(const Tensor& x, const SparseTensor& mask);

namespace sparse {

/// A sparse matrix times a dense vector, matrix or batch of matrices.
Tensor matmul(const SparseTensor& a, const Tensor& b);
/// A dense vector, matrix or batch of matrices times a sparse matrix.
Tensor matmul(const Tensor& a, const SparseTensor& b);
/// The product of two sparse matrices, in the layout of `a`.
SparseTensor matmul(const SparseTensor& a, const SparseTensor& b);

/// The sum of all elements.
Tensor sum(const SparseTensor& x);
/// The sums along some dimensions. Without `keepdim` the layout is COO.
SparseTensor sum(const SparseTensor& x, const Dims& dims, bool keepdim = false);
/// `beta * x + alpha * (a @ b)` at the entries of `x` alone.
SparseTensor sampled_addmm(const SparseTensor& x, const Tensor& a, const Tensor& b,
                           const Scalar& beta = 1, const Scalar& alpha = 1);

}  // namespace sparse
}  // namespace taper

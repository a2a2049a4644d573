// Products of vectors, matrices and tensors. Autocast lowers their operands.
#pragma once

#include <string_view>

#include "taper/tensor/tensor.h"

namespace taper {

/// The product of two matrices.
Tensor mm(const Tensor& a, const Tensor& b);
/// The products of two batches of as many matrices.
Tensor bmm(const Tensor& a, const Tensor& b);
/// The product of a matrix and a vector.
Tensor mv(const Tensor& matrix, const Tensor& vector);
/// The sum of the products of two vectors' elements.
Tensor dot(const Tensor& a, const Tensor& b);
/// As dot, with the conjugate of `a`.
Tensor vdot(const Tensor& a, const Tensor& b);
/// The matrix of a[i] * b[j].
Tensor outer(const Tensor& a, const Tensor& b);
/// Sums products over the last dimension of both. A 0-d operand just multiplies.
Tensor inner(const Tensor& a, const Tensor& b);
/// The Kronecker product: a block for each element of `a`, which is that element times `b`.
Tensor kron(const Tensor& a, const Tensor& b);
/// Sums products over pairs of dimensions. The others of `a` come before the others of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& a_dims, const Ints& b_dims);
/// Sums products over the last `count` dimensions of `a` and the first of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count = 2);
/// A sum of products in Einstein notation, such as "bij,bjk->bik". Operands are paired cheapest
/// first.
Tensor einsum(std::string_view equation, const Tensors& operands);

/// beta * x + alpha * mm(a, b). In these five, a beta of zero keeps even a NaN in `x` out.
Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
             const Scalar& alpha = 1);
/// beta * x + alpha * mv(a, b).
Tensor addmv(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
             const Scalar& alpha = 1);
/// beta * x + alpha * outer(a, b).
Tensor addr(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
            const Scalar& alpha = 1);
/// beta * x + alpha * bmm(a, b).
Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
               const Scalar& alpha = 1);
/// beta * x + alpha * sum(bmm(a, b), 0).
Tensor addbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
              const Scalar& alpha = 1);

}  // namespace taper

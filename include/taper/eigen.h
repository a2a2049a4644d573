// Tensors on Eigen's matrices, and Eigen's maps on tensors. Nothing else includes this header, so
// only a program that does needs Eigen 3.4.
#pragma once

#include <Eigen/Core>
#include <Eigen/SparseCore>

#include "taper/ops/factories.h"
#include "taper/sparse/tensor.h"

namespace taper {

namespace detail {
template <class T>
concept EigenDense = std::is_base_of_v<Eigen::DenseBase<T>, T> &&
                     (T::Flags& Eigen::DirectAccessBit) != 0;
template <class T>
concept EigenSparse = std::is_base_of_v<Eigen::SparseCompressedBase<T>, T>;
/// Whether the memory that a `T&&` shows outlives the expression that made it.
template <class T, class Plain = std::remove_cvref_t<T>>
concept EigenLasts = std::is_lvalue_reference_v<T> ||(Plain::Flags& Eigen::NestByRefBit) == 0;
template <class T, class Matrix>
using ConstIf = std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>;
}  // namespace detail

/// A tensor on the memory of a matrix, an array, a map or a block. A vector gives one dimension,
/// and a const matrix a tensor that refuses writes.
template <class Dense>
requires detail::EigenDense<std::remove_cvref_t<Dense>> && detail::EigenLasts<Dense> Tensor
from_eigen(Dense&& matrix) {
  if constexpr (std::remove_cvref_t<Dense>::IsVectorAtCompileTime) {
    return from_blob(matrix.data(), {matrix.size()}, {matrix.innerStride()});
  } else {
    return from_blob(matrix.data(), {matrix.rows(), matrix.cols()},
                     {matrix.rowStride(), matrix.colStride()});
  }
}

/// A CSR or CSC tensor on the values of a compressed matrix. Indices that are not int64 are copied.
template <class Sparse>
requires detail::EigenSparse<std::remove_cvref_t<Sparse>> && std::is_lvalue_reference_v<Sparse>
    SparseTensor from_eigen(Sparse&& matrix) {
  if (!matrix.isCompressed() || matrix.outerIndexPtr()[0] != 0)
    detail::fail<ValueError>("from_eigen", "needs a whole matrix after makeCompressed()");
  const auto indices = [](const auto* first, int64_t count) {
    return from_blob(first, {count}).to(int64);
  };
  const auto make = std::remove_cvref_t<Sparse>::IsRowMajor ? sparse_csr_tensor : sparse_csc_tensor;
  return make(indices(matrix.outerIndexPtr(), matrix.outerSize() + 1),
              indices(matrix.innerIndexPtr(), matrix.nonZeros()),
              from_blob(matrix.valuePtr(), {matrix.nonZeros()}),
              Shape{matrix.rows(), matrix.cols()}, Invariants::kChecked);
}

/// A map on the memory of a matrix, or as a column on that of a vector. T is the type of its
/// elements, and may be const. The tensor must outlive the map.
template <class T>
auto as_eigen(const Tensor& x) {
  using Matrix =
      Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  if (x.dim() < 1 || x.dim() > 2)
    detail::fail<ValueError>("as_eigen", "needs a vector or a matrix, got the shape ", x.shape());
  const Shape& steps = x.strides();
  if (steps.front() < 0 || steps.back() < 0)
    detail::fail<ValueError>("as_eigen", "needs strides of at least 0, got ", steps);
  return Eigen::Map<detail::ConstIf<T, Matrix>, Eigen::Unaligned, Strides>(
      x.data_ptr<T>(), x.size(0).concrete(), x.dim() == 2 ? x.size(1).concrete() : 1,
      Strides(steps.front().concrete(), steps.back().concrete()));
}

/// A map on a CSR matrix or, with Eigen::ColMajor, on a CSC one.
template <class T, int kOrder = Eigen::RowMajor>
auto as_eigen(const SparseTensor& x) {
  constexpr bool kByRows = kOrder == Eigen::RowMajor;
  if (x.layout() != (kByRows ? SparseLayout::kCsr : SparseLayout::kCsc) || x.dim() != 2)
    detail::fail<ValueError>("as_eigen", "needs one matrix in the ", kByRows ? "CSR" : "CSC",
                             " layout");
  const Tensor& starts = kByRows ? x.crow_indices() : x.ccol_indices();
  const Tensor& places = kByRows ? x.col_indices() : x.row_indices();
  if (!starts.is_contiguous() || !places.is_contiguous() || !x.values().is_contiguous())
    detail::fail<ValueError>("as_eigen", "needs contiguous indices and values");
  using Matrix = Eigen::SparseMatrix<std::remove_const_t<T>, kOrder, int64_t>;
  return Eigen::Map<detail::ConstIf<T, Matrix>>(
      x.size(0).concrete(), x.size(1).concrete(), x.nnz().concrete(), starts.data_ptr<int64_t>(),
      places.data_ptr<int64_t>(), x.values().data_ptr<T>());
}

}  // namespace taper

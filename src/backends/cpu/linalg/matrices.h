// Matrices in memory, loops over batches of them, and the steps that several kernels share.
#pragma once

#include <algorithm>
#include <climits>
#include <complex>
#include <vector>

#include "backends/cpu/linalg/lapack.h"
#include "backends/cpu/runtime/parallel.h"
#include "backends/cpu/runtime/registry.h"

namespace taper::detail::cpu {

/// Up to this side, plain loops beat the fixed cost of a call to LAPACK.
inline constexpr int64_t kSmallSide = 12;

template <class T>
using RealOf = decltype(std::real(T()));
template <class T>
inline constexpr bool kIsComplex = !std::is_same_v<T, RealOf<T>>;

template <class T>
T conjugate(T x) {
  if constexpr (kIsComplex<T>) return std::conj(x);
  return x;
}

/// The size by which LAPACK chooses pivots.
template <class T>
RealOf<T> pivot_size(T x) {
  if constexpr (kIsComplex<T>) return std::abs(x.real()) + std::abs(x.imag());
  return std::abs(x);
}

/// A view. A vector is one column.
template <class T>
struct Matrix {
  T* data;
  int64_t rows, columns;
  int64_t row_step = 1, column_step = rows;

  T& operator()(int64_t i, int64_t j = 0) const { return data[i * row_step + j * column_step]; }
  Matrix transposed() const { return {data, columns, rows, column_step, row_step}; }
  Matrix block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i * row_step + j * column_step, height, width, row_step, column_step};
  }
  bool is_column_major() const { return row_step == 1 && column_step >= rows; }
  /// LAPACK's leading dimension, for a column-major matrix.
  int64_t lead() const { return std::max<int64_t>(column_step, 1); }
  void fill(T value) const {
    for (int64_t j = 0; rows > 0 && j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) (*this)(i, j) = value;
    }
  }
  void set_identity() const {
    fill(0);
    for (int64_t i = 0; i < std::min(rows, columns); ++i) (*this)(i, i) = 1;
  }
  void clear_above_diagonal() const {
    for (int64_t j = 1; rows > 0 && j < columns; ++j) block(0, j, std::min(j, rows), 1).fill(0);
  }
  void swap_rows(int64_t a, int64_t b) const {
    for (int64_t j = 0; a != b && j < columns; ++j) std::swap((*this)(a, j), (*this)(b, j));
  }
  /// Goes by bands of rows, so that a transposing copy stays in the cache.
  const Matrix& assign(const Matrix& source) const {
    const int64_t band = source.row_step == 1 ? rows : 32;
    for (int64_t first = 0; columns > 0 && first < rows; first += band) {
      const int64_t last = std::min(rows, first + band);
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = first; i < last; ++i) (*this)(i, j) = source(i, j);
      }
    }
    return *this;
  }
};

/// One item of a batch, and memory that lasts from one item to the next on the same thread.
class BatchItem {
 public:
  BatchItem(const KernelCall& call, int64_t batch_rank) : call_(call), batch_rank_(batch_rank) {}

  template <class T>
  Matrix<T> input(std::size_t i) const {
    return typed<T>(locate(call_.inputs[i], sizeof(T)));
  }
  template <class T>
  Matrix<T> output(std::size_t i) const {
    return typed<T>(locate(call_.outputs[i], sizeof(T)));
  }
  /// Column-major and uninitialised.
  template <class T>
  Matrix<T> scratch(int64_t rows, int64_t columns = 1) {
    return {static_cast<T*>(borrow(rows * columns * sizeof(T))), rows, columns};
  }
  template <class T>
  Matrix<T> copy_of(const Matrix<T>& source) {
    return scratch<T>(source.rows, source.columns).assign(source);
  }
  /// Calls `routine(work, length)` once to ask for the best length, and then to do its work.
  /// `enough` is a length that will do if the best one overflows.
  template <class T, class Call>
  void with_workspace(const Call& routine, double enough = 1) {
    T best = 0;
    routine(&best, int64_t{-1});
    // A float may have rounded the length down.
    const auto length =
        static_cast<int64_t>(std::clamp<double>(std::real(best) * 1.0001 + 1, enough, INT_MAX));
    routine(scratch<T>(length).data, length);
  }

  const KernelCall& call() const { return call_; }
  void move_to(int64_t index) {
    index_ = index;
    borrowed_ = 0;
  }

 private:
  template <class T>
  static Matrix<T> typed(const Matrix<char>& m) {
    return {reinterpret_cast<T*>(m.data), m.rows, m.columns, m.row_step, m.column_step};
  }
  Matrix<char> locate(const Value& value, int64_t element_bytes) const;
  void* borrow(int64_t bytes);

  const KernelCall& call_;
  int64_t batch_rank_;
  int64_t index_ = 0;
  std::vector<Ref<Storage>> buffers_;
  std::vector<int64_t> capacities_;
  std::size_t borrowed_ = 0;
};

using ItemKernel = void (*)(BatchItem&);

/// Runs the kernel for each item, where input 0 has `item_rank` axes after those of the batch.
void for_each_item(const KernelCall& call, ItemKernel kernel, int64_t item_rank = 2);

/// The kernel that runs `Job<T>::run` on each matrix, for the element type T of input 0.
template <template <class> class Job>
void on_matrices(const KernelCall& call) {
  const DType dtype = call.inputs[0].dtype();
  if (is_complex(dtype)) {
    return for_each_item(
        call, dtype == complex64 ? Job<std::complex<float>>::run : Job<std::complex<double>>::run);
  }
  for_each_item(call, dtype == float32 ? Job<float>::run : Job<double>::run);
}

/// Steps on column-major matrices. Large ones use the pool if it is free.
template <class T>
struct Dense {
  /// c = alpha a b + beta c, where beta is 0 or 1.
  static void multiply(Matrix<T> a, Matrix<T> b, Matrix<T> c, T alpha = 1, T beta = 0);
  /// Overwrites b with the solution. `a` may be row-major too. Takes kUpper and kUnitDiagonal.
  static void solve_triangular(Matrix<T> a, Matrix<T> b, int flags);
  /// Overwrites a with L and U, and returns the status. Row swaps count from 1.
  static int32_t factor_lu(Matrix<T> a, int32_t* pivots, bool pivot = true);
  /// Overwrites b with the solution.
  static void solve_lu(Matrix<T> lu, Matrix<int32_t> pivots, Matrix<T> b, bool transposed);
};

}  // namespace taper::detail::cpu

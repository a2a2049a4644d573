#include "backends/cpu/linalg/matrices.h"

#include "primitives/linalg/solve.h"

namespace taper::detail::cpu {
namespace {

// How many pieces of work, of `cost` multiply-adds each, are worth waking a thread for.
int64_t grain_for(int64_t cost) { return 1 + 20'000 / (cost + 20); }

// BLAS packs its other operand again for each piece, so there is one piece for each thread.
template <class Body>
void share_columns(int64_t columns, int64_t cost, const Body& body) {
  parallel_for(columns, std::max({grain_for(cost / 16), columns / get_num_threads(), int64_t{16}}),
               body);
}

template <class T>
void substitute(const Matrix<T>& a, T* x, bool upper, bool unit) {
  const int64_t n = a.rows;
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = upper ? n - 1 - step : step;
    T rest = x[i];
    for (int64_t j = upper ? i + 1 : 0; j < (upper ? n : i); ++j) rest -= a(i, j) * x[j];
    x[i] = unit ? rest : rest / a(i, i);
  }
}

template <class T>
int32_t eliminate(const Matrix<T>& a, int32_t* pivots, bool pivot) {
  int32_t status = 0;
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    T* column = &a(0, k);
    int64_t best = k;
    for (int64_t i = k + 1; pivot && i < a.rows; ++i) {
      if (pivot_size(column[i]) > pivot_size(column[best])) best = i;
    }
    pivots[k] = static_cast<int32_t>(best + 1);
    a.swap_rows(k, best);
    const T divisor = column[k];
    if (divisor == T(0) && status == 0) status = static_cast<int32_t>(k + 1);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (column[i] != T(0)) column[i] /= divisor;
    }
    for (int64_t j = k + 1; j < a.columns; ++j) {
      T* other = &a(0, j);
      const T factor = other[k];
      for (int64_t i = k + 1; i < a.rows; ++i) other[i] -= column[i] * factor;
    }
  }
  return status;
}

// Column by column, which is the order in memory.
template <class T>
void swap_rows(const Matrix<T>& a, const Matrix<int32_t>& pivots, bool undo = false) {
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t step = 0; step < pivots.rows; ++step) {
      const int64_t i = undo ? pivots.rows - 1 - step : step;
      std::swap(a(i, j), a(pivots(i) - 1, j));
    }
  }
}

// Factors the left half, updates the right, and factors that, so that products do most of the work.
template <class T>
int32_t factor_by_halves(const Matrix<T>& a, int32_t* pivots, bool pivot) {
  const int64_t k = std::min(a.rows, a.columns);
  const int64_t half = k / 2;
  const Matrix<T> first = a.block(0, 0, a.rows, half);
  const Matrix<T> rest = a.block(0, half, a.rows, a.columns - half);
  const Matrix<T> below = a.block(half, 0, a.rows - half, half);
  const Matrix<T> beside = rest.block(0, 0, half, rest.columns);
  const Matrix<T> corner = rest.block(half, 0, below.rows, rest.columns);
  const int32_t early = Dense<T>::factor_lu(first, pivots, pivot);
  swap_rows(rest, {pivots, half, 1});
  Dense<T>::solve_triangular(a.block(0, 0, half, half), beside, prim::kUnitDiagonal);
  Dense<T>::multiply(below, beside, corner, -1, 1);
  const int32_t late = Dense<T>::factor_lu(corner, pivots + half, pivot);
  swap_rows(below, {pivots + half, k - half, 1});
  for (int64_t i = half; i < k; ++i) pivots[i] += static_cast<int32_t>(half);
  return early != 0 || late == 0 ? early : late + static_cast<int32_t>(half);
}

}  // namespace

Matrix<char> BatchItem::locate(const Value& value, int64_t element_bytes) const {
  const auto shape = plain(value.shape());
  const auto strides = plain(value.strides());
  int64_t offset = value.layout().offset.concrete();
  for (int64_t axis = batch_rank_ - 1, rest = index_; rest != 0; --axis) {
    offset += (axis == 0 ? rest : rest % shape[axis]) * strides[axis];
    rest = axis == 0 ? 0 : rest / shape[axis];
  }
  Matrix<char> m{static_cast<char*>(value.storage()->data) + offset * element_bytes, 1, 1};
  const int64_t rank = std::ssize(shape) - batch_rank_;
  if (rank > 0) m.rows = shape[batch_rank_];
  if (rank > 1) m.columns = shape.back();
  m.row_step = m.rows > 1 ? strides[batch_rank_] : 1;
  m.column_step = m.columns > 1 ? strides.back() : m.rows;
  return m;
}

void* BatchItem::borrow(int64_t bytes) {
  if (borrowed_ == buffers_.size()) {
    buffers_.emplace_back();
    capacities_.push_back(-1);
  }
  if (capacities_[borrowed_] < bytes) {
    buffers_[borrowed_] = backend_for({}).allocate(std::max<int64_t>(bytes, 1), {});
    capacities_[borrowed_] = bytes;
  }
  return buffers_[borrowed_++]->data;
}

void for_each_item(const KernelCall& call, ItemKernel kernel, int64_t item_rank) {
  const auto shape = plain(call.inputs[0].shape());
  const int64_t batch_rank = std::ssize(shape) - item_rank;
  int64_t count = 1;
  for (int64_t axis = 0; axis < batch_rank; ++axis) count *= shape[axis];
  // An empty matrix can have a side whose square overflows.
  const int64_t rows = item_rank == 2 ? std::min<int64_t>(shape[batch_rank], 1 << 10) : 1;
  const int64_t cost = rows * rows * std::min<int64_t>(shape.back(), 1 << 20);
  parallel_for(count, grain_for(cost), [&](int64_t begin, int64_t end) {
    BatchItem item(call, batch_rank);
    for (int64_t index = begin; index < end; ++index) {
      item.move_to(index);
      kernel(item);
    }
  });
}

template <class T>
void Dense<T>::multiply(Matrix<T> a, Matrix<T> b, Matrix<T> c, T alpha, T beta) {
  if (c.rows * c.columns * a.columns <= kSmallSide * kSmallSide) {
    for (int64_t j = 0; j < c.columns; ++j) {
      for (int64_t i = 0; i < c.rows; ++i) {
        T total = 0;
        for (int64_t k = 0; k < a.columns; ++k) total += a(i, k) * b(k, j);
        c(i, j) = beta == T(0) ? alpha * total : alpha * total + c(i, j);
      }
    }
    return;
  }
  static const Routine<T> gemm("gemm");
  share_columns(c.columns, c.rows * a.columns, [&](int64_t begin, int64_t end) {
    gemm('N', 'N', c.rows, end - begin, a.columns, alpha, a.data, a.lead(), &b(0, begin), b.lead(),
         beta, &c(0, begin), c.lead());
  });
}

template <class T>
void Dense<T>::solve_triangular(Matrix<T> a, Matrix<T> b, int flags) {
  const bool upper = flags & prim::kUpper;
  const bool unit = flags & prim::kUnitDiagonal;
  const int64_t n = a.rows;
  if (n <= kSmallSide) {
    return parallel_for(b.columns, grain_for(n * n), [&](int64_t begin, int64_t end) {
      for (int64_t j = begin; j < end; ++j) substitute(a, &b(0, j), upper, unit);
    });
  }
  static const Routine<T> trsm("trsm");
  static const Routine<T> trsv("trsv");
  const bool turned = !a.is_column_major();
  const int64_t lead = turned ? a.row_step : a.column_step;
  const char side = upper != turned ? 'U' : 'L';
  const char turn = turned ? 'T' : 'N';
  const char diagonal = unit ? 'U' : 'N';
  if (b.columns == 1) return trsv(side, turn, diagonal, n, a.data, lead, b.data, 1);
  share_columns(b.columns, n * n, [&](int64_t begin, int64_t end) {
    trsm('L', side, turn, diagonal, n, end - begin, T(1), a.data, lead, &b(0, begin), b.lead());
  });
}

template <class T>
int32_t Dense<T>::factor_lu(Matrix<T> a, int32_t* pivots, bool pivot) {
  constexpr int64_t kParallelSide = 384;
  const int64_t k = std::min(a.rows, a.columns);
  if (k <= kSmallSide) return eliminate(a, pivots, pivot);
  if (!pivot || k >= kParallelSide) return factor_by_halves(a, pivots, pivot);
  static const Routine<T> getrf("getrf");
  int32_t status = 0;
  getrf(a.rows, a.columns, a.data, a.lead(), pivots, &status);
  return status;
}

template <class T>
void Dense<T>::solve_lu(Matrix<T> lu, Matrix<int32_t> pivots, Matrix<T> b, bool transposed) {
  if (transposed) {
    solve_triangular(lu.transposed(), b, 0);
    solve_triangular(lu.transposed(), b, prim::kUpper | prim::kUnitDiagonal);
    swap_rows(b, pivots, true);
  } else {
    swap_rows(b, pivots);
    solve_triangular(lu, b, prim::kUnitDiagonal);
    solve_triangular(lu, b, prim::kUpper);
  }
}

template struct Dense<float>;
template struct Dense<double>;
template struct Dense<std::complex<float>>;
template struct Dense<std::complex<double>>;

}  // namespace taper::detail::cpu

// Triangular and unitary factorisations, and the solvers that use them.
#include "primitives/linalg/factorise.h"

#include <numeric>

#include "backends/cpu/linalg/matrices.h"
#include "primitives/linalg/solve.h"

namespace taper::detail::cpu {
namespace {

int flags_of(const BatchItem& item) { return item.call().attrs.as<prim::MatrixAttrs>().flags; }

// The input itself, if Dense can read it where it lies.
template <class T>
Matrix<T> readable(BatchItem& item, std::size_t input) {
  const Matrix<T> a = item.input<T>(input);
  return a.rows <= kSmallSide || a.is_column_major() || a.transposed().is_column_major()
             ? a
             : item.copy_of(a);
}

// Output 0, filled from input 0.
template <class T>
Matrix<T> starting_point(const BatchItem& item) {
  return item.output<T>(0).assign(item.input<T>(0));
}

template <class T>
struct TriangularSolve {
  static void run(BatchItem& item) {
    Dense<T>::solve_triangular(readable<T>(item, 1), starting_point<T>(item), flags_of(item));
  }
};

template <class T>
struct Lu {
  static void run(BatchItem& item) {
    *item.output<int32_t>(2).data =
        Dense<T>::factor_lu(starting_point<T>(item), item.output<int32_t>(1).data,
                            item.call().attrs.as<prim::LuAttrs>().pivot);
  }
};

void check_pivot(int64_t pivot, int64_t rows) {
  if (pivot < 1 || pivot > rows) fail("lu", "needs pivots from 1 to ", rows, ", got ", pivot);
}

template <class T>
struct LuSolve {
  static void run(BatchItem& item) {
    const Matrix<int32_t> pivots = item.input<int32_t>(3);
    // A loaded program may give any numbers.
    for (int64_t i = 0; i < pivots.rows; ++i) check_pivot(pivots(i), pivots.rows);
    Dense<T>::solve_lu(readable<T>(item, 2), pivots, starting_point<T>(item),
                       flags_of(item) & prim::kTransposed);
  }
};

void order_rows(BatchItem& item) {
  const Matrix<int32_t> pivots = item.input<int32_t>(0);
  const Matrix<int64_t> order = item.output<int64_t>(0);
  std::iota(order.data, order.data + order.rows, 0);
  for (int64_t i = 0; i < pivots.rows; ++i) {
    check_pivot(pivots(i), order.rows);
    order.swap_rows(i, pivots(i) - 1);
  }
}

template <class T>
struct Cholesky {
  static int32_t by_loops(const Matrix<T>& a) {
    for (int64_t j = 0; j < a.rows; ++j) {
      for (int64_t k = 0; k < j; ++k) {
        const T factor = conjugate(a(j, k));
        for (int64_t i = j; i < a.rows; ++i) a(i, j) -= a(i, k) * factor;
      }
      const RealOf<T> square = std::real(a(j, j));
      if (!(square > 0)) return static_cast<int32_t>(j + 1);
      const RealOf<T> root = std::sqrt(square);
      a(j, j) = root;
      for (int64_t i = j + 1; i < a.rows; ++i) a(i, j) /= root;
    }
    return 0;
  }
  static int32_t by_lapack(const Matrix<T>& a) {
    static const Routine<T> potrf("potrf");
    int32_t status = 0;
    potrf('L', a.rows, a.data, a.lead(), &status);
    // OpenBLAS lets a NaN through.
    for (int64_t j = 0; status == 0 && j < a.rows; ++j) {
      if (std::isnan(std::real(a(j, j)))) status = static_cast<int32_t>(j + 1);
    }
    return status;
  }
  static void run(BatchItem& item) {
    const bool upper = flags_of(item) & prim::kUpper;
    const Matrix<T> a =
        item.output<T>(0).assign(upper ? item.input<T>(0).transposed() : item.input<T>(0));
    if (upper && kIsComplex<T>)
      std::transform(a.data, a.data + a.rows * a.rows, a.data, conjugate<T>);
    *item.output<int32_t>(1).data = a.rows <= kSmallSide ? by_loops(a) : by_lapack(a);
    a.clear_above_diagonal();
  }
};

template <class T>
struct Ldl {
  static void run(BatchItem& item) {
    static const Routine<T> symmetric("sytrf");
    static const Routine<T> hermitian(kIsComplex<T> ? "hetrf" : "sytrf");
    const Matrix<T> a = starting_point<T>(item);
    item.with_workspace<T>([&](T* work, int64_t length) {
      (flags_of(item) & prim::kHermitian ? hermitian : symmetric)(
          'L', a.rows, a.data, a.lead(), item.output<int32_t>(1).data, work, length,
          item.output<int32_t>(2).data);
    });
    a.clear_above_diagonal();
  }
};

// A block of two rows has two negative pivots. Anything else would lead LAPACK out of bounds.
void check_block_pivots(const Matrix<int32_t>& pivots) {
  const int64_t n = pivots.rows;
  for (int64_t i = 0; i < n; ++i) {
    const int64_t pivot = pivots(i);
    if (pivot == 0 || std::abs(pivot) > n || (pivot < 0 && (++i == n || pivots(i) != pivot))) {
      fail("ldl_solve", "needs the pivots that ldl_factor gave, got ", pivot,
           " for a matrix of size ", n);
    }
  }
}

template <class T>
struct LdlSolve {
  static void run(BatchItem& item) {
    static const Routine<T> symmetric("sytrs");
    static const Routine<T> hermitian(kIsComplex<T> ? "hetrs" : "sytrs");
    const Matrix<T> b = starting_point<T>(item);
    const Matrix<T> ld = item.copy_of(item.input<T>(1));
    const Matrix<int32_t> pivots = item.copy_of(item.input<int32_t>(2));
    check_block_pivots(pivots);
    int32_t status = 0;
    (flags_of(item) & prim::kHermitian ? hermitian : symmetric)(
        'L', b.rows, b.columns, ld.data, ld.lead(), pivots.data, b.data, b.lead(), &status);
  }
};

template <class T>
struct Reflectors {
  /// Factors input 0 in `a`.
  static void reflect(BatchItem& item, const Matrix<T>& a, T* scales) {
    static const Routine<T> geqrf("geqrf");
    // It takes 32 rows of workspace for blocks of reflectors, or one if there are too few for that.
    const double enough = (a.rows > 32 ? 32.0 : 1.0) * a.columns;
    require_workspace(enough, a.rows, a.columns);
    a.assign(item.input<T>(0));
    int32_t status = 0;
    item.with_workspace<T>(
        [&](T* work, int64_t length) {
          geqrf(a.rows, a.columns, a.data, a.lead(), scales, work, length, &status);
        },
        enough);
  }
  static void run(BatchItem& item) { reflect(item, item.output<T>(0), item.output<T>(1).data); }
};

template <class T>
struct Qr {
  static void run(BatchItem& item) {
    static const Routine<T> orgqr(kIsComplex<T> ? "ungqr" : "orgqr");
    const Matrix<T> q = item.output<T>(0);
    const Matrix<T> r = item.output<T>(1);
    const int64_t k = q.columns;
    // The larger output has the input's shape, and the smaller is a corner of it.
    const bool tall = q.rows > k;
    const Matrix<T> whole = tall ? q : r;
    T* scales = item.scratch<T>(k).data;
    Reflectors<T>::reflect(item, whole, scales);
    (tall ? r : q).assign(whole.block(0, 0, k, k));
    r.transposed().clear_above_diagonal();
    int32_t status = 0;
    item.with_workspace<T>([&](T* work, int64_t length) {
      orgqr(q.rows, k, k, q.data, q.lead(), scales, work, length, &status);
    });
  }
};

const KernelRegistration kernels({
    {"triangular_solve", on_matrices<TriangularSolve>},
    {"lu", on_matrices<Lu>},
    {"lu_solve", on_matrices<LuSolve>},
    {"row_order", [](const KernelCall& call) { for_each_item(call, order_rows, 1); }},
    {"cholesky", on_matrices<Cholesky>},
    {"ldl_factor", on_matrices<Ldl>},
    {"ldl_solve", on_matrices<LdlSolve>},
    {"geqrf", on_matrices<Reflectors>},
    {"qr", on_matrices<Qr>},
});

}  // namespace
}  // namespace taper::detail::cpu

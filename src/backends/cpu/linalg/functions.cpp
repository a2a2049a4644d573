// The determinant, its derivatives of every order, and the matrix exponential.
#include <numeric>

#include "backends/cpu/linalg/matrices.h"
#include "primitives/linalg/solve.h"

namespace taper::detail::cpu {
namespace {

// Long products are kept in double precision.
template <class T>
using Wide = std::conditional_t<kIsComplex<T>, std::complex<double>, double>;

template <class T>
struct Factored {
  explicit Factored(BatchItem& item)
      : lu(item.copy_of(item.input<T>(0))), pivots(item.scratch<int32_t>(lu.rows)) {
    Dense<T>::factor_lu(lu, pivots.data);
  }
  /// Pivot i, negated if it came with a swap.
  Wide<T> factor(int64_t i) const { return pivots(i) == i + 1 ? lu(i, i) : -lu(i, i); }
  T determinant() const {
    Wide<T> product = 1;
    for (int64_t i = 0; i < lu.rows; ++i) product *= factor(i);
    return static_cast<T>(product);
  }

  Matrix<T> lu;
  Matrix<int32_t> pivots;
};

// Elimination with the same first pivot, in registers. Turning the rows round keeps the sign.
template <class T>
double determinant_of_three(const Matrix<T>& a) {
  int64_t top = std::abs(a(1, 0)) > std::abs(a(0, 0)) ? 1 : 0;
  top = std::abs(a(2, 0)) > std::abs(a(top, 0)) ? 2 : top;
  const double pivot = a(top, 0);
  const auto reduced = [&](int64_t down, int64_t j) {
    const int64_t i = (top + down) % 3;
    return a(i, j) - a(i, 0) / pivot * a(top, j);
  };
  const double minor = reduced(1, 1) * reduced(2, 2) - reduced(1, 2) * reduced(2, 1);
  return std::isnormal(minor) ? pivot * minor : 0;
}

template <class T>
struct Det {
  static void run(BatchItem& item) {
    double quick = 0;
    if constexpr (!kIsComplex<T>) {
      if (const Matrix<T> a = item.input<T>(0); a.rows == 3) quick = determinant_of_three(a);
    }
    // Zeros, overflow and NaN take the general way.
    *item.output<T>(0).data =
        std::isnormal(quick) ? static_cast<T>(quick) : Factored<T>(item).determinant();
  }
};

template <class T>
struct Slogdet {
  static void run(BatchItem& item) {
    const Factored<T> a(item);
    Wide<T> sign = 1;
    double logarithm = 0;
    for (int64_t i = 0; i < a.lu.rows; ++i) {
      const Wide<T> factor = a.factor(i);
      const double size = std::abs(factor);
      sign *= size == 0
                  ? 0
                  : (kIsComplex<T> || std::isnan(size) ? factor / size
                                                       : std::copysign(1.0, std::real(factor)));
      logarithm += std::log(size);
    }
    *item.output<T>(0).data = sign == 0.0 ? T(0) : static_cast<T>(sign);
    *item.output<RealOf<T>>(1).data = static_cast<RealOf<T>>(logarithm);
  }
};

bool is_odd(const Ints& permutation) {
  bool odd = false;
  for (std::size_t i = 0; i < permutation.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) odd ^= permutation[j] > permutation[i];
  }
  return odd;
}

// The derivative of the cofactors of a diagonal matrix along r directions. For each set of r + 1
// positions, the product of the other diagonal entries weighs a minor that takes one row from each
// direction and leaves one free. Nothing is divided, so zeros do no harm.
template <class T>
class DiagonalCofactors {
 public:
  DiagonalCofactors(const std::vector<Wide<T>>& diagonal, const std::vector<Matrix<T>>& directions,
                    Matrix<T> result)
      : diagonal_(diagonal),
        directions_(directions),
        result_(result),
        from_(diagonal.size() + 1, 1) {
    for (int64_t i = result.rows - 1; i >= 0; --i) from_[i] = diagonal[i] * from_[i + 1];
    Ints order = range(0, std::ssize(directions) + 1);
    do {
      orders_.emplace_back(order, is_odd(order));
    } while (std::next_permutation(order.begin(), order.end()));
    result.fill(0);
  }

  // `weight` is the product of the entries before `first` that were not chosen.
  void choose(int64_t first, Wide<T> weight) {
    if (chosen_.size() > directions_.size())
      return add_minors(static_cast<T>(weight * from_[first]));
    for (int64_t i = first; i < result_.rows; weight *= diagonal_[i++]) {
      chosen_.push_back(i);
      choose(i + 1, weight);
      chosen_.pop_back();
    }
  }

 private:
  void add_minors(T weight) {
    for (const auto& [rows, odd_rows] : orders_) {
      for (const auto& [columns, odd_columns] : orders_) {
        T term = odd_rows == odd_columns ? weight : -weight;
        for (std::size_t k = 0; k < directions_.size(); ++k)
          term *= directions_[k](chosen_[rows[k]], chosen_[columns[k]]);
        result_(chosen_[rows.back()], chosen_[columns.back()]) += term;
      }
    }
  }

  const std::vector<Wide<T>>& diagonal_;
  const std::vector<Matrix<T>>& directions_;
  Matrix<T> result_;
  std::vector<Wide<T>> from_;
  std::vector<std::pair<Ints, bool>> orders_;
  Ints chosen_;
};

// With full pivoting, a = P L D U Q with L and U unit triangular and bounded, whatever the rank.
template <class T>
struct Diagonalised {
  explicit Diagonalised(Matrix<T> a) : lu(a), rows(range(0, a.rows)), columns(rows) {
    for (int64_t k = 0; k < a.rows; ++k) {
      bring_largest_to(k);
      const T pivot = a(k, k);
      diagonal.push_back(pivot);
      if (pivot == T(0)) continue;
      for (int64_t j = k + 1; j < a.rows; ++j) {
        const T factor = a(k, j) /= pivot;
        for (int64_t i = k + 1; i < a.rows; ++i) a(i, j) -= a(i, k) * factor;
      }
      for (int64_t i = k + 1; i < a.rows; ++i) a(i, k) /= pivot;
    }
  }
  void bring_largest_to(int64_t k) {
    int64_t row = k;
    int64_t column = k;
    RealOf<T> largest = 0;
    for (int64_t j = k; j < lu.rows; ++j) {
      for (int64_t i = k; i < lu.rows; ++i) {
        if (pivot_size(lu(i, j)) <= largest) continue;
        largest = pivot_size(lu(i, j));
        row = i;
        column = j;
      }
    }
    lu.swap_rows(k, row);
    lu.transposed().swap_rows(k, column);
    std::swap(rows[k], rows[row]);
    std::swap(columns[k], columns[column]);
    odd ^= (row != k) != (column != k);
  }

  Matrix<T> lu;
  Ints rows, columns;
  std::vector<Wide<T>> diagonal;
  bool odd = false;
};

template <class T>
struct Cofactors {
  // det(a) a^-T is accurate even if a is nearly singular, unless something overflows.
  static bool by_inverse(BatchItem& item) {
    const Factored<T> a(item);
    const T determinant = a.determinant();
    if (!std::isnormal(pivot_size(determinant))) return false;
    const Matrix<T> result = item.output<T>(0);
    result.set_identity();
    Dense<T>::solve_lu(a.lu, a.pivots, result, true);
    bool finite = true;
    for (int64_t i = 0; i < result.rows * result.rows; ++i)
      finite &= std::isfinite(pivot_size(result.data[i] *= determinant));
    return finite;
  }
  // The transpose of first^-1 x second^-T, for unit triangular factors.
  static Matrix<T> solve_both(BatchItem& item, Matrix<T> first, Matrix<T> x, Matrix<T> second,
                              int flags) {
    Dense<T>::solve_triangular(first, x, flags | prim::kUnitDiagonal);
    const Matrix<T> turned = item.copy_of(x.transposed());
    Dense<T>::solve_triangular(second, turned, flags | prim::kUnitDiagonal);
    return turned;
  }
  static void run(BatchItem& item) {
    const std::size_t count = item.call().inputs.size();
    if (count == 1 && by_inverse(item)) return;
    const Diagonalised<T> a(item.copy_of(item.input<T>(0)));
    const int64_t n = a.lu.rows;
    std::vector<Matrix<T>> directions;
    for (std::size_t k = 1; k < count; ++k) {
      const Matrix<T> given = item.input<T>(k);
      const Matrix<T> moved = item.scratch<T>(n, n);
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < n; ++i) moved(i, j) = given(a.rows[i], a.columns[j]);
      }
      directions.push_back(solve_both(item, a.lu, moved, a.lu.transposed(), 0).transposed());
    }
    const Matrix<T> inner = item.scratch<T>(n, n);
    DiagonalCofactors<T>(a.diagonal, directions, inner).choose(0, a.odd ? -1 : 1);
    const Matrix<T> turned = solve_both(item, a.lu.transposed(), inner, a.lu, prim::kUpper);
    const Matrix<T> result = item.output<T>(0);
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < n; ++i) result(a.rows[i], a.columns[j]) = turned(j, i);
    }
  }
};

// Halves the matrix until its 1-norm is below 1, sums the Taylor series in groups of four terms,
// and squares the sum as often.
template <class T>
struct MatrixExp {
  using Real = RealOf<T>;
  static constexpr int kTerms = sizeof(Real) == 4 ? 12 : 20;

  static double one_norm(const Matrix<T>& a) {
    double largest = 0;
    for (int64_t j = 0; j < a.columns; ++j) {
      double total = 0;
      for (int64_t i = 0; i < a.rows; ++i) total += pivot_size(a(i, j));
      if (!std::isfinite(total)) return total;
      largest = std::max(largest, total);
    }
    return largest;
  }
  static void run(BatchItem& item) {
    const Matrix<T> a = item.copy_of(item.input<T>(0));
    const Matrix<T> result = item.output<T>(0);
    const int64_t n = a.rows;
    if (n == 1) return result.fill(std::exp(a(0)));
    const double norm = one_norm(a);
    if (!std::isfinite(norm)) return result.fill(NAN);
    const int squarings = norm < 1 ? 0 : std::ilogb(norm) + 1;
    const auto scale = static_cast<Real>(std::ldexp(1.0, -squarings));
    for (int64_t i = 0; i < n * n; ++i) a.data[i] *= scale;
    const auto square_scratch = [&] { return item.scratch<T>(n, n); };
    const Matrix<T> powers[] = {a, square_scratch(), square_scratch(), square_scratch()};
    for (int k = 1; k < 4; ++k) Dense<T>::multiply(powers[k - 1], a, powers[k]);

    double weights[kTerms] = {1};
    for (int k = 1; k < kTerms; ++k) weights[k] = weights[k - 1] / k;
    Matrix<T> total = square_scratch();
    Matrix<T> next = square_scratch();
    for (int first = kTerms - 4; first >= 0; first -= 4, std::swap(total, next)) {
      const auto weight = [&](int k) { return static_cast<Real>(weights[first + k]); };
      for (int64_t i = 0; i < n * n; ++i) {
        next.data[i] =
            weight(3) * powers[2].data[i] + weight(2) * powers[1].data[i] + weight(1) * a.data[i];
      }
      if (first + 4 < kTerms) Dense<T>::multiply(powers[3], total, next, 1, 1);
      for (int64_t i = 0; i < n; ++i) next(i, i) += weight(0);
    }
    for (int k = 0; k < squarings; ++k, std::swap(total, next))
      Dense<T>::multiply(total, total, next);
    result.assign(total);
  }
};

const KernelRegistration kernels({
    {"det", on_matrices<Det>},
    {"slogdet", on_matrices<Slogdet>},
    {"cofactors", on_matrices<Cofactors>},
    {"matrix_exp", on_matrices<MatrixExp>},
});

}  // namespace
}  // namespace taper::detail::cpu

// Factorisations and solves of small matrices, written out as statements on their rows and columns.
// They then fuse with their neighbours, and vectors run along the batch. Each does the arithmetic
// of its kernel in the same order, and pivots by selecting:
//
//   x = triangular_solve(b, a)   =>   x0 = b0 / a00;  x1 = (b1 - a10 x0) / a11;  x = {x0, x1}
#pragma once

#include <unordered_set>

#include "compiler/passes/builder.h"

namespace taper::detail::passes {

class SmallMatrices {
 public:
  explicit SmallMatrices(Builder& build) : build_(build) {}

  /// The node's results, or none if it is to be a kernel.
  std::vector<View> lower(const GraphNode& node, std::span<const View> arguments);

 private:
  struct Factors {
    /// Each a row of L and U, and each a swap, counted from 1.
    std::vector<View> rows, pivots;
    View status;
  };

  std::vector<View> results_of(const GraphNode& node, std::span<const View> arguments);
  View number(const Scalar& value, const View& like);
  View compare(Op op, const View& a, const View& b);
  View where(const View& condition, const View& a, const View& b);
  View apply(Op op, const View& a, const View& b);
  View join(const std::vector<View>& parts, int64_t axis);
  View block(const View& matrix, int64_t top, int64_t left, int64_t rows, int64_t columns);
  View at(const View& matrix, int64_t i, int64_t j) { return block(matrix, i, j, 1, 1); }
  std::vector<View> rows_of(const View& matrix);

  void substitute(const View& a, std::vector<View>& x, int flags);
  void swap_rows(std::vector<View>& x, const View& pivots, bool undo);
  Factors eliminate(const View& a, bool pivot);
  std::vector<View> cholesky(const View& a);
  std::vector<View> determinant(const View& a, bool as_logarithm);

  Builder& build_;
  /// Arrays of swaps that were made here, none of which goes to an earlier row.
  std::unordered_set<int> own_pivots_;
  std::size_t added_arrays_ = 0;
};

}  // namespace taper::detail::passes

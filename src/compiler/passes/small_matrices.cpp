// Every view here has the batch's axes and then two more, so an element is a 1 x 1 matrix.
#include "compiler/passes/small_matrices.h"

#include "primitives/linalg/factorise.h"
#include "primitives/linalg/functions.h"
#include "primitives/linalg/solve.h"

namespace taper::detail::passes {
namespace {

constexpr int64_t kMaxSide = 8;
// A long unrolled loop of solves would take more time to compile than it saves.
constexpr std::size_t kMaxAddedArrays = 20'000;

int64_t row_count(const View& matrix) { return matrix.shape[matrix.shape.size() - 2]; }

View transposed(const View& matrix) {
  Ints axes = range(0, matrix.shape.ssize());
  std::swap(axes.back(), axes[axes.size() - 2]);
  return restricted(matrix, axes);
}

View without_last(const View& view, int64_t count) {
  return restricted(view, range(0, view.shape.ssize() - count));
}

std::vector<View> broadcast_together(std::vector<View> views) {
  Ints shape = views[0].shape;
  for (const View& view : views) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = std::max(shape[axis], view.shape[axis]);
  }
  for (View& view : views) view = broadcast_view(view, shape);
  return views;
}

}  // namespace

std::vector<View> SmallMatrices::lower(const GraphNode& node, std::span<const View> arguments) {
  const Primitive* const primitive = node.primitive;
  const bool solves = primitive == &prim::kTriangularSolve || primitive == &prim::kLuSolve;
  if (!solves && primitive != &prim::kLu && primitive != &prim::kCholesky &&
      primitive != &prim::kDet && primitive != &prim::kSlogdet)
    return {};
  const View& a = arguments[solves ? 1 : 0];
  const DType dtype = build_.dtype_of(a);
  if ((dtype != float32 && dtype != float64) || a.shape.back() > kMaxSide ||
      row_count(a) != a.shape.back() || product(arguments[0].shape) == 0 ||
      added_arrays_ > kMaxAddedArrays || !target_of(build_.device).unrolls_small_matrices()) {
    return {};
  }
  const std::size_t before = build_.ir().arrays.size();
  std::vector<View> results = results_of(node, arguments);
  added_arrays_ += build_.ir().arrays.size() - before;
  return results;
}

std::vector<View> SmallMatrices::results_of(const GraphNode& node,
                                            std::span<const View> arguments) {
  const Primitive* const primitive = node.primitive;
  const View& first = arguments[0];
  if (primitive == &prim::kDet || primitive == &prim::kSlogdet)
    return determinant(first, primitive == &prim::kSlogdet);
  if (primitive == &prim::kLu) {
    const Factors factors = eliminate(first, node.attrs.as<prim::LuAttrs>().pivot);
    const View pivots = join(factors.pivots, -2);
    own_pivots_.insert(pivots.buffer);
    return {join(factors.rows, -2), without_last(pivots, 1), without_last(factors.status, 2)};
  }
  const int flags = node.attrs.as<prim::MatrixAttrs>().flags;
  if (primitive == &prim::kCholesky)
    return cholesky((flags & prim::kUpper) != 0 ? transposed(first) : first);
  std::vector<View> x = rows_of(first);
  if (primitive == &prim::kTriangularSolve) {
    substitute(arguments[1], x, flags);
    return {join(x, -2)};
  }
  Ints column = arguments[3].shape;
  column.push_back(1);
  const View pivots = spread(arguments[3], range(0, column.ssize() - 1), column);
  if ((flags & prim::kTransposed) != 0) {
    substitute(transposed(arguments[2]), x, 0);
    substitute(transposed(arguments[2]), x, prim::kUpper | prim::kUnitDiagonal);
    swap_rows(x, pivots, true);
  } else {
    swap_rows(x, pivots, false);
    substitute(arguments[2], x, prim::kUnitDiagonal);
    substitute(arguments[2], x, prim::kUpper);
  }
  return {join(x, -2)};
}

View SmallMatrices::number(const Scalar& value, const View& like) {
  return build_.number(value, build_.dtype_of(like), like.shape);
}

View SmallMatrices::compare(Op op, const View& a, const View& b) {
  return build_.map(op, {a, b}, bool_);
}

View SmallMatrices::where(const View& condition, const View& a, const View& b) {
  return build_.map(Op::kWhere, broadcast_together({condition, a, b}), build_.dtype_of(a));
}

View SmallMatrices::apply(Op op, const View& a, const View& b) {
  return build_.map(op, broadcast_together({a, b}), build_.dtype_of(a));
}

View SmallMatrices::join(const std::vector<View>& parts, int64_t axis) {
  Ints shape = parts[0].shape;
  axis += shape.ssize();
  shape[axis] = 0;
  std::vector<Builder::Piece> pieces;
  for (const View& part : parts) {
    pieces.push_back({whole_view(-1, part.shape), part});
    pieces.back().window.start[axis] = std::exchange(shape[axis], shape[axis] + part.shape[axis]);
  }
  return build_.assemble(shape, build_.dtype_of(parts[0]), pieces);
}

View SmallMatrices::block(const View& matrix, int64_t top, int64_t left, int64_t rows,
                          int64_t columns) {
  Ints shape = matrix.shape;
  const std::size_t last = shape.size() - 1;
  shape[last - 1] = rows, shape[last] = columns;
  View window = whole_view(-1, shape);
  window.start[last - 1] = top, window.start[last] = left;
  const View part = compose(matrix, window);
  return rows * columns == 0 ? part : build_.forwarded(part);
}

std::vector<View> SmallMatrices::rows_of(const View& matrix) {
  std::vector<View> rows;
  for (int64_t i = 0; i < row_count(matrix); ++i)
    rows.push_back(block(matrix, i, 0, 1, matrix.shape.back()));
  return rows;
}

void SmallMatrices::substitute(const View& a, std::vector<View>& x, int flags) {
  const bool upper = (flags & prim::kUpper) != 0;
  const int64_t n = std::ssize(x);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = upper ? n - 1 - step : step;
    for (int64_t j = upper ? i + 1 : 0; j < (upper ? n : i); ++j)
      x[i] = apply(Op::kSub, x[i], apply(Op::kMul, at(a, i, j), x[j]));
    if ((flags & prim::kUnitDiagonal) == 0) x[i] = apply(Op::kDiv, x[i], at(a, i, i));
  }
}

void SmallMatrices::swap_rows(std::vector<View>& x, const View& pivots, bool undo) {
  const int64_t n = std::ssize(x);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = undo ? n - 1 - step : step;
    const View pivot = at(pivots, i, 0);
    const View own = x[i];
    for (int64_t j = own_pivots_.contains(pivots.buffer) ? i + 1 : 0; j < n; ++j) {
      if (j == i) continue;
      const View swaps = compare(Op::kEq, pivot, number(j + 1, pivot));
      x[i] = where(swaps, x[j], x[i]);
      x[j] = where(swaps, own, x[j]);
    }
  }
}

SmallMatrices::Factors SmallMatrices::eliminate(const View& a, bool pivot) {
  const int64_t n = row_count(a);
  const auto integer = [&](int64_t value) {
    return build_.number(value, int32, at(a, 0, 0).shape);
  };
  const auto magnitude = [&](const View& row, int64_t k) {
    return build_.map(Op::kAbs, {at(row, 0, k)}, build_.dtype_of(a));
  };
  Factors factors{rows_of(a), {}, integer(0)};
  std::vector<View>& rows = factors.rows;
  for (int64_t k = 0; k < n; ++k) {
    const View own = rows[k];
    View best = integer(k + 1);
    for (int64_t i = k + 1; pivot && i < n; ++i) {
      const View is_larger = compare(Op::kLt, magnitude(rows[k], k), magnitude(rows[i], k));
      best = where(is_larger, integer(i + 1), best);
      rows[k] = where(is_larger, rows[i], rows[k]);
    }
    factors.pivots.push_back(best);
    for (int64_t i = k + 1; i < n; ++i) {
      const View row = where(compare(Op::kEq, best, integer(i + 1)), own, rows[i]);
      const View below = at(row, 0, k);
      const View factor = where(compare(Op::kEq, below, number(0, below)), below,
                                apply(Op::kDiv, below, at(rows[k], 0, k)));
      const auto rest = [&](const View& whole) { return block(whole, 0, k + 1, 1, n - k - 1); };
      rows[i] = join({block(row, 0, 0, 1, k), factor,
                      apply(Op::kSub, rest(row), apply(Op::kMul, factor, rest(rows[k])))},
                     -1);
    }
  }
  for (int64_t k = n - 1; k >= 0; --k) {
    const View divisor = at(rows[k], 0, k);
    factors.status =
        where(compare(Op::kEq, divisor, number(0, divisor)), integer(k + 1), factors.status);
  }
  return factors;
}

// As the kernel does, it leaves the column at which it fails undivided, and later ones as they
// were.
std::vector<View> SmallMatrices::cholesky(const View& a) {
  const int64_t n = row_count(a);
  const auto integer = [&](int64_t value) {
    return build_.number(value, int32, at(a, 0, 0).shape);
  };
  View status = integer(0);
  View was_fine = build_.number(true, bool_, status.shape);
  std::vector<View> below, columns;
  for (int64_t j = 0; j < n; ++j) {
    const View given = block(a, j, j, n - j, 1);
    View column = given;
    for (int64_t k = 0; k < j; ++k)
      column = apply(
          Op::kSub, column,
          apply(Op::kMul, block(below[k], j - k - 1, 0, n - j, 1), at(below[k], j - k - 1, 0)));
    const View square = at(column, 0, 0);
    const View root = build_.map(Op::kSqrt, {square}, build_.dtype_of(a));
    below.push_back(j + 1 < n ? apply(Op::kDiv, block(column, 1, 0, n - j - 1, 1), root)
                              : block(column, 1, 0, 0, 1));
    const View is_fine = apply(Op::kAnd, was_fine, compare(Op::kLt, number(0, square), square));
    status = where(apply(Op::kXor, was_fine, is_fine), integer(j + 1), status);
    const View lower = where(is_fine, join({root, below[j]}, -2), where(was_fine, column, given));
    columns.push_back(join({number(0, block(a, 0, j, j, 1)), lower}, -2));
    was_fine = is_fine;
  }
  return {join(columns, -1), without_last(status, 2)};
}

std::vector<View> SmallMatrices::determinant(const View& a, bool as_logarithm) {
  const DType dtype = build_.dtype_of(a);
  const bool eliminates_in_double = !as_logarithm && row_count(a) == 3;
  const Factors factors = eliminate(eliminates_in_double ? build_.convert(a, float64) : a, true);
  const auto unary = [&](Op op, const View& x) { return build_.map(op, {x}, float64); };
  View product = build_.number(1, float64, factors.status.shape);
  View logarithm;
  for (int64_t k = 0; k < row_count(a); ++k) {
    const View& pivot = factors.pivots[k];
    View factor = build_.convert(at(factors.rows[k], 0, k), float64);
    factor = where(compare(Op::kEq, pivot, number(k + 1, pivot)), factor, unary(Op::kNeg, factor));
    if (as_logarithm) {
      const View term = unary(Op::kLog, unary(Op::kAbs, factor));
      logarithm = k == 0 ? term : apply(Op::kAdd, logarithm, term);
      factor = where(compare(Op::kNe, factor, factor), factor, unary(Op::kSign, factor));
    }
    product = apply(Op::kMul, product, factor);
  }
  const auto result = [&](const View& view) {
    return without_last(build_.convert(view, dtype), 2);
  };
  if (!as_logarithm) return {result(product)};
  return {result(where(compare(Op::kEq, product, number(0, product)), number(0, product), product)),
          result(logarithm)};
}

}  // namespace taper::detail::passes

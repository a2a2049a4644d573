// Linear systems and inverses.
#include "primitives/linalg/solve.h"

#include "ops/linalg/common.h"
#include "primitives/linalg/factorise.h"

namespace taper {

using namespace detail;
using prim::adjoint;
using prim::matrix_transpose;

bool detail::is_vector_for(const Value& a, const Tensor& b) {
  if (b.dim() == 1) return true;
  for (int64_t axis = 0; axis < b.dim(); ++axis) {
    if (b.dim() != a.rank() - 1 || b.size(axis) != a.size(axis)) return false;
  }
  return b.dim() > 0;
}

namespace {

linalg::WithInfo solved(const prim::LinearSystem& system, Value x, bool check_errors,
                        const char* op) {
  if (check_errors)
    prim::check_status(system.status(), op, "the input matrix is singular: pivot {} is zero");
  return {wrap(std::move(x)), wrap(system.status())};
}

Value solve_cholesky(const Value& factor, const Value& b, bool upper) {
  const Value l = upper ? adjoint(factor) : factor;
  return prim::triangular_solve(adjoint(l), prim::triangular_solve(l, b, 0), prim::kUpper);
}

}  // namespace

linalg::WithInfo linalg::solve_ex(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  const Value matrix = square_matrices(a, "solve");
  const bool is_vector = left ? is_vector_for(matrix, b) : b.dim() == 1;
  const Value given = matrices(is_vector ? b.unsqueeze(-1) : b, "solve");
  const bool turn = !left && !is_vector;
  const prim::LinearSystem system(matrix);
  const Value x =
      system.solve(turn ? matrix_transpose(given) : given, left ? 0 : prim::kTransposed);
  return solved(system,
                is_vector ? prim::squeeze(x, x.rank() - 1) : (turn ? matrix_transpose(x) : x),
                check_errors, "solve");
}

Tensor linalg::solve(const Tensor& a, const Tensor& b, bool left) {
  return solve_ex(a, b, left, true).result;
}

linalg::WithInfo linalg::inv_ex(const Tensor& a, bool check_errors) {
  const prim::LinearSystem system(square_matrices(a, "inv"));
  return solved(system, system.inverse(), check_errors, "inv");
}

Tensor linalg::inv(const Tensor& a) { return inv_ex(a, true).result; }

Tensor linalg::solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left,
                                bool unitriangular) {
  const int flags = (upper ? prim::kUpper : 0) | (unitriangular ? prim::kUnitDiagonal : 0);
  const auto solve = left ? prim::triangular_solve : prim::triangular_solve_right;
  return wrap(
      solve(square_matrices(a, "solve_triangular"), matrices(b, "solve_triangular"), flags));
}

Tensor linalg::lu_solve(const Tensor& lu, const Tensor& pivots, const Tensor& b, bool left,
                        bool of_adjoint) {
  const Value packed = square_matrices(lu, "lu_solve");
  const Value order = prim::row_order(pivots_of(packed, pivots, "lu_solve"), packed.size(-1));
  // X A = B is A^H X^H = B^H.
  Value x = left ? matrices(b, "lu_solve") : adjoint(matrices(b, "lu_solve"));
  if (!require_equal(x.size(-2), packed.size(-1), "lu_solve")) {
    fail("lu_solve", "factors of shape ", lu.shape(), " cannot have a right-hand side of shape ",
         b.shape());
  }
  if (left == of_adjoint) {
    const Value turned = adjoint(packed);
    x = prim::triangular_solve(turned, prim::triangular_solve(turned, x, 0),
                               prim::kUpper | prim::kUnitDiagonal);
    x = prim::put_rows(x, order);
  } else {
    x = prim::take_rows(x, order);
    x = prim::triangular_solve(packed, prim::triangular_solve(packed, x, prim::kUnitDiagonal),
                               prim::kUpper);
  }
  return wrap(left ? x : adjoint(x));
}

Tensor linalg::ldl_solve(const Tensor& ld, const Tensor& pivots, const Tensor& b, bool hermitian) {
  const Value packed = square_matrices(ld, "ldl_solve");
  const Tensor narrow = pivots.dtype() == int64 ? pivots.to(int32) : pivots;
  return wrap(prim::ldl_solve(packed, pivots_of(packed, narrow, "ldl_solve"),
                              matrices(b, "ldl_solve"), hermitian ? prim::kHermitian : 0));
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  return wrap(solve_cholesky(square_matrices(factor, "cholesky_solve"),
                             matrices(b, "cholesky_solve"), upper));
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  const Value l = square_matrices(factor, "cholesky_inverse");
  prim::check_status(
      prim::sum(prim::convert(prim::eq(prim::diagonal(l), 0), int32), {l.rank() - 2}),
      "cholesky_inverse", "the factor is singular: {} of its diagonal elements are zero");
  return wrap(
      prim::hermitian_part(solve_cholesky(l, prim::identity(l.size(-1), l.size(-1), l), upper)));
}

Tensor linalg::tensorinv(const Tensor& a, int64_t ind) {
  if (ind <= 0 || ind > a.dim())
    fail("tensorinv", "needs an ind from 1 to ", a.dim(), ", got ", ind);
  const Shape rows = a.shape().sub(0, ind);
  Shape shape = a.shape().sub(ind);
  const Size n = detail::numel(shape);
  if (!require_equal(detail::numel(rows), n, "tensorinv"))
    fail("tensorinv", "needs as many elements in ", rows, " as in ", shape);
  shape.append(rows);
  return inv(a.reshape({n, n})).reshape(shape);
}

Tensor linalg::tensorsolve(const Tensor& a, const Tensor& b, const Dims& dims) {
  const Tensor moved = movedim(a, dims, range(a.dim() - dims.ssize(), a.dim()));
  const Shape shape = moved.shape().sub(std::min(a.dim(), b.dim()));
  const Size n = detail::numel(shape);
  if (!require_equal(a.numel(), n * n, "tensorsolve") ||
      !require_equal(b.numel(), n, "tensorsolve")) {
    fail("tensorsolve", "the shapes ", moved.shape(), " and ", b.shape(),
         " do not make a square system");
  }
  return solve(moved.reshape({n, n}), b.reshape({n})).reshape(shape);
}

}  // namespace taper

// Factorisations into triangular and unitary matrices.
#include "primitives/linalg/factorise.h"

#include "ops/linalg/common.h"
#include "primitives/linalg/solve.h"

namespace taper {

using namespace detail;
using prim::adjoint;

const Value& detail::pivots_of(const Value& factors, const Tensor& pivots, const char* op) {
  const Shape shape = prim::batch_shape(factors, {prim::shorter_side(factors)});
  if (pivots.dtype() != int32 || !require_equal(pivots.shape(), shape, op)) {
    fail(op, "needs int32 pivots of shape ", shape, ", got ", value_of(pivots).type());
  }
  return value_of(pivots);
}

namespace {

linalg::PivotedWithInfo pivoted(const Values& outputs, bool check_errors, const char* op) {
  if (check_errors)
    prim::check_status(outputs[2], op,
                       "pivot {} is zero, so solving with these factors would divide by zero");
  return {wrap(outputs[0]), wrap(outputs[1]), wrap(outputs[2])};
}

// The product of the reflectors I - tau v v^H, as I - V T V^H with a triangular T.
class Reflections {
 public:
  Reflections(const Value& packed, const Tensor& tau, const char* op)
      : tau_(value_of(autocast_float32(tau))) {
    if (tau_.dtype() != packed.dtype() || tau_.rank() != packed.rank() - 1 ||
        !require_equal(tau_.shape(), prim::batch_shape(packed, {tau_.size(-1)}), op) ||
        !require_at_most(tau_.size(-1), prim::shorter_side(packed), op)) {
      fail(op, "needs a scale for each reflector in ", packed.type(), ", got ", tau_.type());
    }
    v_ = prim::unit_lower(prim::left(packed, tau_.size(-1)));
  }

  /// Q c, or Q^H c.
  Value times(const Value& c, bool of_adjoint) const {
    const Value scales = prim::as_column(of_adjoint ? prim::conj(tau_) : tau_);
    const Value overlaps = scales * prim::matmul(adjoint(v_), v_);
    const int flags = prim::kUnitDiagonal | (of_adjoint ? 0 : prim::kUpper);
    return c - prim::matmul(v_, prim::triangular_solve(
                                    overlaps, scales * prim::matmul(adjoint(v_), c), flags));
  }
  Value first_columns(const Size& count) const {
    return times(prim::identity(v_.size(-2), count, v_), false);
  }

 private:
  Value tau_, v_;
};

}  // namespace

linalg::WithInfo linalg::cholesky_ex(const Tensor& a, bool upper, bool check_errors) {
  const Value given = square_matrices(a, "cholesky");
  const Values outputs =
      bind(prim::kCholesky, {&given, 1}, prim::MatrixAttrs{upper ? prim::kUpper : 0});
  if (check_errors) {
    prim::check_status(outputs[1], "cholesky",
                       "the input is not positive-definite: its leading minor of order {} is not");
  }
  return {wrap(upper ? adjoint(outputs[0]) : outputs[0]), wrap(outputs[1])};
}

Tensor linalg::cholesky(const Tensor& a, bool upper) { return cholesky_ex(a, upper, true).result; }

linalg::PivotedWithInfo linalg::lu_factor_ex(const Tensor& a, bool pivot, bool check_errors) {
  return pivoted(prim::lu(matrices(a, "lu_factor"), pivot), check_errors, "lu_factor");
}

linalg::Pivoted linalg::lu_factor(const Tensor& a, bool pivot) {
  const auto [factors, pivots, info] = lu_factor_ex(a, pivot, true);
  return {factors, pivots};
}

linalg::Lu lu_unpack(const Tensor& lu, const Tensor& pivots, bool unpack_data, bool unpack_pivots) {
  const Value packed = matrices(lu, "lu_unpack");
  const Size rows = packed.size(-2);
  const auto skipped = [&] { return nothing(packed.dtype(), packed.device()); };
  const auto permutation = [&] {
    const Value order = prim::row_order(pivots_of(packed, pivots, "lu_unpack"), rows);
    const Value row_numbers = prim::iota_along(rows, 0, 2, packed.device());
    return wrap(
        prim::convert(prim::eq(row_numbers, prim::matrix_transpose(order)), packed.dtype()));
  };
  return {
      unpack_pivots ? permutation() : skipped(),
      unpack_data ? wrap(prim::unit_lower(packed)) : skipped(),
      unpack_data ? wrap(prim::upper(prim::top(packed, prim::shorter_side(packed)))) : skipped()};
}

linalg::Lu linalg::lu(const Tensor& a, bool pivot) {
  const auto [factors, pivots, info] = lu_factor_ex(a, pivot);
  return lu_unpack(factors, pivots, true, pivot);
}

linalg::PivotedWithInfo linalg::ldl_factor_ex(const Tensor& a, bool hermitian, bool check_errors) {
  const Value value = square_matrices(a, "ldl_factor");
  return pivoted(bind(prim::kLdl, {&value, 1}, prim::MatrixAttrs{hermitian ? prim::kHermitian : 0}),
                 check_errors, "ldl_factor");
}

linalg::Pivoted linalg::ldl_factor(const Tensor& a, bool hermitian) {
  const auto [factors, pivots, info] = ldl_factor_ex(a, hermitian, true);
  return {factors, pivots};
}

std::pair<Tensor, Tensor> geqrf(const Tensor& a) {
  const Value value = matrices(a, "geqrf");
  const Values outputs = bind(prim::kReflectors, {&value, 1});
  return {wrap(outputs[0]), wrap(outputs[1])};
}

linalg::Qr linalg::qr(const Tensor& a, const std::string& mode) {
  if (mode != "reduced" && mode != "complete" && mode != "r")
    fail("qr", "needs the mode 'reduced', 'complete' or 'r', got '", mode, "'");
  const Value value = matrices(a, "qr");
  if (mode == "reduced" || (mode == "complete" && value.size(-2) <= value.size(-1))) {
    const Values factors = prim::qr(value);
    return {wrap(factors[0]), wrap(factors[1])};
  }
  const auto [reflectors, tau] = geqrf(a);
  const Value& packed = value_of(reflectors);
  if (mode == "r")
    return {nothing(value.dtype(), value.device()),
            wrap(prim::upper(prim::top(packed, prim::shorter_side(packed))))};
  return {wrap(Reflections(packed, tau, "qr").first_columns(value.size(-2))),
          wrap(prim::upper(packed))};
}

Tensor linalg::householder_product(const Tensor& a, const Tensor& tau) {
  const char* op = "householder_product";
  const Value packed = matrices(a, op);
  if (!require_at_most(packed.size(-1), packed.size(-2), op))
    fail(op, "needs at least as many rows as columns, got the shape ", a.shape());
  return wrap(Reflections(packed, tau, op).first_columns(packed.size(-1)));
}

Tensor ormqr(const Tensor& a, const Tensor& tau, const Tensor& other, bool left, bool transpose) {
  const Value packed = matrices(a, "ormqr");
  const Value c = matrices(other, "ormqr");
  if (c.dtype() != packed.dtype() ||
      !require_equal(c.size(left ? -2 : -1), packed.size(-2), "ormqr")) {
    fail("ormqr", "the reflectors in ", packed.type(), " cannot multiply ", c.type(), " from the ",
         left ? "left" : "right");
  }
  const Reflections q(packed, tau, "ormqr");
  return wrap(left ? q.times(c, transpose) : adjoint(q.times(adjoint(c), !transpose)));
}

}  // namespace taper

// Eigenvalues, singular values, and what follows from them.
#include "primitives/linalg/spectral.h"

#include <cmath>

#include "ops/linalg/common.h"
#include "primitives/linalg/factorise.h"
#include "primitives/linalg/solve.h"
#include "taper/tensor/modes.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;
using prim::adjoint;
using prim::decompose;
using prim::Vectors;

namespace {

// A derivative of the values needs the vectors, so it pays to compute both at once.
Vectors vectors_for_values(const Tensor& a) {
  return a.requires_grad() && is_grad_enabled() ? Vectors::kReduced : Vectors::kNone;
}

Values decompose_hermitian(const Tensor& a, const std::string& uplo, Vectors vectors) {
  const bool upper = uplo == "U" || uplo == "u";
  if (!upper && uplo != "L" && uplo != "l")
    fail("eigh", "needs UPLO to be 'L' or 'U', got '", uplo, "'");
  const Value value = square_matrices(a, "eigh");
  return decompose(prim::kEigh, upper ? adjoint(value) : value, vectors);
}

// Which values count, for each matrix: those above both `absolute` and `relative` times the
// largest.
struct Cutoff {
  Value absolute, relative;

  static Cutoff of(const Value& a, const std::optional<Operand>& atol,
                   const std::optional<Operand>& rtol, const char* op) {
    const DType dtype = to_real(a.dtype());
    const auto converted = [&](const Operand& tolerance) {
      if (is_complex(tolerance.dtype())) fail(op, "needs real tolerances, got ", tolerance.dtype());
      return as_tensor(tolerance, dtype, a.device()).detach();
    };
    const Tensor absolute = converted(atol.value_or(0));
    if (rtol) return {value_of(absolute), value_of(converted(*rtol))};
    const Tensor rounding = converted(Size::max(a.size(-2), a.size(-1))) * prim::epsilon(dtype);
    return {value_of(absolute), value_of(atol ? where(absolute > 0, 0, rounding) : rounding)};
  }
  Value keeps(const Value& values) const {
    const Value sizes = prim::magnitude(values);
    const Value largest =
        prim::reduce(sizes.size(-1).is(0) ? prim::kSum : prim::kMax, sizes, {sizes.rank() - 1});
    return prim::lt(prim::as_column(prim::apply(Op::kMaximum, absolute, relative * largest)),
                    sizes);
  }
};

Tensor count(const Value& kept) {
  return wrap(prim::sum(prim::convert(kept, int64), {kept.rank() - 1}));
}

// The tangent of the pseudoinverse p, while the rank stays. No product is larger than `a` is.
Value pseudoinverse_slope(const Value& a, const Value& p, const Value& t) {
  using prim::matmul;
  if (a.size(-2) < a.size(-1))
    return adjoint(pseudoinverse_slope(adjoint(a), adjoint(p), adjoint(t)));
  const Value turned = adjoint(t);
  const Value moved = matmul(p, t);
  const Value beyond_range = matmul(matmul(p, adjoint(p)), turned - matmul(matmul(turned, a), p));
  const Value into_kernel = matmul(adjoint(moved), p);
  return beyond_range + into_kernel - matmul(matmul(p, a), into_kernel) - matmul(moved, p);
}

// Also gives which values were kept, and the values, which have no derivative here.
Values pseudoinverse(const Value& a, const Cutoff& cutoff, bool hermitian) {
  const auto body = [hermitian](Inputs in) -> Values {
    const Values f = decompose(hermitian ? prim::kEigh : prim::kSvd, in[0], Vectors::kReduced);
    const Value kept = Cutoff{in[1], in[2]}.keeps(f[0]);
    const Value inverses = prim::convert(prim::as_row(prim::masked(kept, 1 / f[0])), in[0].dtype());
    return {prim::matmul((hermitian ? f[1] : adjoint(f[2])) * inverses, adjoint(f[1])), kept, f[0]};
  };
  const auto jvp = [](const Site& site, Inputs t) -> Values {
    return {pseudoinverse_slope(site.input(0), site.output(), t[0])};
  };
  return call({.name = "pinv",
               .body = body,
               .jvp = jvp,
               .reads_inputs = 1,
               .reads_outputs = 1,
               .constant_outputs = 0b110},
              Values{a, cutoff.absolute, cutoff.relative});
}

Value solve_full_rank(const Value& a, const Value& b) {
  const bool wide = a.size(-2) < a.size(-1);
  const Values f = prim::qr(wide ? adjoint(a) : a);
  const Value zero_pivots = prim::convert(prim::eq(prim::diagonal(f[1]), 0), int32);
  prim::check_status(zero_pivots, "lstsq", "the driver 'gels' needs a matrix of full rank");
  if (wide) return prim::matmul(f[0], prim::triangular_solve(adjoint(f[1]), b, 0));
  return prim::triangular_solve(f[1], prim::matmul(adjoint(f[0]), b), prim::kUpper);
}

}  // namespace

linalg::Eigenpairs linalg::eigh(const Tensor& a, const std::string& uplo) {
  const Values f = decompose_hermitian(a, uplo, Vectors::kReduced);
  return {wrap(f[0]), wrap(f[1])};
}

Tensor linalg::eigvalsh(const Tensor& a, const std::string& uplo) {
  return wrap(decompose_hermitian(a, uplo, vectors_for_values(a))[0]);
}

linalg::Eigenpairs linalg::eig(const Tensor& a) {
  const Values f = decompose(prim::kEig, square_matrices(a, "eig"), Vectors::kReduced);
  return {wrap(f[0]), wrap(f[1])};
}

Tensor linalg::eigvals(const Tensor& a) { return eig(a).eigenvalues; }

linalg::Svd linalg::svd(const Tensor& a, bool full_matrices) {
  const Values f =
      decompose(prim::kSvd, matrices(a, "svd"), full_matrices ? Vectors::kFull : Vectors::kReduced);
  return {wrap(f[1]), wrap(f[0]), wrap(f[2])};
}

Tensor linalg::svdvals(const Tensor& a) {
  return wrap(decompose(prim::kSvd, matrices(a, "svdvals"), vectors_for_values(a))[0]);
}

Tensor linalg::matrix_rank(const Tensor& a, const std::optional<Operand>& atol,
                           const std::optional<Operand>& rtol, bool hermitian) {
  const Value value = prim::stop_gradient(matrices(a, "matrix_rank"));
  const Values f = decompose(hermitian ? prim::kEigh : prim::kSvd, value, Vectors::kNone);
  return count(Cutoff::of(value, atol, rtol, "matrix_rank").keeps(f[0]));
}

Tensor linalg::pinv(const Tensor& a, const std::optional<Operand>& atol,
                    const std::optional<Operand>& rtol, bool hermitian) {
  const Value value = matrices(a, "pinv");
  if (value.numel().is(0)) return wrap(prim::copy(adjoint(value)));
  return wrap(pseudoinverse(value, Cutoff::of(value, atol, rtol, "pinv"), hermitian)[0]);
}

linalg::LeastSquares linalg::lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond,
                                   const std::optional<std::string>& driver) {
  const std::string method = driver.value_or("gelsy");
  const bool gives_values = method == "gelsd" || method == "gelss";
  if (!gives_values && method != "gels" && method != "gelsy") {
    fail("lstsq", "needs the driver 'gels', 'gelsy', 'gelsd' or 'gelss', got '", method, "'");
  }
  const Value matrix = matrices(a, "lstsq");
  const bool is_vector = is_vector_for(matrix, b);
  const Value target = matrices(is_vector ? b.unsqueeze(-1) : b, "lstsq");
  if (target.dtype() != matrix.dtype() ||
      !require_equal(target.size(-2), matrix.size(-2), "lstsq")) {
    fail("lstsq", "needs operands of one dtype with equally many rows, got ", matrix.type(),
         " and ", target.type());
  }
  const auto misfit = [&](const Value& x) { return target - prim::matmul(matrix, x); };
  LeastSquares result{
      {}, {}, nothing(int64, a.device()), nothing(to_real(matrix.dtype()), a.device())};
  Value x;
  if (method == "gels") {
    x = solve_full_rank(matrix, target);
  } else {
    std::optional<Operand> relative;
    if (rcond) relative = *rcond < 0 ? prim::epsilon(matrix.dtype()) : *rcond;
    const Values f = pseudoinverse(matrix, Cutoff::of(matrix, {}, relative, "lstsq"), false);
    x = prim::matmul(f[0], target);
    // A product with an explicit inverse is not backward stable. One step of refinement is.
    x = x + prim::matmul(f[0], misfit(x));
    result.rank = count(f[1]);
    if (gives_values) result.singular_values = wrap(f[2]);
  }
  if (method != "gelsy" && matrix.size(-2) > matrix.size(-1)) {
    const Value errors = misfit(x);
    result.residuals = wrap(prim::real(errors * prim::conj(errors))).sum(-2);
  } else {
    result.residuals = wrap(prim::copy(prim::real(prim::reshape(prim::left(x, 0), {0}))));
  }
  result.solution = wrap(is_vector ? prim::squeeze(x, x.rank() - 1) : x);
  return result;
}

Tensor linalg::cond(const Tensor& a, const NormOrder& p) {
  const Tensor x = wrap_apart(matrices(a, "cond"), a);
  if (!p.name && std::abs(p.p) == 2) {
    const Tensor values = svdvals(x);
    if (values.size(-1).is(0)) return values.sum(-1);
    return values.select(-1, p.p > 0 ? 0 : -1) / values.select(-1, p.p > 0 ? -1 : 0);
  }
  const auto [inverse, info] = inv_ex(x);
  const Tensor singular = info != 0;
  const Tensor finite = where(singular.unsqueeze(-1).unsqueeze(-1), 1, inverse);
  return where(singular, HUGE_VAL, matrix_norm(x, p) * matrix_norm(finite, p));
}

}  // namespace taper

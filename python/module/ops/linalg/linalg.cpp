#include "taper/ops/linalg/linalg.h"

#include "binding/bind.h"
#include "taper/ops/factories.h"
#include "taper/ops/math/pointwise.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Tolerance = const std::optional<Operand>&;
using Driver = const std::optional<std::string>&;

void refuse_driver(Driver driver) {
  if (driver) detail::fail("svd", "has no drivers to choose from, got '", *driver, "'");
}

void define_factorisations() {
  def("linalg.cholesky", "input|A, *, upper=False", linalg::cholesky);
  def("linalg.cholesky_ex", "input|A, *, upper=False, check_errors=False -> L, info",
      linalg::cholesky_ex);
  def("linalg.lu_factor", "A|input, *, pivot=True -> LU, pivots", linalg::lu_factor);
  def("linalg.lu_factor_ex", "A|input, *, pivot=True, check_errors=False -> LU, pivots, info",
      linalg::lu_factor_ex);
  def("linalg.lu", "A|input, *, pivot=True -> P, L, U", linalg::lu);
  def("lu_unpack", "LU_data, LU_pivots, unpack_data=True, unpack_pivots=True -> P, L, U",
      taper::lu_unpack);
  def("linalg.ldl_factor", "input|A, *, hermitian=False -> LD, pivots", linalg::ldl_factor);
  def("linalg.ldl_factor_ex", "input|A, *, hermitian=False, check_errors=False -> LD, pivots, info",
      linalg::ldl_factor_ex);
  def("linalg.qr", "A|input, mode='reduced' -> Q, R", linalg::qr);
  def("geqrf", "input -> a, tau", taper::geqrf);
  def("linalg.householder_product orgqr", "input|A, tau|input2", linalg::householder_product);
  def("ormqr", "input, tau|input2, other|input3, left=True, transpose=False", taper::ormqr);
}

void define_spectral() {
  def("linalg.eigh", "input|A, UPLO='L' -> eigenvalues, eigenvectors", linalg::eigh);
  def("linalg.eigvalsh", "input|A, UPLO='L'", linalg::eigvalsh);
  def("linalg.eig", "input|A -> eigenvalues, eigenvectors", linalg::eig);
  def("linalg.eigvals", "input|A", linalg::eigvals);
  def("linalg.svd", "A|input, full_matrices=True, *, driver=None -> U, S, Vh",
      [](X a, bool full, Driver driver) {
        refuse_driver(driver);
        return linalg::svd(a, full);
      });
  def("linalg.svdvals", "A|input, *, driver=None", [](X a, Driver driver) {
    refuse_driver(driver);
    return linalg::svdvals(a);
  });
  def("svd_lowrank", "A, q?=6, niter?=2, M=None",
      [](X a, std::optional<int64_t> q, std::optional<int64_t> niter, X m) {
        return svd_lowrank(a, q.value_or(6), niter.value_or(2), m);
      });
  def("pca_lowrank", "A, q=None, center=True, niter=2", taper::pca_lowrank);
  const char* tolerances = "input|A, *, atol=None, rtol=None, hermitian=False";
  def("linalg.matrix_rank", tolerances, linalg::matrix_rank);
  def("linalg.matrix_rank", "input|A, tol, hermitian=False",
      [](X a, const Operand& tol, bool hermitian) {
        return linalg::matrix_rank(a, tol, 0, hermitian);
      });
  def("linalg.pinv", tolerances, linalg::pinv);
  def("linalg.pinv", "input|A, rcond, hermitian=False",
      [](X a, Tolerance rcond, bool hermitian) { return linalg::pinv(a, {}, rcond, hermitian); });
  /// The older form of `linalg.pinv`.
  def("pinverse", "input, rcond=1e-15",
      [](X a, double rcond) { return linalg::pinv(a, {}, rcond); });
  def("linalg.lstsq",
      "input|A, b|B, rcond=None, *, driver=None -> solution, residuals, rank, singular_values",
      linalg::lstsq);
  def("linalg.cond", "input|A, p=None",
      [](X a, std::optional<double> p) { return linalg::cond(a, p.value_or(2)); });
  def("linalg.cond", "input|A, p", [](X a, const std::string& p) { return linalg::cond(a, p); });
}

void define_solvers() {
  def("linalg.solve", "A, B, *, left=True", linalg::solve);
  def("linalg.solve_ex", "A, B, *, left=True, check_errors=False -> result, info",
      linalg::solve_ex);
  def("linalg.solve_triangular", "input|A, B, *, upper, left=True, unitriangular=False",
      linalg::solve_triangular);
  def("linalg.lu_solve", "LU, pivots, B, *, left=True, adjoint=False", linalg::lu_solve);
  def("linalg.ldl_solve", "LD, pivots, B, *, hermitian=False", linalg::ldl_solve);
  def("cholesky_solve", "input|B, input2|L, upper=False", taper::cholesky_solve);
  def("cholesky_inverse", "input|L, upper=False", taper::cholesky_inverse);
  def("linalg.inv inverse", "input|A", linalg::inv);
  def("linalg.inv_ex", "A|input, *, check_errors=False -> inverse, info", linalg::inv_ex);
  def("linalg.tensorinv", "input|A, ind=2", linalg::tensorinv);
  def("linalg.tensorsolve", "input|A, other|B, dims=None", linalg::tensorsolve);
}

void define_functions() {
  def("linalg.det det", "input|A", linalg::det);
  def("linalg.slogdet slogdet", "input|A -> sign, logabsdet", linalg::slogdet);
  def("logdet", "input", taper::logdet);
  def("linalg.matrix_exp matrix_exp", "input|A", linalg::matrix_exp);
  def("linalg.matrix_power matrix_power", "input|A, n", linalg::matrix_power);
  def("linalg.multi_dot", "tensors", linalg::multi_dot);
  /// The older form of `linalg.multi_dot`.
  def("chain_matmul", "*matrices", [](const Tensors& matrices) {
    return matrices.size() == 1 ? matrices[0].clone() : linalg::multi_dot(matrices);
  });
  def("linalg.vander", "x, *, N=None", linalg::vander);
  def("vander", "x, N=None, increasing=False", taper::vander);
}

// The spellings from before `linalg`, whose arguments differ.
void define_older_forms() {
  def("cholesky", "input, upper=False", linalg::cholesky);
  /// The older form of `linalg.qr`.
  def("qr", "input, some=True -> Q, R",
      [](X a, bool some) { return linalg::qr(a, some ? "reduced" : "complete"); });
  /// The older form of `linalg.lu_factor`.
  def("lu", "input|A, pivot=True, get_infos=False", [](X a, bool pivot, bool get_infos) {
    const auto [factors, pivots, info] = linalg::lu_factor_ex(a, pivot, !get_infos);
    return get_infos ? Tensors{factors, pivots, info} : Tensors{factors, pivots};
  });
  /// The older form of `linalg.lu_solve`.
  def("lu_solve", "input|b, LU_data, LU_pivots",
      [](X b, X lu, X pivots) { return linalg::lu_solve(lu, pivots, b); });
  /// The older form of `linalg.svd`, which gives V rather than its adjoint.
  def("svd", "input, some=True, compute_uv=True -> U, S, V",
      [](X a, bool some, bool compute_uv) -> Tensors {
        if (compute_uv) {
          const auto [u, s, vh] = linalg::svd(a, !some);
          return {u, s, conj(vh.mT())};
        }
        const Tensor values = linalg::svdvals(a);
        const auto square_zeros = [&](int64_t dim) {
          Shape shape = a.shape();
          shape[a.dim() - 1] = shape[a.dim() - 2] = a.size(dim);
          return zeros(shape, a.options());
        };
        return {square_zeros(-2), values, square_zeros(-1)};
      });
  /// The older form of `linalg.solve_triangular`.
  def("triangular_solve",
      "input|b, A, upper=True, transpose=False, unitriangular=False -> solution, "
      "cloned_coefficient",
      [](X b, X a, bool upper, bool transpose, bool unit) -> Tensors {
        const Tensor x =
            linalg::solve_triangular(transpose ? a.mT() : a, b, upper != transpose, true, unit);
        Shape shape = x.shape();
        shape.back() = a.size(-1);
        return {x, a.expand(shape).clone()};
      });
}

const Bindings bindings([] {
  define_factorisations();
  define_spectral();
  define_solvers();
  define_functions();
  define_older_forms();
});

}  // namespace
}  // namespace taper::python

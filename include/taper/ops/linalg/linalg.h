// Linear algebra on the last two dimensions, for float32, float64 and complex tensors. Leading
// dimensions are a batch. A factorisation that fails throws LinAlgError; its _ex form returns a
// status instead, which is zero on success. The norms are in taper/ops/linalg/norms.h.
#pragma once

#include "taper/ops/linalg/norms.h"

namespace taper {
namespace linalg {

/// A result, and an int32 status for each matrix.
struct WithInfo {
  Tensor result, info;
};
/// Packed triangular factors, and int32 row swaps counted from 1.
struct Pivoted {
  Tensor factors, pivots;
};
/// As Pivoted, with a status.
struct PivotedWithInfo {
  Tensor factors, pivots, info;
};
/// A = P L U.
struct Lu {
  Tensor P, L, U;
};
/// A = Q R.
struct Qr {
  Tensor Q, R;
};
/// Eigenvalues, and eigenvectors as columns.
struct Eigenpairs {
  Tensor eigenvalues, eigenvectors;
};
/// A = U diag(S) Vh.
struct Svd {
  Tensor U, S, Vh;
};
/// det A = sign * exp(logabsdet).
struct Slogdet {
  Tensor sign, logabsdet;
};
/// What lstsq finds. Whatever its driver does not compute is empty.
struct LeastSquares {
  Tensor solution, residuals, rank, singular_values;
};

/// The L with A = L L^H, or with `upper` its adjoint. It reads that triangle of A.
Tensor cholesky(const Tensor& a, bool upper = false);
/// As cholesky. The status is the order of the first minor that is not positive definite.
WithInfo cholesky_ex(const Tensor& a, bool upper = false, bool check_errors = false);
/// L and U in one matrix.
Pivoted lu_factor(const Tensor& a, bool pivot = true);
/// As lu_factor. The status is the position of the first zero pivot.
PivotedWithInfo lu_factor_ex(const Tensor& a, bool pivot = true, bool check_errors = false);
/// The three factors apart. Without `pivot`, P is empty.
Lu lu(const Tensor& a, bool pivot = true);
/// L D L^T, or L D L^H, of the lower triangle, packed as LAPACK does. It has no derivative.
Pivoted ldl_factor(const Tensor& a, bool hermitian = false);
/// As ldl_factor. The status is the position of the first zero pivot.
PivotedWithInfo ldl_factor_ex(const Tensor& a, bool hermitian = false, bool check_errors = false);
/// The mode is "reduced", "complete", or "r" for an empty Q.
Qr qr(const Tensor& a, const std::string& mode = "reduced");
/// The first columns of the product of the reflectors that geqrf gives.
Tensor householder_product(const Tensor& a, const Tensor& tau);

/// Of a Hermitian matrix given by its "L"ower or "U"pper triangle. The values rise.
Eigenpairs eigh(const Tensor& a, const std::string& uplo = "L");
/// The values of eigh.
Tensor eigvalsh(const Tensor& a, const std::string& uplo = "L");
/// Of any square matrix, as complex tensors, in no particular order.
Eigenpairs eig(const Tensor& a);
/// The values of eig.
Tensor eigvals(const Tensor& a);
/// The singular value decomposition. The values fall.
Svd svd(const Tensor& a, bool full_matrices = true);
/// The values of svd.
Tensor svdvals(const Tensor& a);
/// How many singular values exceed max(atol, rtol * the largest).
Tensor matrix_rank(const Tensor& a, const std::optional<Operand>& atol = {},
                   const std::optional<Operand>& rtol = {}, bool hermitian = false);
/// The pseudoinverse, from the singular values that matrix_rank counts.
Tensor pinv(const Tensor& a, const std::optional<Operand>& atol = {},
            const std::optional<Operand>& rtol = {}, bool hermitian = false);
/// The shortest X that minimises |A X - B|. "gels" assumes full rank; "gelsy", "gelsd" and "gelss"
/// do not.
LeastSquares lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond = {},
                   const std::optional<std::string>& driver = {});
/// The condition number in a matrix norm.
Tensor cond(const Tensor& a, const NormOrder& p = 2);

/// The X with A X = B, or without `left` X A = B. B may be a vector for each matrix.
Tensor solve(const Tensor& a, const Tensor& b, bool left = true);
/// As solve. The status is the position of the first zero pivot.
WithInfo solve_ex(const Tensor& a, const Tensor& b, bool left = true, bool check_errors = false);
/// As solve, reading one triangle of A.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left = true,
                        bool unitriangular = false);
/// As solve, from the result of lu_factor. With `adjoint`, A^H takes the place of A.
Tensor lu_solve(const Tensor& lu, const Tensor& pivots, const Tensor& b, bool left = true,
                bool adjoint = false);
/// As solve, from the result of ldl_factor. It has a derivative in B.
Tensor ldl_solve(const Tensor& ld, const Tensor& pivots, const Tensor& b, bool hermitian = false);
/// The inverse.
Tensor inv(const Tensor& a);
/// As inv. The status is the position of the first zero pivot.
WithInfo inv_ex(const Tensor& a, bool check_errors = false);
/// The inverse of the matrix whose rows are the first `ind` dimensions.
Tensor tensorinv(const Tensor& a, int64_t ind = 2);
/// The X with tensordot(A, X, X.dim()) = B, after `dims` of A have moved to the end.
Tensor tensorsolve(const Tensor& a, const Tensor& b, const Dims& dims = {});

/// The determinant. Its derivatives of every order are right at singular matrices too.
Tensor det(const Tensor& a);
/// The determinant, in a form that does not overflow.
Slogdet slogdet(const Tensor& a);
/// The matrix exponential.
Tensor matrix_exp(const Tensor& a);
/// A^n, by repeated squaring. A negative n is a power of the inverse.
Tensor matrix_power(const Tensor& a, int64_t n);
/// The product of several matrices, in the cheapest order. The first and last may be vectors.
Tensor multi_dot(const Tensors& tensors);
/// The powers 0 to n - 1 of each element, along a new last dimension.
Tensor vander(const Tensor& x, const std::optional<Size>& n = {});

}  // namespace linalg

/// A is about U diag(S) V^H.
struct LowRank {
  Tensor U, S, V;
};

/// About the `q` leading singular triples of A - M, from a random subspace that `niter` passes
/// refine (Halko, Martinsson and Tropp).
LowRank svd_lowrank(const Tensor& a, int64_t q = 6, int64_t niter = 2, const Tensor& m = {});
/// svd_lowrank of rows that are first centred. The columns of V are the principal directions.
LowRank pca_lowrank(const Tensor& a, std::optional<int64_t> q = {}, bool center = true,
                    int64_t niter = 2);
/// A matrix with the powers n - 1 to 0 of each element of a vector in a row, or with `increasing` 0
/// to n - 1.
Tensor vander(const Tensor& x, const std::optional<Size>& n = {}, bool increasing = false);
/// The X with A X = B, given the Cholesky factor of A.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper = false);
/// The inverse of A, given its Cholesky factor.
Tensor cholesky_inverse(const Tensor& factor, bool upper = false);
/// The logarithm of the determinant. It is NaN if a real determinant is negative.
Tensor logdet(const Tensor& a);
/// P, L and U from the result of linalg::lu_factor. Those not asked for are empty.
linalg::Lu lu_unpack(const Tensor& lu, const Tensor& pivots, bool unpack_data = true,
                     bool unpack_pivots = true);
/// R with the Householder vectors of Q below its diagonal, and their scales tau.
std::pair<Tensor, Tensor> geqrf(const Tensor& a);
/// The product with the Q that geqrf's result stands for, or with Q^H.
Tensor ormqr(const Tensor& a, const Tensor& tau, const Tensor& other, bool left = true,
             bool transpose = false);

}  // namespace taper

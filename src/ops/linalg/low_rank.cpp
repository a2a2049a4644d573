// Truncated singular value decompositions, by random projection.
#include "ops/linalg/common.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/random.h"
#include "taper/ops/shape/shaping.h"
#include "taper/tensor/modes.h"

namespace taper {

using namespace detail;

LowRank svd_lowrank(const Tensor& a, int64_t q, int64_t niter, const Tensor& m) {
  const char* op = "svd_lowrank";
  // A few passes are usual, and this many already cost more than a full decomposition.
  constexpr int64_t kMaxPasses = 1000;
  if (q < 0 || niter < 0 || niter > kMaxPasses) {
    fail<ValueError>(op, "needs q >= 0 and niter in [0, ", kMaxPasses, "], got ", q, " and ",
                     niter);
  }
  const Tensor whole = wrap(matrices(m.defined() ? a - m : a, op));
  const Autocast off(whole.device(), bfloat16, false);
  // The random factor has a row for each column, so the matrix is made tall.
  const bool is_wide = whole.size(-2) < whole.size(-1);
  const Tensor tall = is_wide ? adjoint(whole) : whole;
  const Size columns = tall.size(-1);
  const auto basis_of = [](const Tensor& x, const Tensor& y) { return linalg::qr(matmul(x, y)).Q; };
  Tensor basis = basis_of(tall, randn({columns, Size::min(q, columns)}, tall.options()));
  for (int64_t pass = 0; pass < niter; ++pass)
    basis = basis_of(tall, basis_of(adjoint(tall), basis));
  const auto [u, s, vh] = linalg::svd(matmul(adjoint(basis), tall), false);
  const Tensor left = matmul(basis, u), right = adjoint(vh);
  return is_wide ? LowRank{right, s, left} : LowRank{left, s, right};
}

LowRank pca_lowrank(const Tensor& a, std::optional<int64_t> q, bool center, int64_t niter) {
  const char* op = "pca_lowrank";
  const Tensor rows = wrap(matrices(a, op));
  if (q && *q > Size::min(rows.size(-2), rows.size(-1)))
    fail<ValueError>(op, "cannot find q=", *q, " components of the shape ", rows.shape());
  return svd_lowrank(rows, q.value_or(6), niter, center ? rows.mean(-2, true) : Tensor());
}

}  // namespace taper

// Determinants, powers and products of matrices.
#include "primitives/linalg/functions.h"

#include <cmath>

#include "ops/linalg/common.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/reduce/scans.h"
#include "taper/ops/shape/rearranging.h"

namespace taper {

using namespace detail;

namespace {

// The cheapest way to bracket a product of matrices, by dynamic programming over its spans.
class MatrixChain {
 public:
  explicit MatrixChain(const Tensors& factors)
      : factors_(factors), plans_(factors.size() * factors.size()) {
    const auto side = [&](std::size_t i, int64_t dim) {
      return static_cast<double>(factors[i].size(dim).estimate());
    };
    for (std::size_t last = 1; last < factors.size(); ++last) {
      for (std::size_t first = last; first-- > 0;) {
        Split& best = plan(first, last) = {HUGE_VAL, first};
        for (std::size_t cut = first; cut < last; ++cut) {
          const double cost = plan(first, cut).cost + plan(cut + 1, last).cost +
                              side(first, 0) * side(cut, 1) * side(last, 1);
          if (cost < best.cost) best = {cost, cut};
        }
      }
    }
  }

  Tensor product(std::size_t first, std::size_t last) {
    if (first == last) return factors_[first];
    const std::size_t cut = plan(first, last).cut;
    return matmul(product(first, cut), product(cut + 1, last));
  }

 private:
  struct Split {
    double cost = 0;
    std::size_t cut = 0;
  };
  Split& plan(std::size_t first, std::size_t last) {
    return plans_[first * factors_.size() + last];
  }

  const Tensors& factors_;
  std::vector<Split> plans_;
};

}  // namespace

Tensor linalg::det(const Tensor& a) {
  return wrap(bind_one(prim::kDet, {square_matrices(a, "det")}));
}

linalg::Slogdet linalg::slogdet(const Tensor& a) {
  const Value value = square_matrices(a, "slogdet");
  const Values outputs = bind(prim::kSlogdet, {&value, 1});
  return {wrap(outputs[0]), wrap(outputs[1])};
}

Tensor logdet(const Tensor& a) {
  const auto [sign, logabsdet] = linalg::slogdet(a);
  return is_complex(sign.dtype()) ? log(sign) + logabsdet : where(sign < 0, NAN, logabsdet);
}

Tensor linalg::matrix_exp(const Tensor& a) {
  return wrap(bind_one(prim::kMatrixExp,
                       {square_matrices(a.to(compute_dtype(a.dtype())), "matrix_exp")}))
      .to(a.dtype())
      .contiguous();
}

Tensor linalg::matrix_power(const Tensor& a, int64_t n) {
  if (a.dim() < 2 || !require_equal(a.size(-2), a.size(-1), "matrix_power")) {
    fail("matrix_power", "needs square matrices, got the shape ", a.shape());
  }
  // Selecting keeps the result attached to `a`, with a zero gradient.
  if (n == 0)
    return where(full({}, true, {bool_, a.device()}), eye(a.size(-1), {}, a.options()), a)
        .contiguous();
  if (n == 1) return a.clone();
  Tensor power = n < 0 ? inv(a) : a;
  Tensor result;
  for (uint64_t bits = n < 0 ? -static_cast<uint64_t>(n) : n;; power = matmul(power, power)) {
    if (bits & 1) result = result.defined() ? matmul(result, power) : power;
    if ((bits >>= 1) == 0) return result;
  }
}

Tensor linalg::multi_dot(const Tensors& tensors) {
  if (tensors.size() < 2) fail("multi_dot", "needs at least two tensors, got ", tensors.size());
  Tensors factors = tensors;
  Shape shape;
  if (tensors.front().dim() == 1) factors.front() = tensors.front().unsqueeze(0);
  if (tensors.back().dim() == 1) factors.back() = tensors.back().unsqueeze(1);
  for (const Tensor& factor : factors) {
    if (factor.dim() != 2)
      fail("multi_dot", "needs matrices, or vectors at the ends, got the shape ", factor.shape());
  }
  if (tensors.front().dim() == 2) shape.push_back(factors.front().size(0));
  if (tensors.back().dim() == 2) shape.push_back(factors.back().size(1));
  return wrap(prim::reshape(value_of(MatrixChain(factors).product(0, factors.size() - 1)), shape));
}

Tensor linalg::vander(const Tensor& x, const std::optional<Size>& n) {
  const Tensor column = (x.dim() == 0 ? x.unsqueeze(0) : x).unsqueeze(-1);
  Shape shape = column.shape();
  shape.back() = n.value_or(column.size(-2));
  if (shape.back() < 0) fail("vander", "needs N >= 0, got ", shape.back());
  const Tensor first = wrap(prim::iota(shape.back(), x.device())) == 0;
  return cumprod(where(first, true, column.expand(shape)), -1);
}

Tensor vander(const Tensor& x, const std::optional<Size>& n, bool increasing) {
  if (x.dim() != 1) fail("vander", "needs a vector, got the shape ", x.shape());
  const Tensor powers = linalg::vander(x, n);
  return increasing ? powers : flip(powers, -1);
}

}  // namespace taper

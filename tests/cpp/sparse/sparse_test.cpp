// The C++ forms of sparse tensors, sparse derivatives and Taylor mode.
#include <gtest/gtest.h>

#include "taper/compiler/compile.h"
#include "taper/func/taylor.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/math/predicates.h"
#include "taper/optim/optimizer.h"
#include "taper/sparse/derivatives.h"
#include "taper/sparse/embedding.h"
#include "taper/sparse/operators.h"

namespace taper {
namespace {

Tensor chain(const Tensor& x) { return x.slice(0, 1).sin() * x.slice(0, 0, -1); }
Tensor energy(const Tensor& x) { return chain(x).square().sum(); }
Tensor point() { return arange(5, {float64}) / 3; }

TEST(SparseTensor, GoesThroughACompiledFunction) {
  const auto twice = compile([](const SparseTensor& a) { return a * 2; }, {.fullgraph = true});
  for (const double scale : {1.0, 3.0}) {
    const Tensor dense = eye(3) * scale;
    EXPECT_TRUE(equal(twice(to_sparse(dense, SparseLayout::kCsr)).to_dense(), dense * 2));
  }
  EXPECT_EQ(twice.trace_count(), 1);
}

TEST(SparseTensor, HasDerivativesWithItsEntries) {
  const SparseTensor a = to_sparse(eye(3).flip(0), SparseLayout::kCsr);
  const auto total = [](const SparseTensor& x) { return sparse::matmul(x, arange(3.0)).sum(); };
  EXPECT_TRUE(equal(grad(total)(a).to_dense(), eye(3).flip(0) * arange(3.0)));
  const auto [value, tangent] = jvp([](const SparseTensor& x) { return x * 2; }, a, a * 3);
  EXPECT_TRUE(equal(tangent.to_dense(), a.to_dense() * 6));
  EXPECT_THROW(jvp(total, a, to_sparse(eye(3), SparseLayout::kCsr)), ValueError);
}

TEST(SparseGradient, StaysSparseUntilItIsReadAsATensor) {
  const Tensor table = ones({4, 2}, {.requires_grad = true});
  optim::Optimizer optimizer({table}, optim::SparseAdamOptions{.lr = 0.5});
  sparse::embedding(tensor({2, 2}), table).sum().backward();
  optimizer.step();
  EXPECT_TRUE(allclose(table.select(1, 0), tensor({1.0, 1.0, 0.5, 1.0})));
  ASSERT_TRUE(sparse::grad(table));
  EXPECT_EQ(table.grad().select(1, 0).to_vector<float>(), (std::vector<float>{0, 0, 2, 0}));
  EXPECT_FALSE(sparse::grad(table));
}

TEST(SparseDerivatives, EqualTheDenseOnes) {
  const SparseTensor pattern = sparsity(chain, point());
  EXPECT_EQ(pattern.nnz(), 8);
  const Tensor want = jacrev(chain)(point());
  EXPECT_TRUE(allclose(sparse_jacobian(chain, {}, pattern)(point()).to_dense(), want));
  EXPECT_TRUE(allclose(vmap(sparse_jacobian(chain))(point().expand({2, 5})).to_dense()[1], want));
  EXPECT_TRUE(
      allclose(compile(sparse_hessian(energy))(point()).to_dense(), hessian(energy)(point())));
}

TEST(SparseDerivatives, FollowACapturedIndexWhenCompiled) {
  Tensor index = tensor({0, 1});
  const auto f = [&](const Tensor& x) { return x.index_select(0, index).exp(); };
  const auto jacobian = compile(sparse_jacobian(f), {.fullgraph = true});
  EXPECT_TRUE(equal(jacobian(point()).col_indices(), index));
  index = tensor({4, 2});
  EXPECT_TRUE(equal(jacobian(point()).col_indices(), index));
}

TEST(Taylor, GivesTheHessianAlongALineAndItsTrace) {
  const Tensor x = point(), v = x.cos(), matrix = hessian(energy)(x);
  const auto [value, derivatives] = jet(energy, x, {v, zeros_like(v)});
  EXPECT_TRUE(allclose(derivatives[1], v.dot(matrix.mv(v))));
  EXPECT_TRUE(allclose(laplacian(energy)(x), matrix.diagonal().sum()));
}

}  // namespace
}  // namespace taper

#include <gtest/gtest.h>

#include <functional>

#include "taper/compiler/compile.h"
#include "taper/func/transforms.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/scattering.h"
#include "taper/ops/math/pointwise.h"
#include "taper/ops/nn/embedding.h"
#include "taper/ops/nn/linear.h"
#include "taper/ops/nn/losses.h"
#include "taper/tensor/index.h"

namespace taper {
namespace {

using X = const Tensor&;

Tensor beyond(X x) { return x.select(1, 0).to(int64) * 9; }

std::string refuser(const std::function<Tensor()>& mistake) {
  try {
    mistake();
  } catch (const Error& error) {
    return error.op();
  }
  return "nothing";
}

TEST(Errors, NameTheOperatorThatWasCalled) {
  const std::pair<const char*, std::function<Tensor(X)>> mistakes[] = {
      {"add", [](X x) { return x + ones({4}); }},
      {"gt", [](X x) { return x > ones({4}); }},
      {"remainder", [](X x) { return x % ones({4}); }},
      {"floor_divide", [](X x) { return floor_divide(1, x.to(int64) - 1); }},
      {"matmul", [](X x) { return x.matmul(x); }},
      {"view", [](X x) { return x.view({4}); }},
      {"index", [](X x) { return x[beyond(x)]; }},
      {"index_put_", [](X x) { return x.clone().index_put_({beyond(x)}, 1); }},
      {"index_select", [](X x) { return index_select(x, 0, beyond(x)); }},
      {"index_add", [](X x) { return index_add(x, 0, beyond(x), x); }},
      {"masked_fill", [](X x) { return masked_fill(x, ones({5}) > 0, 0); }},
      {"linear", [](X x) { return linear(x.to(float64), x); }},
      {"embedding", [](X x) { return embedding(beyond(x), x); }},
      {"cross_entropy", [](X x) { return cross_entropy(x, beyond(x)); }},
      {"mse_loss", [](X x) { return mse_loss(x, ones({4})); }},
  };
  for (const auto& entry : mistakes) {
    const auto f = [&](X x) { return entry.second(x); };
    EXPECT_EQ(refuser([&] { return f(ones({2, 3})); }), entry.first);
    EXPECT_EQ(refuser([&] { return vmap(f)(ones({5, 2, 3})); }), entry.first);
    EXPECT_EQ(refuser([&] { return compile(f)(ones({2, 3})); }), entry.first);
  }
}

}  // namespace
}  // namespace taper

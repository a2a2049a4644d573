#include "taper/tensor/writing.h"

#include <gtest/gtest.h>

#include <cmath>

#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"

namespace taper {
namespace {

TEST(Writing, ApplyKeepsTheOldElementsForBackward) {
  const Tensor x = tensor({0.5}, {.requires_grad = true});
  const Tensor y = x.clone();
  apply_(y, [](const Tensor& t) { return t.sin(); }).sum().backward();
  EXPECT_FLOAT_EQ(y.item<float>(), std::sin(0.5F));
  EXPECT_FLOAT_EQ(x.grad().item<float>(), std::cos(0.5F));
}

TEST(Writing, StoreConvertsAndRefusesALossOfKind) {
  const Tensor out = zeros({2}, {.dtype = float64});
  EXPECT_EQ(store_(out, arange(2) + 1).to_vector<double>(), (std::vector{1.0, 2.0}));
  EXPECT_THROW(store_(arange(2), out), Error);
  EXPECT_THROW(store_(out, ones({3})), Error);
}

}  // namespace
}  // namespace taper

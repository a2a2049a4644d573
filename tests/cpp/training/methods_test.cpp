// The parts of the C++ interface that Python's tests do not reach.
#include <gtest/gtest.h>

#include "taper/taper.h"

namespace taper {
namespace {

using Numbers = std::vector<double>;

TEST(Methods, AreTheFreeFunctions) {
  const Tensor x = tensor({{3.0, -1.0, 2.0}, {0.5, 4.0, -6.0}});
  const auto [values, indices] = x.max(1);
  EXPECT_EQ(values.to_vector<double>(), (Numbers{3, 4}));
  EXPECT_EQ(indices.to_vector<double>(), (Numbers{0, 1}));
  EXPECT_EQ(x.clamp(0, 1).to_vector<double>(), (Numbers{1, 0, 1, 0.5, 1, 0}));
  EXPECT_EQ(x.slice(-1, 0, {}, 2).to_vector<double>(), (Numbers{3, 2, 0.5, -6}));
  EXPECT_TRUE(x.std(1, 0, true).equal(taper::std(x, 1, 0, true)));
  EXPECT_TRUE(x.gt(-7).all().item<bool>());
  EXPECT_EQ(x.gt(3).any(1).to_vector<bool>(), (std::vector{false, true}));
  EXPECT_EQ(x.t().stride(-1), 3);
  EXPECT_EQ(x.view(std::vector<int64_t>{3, 1, 2}).squeeze().sizes(), (Shape{3, 2}));
  EXPECT_THROW(x.sum().stride(0), IndexError);
  EXPECT_THROW(x.slice(2, 0), IndexError);
}

TEST(Methods, WriteInPlaceAndKeepGradients) {
  const Tensor x = tensor({-1.0, 2.0}, {.requires_grad = true});
  const Tensor y = x * 1;
  y.relu_().pow_(3).sum().backward();
  EXPECT_EQ(y.to_vector<double>(), (Numbers{0, 8}));
  EXPECT_EQ(x.grad().to_vector<double>(), (Numbers{0, 12}));
  EXPECT_EQ(empty({2}).fill_(4).sqrt_().addcmul_(y.detach(), y.detach(), 2).to_vector<double>(),
            (Numbers{2, 130}));
}

TEST(Schedules, ScaleEachGroupFromItsFirstRate) {
  optim::SGD sgd({zeros({1}, {.requires_grad = true})}, {.lr = 1.0});
  sgd.add_param_group({zeros({1}, {.requires_grad = true})}, optim::SGDOptions{.lr = 8.0});
  auto halving = optim::StepLR(sgd, 2, 0.5);
  halving.step();
  EXPECT_EQ(sgd.lr(), 1);
  halving.step(3);
  EXPECT_EQ((Numbers{sgd.lr(0), sgd.lr(1)}), (Numbers{0.25, 2}));
  optim::CosineAnnealingLR(sgd, 6).step(2);
  EXPECT_DOUBLE_EQ(sgd.lr(1), 1.5);
  EXPECT_THROW(optim::StepLR(sgd, 0), ValueError);
}

TEST(Schedules, ResumeWhenMadeAfterTheOptimiserWasLoaded) {
  const Tensor weight = zeros({1}, {.requires_grad = true});
  optim::SGD first({weight}, {.lr = 1.0}), second({weight}, {.lr = 1.0});
  auto schedule = optim::StepLR(first, 2, 0.5);
  schedule.step(3);
  second.load_state_dict(first.state_dict());
  auto resumed = optim::StepLR(second, 2, 0.5);
  resumed.load_state_dict(schedule.state_dict());
  EXPECT_EQ(second.lr(), 0.5);
  resumed.step();
  EXPECT_EQ(second.lr(), 0.25);
  EXPECT_THROW(resumed.load_state_dict(first.state_dict()), Error);
}

TEST(Clipping, ScalesAllGradientsTogether) {
  const Tensor a = zeros({1}, {.requires_grad = true}), b = zeros({1}, {.requires_grad = true});
  (3 * a + 4 * b).sum().backward();
  EXPECT_EQ(nn::utils::clip_grad_norm_({a, b, zeros({1})}, 1.0).item<double>(), 5);
  EXPECT_NEAR(b.grad().item<double>(), 0.8, 1e-6);
}

}  // namespace
}  // namespace taper

// Tensors made from the caller's arrays, by copy and in place.
#include <gtest/gtest.h>
#include <taper/taper.h>

#include <array>
#include <span>

using namespace taper;

TEST(TensorFromRange, KeepsThePrecisionOfItsElements) {
  const std::vector<double> fine{0.1, 1 + 1e-12};
  const std::array<float, 2> coarse{0.5F, 2};
  const double plain[] = {0.1, 0.2};
  EXPECT_EQ(tensor(fine).to_vector<double>(), fine);
  EXPECT_EQ(tensor(std::span(fine)).to_vector<double>(), fine);
  EXPECT_EQ(tensor(plain).dtype(), float64);
  EXPECT_EQ(tensor(coarse).dtype(), float32);
  EXPECT_EQ(tensor({coarse, fine}).dtype(), float64);
  EXPECT_EQ(tensor({coarse, fine}).shape(), (Shape{2, 2}));
  EXPECT_EQ(tensor(std::vector<double>()).dtype(), float64);
  EXPECT_EQ(tensor(fine, {float32}).dtype(), float32);
  EXPECT_EQ(tensor(std::array{1, 2}).dtype(), int64);
  EXPECT_EQ(tensor({0.1, 0.2}).dtype(), float32);
}

TEST(FromBlob, SharesConstMemoryAndRefusesEveryWrite) {
  std::vector<float> numbers(100'000, 1);
  const Tensor x = from_blob(std::as_const(numbers).data(), {100'000});
  numbers[0] = 2;
  EXPECT_EQ(x[0].item<float>(), 2);
  EXPECT_THROW(x.add_(1), Error);
  EXPECT_THROW(x.detach().zero_(), Error);
  EXPECT_THROW(x[1] = 5, Error);
  const auto poke = compile([](const Tensor& y) { y[1] = 5; });
  for (int i = 0; i < 3; ++i) poke(ones({100'000}));
  EXPECT_THROW(poke(x), Error);
  x.requires_grad_().sum().backward();
  EXPECT_THROW(optim::SGD({x}, {.lr = 1}).step(), Error);
  EXPECT_EQ(std::count(numbers.begin(), numbers.end(), 1.0F), 99'999);
}

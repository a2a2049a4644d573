// Whole operators at lengths around every vector width. They are here, and not only in Python, so
// that the emulated processors run them too.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "backends/cpu/gemm/micro_kernels.h"
#include "taper/taper.h"

namespace taper {
namespace {

using Formula = std::function<Tensor(const Tensors&)>;

constexpr int64_t kLengths[] = {1, 3, 7, 8, 15, 16, 17, 33, 63, 64, 65, 131};

Tensors value_and_gradients(const Formula& formula, Tensors inputs, DType dtype) {
  for (Tensor& input : inputs) input = input.to(dtype).detach().requires_grad_();
  const Tensor result = formula(inputs);
  const Tensor weights = (remainder(arange(result.numel()), 7) - 3).view(result.shape());
  (result * weights).sum().backward();
  Tensors all = {result.detach()};
  for (const Tensor& input : inputs) all.push_back(input.grad());
  return all;
}

// `plain` runs in float64, and `fast` in both precisions.
void expect_same(const Formula& fast, const Formula& plain, const Tensors& inputs) {
  const Tensors wanted = value_and_gradients(plain, inputs, float64);
  for (const DType dtype : {float32, float64}) {
    const Tensors got = value_and_gradients(fast, inputs, dtype);
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_EQ(got[i].shape(), wanted[i].shape());
      const Tensor error = (got[i] - wanted[i]).abs().amax() / (1 + wanted[i].abs().amax());
      EXPECT_LT(error.item<double>(), dtype == float32 ? 1e-4 : 1e-11)
          << detail::text("result ", i, " in ", dtype, " for ", inputs[0].shape());
    }
  }
}

Tensor plain_softmax(const Tensor& x, int64_t dim) { return x.exp() / x.exp().sum(dim, true); }

TEST(Widths, TheWidestVectorsAllowedAreUsed) {
  const char* const text = std::getenv("TAPER_SIMD");
  const std::string limit = text ? text : "";
  int64_t lanes = 0;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) lanes = 8;
  if (__builtin_cpu_supports("avx512vl") && limit != "avx2") lanes = 16;
#elif defined(__aarch64__)
  lanes = 4;
#endif
  if (lanes == 0 || limit == "portable") GTEST_SKIP() << "no vectors";
  EXPECT_EQ(detail::cpu::micro_kernels<float>().lanes, lanes);
}

TEST(Widths, SoftmaxAndLayerNorm) {
  manual_seed(0);
  for (const int64_t n : kLengths) {
    for (const int64_t dim : {0, 1}) {
      expect_same([=](const Tensors& x) { return softmax(x[0], dim); },
                  [=](const Tensors& x) { return plain_softmax(x[0], dim); }, {randn({19, n})});
    }
    const auto plain = [](const Tensors& x) {
      const Tensor centred = x[0] - x[0].mean(1, true);
      return centred / ((centred * centred).mean(1, true) + 0.1).sqrt() * x[1] + x[2];
    };
    expect_same([=](const Tensors& x) { return layer_norm(x[0], {n}, x[1], x[2], 0.1); }, plain,
                {randn({19, n}), randn({n}), randn({n})});
    expect_same([=](const Tensors& x) { return layer_norm(x[0], {9 * n}, x[1], x[2], 0.1); }, plain,
                {randn({2, 9 * n}), randn({9 * n}), randn({9 * n})});
  }
}

TEST(Widths, Attention) {
  manual_seed(0);
  for (std::size_t i = 0; i < std::size(kLengths); ++i) {
    const int64_t keys = kLengths[i];
    const int64_t queries = kLengths[(5 * i + 3) % std::size(kLengths)];
    const int64_t depth = kLengths[(3 * i + 4) % 10];
    const bool is_causal = i % 2 == 1;
    const auto fast = [=](const Tensors& x) {
      return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = is_causal, .scale = 0.2});
    };
    const auto plain = [=](const Tensors& x) {
      Tensor weights = (matmul(x[0], x[1].transpose(-1, -2)) * 0.2).exp();
      if (is_causal) weights = tril(weights);
      return matmul(weights / weights.sum(-1, true), x[2]);
    };
    expect_same(fast, plain,
                {randn({1, 2, queries, depth}), randn({1, 2, keys, depth}),
                 randn({1, 2, keys, depth + 1})});
  }
}

TEST(Widths, ConvolutionAndPooling) {
  manual_seed(0);
  const auto windows = [](const Tensor& x, int64_t size, int64_t step) {
    return unfold(unfold(x, 2, size, step), 3, size, step);
  };
  for (const int64_t n : kLengths) {
    const Tensor images = randn({2, 3, 5, n + 2});
    expect_same([](const Tensors& x) { return conv2d(x[0], x[1]); },
                [&](const Tensors& x) {
                  return einsum("ncyxij,ocij->noyx", {windows(x[0], 3, 1), x[1]});
                },
                {images, randn({n % 20 + 1, 3, 3, 3})});
    expect_same([](const Tensors& x) { return max_pool2d(x[0], 2); },
                [&](const Tensors& x) {
                  return windows(x[0], 2, 2).amax({4, 5});
                },
                {images});
    expect_same([](const Tensors& x) { return avg_pool2d(x[0], 3, 2); },
                [&](const Tensors& x) {
                  return windows(x[0], 3, 2).mean({4, 5});
                },
                {images});
  }
}

TEST(Widths, SortsAndScans) {
  manual_seed(0);
  for (const int64_t n : {1, 17, 33, 64, 131, 1000}) {
    for (const DType dtype : {float32, float64, int32, int64}) {
      const Tensor x = round(randn({n}) * 20).to(dtype);
      const std::vector<double> numbers = x.to_vector<double>();
      std::vector<int64_t> order(n);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](int64_t a, int64_t b) { return numbers[a] > numbers[b]; });
      EXPECT_EQ(argsort(x, 0, true).to_vector<int64_t>(), order);
      order.resize((n + 2) / 3);
      EXPECT_EQ(topk(x, std::ssize(order)).indices.to_vector<int64_t>(), order);
      EXPECT_EQ(max(x, 0).indices.item<int64_t>(), order[0]);
      std::vector<double> sums(n);
      std::partial_sum(numbers.begin(), numbers.end(), sums.begin());
      EXPECT_EQ(cumsum(x, 0).to_vector<double>(), sums);
    }
  }
}

TEST(Widths, FourierTransforms) {
  manual_seed(0);
  for (const int64_t n : {2, 7, 16, 30, 67, 128}) {
    const Tensor steps = arange(n).to(float64);
    const Tensor angles = steps.view({n, 1}) * steps * (-2 * std::numbers::pi / n);
    const Tensor basis = stack({angles.cos(), angles.sin()}, 2);
    const auto plain = [&](const Tensors& x) { return einsum("bj,jkp->bkp", {x[0], basis}); };
    for (const int64_t lines : {1, 19}) {
      expect_same([](const Tensors& x) { return view_as_real(fft::fft(x[0])); }, plain,
                  {randn({lines, n})});
      expect_same([=](const Tensors& x) { return fft::irfft(fft::rfft(x[0]), n); },
                  [](const Tensors& x) { return x[0] * 1; }, {randn({lines, n})});
    }
  }
  const auto there_and_back = [](const Tensors& x) { return fft::irfft(fft::rfft(x[0])); };
  expect_same(there_and_back, [](const Tensors& x) { return x[0] * 1; }, {randn({6000})});
}

TEST(Widths, SpecialFunctions) {
  manual_seed(0);
  for (const int64_t n : kLengths) {
    const Tensor x = rand({n}, {.dtype = float64}) * 30 + 0.1;
    const std::vector<double> given = x.to_vector<double>();
    const std::vector<double> got = lgamma(x).to_vector<double>();
    for (int64_t i = 0; i < n; ++i) EXPECT_NEAR(got[i], std::lgamma(given[i]), 1e-12);
    expect_same([](const Tensors& y) { return digamma(y[0] + 1) - digamma(y[0]); },
                [](const Tensors& y) { return 1 / y[0]; }, {x / 10 + 0.3});
    expect_same([](const Tensors& y) { return erf(erfinv(y[0])); },
                [](const Tensors& y) { return y[0] * 1; }, {x / 16 - 0.95});
  }
}

// UndefinedBehaviorSanitizer watches the arithmetic on these sizes.
TEST(Widths, EmptyMatricesWithAVastSide) {
  const int64_t vast = int64_t{1} << 40;
  for (const Shape& shape : {Shape{vast, 0}, Shape{0, vast}}) {
    EXPECT_EQ(linalg::svdvals(ones(shape)).numel(), 0);
    EXPECT_EQ(linalg::pinv(ones(shape)).size(0), shape[1]);
  }
}

TEST(Widths, FusedRegions) {
  manual_seed(0);
  const Formula formula = [](const Tensors& x) {
    const Tensor hidden = matmul(x[0], x[1]).tanh();
    const Tensor mixed = where(x[0] > 0, x[0].sin(), x[0] * x[0]).sum(1, true) * hidden;
    return cat({plain_softmax(hidden, 1), mixed - mixed.amax(0, true)}, 1);
  };
  for (const int64_t n : kLengths) {
    const auto fast = compile(formula, {.fullgraph = true});
    expect_same([&](const Tensors& x) { return fast(x); }, formula,
                {randn({n * 3, 5}), randn({5, 132 - n}) / 3});
  }
}

}  // namespace
}  // namespace taper

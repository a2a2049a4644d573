#include <gtest/gtest.h>

#include <thread>

#include "taper/taper.h"

namespace taper {
namespace {

const Options kDouble{float64};

struct Filter {
  Tensor mean, total;
  int order = 1;
};

TEST(ControlFlow, ScanTakesStructsAndFollowsCapturedTensors) {
  Tensor gain = full({}, 0.5, kDouble);
  const auto loss = [&](const Tensor& xs) {
    const auto step = [&](const Filter& now, const Tensor& x) {
      return std::pair(Filter{now.mean + gain * (x - now.mean), now.total + now.mean}, now.mean);
    };
    return scan(step, Filter{zeros({}, kDouble), zeros({}, kDouble)}, xs).first.total;
  };
  const auto slopes = compile(grad(loss));
  const Tensor xs = ones({3}, kDouble);
  EXPECT_EQ(slopes(xs).to_vector<double>(), (std::vector{0.75, 0.5, 0.0}));
  gain = full({}, 1, kDouble);
  EXPECT_EQ(slopes(xs).to_vector<double>(), (std::vector{1.0, 1.0, 0.0}));
}

TEST(ControlFlow, WhatAGraphWouldLoseIsRefused) {
  const Tensor xs = ones({3});
  const auto counts = [](Filter now, const Tensor& x) { return ++now.order, std::pair(now, x); };
  EXPECT_THROW(scan(counts, Filter{ones({}), ones({})}, xs), Error);
  Tensors kept;
  const auto stores = [&](const Tensor& s, const Tensor& x) {
    kept.push_back(s.sin());
    return std::pair(s, x);
  };
  EXPECT_THROW(scan(stores, ones({}), xs), Error);
}

TEST(ControlFlow, ABodyThatReadsElementsRunsAtEachStep) {
  const auto step = [](const Tensor& s, const Tensor& x) {
    return std::pair(x.item<float>() > 0 ? s + x : s, s);
  };
  EXPECT_EQ(scan(step, zeros({}), tensor({1.0, -2.0, 4.0})).first.item<float>(), 5);
}

TEST(ControlFlow, MappedLoopsAndBranches) {
  const auto halvings = [](const Tensor& x) {
    const auto half = [](const Tensor& y) { return y / 2; };
    const auto shrink = [&](const Tensor& y) {
      return while_loop([](const Tensor& z) { return gt(z, 1); }, half, y);
    };
    const std::function<Tensor(const Tensor&)> branches[] = {half, shrink};
    return cond(
        gt(x, 0), [&] { return switch_(gt(x, 3), branches, x); }, [&] { return -x; });
  };
  const Tensor xs = tensor({-1.0, 0.5, 7.0, 20.0});
  EXPECT_EQ(vmap(grad(halvings))(xs).to_vector<float>(), (std::vector{-1.F, .5F, .125F, .03125F}));
}

TEST(ControlFlow, AssociativeScan) {
  const auto product = [](const Tensor& a, const Tensor& b) { return a * b; };
  EXPECT_EQ(associative_scan(product, arange(5) + 1).to_vector<int64_t>(),
            (std::vector<int64_t>{1, 2, 6, 24, 120}));
}

TEST(ControlFlow, SolvesHaveDerivatives) {
  const auto by_newton = [](const Tensor& a) {
    return root([&](const Tensor& x) { return x * x - a; }, ones_like(a));
  };
  const auto by_own_solver = [](const Tensor& a) {
    const auto solver = [](const auto& step, Tensor x) {
      for (int i = 0; i < 8; ++i) x = step(x);
      return x;
    };
    return fixed_point([&](const Tensor& x) { return (x + a / x) / 2; }, a, {}, solver);
  };
  const Tensor four = full({}, 4, kDouble);
  EXPECT_NEAR(hessian(by_newton)(four).item<double>(), -1.0 / 32, 1e-12);
  EXPECT_NEAR(hessian(by_own_solver)(four).item<double>(), -1.0 / 32, 1e-12);
}

TEST(ControlFlow, ThreadsShareACompiledLoop) {
  const auto power = compile(grad([](const Tensor& x) {
    const auto step = [&](const Tensor& p, const Tensors&) { return std::pair(p * x, Tensors()); };
    return scan(step, ones_like(x), Tensors(), {.length = 10}).first;
  }));
  std::vector<std::jthread> threads;
  for (int i = 1; i <= 4; ++i) {
    threads.emplace_back([&, i] {
      for (int turn = 0; turn < 50; ++turn)
        EXPECT_EQ(power(full({}, i, kDouble)).item<double>(), 10 * std::pow(i, 9));
    });
  }
}

}  // namespace
}  // namespace taper

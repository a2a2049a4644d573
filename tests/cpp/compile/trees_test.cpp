// What a compiled C++ function takes, returns and captures.
#include <gtest/gtest.h>

#include <thread>

#include "taper/compiler/compile.h"
#include "taper/func/transforms.h"
#include "taper/nn/layers.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"

namespace taper {
namespace {

struct Line {
  Tensor w, b;
  int power = 1;
};

float number(const Tensor& x) { return x.sum().item<float>(); }

TEST(CompileTrees, TakesTransformsStructsAndNumbers) {
  const auto loss = [](const Line& p, const Tensor& x, double gain) {
    return (gain * p.power * (p.w * x + p.b)).sum();
  };
  const auto slopes = compile(grad(loss));
  for (int round = 0; round < 2; ++round) {
    for (const int power : {1, 3}) {
      const Line g = slopes(Line{ones({}), ones({}), power}, tensor({1.0, 2.0}), 2.0);
      EXPECT_EQ(number(g.w), 6 * power);
      EXPECT_EQ(number(g.b), 4 * power);
      EXPECT_EQ(g.power, power);
    }
  }
  EXPECT_EQ(slopes.trace_count(), 2);
}

TEST(CompileTrees, ANumberThatAlwaysChangesStaysRight) {
  const auto scale = compile([](const Tensor& x, double gain) { return x * gain; });
  for (int i = 0; i < 100; ++i) EXPECT_EQ(number(scale(ones({}), i)), i);
  EXPECT_LT(scale.trace_count(), 12);
}

TEST(CompileTrees, AGenericLambdaKeepsItsInstancesApart) {
  const auto twice = compile([](const auto& tree) { return std::pair(tree, tree_leaves(tree)); });
  using Named = std::map<std::string, Tensor>;
  for (const char* name : {"a", "b", "a"}) {
    EXPECT_EQ(twice(Named{{name, ones({2})}}).first.begin()->first, name);
    EXPECT_EQ(twice(std::optional(ones({}))).second.size(), 1U);
    EXPECT_TRUE(twice(std::optional<Tensor>()).second.empty());
  }
  EXPECT_EQ(twice.trace_count(), 4);
}

TEST(CompileTrees, TakesABracedListAndReturnsASize) {
  const auto rows =
      compile([](const Tensors& xs) { return std::tuple(xs[0] + xs[1], xs[0].size(0)); });
  for (const int n : {2, 3, 4}) EXPECT_EQ(std::get<1>(rows({ones({n}), ones({n})})), n);
}

TEST(CompileTrees, AnArgumentThatCannotBeComparedRunsTheBody) {
  using Function = std::function<Tensor(const Tensor&)>;
  const auto apply = compile([](const Function& f, const Tensor& x) { return f(x); });
  for (const int shift : {1, 2, 3})
    EXPECT_EQ(number(apply([&](const Tensor& x) { return x + shift; }, zeros({}))), shift);
}

TEST(CompileCaptures, AHandleThatIsAssignedAgainIsReadAgain) {
  Tensor gain = ones({});
  Tensors shifts = {zeros({}), ones({})};
  const auto fast = compile([&](const Tensor& x) { return x * gain + shifts[0]; });
  for (int i = 1; i <= 20; ++i) {
    gain = ones({}) * i;
    EXPECT_EQ(number(fast(ones({}))), i);
  }
  EXPECT_EQ(fast.trace_count(), 1);
  std::swap(shifts[0], shifts[1]);
  EXPECT_EQ(number(fast(zeros({}))), 1);
  const Tensors before = shifts;
  shifts = Tensors{ones({}) * 7};
  EXPECT_EQ(number(fast(zeros({}))), 7);
}

TEST(CompileCaptures, TwoHandlesToOneTensorMayPart) {
  const Tensor a = ones({});
  Tensor b = a;
  const auto fast = compile([&] { return a + 10 * b; });
  EXPECT_EQ(number(fast()), 11);
  b = zeros({});
  EXPECT_EQ(number(fast()), 1);
}

TEST(CompileCaptures, WhatTheBodyStoresIsStoredOnEveryCall) {
  Tensor state = zeros({2});
  Tensors log;
  const auto step = compile([&](const Tensor& x) {
    state = state + x;
    log.push_back(state * 2);
  });
  for (int i = 1; i <= 6; ++i) {
    step(ones({2}));
    ASSERT_EQ(std::ssize(log), i);
    EXPECT_EQ(number(state), 2 * i);
    EXPECT_EQ(number(log.back()), 4 * i);
  }
}

TEST(CompileCaptures, AFunctionalCallAroundItIsFollowed) {
  struct Wrapper : nn::Module {
    nn::Linear layer = register_module("layer", nn::Linear(2, 1, false));
    Compiled<Tensor, Tensor> fast = compile([this](const Tensor& x) { return layer(x); });
    Tensor forward(const Tensor& x) const override { return fast(x); }
  };
  const Wrapper model;
  const float own = number(model.layer(ones({2})));
  for (int i = 1; i <= 4; ++i) {
    EXPECT_FLOAT_EQ(number(model(ones({2}))), own);
    EXPECT_EQ(number(nn::functional_call(model, {{"layer.weight", ones({1, 2}) * i}}, ones({2}))),
              2 * i);
  }
  EXPECT_EQ(model.fast.trace_count(), 2);
}

TEST(CompileCaptures, AWriteThroughAPointerRunsInEager) {
  const auto fast = compile([](const Tensor& x) {
    const Tensor y = x + 1;
    y.data_ptr<float>()[0] *= 2;
    return y + 1;
  });
  for (const float x : {1.0F, 2.0F, 3.0F}) EXPECT_EQ(number(fast(ones({1}) * x)), 2 * x + 3);
}

TEST(CompileCaptures, CheckFindsACapturedNumberThatChanged) {
  double gain = 2;
  const auto fast = compile([&](const Tensor& x) { return x * gain; }, {.check = true});
  EXPECT_EQ(number(fast(ones({}))), 2);
  gain = 3;
  EXPECT_THROW(fast(ones({})), Error);
}

TEST(CompileCaptures, ThreadsLoseNoUpdate) {
  const Tensor total = zeros({50'000});
  const auto add = compile([&] { total.add_(1); });
  const auto add_two = compile([&] { total.add_(2); });
  add();
  add_two();
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 50; ++i) t % 2 == 0 ? add() : add_two();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(total.amin().item<float>(), 303);
}

}  // namespace
}  // namespace taper

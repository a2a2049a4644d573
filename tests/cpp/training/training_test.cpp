#include <gtest/gtest.h>

#include "taper/taper.h"

namespace taper {
namespace {

nn::Sequential small_cnn() {
  return nn::Sequential(nn::Conv2d(2, 4, 3, {.padding = "same", .groups = 2}), nn::BatchNorm(4),
                        nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Dropout(0.25),
                        nn::LayerNorm(16), nn::Linear(16, 3, false));
}

struct TiedModel : nn::Module {
  nn::Embedding table = register_module("table", nn::Embedding(5, 3, 0));
  nn::Weight head = register_parameter("head", table.weight());
  Tensor forward(const Tensor& tokens) const override { return linear(table(tokens), head()); }
};

TEST(Module, HasPyTorchsKeys) {
  std::string keys;
  for (const auto& [name, tensor] : small_cnn().state_dict()) keys += name + " ";
  EXPECT_EQ(keys,
            "0.bias 0.weight 1.bias 1.num_batches_tracked 1.running_mean 1.running_var 1.weight "
            "6.bias 6.weight 7.weight ");
  EXPECT_EQ(small_cnn().parameters().size(), 7u);
  EXPECT_EQ(small_cnn().named_buffers().size(), 3u);
}

TEST(Module, LoadsAllOrNothing) {
  const nn::Sequential a = small_cnn(), b = small_cnn();
  const Tensor x = randn({5, 2, 4, 4});
  a(x);
  a.eval();
  b.eval();
  const Tensor before = b(x);
  nn::NamedTensors state = a.state_dict();
  state["7.weight"] = zeros({3, 1});
  EXPECT_THROW(b.load_state_dict(state), Error);
  EXPECT_TRUE(equal(b(x), before));
  b.load_state_dict(a.state_dict());
  EXPECT_TRUE(equal(b(x), a(x)));
  b.to(float64);
  EXPECT_TRUE(allclose(b(x.to(float64)), a(x).to(float64), 1e-4, 1e-5));
  EXPECT_EQ(b.state_dict()["1.num_batches_tracked"].dtype(), int64);
}

TEST(Module, CompiledFunctionsNoticeTheMode) {
  const nn::Dropout layer(0.5);
  const auto compiled = compile([&](const Tensor& x) { return layer(x) + 0; });
  for (const bool training : {true, true, false, false, true}) {
    layer.train(training);
    EXPECT_EQ(compiled(ones({100})).amin().item<double>(), training ? 0 : 1);
  }
  EXPECT_EQ(compiled.trace_count(), 2);
}

TEST(Module, PerExampleGradientsOfTiedWeights) {
  const TiedModel model;
  ASSERT_EQ(model.parameters().size(), 1u);
  const auto loss = [&](const nn::NamedTensors& weights, const Tensor& token) {
    return cross_entropy(nn::functional_call(model, weights, token), 4 - token);
  };
  const Tensor tokens = tensor({1, 0, 3});
  auto gradients =
      vmap(grad(loss), {.in_dims = {std::nullopt, 0}})(model.named_parameters(), tokens);
  for (int64_t i = 0; i < 3; ++i) {
    model.zero_grad();
    loss({}, tokens[i]).backward();
    EXPECT_TRUE(allclose(gradients["table.weight"][i], model.head().grad(), 1e-4, 1e-6));
  }
  EXPECT_THROW(loss({{"tail", tokens}}, tokens), ValueError);
}

TEST(Optimizer, CompiledStepsFollowTheRateAndACheckpoint) {
  const optim::Rule rules[] = {optim::SGDOptions{.momentum = 0.9, .dampening = 0.5},
                               optim::AdamWOptions{.amsgrad = true}, optim::NAdamOptions{},
                               optim::RAdamOptions{}};
  for (const optim::Rule& rule : rules) {
    const Tensor eager = arange(5, {.dtype = float64}).requires_grad_();
    const Tensor traced = eager.detach().clone().requires_grad_();
    optim::Optimizer first({eager}, rule), second({traced}, rule);
    const auto step = [](const Tensor& x, optim::Optimizer& optimizer) {
      optimizer.zero_grad();
      x.sin().sum().backward();
      optimizer.step();
      optimizer.zero_grad();
    };
    const auto compiled = compile([&] { step(traced, second); });
    for (int i = 1; i < 9; ++i) {
      first.set_lr(0.1 / i);
      second.set_lr(0.1 / i);
      if (i == 4) second.load_state_dict(first.state_dict());
      step(eager, first);
      compiled();
    }
    EXPECT_TRUE(allclose(eager, traced, 1e-10, 1e-12));
    EXPECT_LT(eager[0].item<double>(), -0.1);
    EXPECT_EQ(compiled.trace_count(), 1);
  }
}

TEST(Optimizer, TheFirstGradientIsNotDampened) {
  const Tensor x = zeros({}, {.requires_grad = true});
  optim::SGD sgd({x}, {.lr = 1, .momentum = 0.5, .dampening = 0.75});
  x.backward();
  sgd.step();
  sgd.step();
  EXPECT_EQ(x.item<double>(), -1.75);
  EXPECT_THROW(sgd.add_param_group({x}, optim::AdamOptions{}), ValueError);
  EXPECT_THROW(optim::Adam({x}, {.beta1 = 1}), ValueError);
}

TEST(Optimizer, LBFGSSolvesRosenbrock) {
  const Tensor x = tensor({-1.2, 1.0}, {.dtype = float64, .requires_grad = true});
  optim::LBFGS lbfgs({x}, {.max_iter = 100, .strong_wolfe = true});
  lbfgs.step([&] {
    lbfgs.zero_grad();
    Tensor loss = 100 * (x[1] - x[0].square()).square() + (1 - x[0]).square();
    loss.backward();
    return loss;
  });
  EXPECT_TRUE(allclose(x, ones_like(x), 1e-4));
}

}  // namespace
}  // namespace taper

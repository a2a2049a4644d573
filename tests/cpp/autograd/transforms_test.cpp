#include "taper/func/transforms.h"

#include <thread>

#include "autograd/expect.h"
#include "taper/ops/shape/joining.h"

namespace taper {
namespace {

Tensor cube(const Tensor& x) { return (x * x * x).sum(); }

struct Layer {
  Tensor weight;
  std::optional<Tensor> bias;
  std::string name;
  Tensor absent;
};

class Model {
 public:
  explicit Model(std::vector<Layer> layers) : layers(std::move(layers)) {}
  auto fields() { return std::tie(layers); }
  std::vector<Layer> layers;
};

TEST(Transforms, NestInAnyOrder) {
  const Tensor xs = doubles({1, 2, 3});
  EXPECT_TRUE(close(vmap(grad(cube))(xs), 3 * xs * xs));
  EXPECT_TRUE(close(vmap(grad(grad(cube)))(xs), 6 * xs));
  EXPECT_TRUE(close(hessian(cube)(xs), eye(3) * xs * 6));
  EXPECT_TRUE(close(jacrev(vmap(cube), 2)(xs), jacfwd(vmap(cube))(xs)));
}

TEST(Transforms, TakeStructsAndPassOtherMembersThrough) {
  const auto loss = [](const Model& model, const Tensor& x, double gain) {
    return (model.layers[0].weight * x + *model.layers[0].bias).sum() * gain;
  };
  const Model model({{doubles({1, 2}), doubles(5), "first"}});
  const Tensor batch = doubles({{1, 2}, {3, 4}, {5, 6}});
  const Model each =
      vmap(grad(loss), {.in_dims = {std::nullopt, 0, std::nullopt}})(model, batch, 2.0);
  EXPECT_TRUE(close(each.layers[0].weight, 2 * batch));
  EXPECT_TRUE(close(*each.layers[0].bias, doubles({4, 4, 4})));
  EXPECT_EQ(each.layers[0].name, "first");
  EXPECT_FALSE(each.layers[0].absent.defined());
  const Model sum = tree_map([](const Tensor& a, const Tensor& b) { return a + b; }, model, model);
  EXPECT_TRUE(close(sum.layers[0].weight, doubles({2, 4})));
}

TEST(Transforms, ArgnumsAndAux) {
  const auto f = [](const Tensor& a, int power, const Tensor& b) {
    return std::pair(a * b.pow(power), a + 1);
  };
  const auto [gradients, results] = grad_and_value<2, 0>(f, has_aux)(doubles(2), 2, doubles(3));
  EXPECT_TRUE(close(stack(tree_leaves(gradients)), doubles({12, 9})));
  EXPECT_TRUE(close(stack(tree_leaves(results)), doubles({18, 3})));
  const auto [slope, aux] = jacfwd<2>(f, has_aux)(doubles(2), 2, doubles(3));
  EXPECT_TRUE(close(stack({slope, aux}), doubles({12, 3})));
}

TEST(Transforms, AJacobianHasTheInputsTreeAtEachOutput) {
  using Named = std::map<std::string, Tensor>;
  const auto f = [](const Named& p) { return Tensors{p.at("a") * p.at("b"), p.at("b")}; };
  const std::vector<Named> jacobian = jacrev(f)(Named{{"a", doubles(2)}, {"b", doubles(3)}});
  EXPECT_TRUE(close(stack(tree_leaves(jacobian)), doubles({3, 2, 0, 1})));
  const auto blocks = hessian<0, 1>([](const Tensor& a, const Tensor& b) { return a * a * b; })(
      doubles(2), doubles(3));
  EXPECT_TRUE(close(stack(tree_leaves(blocks)), doubles({6, 4, 4, 0})));
}

TEST(Transforms, LinearMaps) {
  const auto f = [](const Tensor& a, const Tensor& b) { return Tensors{a * b}; };
  const Tensor a = doubles(2), b = doubles(3), one = doubles(1);
  const auto [output, pullback] = vjp(f, a, b);
  EXPECT_TRUE(close(stack(tree_leaves(pullback({one}))), doubles({3, 2})));
  EXPECT_THROW(pullback({one, one}), Error);
  EXPECT_TRUE(close(std::get<1>(jvp(f, std::tuple(a, b), {one, one}))[0], doubles(5)));
  EXPECT_TRUE(close(std::get<1>(jvp(cube, a, one)), doubles(12)));
  EXPECT_TRUE(close(std::get<1>(linearize(f, a, b))(one, one)[0], doubles(5)));
  EXPECT_EQ(std::get<2>(vjp([](const Tensor& x) { return std::pair(x, 7); }, has_aux, a)), 7);
}

TEST(Transforms, VmapOptions) {
  const Tensor x = doubles({{1, 2, 3}, {4, 5, 6}});
  const auto twice = [](const Tensor& column) { return column * 2; };
  EXPECT_TRUE(close(vmap(twice, {.in_dims = {1}, .out_dims = {1}, .chunk_size = 2})(x), x * 2));
  EXPECT_THROW(vmap(twice, {.in_dims = {0, 0}})(x), ValueError);
}

TEST(Transforms, WriteToAnArgumentThatIsNotDifferentiated) {
  const auto energy = [](const Tensor& x, const std::string&, const Layer& workspace) {
    workspace.weight[0] = x * x;
    return workspace.weight.sum() * x;
  };
  const Layer workspace{doubles({1, 1})};
  EXPECT_TRUE(close(grad(energy)(doubles(2), std::string("name"), workspace), doubles(13)));
  EXPECT_TRUE(close(workspace.weight, doubles({4, 1})));
}

TEST(Transforms, RunOnSeveralThreadsAtOnce) {
  const Tensor shared = doubles({1, 2}).requires_grad_();
  std::vector<std::thread> threads;
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      for (int round = 0; round < 100; ++round) {
        const Tensor slopes = vmap(grad(cube))(shared * id);
        EXPECT_TRUE(close(slopes, doubles({3, 12}) * (id * id)));
        slopes.sum().backward();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(close(shared.grad(), doubles({6, 12}) * (1 + 4 + 9) * 100));
}

}  // namespace
}  // namespace taper

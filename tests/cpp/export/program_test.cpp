#include <gtest/gtest.h>
#include <taper/taper.h>

#include <thread>

using namespace taper;

namespace {

std::string bytes_of(const ExportedProgram& program,
                     const ExportedProgram::Metadata& metadata = {}) {
  std::string bytes;
  program.write([&](std::string_view piece) { bytes += piece; }, metadata);
  return bytes;
}

}  // namespace

TEST(ExportedProgram, RunsAtOtherSizesAndUnderTransforms) {
  const Tensor weight = randn({3, 2}).requires_grad_();
  const auto f = [&](const Tensors& in) {
    return Tensors{softmax(matmul(in[0], weight), -1).squeeze()};
  };
  const ExportedProgram made(f, {randn({4, 3})},
                             {.dynamic = {{0, 0, "batch"}}, .state_names = {{"weight", weight}}});
  const ExportedProgram loaded = ExportedProgram::parse(bytes_of(made, {{"note", {"a\0b", 3}}}));
  EXPECT_EQ(loaded.metadata().at("note").size(), 3);
  EXPECT_EQ(loaded.state().at(0).name, "weight");
  for (const int batch : {1, 2, 9}) {
    const Tensor x = randn({batch, 3});
    EXPECT_EQ(loaded({x})[0].shape(), f({x})[0].shape());
    const auto through = [&](const auto& g) {
      return jacrev([&](const Tensor& y) { return g(Tensors{y})[0]; })(x);
    };
    EXPECT_TRUE(allclose(through(loaded), through(f), 1e-4, 1e-6));
  }
  EXPECT_THROW(loaded({randn({0, 3})}), Error);
  EXPECT_THROW(loaded({randn({4, 4})}), Error);
  EXPECT_THROW(loaded({}), TypeError);
}

TEST(ExportedProgram, RefusesEveryDamagedByteAndEveryTruncation) {
  const Tensor scale = randn({2});
  const std::string bytes =
      bytes_of({[&](const Tensors& in) { return Tensors{in[0] * scale}; }, {randn({2})}});
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 4;
    EXPECT_THROW(ExportedProgram::parse(damaged), Error) << i;
    EXPECT_THROW(ExportedProgram::parse(std::string_view(bytes).substr(0, i)), Error) << i;
  }
  EXPECT_THROW(ExportedProgram::parse(bytes + "x"), Error);
}

TEST(ExportedProgram, ServesSeveralThreads) {
  const ExportedProgram program([](const Tensors& in) { return Tensors{in[0].sum()}; }, {ones({3})},
                                {.dynamic = {{0, 0}}});
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      for (int n = 1; n < 30; ++n) EXPECT_EQ(program({ones({n})})[0].item<float>(), n);
    });
  }
}

TEST(CustomOp, IsOneNodeUnderEveryTransform) {
  int calls = 0;
  const CustomOp cube(
      {.name = "cube",
       .shapes =
           [](const Tensors& in) {
             return std::vector<TensorType>{{in[0].shape(), in[0].dtype()}};
           },
       .kernel =
           [&](CustomOp::Arrays in, CustomOp::Arrays out) {
             ++calls;
             const float* x = in[0].data<float>();
             for (int64_t i = 0; i < in[0].count; ++i) out[0].data<float>()[i] = x[i] * x[i] * x[i];
           },
       .backward = [](const Tensors& in, const Tensors&,
                      const Tensors& grads) { return Tensors{3 * grads[0] * in[0].square()}; }});
  const auto f = [&](const Tensor& x) { return cube({x})[0].sin().sum(); };
  const auto plain = [](const Tensor& x) { return (x * x * x).sin().sum(); };
  const auto slopes = compile(vmap(grad(f)), {.fullgraph = true});
  for (int i = 0; i < 3; ++i) {
    const Tensor x = rand({3, 4}).t();
    calls = 0;
    EXPECT_TRUE(allclose(slopes(x), vmap(grad(plain))(x), 1e-4, 1e-5));
    EXPECT_EQ(calls, 4);
  }
  EXPECT_EQ(slopes.trace_count(), 1);
  const Tensor x = rand({3});
  EXPECT_TRUE(allclose(hessian(f)(x), hessian(plain)(x), 1e-4, 1e-5));
  EXPECT_THROW(cube({x.to(float64)}), TypeError);
  EXPECT_THROW(ExportedProgram(cube, {x}), NotImplementedError);

  const Tensor y = empty({});
  BoundCall call = bind_buffers(f, y, x);
  call();
  EXPECT_TRUE(allclose(y, plain(x)));
}

TEST(ExportedProgram, BecomesStableHloWithoutAnExecutor) {
  const auto f = [](const Tensors& in) {
    const Tensor rows = in[0].index({gt(in[0].sum(1), 0)});
    return Tensors{matmul(rows.t(), rows), cumsum(rows, 0)};
  };
  const ExportedProgram program(f, {randn({5, 3})}, {.dynamic = {{0, 0, "n"}}});
  const std::string text = program.to_stablehlo({.sizes = {{"n", 7}}});
  EXPECT_NE(text.find("stablehlo.dot_general"), std::string::npos);
  EXPECT_NE(text.find("-> (tensor<3x3xf32>, tensor<7x3xf32>, tensor<i64>"), std::string::npos);
  EXPECT_FALSE(xla::is_available());
  EXPECT_THROW(ones({9}).to("xla"), Error);
}

// Fused kernels against their formulas in float64.
#include <cmath>
#include <numbers>

#include "kernels/values.h"
#include "primitives/elementwise.h"
#include "primitives/kernel_attrs.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"

namespace taper::detail {
namespace {

Values run(const char* tag, const Values& inputs, const Attrs& attrs,
           std::initializer_list<Shape> shapes) {
  Values outputs;
  for (const Shape& shape : shapes) outputs.push_back(blank(shape, inputs[0].dtype()));
  backend_for(Device()).fused_kernel(tag)({inputs, attrs, outputs});
  return outputs;
}

Value wide(const Value& x) { return prim::convert(x, float64); }

testing::AssertionResult near(const Value& got, const Value& want) {
  return holds(
      got, [&](const Ints& i) { return at(want, i); }, got.dtype() == float32 ? 2e-5 : 1e-12);
}

Value logsumexp(const Value& x, const Attrs& attrs, const Shape& shape) {
  const Values parts = run("logsumexp", {x}, attrs, {shape, shape});
  return parts[0] + parts[1];
}

TEST(Fused, SoftmaxFamilyWorksAlongAnyAxis) {
  Sampler sample;
  for (int trial = 0; trial < 80; ++trial) {
    const Shape shape = sample.shape(1 + sample.below(3), trial % 16 ? 2000 : 30000);
    const DType dtype = trial % 3 ? float32 : float64;
    const int64_t axis = sample.below(shape.ssize());
    const Attrs attrs = prim::AxisAttrs{axis - shape.ssize()};
    const auto total = [&](const Value& x) { return prim::sum(x, {axis}, true); };
    const Value x = sample.value(shape, dtype, -6, 2);
    const Value dy = sample.value(shape, dtype, -3, 3);
    const Value log_total = prim::log(total(prim::exp(wide(x))));
    ASSERT_TRUE(near(logsumexp(x, attrs, log_total.shape()), log_total));
    const Value log_y = run("log_softmax", {x}, attrs, {shape})[0];
    ASSERT_TRUE(near(log_y, wide(x) - log_total));
    const Value y = run("softmax", {x}, attrs, {shape})[0];
    ASSERT_TRUE(near(y, prim::exp(wide(log_y))));
    ASSERT_TRUE(near(run("softmax_backward", {y, dy}, attrs, {shape})[0],
                     wide(y) * (wide(dy) - total(wide(y) * wide(dy)))));
    ASSERT_TRUE(near(run("log_softmax_backward", {log_y, dy}, attrs, {shape})[0],
                     wide(dy) - prim::exp(wide(log_y)) * total(wide(dy))));
  }
}

TEST(Fused, LogSumExpTakesInfinities) {
  const Value x = prim::reshape(
      vector_of<float>({-INFINITY, -INFINITY, INFINITY, 0, NAN, 0, 1000, -INFINITY}), {4, 2});
  EXPECT_TRUE(holds(logsumexp(x, prim::AxisAttrs{-1}, {4, 1}), {-INFINITY, INFINITY, NAN, 1000}));
  EXPECT_TRUE(holds(logsumexp(blank({1, 0}, float32), prim::AxisAttrs{-1}, {1, 1}), {-INFINITY}));
}

TEST(Fused, NormalizesTheLastAxis) {
  Sampler sample;
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = sample.shape(1 + sample.below(3), trial % 16 ? 2000 : 30000);
    const DType dtype = trial % 3 ? float32 : float64;
    const auto mean = [&](const Value& x) {
      return prim::sum(x, {x.rank() - 1}, true) / static_cast<double>(shape.back().concrete());
    };
    const Value x = sample.value(shape, dtype, 0, 20);
    const Value dy = sample.value(shape, dtype, -3, 3);
    const Value centred = wide(x) - mean(wide(x));
    const Value rstd = 1 / prim::sqrt(mean(centred * centred) + 0.25);
    const Value y = centred * rstd;
    const Values got = run("normalize", {x}, prim::NormalizeAttrs{0.25}, {shape, rstd.shape()});
    ASSERT_TRUE(near(got[0], y));
    ASSERT_TRUE(near(got[1], rstd));
    ASSERT_TRUE(near(run("normalize_backward", {got[0], got[1], dy}, {}, {shape})[0],
                     rstd * (wide(dy) - mean(wide(dy)) - y * mean(wide(dy) * y))));
  }
}

TEST(Fused, GeluHasBothForms) {
  Sampler sample;
  for (int trial = 0; trial < 16; ++trial) {
    const int form = trial % 2;
    const auto gelu = [=](double x) {
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      return x / 2 * (1 + (form == 1 ? std::tanh(inner) : std::erf(x / std::numbers::sqrt2)));
    };
    const Shape shape = sample.shape(2, 2000);
    const DType dtype = trial % 4 < 2 ? float32 : float64;
    const Value x = sample.value(shape, dtype, -200, 200) / 17.0;
    const Value dy = sample.value(shape, dtype, -3, 3);
    const double tolerance = dtype == float32 ? 2e-6 : 1e-8;
    EXPECT_TRUE(holds(
        run("gelu", {x}, prim::GeluAttrs{form == 1}, {shape})[0],
        [&](const Ints& i) { return gelu(at(x, i)); }, tolerance));
    const auto slope = [&](const Ints& i) {
      return at(dy, i) * (gelu(at(x, i) + 1e-5) - gelu(at(x, i) - 1e-5)) / 2e-5;
    };
    EXPECT_TRUE(holds(run("gelu_backward", {x, dy}, prim::GeluAttrs{form == 1}, {shape})[0], slope,
                      tolerance));
  }
}

}  // namespace
}  // namespace taper::detail

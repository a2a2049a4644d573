#include "taper/compiler/compile.h"

#include <gtest/gtest.h>

#include <thread>

#include "graph/trace/tracer.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "taper/compiler/lazy.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/tensor/modes.h"

namespace taper {
namespace {

using Floats = std::vector<float>;

TEST(Tracer, WritesBecomeAPureGraph) {
  using namespace detail;
  const Value outside = prim::full({{3}}, 1);
  Tracer tracer;
  const Value x = tracer.input(prim::full({}, 0));
  {
    const TraceScope scope(tracer);
    const Value tail = prim::narrow(outside, 0, 1, 2);
    prim::write(prim::select(outside, 0, 2), x + 5);
    tracer.output(tail * 2);
  }
  const Trace trace = tracer.finish();
  EXPECT_EQ(to_string(trace.graph).find("write"), std::string::npos);
  ASSERT_EQ(trace.written.size(), 1U);
  EXPECT_EQ(outside.data<float>()[2], 1);
  const Values results = trace.commit(replay(trace.graph, trace.inputs));
  EXPECT_EQ(results[0].data<float>()[1], 10);
  EXPECT_EQ(outside.data<float>()[2], 5);
}

TEST(Compile, TracesOnceAndReadsCapturedTensorsOnEachCall) {
  const Tensor w = ones({2});
  const auto fast = compile([&](const Tensor& x) { return x * w.add_(1); });
  EXPECT_EQ(fast(ones({2})).to_vector<float>(), (Floats{2, 2}));
  EXPECT_EQ(fast(ones({2}) * 2).to_vector<float>(), (Floats{6, 6}));
  EXPECT_EQ(fast.trace_count(), 1);
  EXPECT_NE(fast.explain().find("first call"), std::string::npos);
}

TEST(Compile, TellsAnArgumentFromTheSameTensorCaptured) {
  const Tensor w = ones({1});
  const auto fast = compile([&](const Tensor& x) { return x + w * 10; });
  EXPECT_EQ(fast(w).item<float>(), 11);
  EXPECT_EQ(fast(zeros({1})).item<float>(), 10);
}

TEST(Compile, TakesListsAndAWholeStep) {
  const Tensors weights = {ones({2}, {.requires_grad = true}), ones({}, {.requires_grad = true})};
  const auto step = compile([](const Tensors& parameters, const Tensor& x) {
    (parameters[0] * x + parameters[1]).sum().backward();
    const GradMode no_grad(false);
    for (const Tensor& parameter : parameters) {
      parameter.sub_(parameter.grad());
      parameter.set_grad({});
    }
  });
  for (int i = 1; i <= 3; ++i) step(weights, ones({2}) * i);
  EXPECT_EQ(weights[0].to_vector<float>(), (Floats{-5, -5}));
  EXPECT_EQ(weights[1].item<float>(), -5);
  EXPECT_EQ(step.trace_count(), 1);
}

TEST(Compile, FullgraphRefusesARead) {
  const auto branch = [](const Tensor& x) { return x.item<float>() > 0 ? x : x * 2; };
  EXPECT_THROW(compile(branch, {.fullgraph = true})(ones({})), Error);
  const auto fast = compile(branch);
  for (const float x : {1.0F, -1.0F, 1.0F})
    EXPECT_EQ(fast(ones({}) * x).item<float>(), x > 0 ? x : 2 * x);
}

TEST(Compile, ThreadsShareOneFunctionAcrossSizes) {
  const auto fast = compile([](const Tensor& x) { return (x * 2).sum(); });
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      for (int n = 0; n < 50; ++n) EXPECT_EQ(fast(ones({n})).item<int>(), 2 * n);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Lazy, EqualStepsShareAProgram) {
  const Tensor x = zeros({2}, {.device = "lazy"});
  lazy::mark_step();
  const int64_t before = lazy::compile_count();
  for (int step = 1; step <= 4; ++step) {
    x.add_(step);
    lazy::mark_step();
  }
  EXPECT_EQ(x.to_vector<float>(), (Floats{10, 10}));
  EXPECT_EQ(lazy::compile_count(), before + 1);
}

}  // namespace
}  // namespace taper

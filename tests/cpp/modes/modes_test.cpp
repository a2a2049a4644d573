#include <gtest/gtest.h>

#include "dispatch/backend.h"
#include "taper/autograd/saved_tensors.h"
#include "taper/graph/capture.h"
#include "taper/graph/dispatch_modes.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/nn/softmax.h"

namespace taper {
namespace {

using detail::Attrs;
using detail::Inputs;
using detail::Value;
using detail::Values;

// The CPU backend, except that it passes the output of `exp` through a fault.
class WrongBackend final : public detail::Backend {
 public:
  using Fault = Value (*)(const Value& output, const Value& input);

  explicit WrongBackend(Fault fault)
      : fault_(fault), cpu_(install_backend(DeviceType::kCpu, this)) {}
  ~WrongBackend() override { install_backend(DeviceType::kCpu, cpu_); }

  detail::Ref<detail::Storage> allocate(int64_t bytes, Device device) override {
    return cpu_->allocate(bytes, device);
  }
  void run(const detail::KernelCall& call) override { cpu_->run(call); }
  // A fused kernel that gives its output other strides than its body does.
  detail::Kernel fused_kernel(std::string_view) override {
    return [](const detail::KernelCall& call) { call.outputs[0].impl()->layout.strides = {1, 2}; };
  }
  Values execute(const detail::Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    Values outputs = cpu_->execute(primitive, inputs, attrs);
    if (std::string_view(primitive.name()) == "exp") outputs[0] = fault_(outputs[0], inputs[0]);
    return outputs;
  }

 private:
  Fault fault_;
  Backend* cpu_;
};

std::string complaint(WrongBackend::Fault fault, Tensor (*function)(const Tensor&)) {
  const WrongBackend backend(fault);
  CrossRefFakeMode mode;
  const WithMode checking(mode);
  try {
    function(ones({2, 3}));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(CrossRefFakeMode, CatchesAWrongBackend) {
  using Layout = detail::Layout;
  using V = const Value&;
  const auto exp = [](const Tensor& x) { return x.exp(); };
  const std::pair<WrongBackend::Fault, const char*> faults[] = {
      {[](V y, V) {
         return Value(Layout{{{6}}, {1}, 0}, y.storage());
       },
       "real: f32[6]"},
      {[](V y, V) {
         return Value(Layout{{{2, 3}, int32}, {3, 1}, 0}, y.storage());
       },
       "real: i32[2, 3]"},
      {[](V y, V) {
         return Value(Layout{{{2, 3}}, {1, 2}, 0}, y.storage());
       },
       "strides [1, 2]"},
      {[](V, V x) { return x; }, "a view of input 0"}};
  for (const auto& [fault, expected] : faults) {
    const std::string message = complaint(fault, exp);
    EXPECT_NE(message.find(expected), std::string::npos) << message;
    EXPECT_NE(message.find("fake: f32[2, 3] on cpu, strides [3, 1]"), std::string::npos) << message;
  }
  const auto none = [](V y, V) { return y; };
  EXPECT_EQ(complaint(none, exp), "");
  EXPECT_NE(complaint(none, [](const Tensor& x) { return softmax(x, -1); }).find("softmax differ"),
            std::string::npos);
}

TEST(DispatchMode, SeesBackwardOnFakeTensors) {
  struct Log final : DispatchMode {
    Tensors dispatch(const PrimitiveCall& call, const Tensors& inputs) override {
      names += call.name() + " ";
      return call(inputs);
    }
    std::string names;
  } log;
  FakeTensorMode fake;
  const WithMode logging(log);
  const WithMode faking(fake);
  const Tensor x = ones({1LL << 40}, {.requires_grad = true});
  x.sin().sum().backward();
  EXPECT_TRUE(is_fake(x.grad()));
  EXPECT_NE(log.names.find("cos"), std::string::npos);
  EXPECT_GE(fake.peak_memory(), 8LL << 40);
}

TEST(Capture, RunsAtOtherSizesAndIsDifferentiable) {
  const CapturedGraph graph =
      capture([](const Tensors& x) { return Tensors{x[0].square().mean()}; }, {ones({3})},
              {.symbolic = {{.name = "n"}}});
  EXPECT_EQ(to_string(graph).find("graph(x0: f32[n]):"), 0U);
  const Tensor x = ones({4}, {.requires_grad = true});
  graph({x})[0].backward();
  EXPECT_EQ(x.grad().to_vector<float>(), std::vector<float>(4, 0.5F));
  EXPECT_THROW(graph({ones({4, 1})}), Error);
}

TEST(Checkpoint, KeepsOnlyWhatTheRegionRead) {
  const Tensor x = zeros({2}, {.requires_grad = true});
  int saved = 0;
  const SavedTensorHooks counting([&](const Tensor& tensor) {
    ++saved;
    return [tensor] { return tensor; };
  });
  Tensor y;
  checkpoint([&] { y = x.sin().sin().sin(); });
  y.sum().backward();
  EXPECT_EQ(saved, 1);
  EXPECT_EQ(x.grad().to_vector<float>(), std::vector<float>(2, 1));
}

}  // namespace
}  // namespace taper

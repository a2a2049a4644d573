#include <pthread.h>

#include "autograd/expect.h"
#include "core/sanitizer.h"
#include "taper/autograd/backward.h"
#include "taper/autograd/forward_ad.h"
#include "taper/autograd/function.h"
#include "taper/autograd/gradcheck.h"
#include "taper/autograd/hooks.h"
#include "taper/func/transforms.h"
#include "taper/tensor/index.h"

namespace taper {
namespace {

using autograd::Context;

// Its backward is right only if `claimed` is the power.
struct Power : autograd::Function<Power> {
  static Tensor forward(Context& ctx, const Tensor& x, int power, int claimed) {
    ctx.save_for_backward({x});
    ctx.data = claimed;
    return x.pow(power);
  }
  static Tensor backward(Context& ctx, const Tensors& grads) {
    const int power = std::any_cast<int>(ctx.data);
    return grads[0] * power * ctx.saved_tensors()[0].pow(power - 1);
  }
};

// It reads its elements, so vmap needs its rule.
struct Exp : autograd::Function<Exp> {
  static Tensor forward(const Tensor& x) {
    return doubles(x.to_vector<double>()).reshape(x.shape()).exp();
  }
  static void setup_context(Context& ctx, const Tensors& outputs, const Tensor&) {
    ctx.save_for_forward(outputs);
  }
  static Tensor jvp(Context& ctx, const Tensors& tangents) {
    return tangents[0] * ctx.saved_tensors()[0];
  }
  static Tensor vmap(const autograd::VmapInfo&, const Tensor& x) { return apply(x); }
};

TEST(Function, WorksUnderEveryTransform) {
  const Tensor x = doubles({1, 2});
  const auto cube = [](const Tensor& y) { return Power::apply(y, 3, 3); };
  EXPECT_TRUE(close(vmap(hessian(cube))(x), 6 * x));
  EXPECT_TRUE(close(vmap(jacfwd(cube))(x), 3 * x * x));
  EXPECT_TRUE(close(vmap(grad(grad([](const Tensor& y) { return Exp::apply(y); })))(x), x.exp()));
  EXPECT_EQ(autograd::grad_fn(cube(x.requires_grad_())).name(), "PowerBackward");
}

TEST(Gradcheck, PassesARightDerivativeAndLocatesAWrongOne) {
  const Tensor x = doubles({1, 2}).requires_grad_();
  const auto claiming = [](int claimed) {
    return [=](const Tensors& in) { return Tensors{Power::apply(in[0], 3, claimed)}; };
  };
  EXPECT_TRUE(autograd::gradcheck(claiming(3), {x},
                                  {.check_forward_ad = true, .check_batched_grad = true}));
  EXPECT_TRUE(autograd::gradgradcheck(claiming(3), {x}));
  EXPECT_FALSE(autograd::gradcheck(claiming(2), {x}, {.raise_exception = false}));
  try {
    autograd::gradcheck(claiming(2), {x}, {.fast_mode = true});
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_NE(error.reason().find("output[1] in input[1]"), std::string::npos) << error.what();
  }
}

TEST(Autograd, HooksRunUntilRemoved) {
  const Tensor x = doubles(1).requires_grad_();
  int accumulations = 0;
  const auto handle =
      autograd::register_hook(x, [](const Tensor& gradient) { return gradient * 10; });
  autograd::register_post_accumulate_grad_hook(
      x, [&](const Tensor& leaf) { accumulations += leaf.is_same(x); });
  (x * 2).backward();
  handle.remove();
  (x * 2).backward();
  EXPECT_TRUE(close(x.grad(), doubles(22)));
  EXPECT_EQ(accumulations, 2);
}

TEST(Autograd, DualTensorsLoseTheirTangentsWithTheLevel) {
  using namespace autograd::forward_ad;
  Tensor y;
  {
    const DualLevel level;
    y = make_dual(doubles(3), doubles(1)).square();
    EXPECT_TRUE(close(unpack_dual(y).tangent, doubles(6)));
  }
  EXPECT_FALSE(unpack_dual(y).tangent.defined());
}

TEST(Autograd, AMillionNodesFitASmallStack) {
  const auto chain = [](void* slope) -> void* {
    const Tensor x = doubles(1).requires_grad_();
    Tensor y = x;
    // The sanitized build is slow, and its frames are large.
    for (int i = 0; i < (detail::kAddressSanitizer ? 20'000 : 1'000'000); ++i) y = -y;
    y.backward();
    *static_cast<double*>(slope) = x.grad().item<double>();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  pthread_t thread{};
  double slope = 0;
  ASSERT_EQ(pthread_create(&thread, &attributes, chain, &slope), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  EXPECT_EQ(slope, 1);
}

TEST(Tensor, IndexingReadsAndWrites) {
  const Tensor m = zeros({2, 3}, {.dtype = float64});
  m[0][1] = 5;
  m.index({Slice{}, -1}) = doubles({1, 2});
  m.index_put_({tensor({1, 1}), 0}, 3, true);
  EXPECT_TRUE(close(m, doubles({{0, 5, 1}, {6, 0, 2}})));
  EXPECT_TRUE(close(m[m > 2], doubles({5, 6})));
  EXPECT_EQ(m.index({Ellipsis, None}).shape(), Shape({2, 3, 1}));
  EXPECT_THROW(m[2], IndexError);
  EXPECT_THROW(Tensor().dim(), Error);
}

TEST(Tensor, BorrowsMemoryAndPrints) {
  float memory[] = {1, 2, 3, 4};
  bool released = false;
  from_blob(memory, {2}, float32, {2}, [&] { released = true; }) *= 10;
  EXPECT_TRUE(released);
  EXPECT_EQ(to_string(from_blob(memory, {4})), "tensor([10.,  2., 30.,  4.])");
}

}  // namespace
}  // namespace taper

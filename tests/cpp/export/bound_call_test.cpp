// Every way to the heap, to taper's own allocator and to a mutex is counted while a call runs.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <taper/taper.h>

#include <thread>

#include "core/allocator.h"

using namespace taper;

namespace {
thread_local int64_t events = 0;
}

// A sanitizer has its own versions of these.
#if defined(__GLIBC__) && !defined(__clang__)
constexpr bool kCounts = true;

extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier)
void* __libc_malloc(std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
void __libc_free(void*);
// NOLINTEND(bugprone-reserved-identifier)

void* malloc(std::size_t bytes) noexcept { return ++events, __libc_malloc(bytes); }
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  return ++events, __libc_memalign(alignment, bytes);
}
void free(void* block) noexcept { events += block != nullptr, __libc_free(block); }
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto next =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return ++events, next(mutex);
}
}
#else
constexpr bool kCounts = false;
#endif

namespace {

using Function = std::function<Tensor(const Tensor&)>;

// Binds on zeros, and makes each call on other data and on a thread that has never used taper.
void expect_real_time(const Function& f, const Shape& shape, const BindOptions& options = {}) {
  const Tensor x = zeros(shape, {float64}), y = empty_like(f(rand_like(x)));
  BoundCall call([&](const Tensors& in) { return Tensors{f(in[0])}; }, {y}, {x}, options);
  for (const double shift : {0.0, -1.0, 2.0}) {
    x.copy_(rand_like(x) + shift);
    const std::size_t blocks = detail::host_memory().allocations;
    std::jthread([&] {
      const int64_t before = events;
      call();
      EXPECT_EQ(events - before, 0);
    }).join();
    EXPECT_EQ(detail::host_memory().allocations, blocks);
    EXPECT_TRUE(allclose(y, f(x), 1e-8, 1e-10));
  }
}

Tensor halved_until_small(const Tensor& x) {
  return while_loop([](const Tensor& s) { return s.abs().sum() > 0.1; },
                    [](const Tensor& s) { return s.sin() / 2; }, x);
}

}  // namespace

TEST(BoundCall, TheCounterSeesAnOrdinaryCall) {
  const auto f = compile([](const Tensor& x) { return x.sin(); });
  const Tensor x = ones({1000});
  f(x), f(x);
  const int64_t before = events;
  f(x);
  EXPECT_EQ(events > before, kCounts);
}

TEST(BoundCall, AllocatesNothingInFusedWorkAndProducts) {
  const Tensor w = randn({300, 300}, {float64}), kernel = randn({4, 3, 3, 3}, {float64});
  expect_real_time(compile(jacfwd([](const Tensor& q) { return cumsum(q, 0).sin() * q; })), {7});
  expect_real_time([&](const Tensor& x) { return softmax(matmul(x, w) / 50, -1).sum(0); },
                   {400, 300});
  expect_real_time([](const Tensor& x) { return matmul(x, x.transpose(1, 2)); }, {500, 6, 6});
  expect_real_time(grad([&](const Tensor& x) { return conv2d(x, kernel).square().sum(); }),
                   {2, 3, 9, 9});
}

TEST(BoundCall, AllocatesNothingInIndexingAndSolves) {
  expect_real_time(
      grad([](const Tensor& x) { return cumprod(x.index_select(0, argsort(x)), 0).sum(); }), {9});
  expect_real_time([](const Tensor& x) { return lgamma(x.abs() + 1).prod(); }, {5});
  const auto solved = [](const Tensor& a) {
    const Tensor mass = matmul(a, a.t()) + eye(5);
    return linalg::solve(mass, a[0]) + linalg::cholesky(mass)[4] + linalg::eigvalsh(mass);
  };
  expect_real_time(solved, {5, 5});
}

TEST(BoundCall, AllocatesNothingInLoopsOrInABranchThatBindingDidNotTake) {
  const Tensor w = randn({64, 64}, {float64});
  const auto branching = [&](const Tensor& x) {
    return cond(
        x.sum() > 0, [&] { return matmul(x, w).tanh(); }, [&] { return -x; });
  };
  expect_real_time(branching, {64, 64});
  const auto rollout = [](const Tensor& u) {
    const auto step = [](const Tensor& s, const Tensor& x) { return std::pair(s.sin() + x, s); };
    return scan(step, u[0], u).second.square().sum();
  };
  expect_real_time(grad(rollout), {20, 3});
  expect_real_time(halved_until_small, {3});
  expect_real_time(grad([](const Tensor& x) { return halved_until_small(x).sum(); }), {3},
                   {.max_iterations = 20});
}

TEST(BoundCall, RefusesAtBindingWhatWouldAllocateOrTrace) {
  const Tensor x = rand({100}), y = empty({});
  const Function refused[] = {
      [](const Tensor& a) { return masked_select(a, a > 0.5).sum(); },
      [](const Tensor& a) { return a[0].item<float>() > 0 ? a[0] : a[1]; },
      [](const Tensor& a) { return fft::rfft(a).abs().sum(); },
      [](const Tensor& a) { return a.sort().values[0]; },
      [](const Tensor& a) {
        return grad([](const Tensor& b) { return halved_until_small(b).sum(); })(a)[0];
      },
      [](const Tensor& a) { return a; },
  };
  for (const Function& f : refused) EXPECT_THROW(bind_buffers(f, y, x), Error);
  const float fixed = 0;
  EXPECT_THROW(bind_buffers([](const Tensor& a) { return a[0]; }, from_blob(&fixed, {}), x), Error);
}

TEST(BoundCall, FollowsItsBuffersAndWritesNothingWhenACheckFails) {
  float state[2] = {1, 2};
  int64_t index = 1;
  const Tensor gain = ones({}), calls = zeros({}), strided = zeros({2, 2});
  const auto step = [&](const Tensor& s, const Tensor& i) {
    calls.add_(1);
    return std::pair(s * gain + s.index_select(0, i), s);
  };
  const Tensor own = from_blob(state, {2});
  BoundCall call = bind_buffers(step, std::pair(own, strided.t()[0]), own,
                                from_blob(&std::as_const(index), {1}));
  EXPECT_EQ(calls.item<float>(), 0);
  call();
  gain.fill_(2), index = 0;
  call();
  index = 2;
  EXPECT_THROW(call(), IndexError);
  EXPECT_EQ(own.to_vector<float>(), (std::vector<float>{9, 11}));
  EXPECT_EQ(strided.to_vector<float>(), (std::vector<float>{3, 0, 4, 0}));
  EXPECT_EQ(calls.item<float>(), 2);
}

TEST(BoundCall, DrawsAsEagerDoes) {
  const Tensor y = empty({5});
  manual_seed(3);
  BoundCall call = bind_buffers([] { return randn({5}); }, y);
  call(), call();
  manual_seed(3);
  randn({5});
  EXPECT_TRUE(equal(y, randn({5})));
}

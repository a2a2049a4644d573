#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "compiler/deferred/deferred_call.h"
#include "core/allocator.h"
#include "taper/compiler/lazy.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/tensor/modes.h"

namespace taper {
namespace {

using detail::DeferredCalls;

constexpr int64_t kLength = 1 << 18;

// 12 at 1, and exact for small integers.
Tensor chain(const Tensor& x) { return ((x + 1) * x + 2) * 3; }

// The most bytes that were in use during `work`, beyond those in use before it.
template <class Work>
int64_t peak_megabytes(const Work& work) {
  detail::reset_peak_host_memory();
  const std::size_t before = detail::host_memory().in_use;
  work();
  return static_cast<int64_t>(detail::host_memory().peak - before) >> 20;
}

TEST(Deferred, RunsTheBodyOnceAndStoresNoIntermediate) {
  DeferredCalls calls;
  const Tensor x = ones({16 * kLength});
  int runs = 0;
  for (int step = 1; step <= 3; ++step) {
    Tensor total;
    const auto body = [&] {
      ++runs;
      total = (chain(x) - (12 - step)).sum();
    };
    EXPECT_LT(peak_megabytes([&] { calls.run(body); }), 8);
    EXPECT_EQ(total.item<float>(), 16 * kLength * step);
  }
  EXPECT_EQ(runs, 3);
  EXPECT_EQ(calls.program_count(), 1);
  calls.clear();
  EXPECT_EQ(calls.program_count(), 0);
}

TEST(Deferred, ARawPointerSeesWhatItWouldInEager) {
  DeferredCalls calls;
  const Tensor x = ones({kLength});
  Tensor y, z;
  calls.run([&] {
    y = chain(x);
    x.data_ptr<float>()[0] = 0;
    z = chain(y - 11);
    auto* const elements = z.data_ptr<float>();
    z.add_(chain(y - 11));
    EXPECT_EQ(elements[0], 24);
    elements[1] = -1;
  });
  EXPECT_EQ(y.to_vector<float>()[0], 12);
  EXPECT_EQ(z.to_vector<float>()[1], -1);
  EXPECT_EQ(calls.program_count(), 3);
}

TEST(Deferred, InputsThatTheBodyDroppedAreFreed) {
  DeferredCalls calls;
  Tensor total;
  const auto body = [&] {
    total = zeros({kLength});
    // A running sum is not deferred, so each is an input of the graph.
    const Tensor x = ones({4, kLength});
    x.data_ptr<float>();
    for (int i = 0; i < 100; ++i) total = total + (x.cumsum(0) * 2).sum({0});
  };
  EXPECT_LT(peak_megabytes([&] { calls.run(body); }), 128);
  EXPECT_EQ(total.to_vector<float>()[0], 2000);
}

TEST(Deferred, ThreadsUseEachOthersPendingTensors) {
  DeferredCalls calls;
  std::mutex turn;
  Tensor latest = chain(ones({kLength}));
  std::atomic<int> wrong = 0;
  const auto body = [&] {
    Tensor other = chain(ones({kLength}));
    {
      const std::lock_guard lock(turn);
      std::swap(other, latest);
    }
    wrong += chain(other - 11).mean().item<float>() != 12;
  };
  {
    std::vector<std::jthread> threads;
    for (int id = 0; id < 4; ++id) {
      threads.emplace_back([&] {
        for (int step = 0; step < 25; ++step) calls.run(body);
      });
    }
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_GT(calls.program_count(), 0);
}

TEST(Lazy, ALoopThatReadsNothingHasBoundedMemory) {
  for (const Device source : {Device("cpu"), Device("lazy")}) {
    const Tensor total = zeros({kLength}, {.device = "lazy"});
    const auto loop = [&] {
      for (int i = 0; i < 150; ++i)
        total.add_(ones({4, kLength}, {.device = source}).to(Device("lazy")).cumsum(0).sum({0}));
      lazy::mark_step();
    };
    EXPECT_LT(peak_megabytes(loop), 300);
    EXPECT_EQ(total.to_vector<float>()[0], 1500);
  }
}

TEST(Lazy, ThreadsNeedNotTakeTurns) {
  std::atomic<int> wrong = 0;
  const auto work = [&](int id) {
    const Tensor own = zeros({64}, {.device = "lazy"});
    for (int step = 1; step <= 100; ++step) {
      own.add_(id);
      if (step % 7 == id) wrong += own.sum().item<int>() != 64 * id * step;
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int id = 1; id <= 4; ++id) threads.emplace_back(work, id);
  }
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace taper

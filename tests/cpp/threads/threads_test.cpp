// What threads share. `make sanitize` also runs these under ThreadSanitizer.
#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>
#include <cstring>
#include <latch>
#include <mutex>
#include <thread>

#include "backends/cpu/runtime/parallel.h"
#include "core/allocator.h"
#include "taper/taper.h"

namespace taper {
namespace {

constexpr int kThreads = 8;

class Threads : public testing::Test {
 protected:
  Threads() { set_num_threads(3); }
  ~Threads() override { set_num_threads(previous_); }

  static void together(const std::function<void(int)>& body) {
    std::latch start(kThreads);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int id = 0; id < kThreads; ++id) {
      threads.emplace_back([&, id] {
        start.arrive_and_wait();
        body(id);
      });
    }
  }

 private:
  int previous_ = get_num_threads();
};

double distance(const Tensor& a, const Tensor& b) { return (a - b).abs().amax().item<double>(); }

TEST_F(Threads, ThePoolRunsEachTaskOnceWhileItIsSharedAndResized) {
  together([](int id) {
    for (int count = 0; count < 150; ++count) {
      if (id == 0) set_num_threads(1 + count % 4);
      std::vector<int> runs(count);
      detail::cpu::parallel_tasks(count, [&](int64_t task) {
        ++runs[task];
        std::this_thread::yield();
      });
      ASSERT_EQ(runs, std::vector<int>(count, 1));
    }
  });
}

TEST_F(Threads, ThePoolOutlivesAnException) {
  for (int round = 0; round < 50; ++round) {
    const auto odd_tasks_fail = [](int64_t task) {
      std::this_thread::yield();
      if (task % 2 == 1) throw std::range_error("odd");
    };
    EXPECT_THROW(detail::cpu::parallel_tasks(12, odd_tasks_fail), std::range_error);
    std::atomic<int64_t> total = 0;
    detail::cpu::parallel_for(100, 5, [&](int64_t begin, int64_t end) { total += end - begin; });
    EXPECT_EQ(total, 100);
  }
}

#ifdef __linux__
TEST_F(Threads, AWorkerThatLeavesTheCallersCoreKeepsItsAffinity) {
  const auto allowed_cores = [] {
    cpu_set_t cores;
    EXPECT_EQ(sched_getaffinity(0, sizeof(cores), &cores), 0);
    return CPU_COUNT(&cores);
  };
  const int allowed = allowed_cores();
  set_num_threads(2);
  for (int round = 0; round < 50; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::latch both(2);
    detail::cpu::parallel_tasks(2, [&](int64_t) {
      both.arrive_and_wait();
      EXPECT_EQ(allowed_cores(), allowed);
    });
  }
}
#endif

TEST_F(Threads, BlocksAreFreedOnOtherThreads) {
  const std::size_t before = detail::host_memory().in_use;
  const auto bytes_of = [](int slot) { return std::size_t{24} << slot; };
  std::atomic<void*> slots[15] = {};
  together([&](int id) {
    for (int round = 0; round < 200; ++round) {
      const int slot = (round + id) % 15;
      void* block = std::memset(detail::host_allocate(bytes_of(slot)), slot, bytes_of(slot));
      if (auto* other = static_cast<char*>(slots[slot].exchange(block))) {
        EXPECT_EQ(other[0] + other[bytes_of(slot) - 1], 2 * slot);
        detail::host_free(other, bytes_of(slot));
      }
      if (round % 50 == id) detail::empty_host_cache();
    }
  });
  for (int slot = 0; slot < 15; ++slot) detail::host_free(slots[slot], bytes_of(slot));
  EXPECT_EQ(detail::host_memory().in_use, before);
}

TEST_F(Threads, ShareACompiledFunctionAndItsDerivatives) {
  const Tensor w = randn({16, 16}, {.dtype = float64}).requires_grad_();
  const auto f = [&](const Tensor& x) { return softmax(matmul(x, w).tanh(), -1).square().sum(); };
  const auto fast = compile(f);
  const auto call = [&](const Tensor& x) { return fast(x); };
  together([&](int id) {
    for (int round = 0; round < 4; ++round) {
      const Tensor x = randn({20 + (id + round) % 3, 16}, {.dtype = float64});
      const Tensor slope = grad(f)(x);
      EXPECT_LT(distance(fast(x), f(x)), 1e-12);
      EXPECT_LT(distance(vmap(grad(call))(x), slope), 1e-12);
      fast(x.requires_grad_()).backward();
      EXPECT_LT(distance(x.grad(), slope), 1e-12);
    }
  });
}

TEST_F(Threads, RunBackwardThroughOneGraph) {
  const Tensor w = ones({3, 2}).requires_grad_();
  const Tensor shared = (w * w).sum(0);
  const Tensor view = w.transpose(0, 1);
  together([&](int) {
    for (int round = 0; round < 25; ++round)
      (shared.sum() + view.sum()).backward({}, /*retain_graph=*/true);
  });
  EXPECT_EQ(w.grad().to_vector<float>(), std::vector<float>(6, 3 * 25 * kThreads));
}

// As in eager, threads that write to one tensor take turns.
TEST_F(Threads, HandOverPendingLazyTensors) {
  std::mutex turn;
  const Tensor x = zeros({5}, {.device = "lazy"});
  together([&](int id) {
    for (int step = 0; step < 10; ++step) {
      const std::lock_guard lock(turn);
      x.add_(id);
      if (step % 3 == 0) lazy::mark_step();
    }
  });
  EXPECT_EQ(x.sum().item<int>(), 50 * kThreads * (kThreads - 1) / 2);
}

TEST_F(Threads, NeverDrawTheSameRandomNumbers) {
  Tensors draws(kThreads);
  together([&](int id) {
    Tensors own;
    for (int round = 0; round < 20; ++round) own.push_back(rand({4}, {.dtype = float64}));
    draws[id] = cat(own);
  });
  EXPECT_EQ(unique(cat(draws)).values.numel(), 80 * kThreads);
}

TEST_F(Threads, LargeKernelsRepeatBitForBit) {
  const auto loss = [](const Tensor& images) {
    const Tensor features = conv2d(images, images.narrow(2, 0, 3).narrow(3, 0, 3) / 8);
    const Tensor rows = layer_norm(features, {46}).view({2, 2, -1, 46}).narrow(2, 0, 100);
    const Tensor attended = scaled_dot_product_attention(rows, rows, rows);
    const Tensor flat = images.view({-1, 96});
    return attended.sum() + sort(cumsum(flat, 1)).values.sin().mean() +
           matmul(flat.transpose(0, 1), flat).amax() + max_pool2d(images, 2).sum();
  };
  const Tensor images = randn({4, 8, 48, 48});
  const auto eager = [&](const Tensor& x) { return grad(loss)(x); };
  EXPECT_EQ(distance(eager(images), eager(images)), 0);
  const auto fast = compile(eager);
  fast(images);
  EXPECT_EQ(distance(fast(images), fast(images)), 0);
}

}  // namespace
}  // namespace taper

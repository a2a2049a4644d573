#include "backends/cpu/runtime/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <thread>

#include "core/cpu_quota.h"
#include "core/real_time.h"
#include "taper/core/error.h"

namespace taper {
namespace detail::cpu {
namespace {

constexpr int kMaxThreads = 1024;
// Long enough to bridge the gap between two operators, short enough that an idle pool sleeps.
constexpr auto kSpinTime = std::chrono::microseconds(200);

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

int default_thread_count() {
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    const long asked = std::strtol(text, nullptr, 10);
    if (asked > 0) return static_cast<int>(std::min<long>(asked, kMaxThreads));
  }
  return std::min({usable_cores(), cpu_quota(), kMaxThreads});
}

std::atomic<int> thread_count{default_thread_count()};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (condition()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

#ifdef __linux__
int current_core() { return sched_getcpu(); }

// Linux often wakes a thread on the waker's core, as it does in a virtual machine whose idle cores
// have halted. The two would then take turns there for longer than most work lasts.
void move_off(int core) {
  cpu_set_t allowed;
  if (core < 0 || current_core() != core || sched_getaffinity(0, sizeof(allowed), &allowed) != 0 ||
      CPU_COUNT(&allowed) < thread_count) {
    return;
  }
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}
#else
int current_core() { return -1; }
void move_off(int) {}
#endif

// The caller waits for tasks, never for workers: one that is asleep or descheduled costs nothing.
class Pool {
 public:
  bool try_run(int count, void (*run)(const void*, int64_t), const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers();
    run_ = run;
    context_ = context;
    count_ = count;
    callers_core_.store(current_core(), std::memory_order_relaxed);
    taken_.store(0, std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_.store(count);
    if (sleepers_.load() > 0) {
      ++alarm_;
      alarm_.notify_all();
    }
    work(0);
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
      if (const int left = unfinished_.load()) unfinished_.wait(left);
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  void start_workers() {
    if (workers_ >= thread_count - 1) return;
    // Signals belong to the program's own threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; workers_ < thread_count - 1; ++workers_) {
        std::thread([this, number = workers_ + 1] { serve(number); }).detach();
      }
    } catch (const std::exception&) {
      thread_count = workers_ + 1;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  // For a thread that has claimed a task. It prefers its own share, which its cache may still hold
  // from the last operator, and then takes from the far end of another's.
  int choose_task(int thread) {
    const int home = std::min(thread * count_ / thread_count, count_ - 1);
    while (true) {
      const uint64_t free = ~taken_.load(std::memory_order_relaxed) & UINT64_MAX >> (64 - count_);
      const int task = free >> home ? home + std::countr_zero(free >> home)
                                    : static_cast<int>(std::bit_width(free)) - 1;
      const uint64_t bit = uint64_t{1} << task;
      if ((taken_.fetch_or(bit, std::memory_order_relaxed) & bit) == 0) return task;
    }
  }

  void work(int thread) {
    for (int left = unclaimed_.load(); left > 0; left = unclaimed_.load()) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      const int task = count_ <= 64 ? choose_task(thread) : count_ - left;
      try {
        if (!failed_.load(std::memory_order_relaxed)) run_(context_, task);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      if (unfinished_.fetch_sub(1) == 1) unfinished_.notify_one();
    }
  }

  [[noreturn]] void serve(int number) {
    const auto wanted = [&] { return number < thread_count; };
    while (true) {
      move_off(callers_core_.load(std::memory_order_relaxed));
      if (wanted() && spin_until([&] { return unclaimed_.load(std::memory_order_relaxed) > 0; })) {
        work(number);
        continue;
      }
      const int alarm = alarm_.load();
      ++sleepers_;
      if (!wanted() || unclaimed_.load() == 0) alarm_.wait(alarm);
      --sleepers_;
    }
  }

  alignas(64) std::atomic<int> unclaimed_{0};
  std::atomic<uint64_t> taken_{0};
  void (*run_)(const void*, int64_t) = nullptr;
  const void* context_ = nullptr;
  int count_ = 0;
  std::atomic<int> callers_core_{-1};
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<bool> failed_{false};
  std::atomic<int> sleepers_{0};
  std::atomic<int> alarm_{0};
  std::exception_ptr error_;
  int workers_ = 0;
};

// A forked child has none of the workers, so it starts a pool of its own.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new (pool) Pool; });
  return new Pool;
}();

}  // namespace

void run_tasks(int64_t count, void (*run)(const void*, int64_t), const void* context) {
  const bool shareable = count > 1 && count <= INT32_MAX && get_num_threads() > 1;
  if (shareable && pool->try_run(static_cast<int>(count), run, context)) return;
  for (int64_t task = 0; task < count; ++task) run(context, task);
}

int64_t piece_count(int64_t count, int64_t grain) {
  const int64_t threads = get_num_threads();
  const int64_t most = count / std::max<int64_t>(grain, 1);
  if (threads == 1 || most <= threads) return std::clamp<int64_t>(most, 1, threads);
  return std::min<int64_t>(most / threads, 4) * threads;
}

}  // namespace detail::cpu

int get_num_threads() { return detail::real_time_memory ? 1 : detail::cpu::thread_count.load(); }

void set_num_threads(int count) {
  if (count < 1 || count > detail::cpu::kMaxThreads) {
    detail::fail("set_num_threads", "needs a count from 1 to ", detail::cpu::kMaxThreads, ", got ",
                 count);
  }
  detail::cpu::thread_count = count;
}

}  // namespace taper

// The policy of when to defer. A call is deferred, and its work counted. If that keeps losing, or
// keeps building programs, the next calls run in eager, twice as many each time.
#include "compiler/deferred/deferred_call.h"

#include <algorithm>
#include <atomic>

#include "compiler/deferred/deferring_mode.h"
#include "core/thread_state.h"
#include "dispatch/deferral.h"

namespace taper::detail {
namespace {

constexpr int64_t kMinEagerCalls = 4;
// A function that has only seen small tensors must notice large ones in the end.
constexpr int64_t kMaxEagerCallsWithoutBuilding = 4096;
// Earlier gains make up for at most this many calls that lose.
constexpr int64_t kMaxLosingCalls = 8;
// This many calls in a row may build programs, and in the long run one in kCallsToRepayBuilding.
constexpr int64_t kMaxBuildingCalls = 8;
constexpr int64_t kCallsToRepayBuilding = 16;

class Policy {
 public:
  /// Takes in a deferred call, and returns how many calls must now run in eager.
  int64_t judge(const DeferredWork& work, bool has_built) {
    const int64_t gain = work.gain();
    latest_ = work;
    balance_ = std::min(balance_, kMaxLosingCalls * std::abs(gain)) + gain;
    debt_ = std::max<int64_t>(0, debt_ + (has_built ? kCallsToRepayBuilding : -1));
    const int64_t max_debt = kMaxBuildingCalls * kCallsToRepayBuilding;
    if (balance_ > 0 && debt_ <= max_debt) {
      if (debt_ == 0) eager_calls_ = kMinEagerCalls;
      reason_ = nullptr;
      return 0;
    }
    reason_ = balance_ > 0 ? "its operators or sizes keep changing"
                           : "fusing would save less than deferring costs";
    balance_ = 0;
    debt_ = std::min(debt_, max_debt);
    const bool doubles = has_built || eager_calls_ < kMaxEagerCallsWithoutBuilding;
    return std::exchange(eager_calls_, doubles ? 2 * eager_calls_ : eager_calls_);
  }

  std::string explain() const {
    if (!latest_) return "The body has not been deferred yet.\n";
    return text(reason_ ? text("The body runs in eager, because ", reason_, ". When last tried: ")
                        : "The body runs on each call, and its operators are fused. Last call: ",
                latest_->deferred_primitives, " primitives deferred and ",
                latest_->eager_primitives, " run at once, ", latest_->fused_graphs,
                " graphs fused and ", latest_->unfused_graphs, " not, ", latest_->bytes_saved,
                " bytes never stored.\n");
  }

 private:
  int64_t balance_ = 0, debt_ = 0;
  int64_t eager_calls_ = kMinEagerCalls;
  std::optional<DeferredWork> latest_;
  /// Why the body runs in eager, or null.
  const char* reason_ = nullptr;
};

}  // namespace

struct DeferredCalls::State {
  void run_and_judge(const std::function<void()>& body) {
    const int64_t built = programs.build_count();
    DeferredWork work;
    const auto judge = [&] {
      const std::lock_guard lock(mutex);
      eager_calls = policy.judge(work, programs.build_count() != built);
    };
    try {
      run_deferred(body, programs, work);
    } catch (...) {
      judge();
      throw;
    }
    judge();
  }

  /// How many calls are still to run in eager. Threads may lose a count, which does no harm.
  std::atomic<int64_t> eager_calls = 0;
  StructureCache programs;
  std::mutex mutex;
  Policy policy;
};

DeferredCalls::DeferredCalls() : state_(std::make_unique<State>()) {}
DeferredCalls::~DeferredCalls() = default;

void DeferredCalls::run(const std::function<void()>& body) {
  if (const int64_t calls = state_->eager_calls.load(std::memory_order_relaxed); calls > 0) {
    state_->eager_calls.store(calls - 1, std::memory_order_relaxed);
    return body();
  }
  // A mode must see the body's own primitives, and an outer deferred call fuses them itself.
  if (thread_state().mode || thread_state().deferring_mode) return body();
  state_->run_and_judge(body);
}

int64_t DeferredCalls::program_count() const { return state_->programs.build_count(); }

std::string DeferredCalls::explain() const {
  std::unique_lock lock(state_->mutex);
  std::string report = state_->policy.explain();
  lock.unlock();
  if (const Ref<GraphProgram> program = state_->programs.latest())
    report += "The latest program: " + build_executable(program->graph())->explain();
  return report;
}

void DeferredCalls::clear() {
  const std::lock_guard lock(state_->mutex);
  state_->programs.clear();
  state_->policy = {};
  state_->eager_calls = 0;
}

}  // namespace taper::detail

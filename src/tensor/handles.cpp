#include "tensor/handles.h"

#include <array>
#include <mutex>
#include <unordered_map>

#include "core/thread_state.h"
#include "tensor/impl.h"

namespace taper::detail {
namespace {

// How many watched handles have each hash, so that most destructors take no lock.
std::array<std::atomic<int32_t>, 4093> counts;

std::atomic<int32_t>& count_for(const Tensor* handle) {
  return counts[reinterpret_cast<uintptr_t>(handle) % counts.size()];
}

struct Registry {
  std::mutex mutex;
  std::unordered_multimap<const Tensor*, WatchedHandle*> watched;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Static tensors are destroyed at any time.
  return *instance;
}

}  // namespace

int handle_watchers = 0;

WatchedHandle::WatchedHandle(const Tensor& handle) : handle_(&handle) {
  const std::lock_guard lock(registry().mutex);
  registry().watched.emplace(&handle, this);
  ++count_for(&handle);
  __atomic_fetch_add(&handle_watchers, 1, __ATOMIC_RELAXED);
}

WatchedHandle::~WatchedHandle() {
  const std::lock_guard lock(registry().mutex);
  __atomic_fetch_sub(&handle_watchers, 1, __ATOMIC_RELAXED);
  if (!get()) return;
  --count_for(get());
  auto entry = registry().watched.equal_range(get()).first;
  while (entry->second != this) ++entry;
  registry().watched.erase(entry);
}

void handle_destroyed(const Tensor& handle) noexcept {
  if (count_for(&handle).load(std::memory_order_relaxed) == 0) return;
  const std::lock_guard lock(registry().mutex);
  const auto [first, last] = registry().watched.equal_range(&handle);
  for (auto entry = first; entry != last; ++entry) {
    entry->second->handle_ = nullptr;
    --count_for(&handle);
  }
  registry().watched.erase(first, last);
}

void handle_copied(const Tensor& from, const Tensor& to) noexcept {
  TensorObserver* observer = thread_state().tensor_observer;
  if (observer && from.defined() && own_impl(from)->observer != observer->serial) {
    observer->after_copy(from, to);
  }
}

}  // namespace taper::detail

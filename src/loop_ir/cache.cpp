#include "loop_ir/cache.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "taper/core/threads.h"

namespace taper::detail {
namespace {

constexpr std::size_t kMaxRegions = 2048;

using Regions = std::map<std::vector<int64_t>, Ref<CompiledRegion>>;

constinit std::mutex mutex;

// A child must not inherit the lock from a thread that it does not have. No region is made or freed
// under it, so the order of this handler and the allocator's does not matter.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

Ref<CompiledRegion> cached_region(const void* author, std::vector<int64_t> key,
                                  const std::function<Region()>& describe) {
  static Regions& regions = *new Regions;
  // Tiles are cut for the thread count.
  key.insert(key.end(), {reinterpret_cast<intptr_t>(author), get_num_threads()});
  {
    const std::lock_guard lock(mutex);
    if (const auto found = regions.find(key); found != regions.end()) return found->second;
  }
  const Ref<CompiledRegion> region =
      region_compiler(DeviceType::kCpu).compile(describe(), Device());
  Regions dropped;
  const std::lock_guard lock(mutex);
  if (regions.size() == kMaxRegions) dropped.swap(regions);
  regions.try_emplace(std::move(key), region);
  return region;
}

}  // namespace taper::detail

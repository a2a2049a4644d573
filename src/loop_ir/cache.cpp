#include "loop_ir/cache.h"

#include "taper/core/threads.h"

namespace taper::detail {
namespace {

// Never destroyed: other threads may still be running at exit.
Cache<CompiledRegion>& regions = *new Cache<CompiledRegion>;

}  // namespace

Ref<CompiledRegion> cached_region(const void* author, CacheKey key,
                                  const std::function<RegionBuilder()>& build) {
  // Tiles are cut for the thread count.
  key.append(Ints{reinterpret_cast<intptr_t>(author), get_num_threads()});
  if (Ref<CompiledRegion> found = regions.find(key)) return found;
  RegionBuilder builder = build();
  Ref<CompiledRegion> region = builder.compile(Device());
  regions.insert(key, region, builder.estimated_bytes());
  return region;
}

}  // namespace taper::detail

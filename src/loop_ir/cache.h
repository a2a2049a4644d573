// The CPU regions that eager code has compiled, shared by all threads.
#pragma once

#include <functional>

#include "loop_ir/builder.h"

namespace taper::detail {

/// The region that `author` knows by `key`. Only on a miss is `build` called.
Ref<CompiledRegion> cached_region(const void* author, CacheKey key,
                                  const std::function<RegionBuilder()>& build);

}  // namespace taper::detail

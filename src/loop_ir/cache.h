// The CPU regions that eager code has compiled, shared by all threads.
#pragma once

#include <functional>
#include <vector>

#include "loop_ir/region.h"

namespace taper::detail {

/// The region that `author` knows by `key`. Only on a miss is `describe` called.
Ref<CompiledRegion> cached_region(const void* author, std::vector<int64_t> key,
                                  const std::function<Region()>& describe);

}  // namespace taper::detail

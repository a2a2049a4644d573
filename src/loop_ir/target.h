// What the compiler knows about a kind of device. The passes ask this, and never which device it
// is, when they decide what to fuse.
#pragma once

#include "loop_ir/region.h"

namespace taper::detail {

struct Target {
  /// Null if it compiles no regions. Graphs then run unfused.
  Ref<CompiledRegion> (*compile)(const Region& region, Device device) = nullptr;

  /// What the least tile of one array may take. With 0 there are no tiles: a local buffer is one
  /// variable for each point. Every statement must then loop over all of its region's axes, and be
  /// a map, or a reduction whose result the region does not read.
  int64_t max_tile_bytes = 0;
  /// A loop over fewer elements stays in the cache anyway, and is not worth sharing between
  /// threads.
  int64_t min_tiled_elements = 0;
  /// A run of fewer elements spends more on starting than on working.
  int64_t min_run = 0;
  /// The elements that a contraction may read again, and that a reduction may add to, for every
  /// tile.
  int64_t max_shared_operand = 0, max_accumulator = 0;
  /// A smaller array is still in the cache when the next region reads it.
  int64_t min_rematerialised_bytes = 0;

  /// Whether regions may gather and scatter.
  bool fuses_indexing = false;
  /// Whether scalar statements are so cheap that small factorisations should become some.
  bool (*unrolls_small_matrices)() = [] { return false; };

  bool is_pointwise() const { return max_tile_bytes == 0; }
};

const Target& target_of(Device device);
/// A backend calls this as it loads.
void install_target(DeviceType device, const Target& target);

}  // namespace taper::detail

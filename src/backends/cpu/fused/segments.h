// Which of a region's statements become native code. The interpreter runs the others.
//
// Statements that follow each other form a segment in one of two ways. If they are small apart from
// the region's axes, they are unrolled. If they are maps of one shape, they share a loop over that.
// An estimate of the cycles decides between those and the interpreter.
#pragma once

#include "backends/cpu/native/kernel.h"
#include "backends/cpu/native/unroll.h"

namespace taper::detail::cpu {

/// What the segments need to know of how a region is run.
struct Tiling {
  Ints tile;
  /// The axis along which the last tile is shorter, or -1.
  int64_t ragged_axis = -1, ragged_size = 0;
  /// For each buffer, whether the region provides its memory, and its strides.
  std::vector<native::Holding> holdings;
};

struct NativeSegment {
  /// The statements.
  std::size_t first, end;
  Ints extents;
  std::shared_ptr<const native::Kernel> kernel;
  bool has_assumptions;
};

/// Whether it is small enough at each point of the region's axes to be unrolled.
bool is_small_at_a_point(const Region& region, const Statement& statement);
/// In order. With `may_assume`, a kernel may throw AssumptionFailed.
std::vector<NativeSegment> compile_segments(const Region& region, const Tiling& tiling,
                                            bool may_assume);

}  // namespace taper::detail::cpu

// From statements of the loop IR to the work at one point. Some axes of each statement run along
// the loop, and the others are unrolled, so that views, copies and unread elements cost nothing:
//
//   for [n, 2]: b = a * c;  for [n, 2]: d = sum(b)   =>   for [n]: d = a[0] c[0] + a[1] c[1]
#pragma once

#include "backends/cpu/native/ssa.h"
#include "loop_ir/region.h"

namespace taper::detail::cpu::native {

/// Statements that share a loop. One reads what another wrote only at the same point.
struct Segment {
  struct Member {
    const Statement* statement;
    /// For each of its axes, the loop's that it runs along, or -1.
    Ints along;
  };
  std::vector<Member> members;
  /// The loop's sizes. The region's axes come first, each with the size of a tile.
  Ints extents;
};

/// How a buffer is held.
struct Holding {
  /// False if only the segment uses it.
  bool is_in_memory = true;
  /// Whether the region provides the memory, and not one of its places.
  bool is_provided = false;
  Ints strides;
  /// For a local buffer, those of one tile.
  int64_t elements = 0;
};

/// Whether `unroll` takes it.
bool can_unroll(const Region& region, const Statement& statement);
/// Whether it calls a function for each vector.
bool is_elementary(const Statement& statement);
Program unroll(const Region& region, const Segment& segment,
               const std::function<Holding(int buffer)>& holding_of, bool may_assume);

}  // namespace taper::detail::cpu::native

// Decisions about a region that come before its steps.
#pragma once

#include "backends/cpu/fused/segments.h"
#include "backends/cpu/simd/chains.h"
#include "loop_ir/region.h"

namespace taper::detail::cpu {

/// How many positions a tile takes along each of the region's axes. At most one does not divide its
/// axis.
Ints choose_tile(const Region& region);
/// The region's axes, from the one along which tiles follow each other to the outermost.
Ints order_of_tiles(const Region& region);
/// A line for `explain`.
std::string summary_of(const Region& region, const Ints& tile,
                       std::span<const NativeSegment> segments);

/// A statement, with the work of a comparison that it reads, or of any statement that only it
/// reads, whose result need then not be stored. A map does its `chain`, and a sum of products has
/// become a contraction.
struct Instruction : Statement {
  Chain chain;
  /// Or it is no statement, but this one of the native segments.
  int segment = -1;
};

std::vector<Instruction> instructions_of(const Region& region,
                                         std::span<const NativeSegment> segments);

}  // namespace taper::detail::cpu

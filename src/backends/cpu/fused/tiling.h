// Decisions about a region that come before its steps.
#pragma once

#include "backends/cpu/simd/chains.h"
#include "loop_ir/region.h"

namespace taper::detail::cpu {

/// How many positions a tile takes along each of the region's axes. At most one does not divide its
/// axis.
Ints choose_tile(const Region& region);

/// A statement, with the work of a comparison that it reads, or of any statement that only it
/// reads, whose result need then not be stored. A map does its `chain`, and a sum of products has
/// become a contraction.
struct Instruction : Statement {
  Chain chain;
};

std::vector<Instruction> instructions_of(const Region& region);

}  // namespace taper::detail::cpu

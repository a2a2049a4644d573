// Machine code for a Program, on x86-64 with AVX2.
#pragma once

#include "backends/cpu/native/ssa.h"

namespace taper::detail::cpu::native {

/// What the code takes. It does `rows` times `count` vectors, both at least 1.
struct Arguments {
  /// One for each stream, which it moves.
  char** pointers;
  /// For each stream, the bytes from the end of a row to the start of the next.
  const int64_t* row_gaps;
  int64_t count, rows;
  /// Aligned to 32 bytes.
  char* spill;
  const char* constants;
};
enum Outcome : int { kDone, kBadIndex, kNotFinite };
using Entry = Outcome (*)(Arguments*);

struct MachineCode {
  /// It may be placed anywhere.
  std::vector<uint8_t> bytes;
  std::size_t entry = 0;
  std::vector<int64_t> constants;
  int64_t spill_bytes = 0;
};

/// How many points a vector of this program holds.
int lane_count(const Program& program);
/// `lanes` is 1 or lane_count. `strides` has the bytes that each stream moves for each point.
MachineCode emit(const Program& program, int lanes, const Ints& strides);

}  // namespace taper::detail::cpu::native

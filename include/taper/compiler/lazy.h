// The lazy device. Operators on it build a graph, which runs compiled when a value is needed.
#pragma once

#include <cstdint>

namespace taper::lazy {

/// Runs everything that is pending. Call it once in each step of a loop, so that the steps' graphs
/// are equal and share one program.
void mark_step();
/// How many programs the lazy device has compiled.
int64_t compile_count();

}  // namespace taper::lazy

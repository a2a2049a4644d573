// Elementwise work and copies over whole strided operands, on as many threads as pay. Inputs
// broadcast to the output. They do not overlap it, except that one may be the very same view.
#pragma once

#include "backends/cpu/iteration/nest.h"
#include "backends/cpu/simd/loops.h"

namespace taper::detail::cpu {

/// A thread pays for itself if it gets at least this many bytes of simple work.
inline constexpr int64_t kParallelBytes = 1 << 17;

/// `operands` is the output and then the inputs. For kConvert they may have any dtypes.
void map_elements(Op op, std::span<const Strided> operands);
/// Applies any loop, to as many as three inputs of the dtypes that it expects. `cost` is the time
/// that it takes, in additions.
void map_elements(Loop loop, std::span<const Strided> operands, int64_t cost);
/// Converts, if the dtypes differ.
void copy_elements(const Strided& to, const Strided& from);
/// Operand 0 of the axes is the target, and operand 1 the source.
void copy_elements(char* to, const char* from, int64_t itemsize, Axes axes);

}  // namespace taper::detail::cpu

#pragma once

#include "backends/cpu/iteration/nest.h"
#include "backends/cpu/simd/loops.h"

namespace taper::detail::cpu {

/// Reduces `x` over `axes` into `out`, which is contiguous and has x's dtype. Over no elements it
/// gives 1 for kProd and kMin, and otherwise 0. The result does not depend on the thread count.
void reduce_elements(Combine combine, const Value& x, const Ints& axes, const Value& out);

}  // namespace taper::detail::cpu

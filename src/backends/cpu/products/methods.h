// The ways to compute a product. Each overwrites the output.
#pragma once

#include "backends/cpu/products/axes.h"

namespace taper::detail::cpu {

/// Scalar loops, for float32, float64 and int64.
void multiply_plainly(const Product& product, const void* a, const void* b, void* out);
/// For the other dtypes: a product of copies in one of those three.
void multiply_converted(const Product& product, const void* a, const void* b, void* out);

}  // namespace taper::detail::cpu

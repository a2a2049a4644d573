// The contiguous loops that all elementwise work and all reductions are made of. Eager kernels and
// fused programs call the same ones. They are chosen for the processor once, on first use.
#pragma once

#include <cstdint>

#include "loop_ir/op.h"
#include "taper/core/dtype.h"

namespace taper::detail::cpu {

/// Contiguous, unaligned, any n >= 1. `out` may equal an input whose elements are no narrower than
/// its own. Bools are bytes that hold 0 or 1. A result does not depend on its position in the loop.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t n);

/// `dtype` is that of the operands (for kWhere, of the last two), and never a 16-bit float. Bit i
/// of `scalar_mask` says that operand i is one element, to be broadcast. The result may be null for
/// a mask other than 0. For kConvert see find_convert.
Loop find_loop(Op op, DType dtype, unsigned scalar_mask);
/// Every pair, the 16-bit floats and a type with itself included.
Loop find_convert(DType from, DType to);
/// kNextafter is the one operation that cannot be computed in float32 and then rounded.
Loop find_half_nextafter(DType dtype);

/// Whether the loops may use AVX2.
bool has_avx2();
/// If so, some operations of one operand have a function that replaces one 256-bit vector by the
/// bits that the loop would give. That of kSin stores the cosines after it. For the others this is
/// null.
using VectorFunction = void (*)(void* vector);
VectorFunction find_vector_function(Op op, DType dtype);

/// Reads `rows` >= 1 contiguous rows of n >= 1 elements, which start `row_stride` bytes apart, and
/// overwrites a contiguous `out`.
using Reduction = void (*)(void* out, const void* in, int64_t n, int64_t rows, int64_t row_stride);

/// One result for each row. Sums are pairwise. Null for kAssign, for the 16-bit floats, and for the
/// extremes of complex numbers.
Reduction find_row_reduction(Combine combine, DType dtype);
/// One result for each of the n columns. For accurate sums, pass a few hundred rows at most.
Reduction find_column_reduction(Combine combine, DType dtype);

/// The operation that combines two values. Not for kAssign.
constexpr Op op_of(Combine combine) {
  constexpr Op kOps[] = {Op::kConvert, Op::kAdd, Op::kMul, Op::kMaximum, Op::kMinimum};
  return kOps[static_cast<int>(combine)];
}

}  // namespace taper::detail::cpu

// What the composites of linear algebra share.
#pragma once

#include "ops/common.h"
#include "primitives/linalg/matrix.h"
#include "taper/ops/linalg/linalg.h"

namespace taper::detail {

/// The tensor's value, checked, and in float32 if autocast is on.
inline Value matrices(const Tensor& a, const char* op) {
  const Value value = value_of(autocast_float32(a));
  prim::require_matrices(value, op);
  return value;
}

inline Value square_matrices(const Tensor& a, const char* op) {
  const Value value = matrices(a, op);
  prim::require_square(value, op);
  return value;
}

inline void require_same_dtype(const Tensor& a, const Tensor& b, const char* op) {
  if (a.dtype() != b.dtype())
    fail(op, "needs operands of one dtype, got ", a.dtype(), " and ", b.dtype());
}

/// t / length, and zero where the length is.
inline Value over_length(const Value& t, const Value& length) {
  const Value positive = prim::ne(length, 0);
  return prim::masked(positive, t / prim::where(positive, length, prim::constant(1, length)));
}

/// Stands for a result that was not asked for.
inline Tensor nothing(DType dtype, Device device) {
  return wrap(prim::empty({{0}, dtype, device}));
}

/// Checks the pivots that go with packed factors.
const Value& pivots_of(const Value& factors, const Tensor& pivots, const char* op);
/// Whether `b` is one vector, or a vector for each matrix, rather than matrices.
bool is_vector_for(const Value& a, const Tensor& b);

}  // namespace taper::detail

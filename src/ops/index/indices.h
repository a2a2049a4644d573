// What the operators that take tensors of indices share.
#pragma once

#include "ops/along_dim.h"

namespace taper::detail {

/// The bound of a size that depends on the values of elements rather than on how many there are.
inline constexpr int64_t kUnboundedSize = INT64_MAX;

/// The corner of `x` with the index's sizes, apart from `free_axis`, which may be -1 for none.
Value fitted_to_index(const Value& x, const Value& index, int64_t free_axis, Piece op);
/// A vector of indices, lying along the lines.
Value index_vector(const Tensor& index, const Lines& lines, Piece op);
/// For each of `length` positions, how many of the `ends` are at or before it.
Value run_numbers(const Value& ends, const Size& length);

}  // namespace taper::detail

// For operators that work along one dimension, where a 0-d tensor counts as a line of one element.
#pragma once

#include "ops/common.h"

namespace taper::detail {

/// The value, with one dimension if it has none.
inline Value at_least_1d(const Value& x) { return x.rank() == 0 ? prim::reshape(x, {1}) : x; }
inline Value flattened(const Value& x) { return prim::reshape(x, {x.numel()}); }
/// A vector, shaped to lie along one axis of a value of rank `rank`.
inline Value lying_along(const Value& vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = vector.numel();
  return prim::reshape(vector, std::move(shape));
}
/// The int64 value of a tensor of indices.
inline Value index_value(const Tensor& index, Piece op) {
  if (!is_integral(index.dtype()) && !index.numel().is(0))
    fail(op, "needs indices of an integer dtype, got ", index.dtype());
  return prim::convert(value_of(index), int64);
}

struct Lines {
  Lines(const Tensor& x, int64_t dim, Piece op)
      : value(at_least_1d(value_of(x))),
        axis(wrap_dim(dim, x.dim(), op)),
        is_scalar(x.dim() == 0) {}

  const Size& length() const { return value.size(axis); }
  /// The tensor for a new value with the same axes.
  Tensor result(const Value& lines) const {
    return wrap(is_scalar && lines.numel().is(1) ? prim::reshape(lines, {}) : lines);
  }
  /// The tensor for a new value with one element of each line.
  Tensor reduced(const Value& ones, bool keepdim) const {
    return wrap(keepdim && !is_scalar ? ones : prim::squeeze(ones, axis));
  }

  Value value;
  int64_t axis;
  bool is_scalar;
};

}  // namespace taper::detail

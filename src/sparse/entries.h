// What the operators on sparse tensors share. None of it takes a batch.
#pragma once

#include <functional>

#include "taper/sparse/tensor.h"

namespace taper::detail {

/// Raises if `x` has batch dimensions.
void require_unbatched(const SparseTensor& x, const char* op);
/// Applies `f` to each matrix of a batch, and to the part of `dense`, if defined, that goes with
/// it.
Tensor over_batch(const SparseTensor& x, const Tensor& dense,
                  const std::function<Tensor(const SparseTensor&, const Tensor&)>& f);

/// For each sparse dimension, the position of each entry along it.
Tensors coordinates(const SparseTensor& x);
/// The row-major position of each entry among the sparse dimensions.
Tensor flat_positions(const SparseTensor& x);
/// A COO tensor. There may be no coordinates.
SparseTensor from_coordinates(const Tensors& coordinates, const Tensor& values, Shape sizes,
                              bool is_coalesced);
/// The shape of each value.
Shape dense_shape(const SparseTensor& x);

}  // namespace taper::detail

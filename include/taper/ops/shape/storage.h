// Operators that speak of a tensor's memory. Strides and offsets count elements.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Any view of the memory that x is on. The offset counts from its start, and is by default x's.
Tensor as_strided(const Tensor& x, const Shape& shape, const Ints& strides,
                  const std::optional<Size>& offset = {});
/// A tensor with these strides, whose elements are unspecified.
Tensor empty_strided(const Shape& shape, const Ints& strides, const Options& options = {});
/// Makes x a contiguous tensor on the memory from its first element on, and moves it if that is too
/// small.
const Tensor& resize_(const Tensor& x, const Shape& shape);

}  // namespace taper

// Copies with the elements in other places: reversed, rotated, repeated, padded or shuffled.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Reverses dimensions.
Tensor flip(const Tensor& x, const Dims& dims);
/// Reverses dimension 1.
Tensor fliplr(const Tensor& x);
/// Reverses dimension 0.
Tensor flipud(const Tensor& x);
/// Shifts along dimensions, or in row-major order, and brings back in what falls off the end.
Tensor roll(const Tensor& x, const Shape& shifts, const Dims& dims = {});
/// Turns k quarter turns, from the first of two dimensions towards the second.
Tensor rot90(const Tensor& x, int64_t k = 1, const Ints& dims = {0, 1});
/// Repeats the whole tensor along each dimension. More counts add leading dimensions.
Tensor repeat(const Tensor& x, const Shape& counts);
/// As repeat, and missing leading counts are 1.
Tensor tile(const Tensor& x, const Shape& counts);
/// Pads by (before, after) pairs from the last dimension on. A negative amount crops.
Tensor constant_pad_nd(const Tensor& x, const Shape& amounts, const Scalar& value = 0);
/// As constant_pad_nd, where `mode` is "constant", "reflect", "replicate" or "circular".
Tensor pad(const Tensor& x, const Shape& amounts, const std::string& mode = "constant",
           const Scalar& value = 0);
/// Turns [..., C * r * r, H, W] into [..., C, H * r, W * r].
Tensor pixel_shuffle(const Tensor& x, int64_t factor);
/// The inverse of pixel_shuffle.
Tensor pixel_unshuffle(const Tensor& x, int64_t factor);
/// Interleaves the groups of dimension 1.
Tensor channel_shuffle(const Tensor& x, int64_t groups);

}  // namespace taper

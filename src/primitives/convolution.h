// Convolution: a contraction whose operands also have spatial axes, which slide over each other.
//
// An input x, a weight w and an output y meet in one sum, of x[..., i] * w[..., k] * y[..., o]
// over all positions where i = o * stride + k * dilation - padding along each spatial axis. Given
// two of them, the primitive gives the derivative of that sum in the third: a convolution, a
// transposed convolution or a weight's gradient. So each is the others' transpose. Any three
// spatial sizes go together, since a position that is out of range has no term.
#pragma once

#include "primitives/contract.h"

namespace taper::detail::prim {

struct Convolution {
  enum Role : uint8_t { kInput, kWeight, kOutput };

  /// Those of the left operand, the right operand and the result.
  Role roles[3] = {kInput, kWeight, kOutput};
  /// The axes before the spatial ones: batches, channels and groups.
  Contraction labels;
  /// One for each spatial axis. Strides and dilations are positive.
  Ints stride, dilation, padding;
  /// The result's spatial sizes.
  Shape size;

  /// 0, 1 or 2, as in `roles`.
  int place_of(Role role) const { return roles[0] == role ? 0 : (roles[1] == role ? 1 : 2); }

  void fields(FieldVisitor& visit);
  std::string describe() const;
};

/// Both inputs have the result's dtype. The result is contiguous. 16-bit floats accumulate in
/// float32.
extern const Primitive& kConvolution;

Value convolve(const Value& left, const Value& right, const Convolution& convolution);

}  // namespace taper::detail::prim

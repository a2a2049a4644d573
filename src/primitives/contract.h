// Products: one primitive for dot, matrix, batched and tensor products.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// Einstein notation with small integers for letters. No label repeats within a list, each is in
/// at least two lists, and its axes have one size: nothing broadcasts. Labels that the output lacks
/// are summed.
struct Contraction {
  Ints left, right, out;

  void fields(FieldVisitor& visit) {
    visit("left", left), visit("right", right), visit("out", out);
  }
  /// As in "'ab,bc->ac'".
  std::string describe() const;

  // The rules, which convolution shares.
  /// All three values have as many further axes as `trailing`, which gives the output's.
  void infer(const Value& a, const Value& b, const Shape& trailing, Piece op,
             OutputSpecs& outputs) const;
  /// The product in which input `i` and the output have changed places.
  Contraction transposed(std::size_t i) const;
  Contraction batched(const Mask& mapped) const;
  Size flops(const Shape& left_shape, const Shape& out_shape) const;
};

/// Both inputs have the output's dtype. The output is contiguous. 16-bit floats accumulate in
/// float32.
extern const Primitive& kContract;

Value contract(const Value& left, const Value& right, const Contraction& contraction);
/// NumPy's matmul. Batch axes broadcast without being copied.
Value matmul(const Value& left, const Value& right);

}  // namespace taper::detail::prim

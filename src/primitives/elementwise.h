// Elementwise primitives. Operands broadcast, and are never promoted: they share one dtype, except
// that a literal beside a 16-bit float may be float32. The output is dense, with its axes in the
// order of the operands' strides.
#pragma once

#include <optional>

#include "loop_ir/op.h"
#include "primitives/families.h"

namespace taper::detail {
namespace prim {

/// The rules that all elementwise primitives share. Each gives only its partial derivatives.
class Elementwise : public Primitive {
 public:
  using Primitive::Primitive;

  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const final;
  Values jvp(const Site& site, Inputs tangents) const final;
  Values vjp(const Site& site, Inputs cotangents) const override;
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const final;
  Size flops(Inputs, const Attrs&, Inputs outputs) const final { return outputs[0].numel(); }

 protected:
  ~Elementwise() = default;
  /// Checks the operands' dtypes.
  virtual DType result_dtype(Inputs inputs, const Attrs& attrs) const = 0;
  /// `t` times the partial derivative in input `i`. It may be undefined, for zero.
  virtual Value partial(std::size_t i, const Site& site, const Value& t) const = 0;
};

/// kConvert takes DTypeAttrs. The others need no attributes, and variants.h has those they accept.
const Primitive& primitive_of(Op op);
std::optional<Op> op_of(const Primitive& primitive);

Value apply(Op op, const Value& x);
Value apply(Op op, const Value& x, const Value& y);
/// A literal to combine with values like `like`.
Value constant(const Scalar& scalar, const Value& like);

/// Returns `x` itself if it already has that dtype.
Value convert(const Value& x, DType dtype);
/// Returns `x` itself if it is real.
Value conj(const Value& x);
/// Returns `x` itself if it is real, and otherwise a new value.
inline Value real(const Value& x) { return convert(x, to_real(x.dtype())); }
Value where(const Value& condition, const Value& a, const Value& b);
/// `x` where the condition holds, and exactly zero elsewhere.
Value masked(const Value& condition, const Value& x);
inline Value sqrt(const Value& x) { return apply(Op::kSqrt, x); }
inline Value exp(const Value& x) { return apply(Op::kExp, x); }
inline Value log(const Value& x) { return apply(Op::kLog, x); }
inline Value eq(const Value& a, const Value& b) { return apply(Op::kEq, a, b); }
inline Value ne(const Value& a, const Value& b) { return apply(Op::kNe, a, b); }
inline Value lt(const Value& a, const Value& b) { return apply(Op::kLt, a, b); }
inline Value le(const Value& a, const Value& b) { return apply(Op::kLe, a, b); }
inline Value eq(const Value& a, double b) { return eq(a, constant(b, a)); }
inline Value ne(const Value& a, double b) { return ne(a, constant(b, a)); }

}  // namespace prim

inline Value operator-(const Value& x) { return prim::apply(Op::kNeg, x); }
inline Value operator~(const Value& x) { return prim::apply(Op::kNot, x); }
inline Value operator+(const Value& a, const Value& b) { return prim::apply(Op::kAdd, a, b); }
inline Value operator-(const Value& a, const Value& b) { return prim::apply(Op::kSub, a, b); }
inline Value operator*(const Value& a, const Value& b) { return prim::apply(Op::kMul, a, b); }
inline Value operator/(const Value& a, const Value& b) { return prim::apply(Op::kDiv, a, b); }
inline Value operator&(const Value& a, const Value& b) { return prim::apply(Op::kAnd, a, b); }
inline Value operator|(const Value& a, const Value& b) { return prim::apply(Op::kOr, a, b); }
inline Value operator+(const Value& a, double b) { return a + prim::constant(b, a); }
inline Value operator-(const Value& a, double b) { return a - prim::constant(b, a); }
inline Value operator*(const Value& a, double b) { return a * prim::constant(b, a); }
inline Value operator/(const Value& a, double b) { return a / prim::constant(b, a); }
inline Value operator-(double a, const Value& b) { return prim::constant(a, b) - b; }
inline Value operator/(double a, const Value& b) { return prim::constant(a, b) / b; }

}  // namespace taper::detail

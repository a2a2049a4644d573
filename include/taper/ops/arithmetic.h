// Arithmetic, comparisons and the C++ operators. Operands broadcast and promote as in PyTorch.
#pragma once

#include "taper/ops/math/elementary.h"
#include "taper/tensor/tensor.h"

namespace taper {

/// a + alpha * b.
Tensor add(const Operand& a, const Operand& b, const Scalar& alpha = 1);
/// a - alpha * b.
Tensor sub(const Operand& a, const Operand& b, const Scalar& alpha = 1);
/// a * b.
Tensor mul(const Operand& a, const Operand& b);
/// a / b, in floating point unless `rounding_mode` is "trunc" or "floor".
Tensor div(const Operand& a, const Operand& b,
           const std::optional<std::string>& rounding_mode = {});
/// The quotient, rounded down.
Tensor floor_divide(const Operand& a, const Operand& b);
/// The remainder with the sign of `a`.
Tensor fmod(const Operand& a, const Operand& b);
/// The remainder with the sign of `b`.
Tensor remainder(const Operand& a, const Operand& b);
/// `base` to the power `exponent`.
Tensor pow(const Operand& base, const Operand& exponent);
/// -x.
Tensor neg(const Tensor& x);
/// x * x.
Tensor square(const Tensor& x);
/// The larger of the two, or NaN if either is. A tie shares the gradient.
Tensor maximum(const Operand& a, const Operand& b);
/// The smaller of the two, or NaN if either is. A tie shares the gradient.
Tensor minimum(const Operand& a, const Operand& b);
/// `a` where the condition holds and `b` elsewhere.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// a == b.
Tensor eq(const Operand& a, const Operand& b);
/// a != b.
Tensor ne(const Operand& a, const Operand& b);
/// a < b.
Tensor lt(const Operand& a, const Operand& b);
/// a <= b.
Tensor le(const Operand& a, const Operand& b);
/// a > b.
Tensor gt(const Operand& a, const Operand& b);
/// a >= b.
Tensor ge(const Operand& a, const Operand& b);

/// a & b, on integers and bools.
Tensor bitwise_and(const Operand& a, const Operand& b);
/// a | b, on integers and bools.
Tensor bitwise_or(const Operand& a, const Operand& b);
/// a ^ b, on integers and bools.
Tensor bitwise_xor(const Operand& a, const Operand& b);
/// ~x, on integers and bools.
Tensor bitwise_not(const Tensor& x);
/// a << b.
Tensor bitwise_left_shift(const Operand& a, const Operand& b);
/// a >> b, keeping the sign.
Tensor bitwise_right_shift(const Operand& a, const Operand& b);

/// The C++ operators, as in Python. The six comparisons give tensors too.
inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline const Tensor& operator+=(const Tensor& a, const Operand& b) { return a.add_(b); }
inline const Tensor& operator-=(const Tensor& a, const Operand& b) { return a.sub_(b); }
inline const Tensor& operator*=(const Tensor& a, const Operand& b) { return a.mul_(b); }
inline const Tensor& operator/=(const Tensor& a, const Operand& b) { return a.div_(b); }

// One side is a Tensor proper, so that comparing two sizes stays a comparison of sizes.
#define TAPER_COMPARISON(symbol, function)                                                    \
  inline Tensor operator symbol(const Tensor& a, const Tensor& b) { return function(a, b); }  \
  inline Tensor operator symbol(const Tensor& a, const Operand& b) { return function(a, b); } \
  inline Tensor operator symbol(const Operand& a, const Tensor& b) { return function(a, b); }
TAPER_COMPARISON(==, eq)
TAPER_COMPARISON(!=, ne)
TAPER_COMPARISON(<, lt)
TAPER_COMPARISON(<=, le)
TAPER_COMPARISON(>, gt)
TAPER_COMPARISON(>=, ge)
#undef TAPER_COMPARISON

}  // namespace taper

#include "core/operator_name.h"
#include "ops/math/pointwise_rule.h"

namespace taper {

using namespace detail;

namespace {

Operand scaled(const Operand& a, const Operand& b, const Scalar& alpha, const char* op) {
  const DType dtype = result_type(a, b);
  if (!can_cast(alpha.dtype(), dtype == bool_ ? int64 : dtype)) {
    fail(op, "alpha is ", alpha, ", which cannot scale ", dtype, " operands");
  }
  const Scalar factor = dtype == bool_ ? Scalar(alpha.to_bool()) : alpha;
  const Device device = b.is_tensor() ? b.tensor().device() : Device();
  return mul(as_tensor(b, dtype, device), factor);
}

// a + alpha b, or the difference. 16-bit floats are rounded once, so the product cannot overflow.
Tensor combine_scaled(Op op, const Operand& a, const Operand& b, const Scalar& alpha,
                      const char* name) {
  const DType dtype = result_type(a, b);
  if (!is_half(dtype)) return binary(op, a, scaled(a, b, alpha, name));
  const WidenedPair wide(a, b);
  return binary(op, wide.a, scaled(wide.a, wide.b, alpha, name)).to(dtype);
}

const Tensor& update_scaled(Op op, const Tensor& x, const Operand& other, const Scalar& alpha,
                            const char* name) {
  if (!is_half(x.dtype())) return binary_in_place(op, x, scaled(x, other, alpha, name), name);
  return in_place(x, name,
                  [&](const Tensor& old) { return combine_scaled(op, old, other, alpha, name); });
}

void check_not_bool(const Operand& a, const Operand& b) {
  if (a.dtype() == bool_ && b.dtype() == bool_) {
    fail("sub",
         "is not defined for two bool operands. Use ^ for their difference, or ~ to invert a mask");
  }
}

// Where the truncated remainder and the divisor differ in sign, rounding down goes one step
// further.
Tensor overshoots(const Tensor& rest, const Operand& divisor) {
  if (divisor.is_scalar()) return divisor.scalar().to_double() < 0 ? gt(rest, 0) : lt(rest, 0);
  const Value side = prim::apply(Op::kSign, operand_value(divisor, rest.dtype(), rest.device()));
  return lt(wrap(value_of(rest) * side), 0);
}

}  // namespace

Tensor add(const Operand& a, const Operand& b, const Scalar& alpha) {
  if (alpha.equals(1)) return binary(Op::kAdd, a, b);
  return fused(larger_value(a, b), [&] { return combine_scaled(Op::kAdd, a, b, alpha, "add"); });
}

Tensor sub(const Operand& a, const Operand& b, const Scalar& alpha) {
  check_not_bool(a, b);
  if (alpha.equals(1)) return binary(Op::kSub, a, b);
  return fused(larger_value(a, b), [&] { return combine_scaled(Op::kSub, a, b, alpha, "sub"); });
}

Tensor mul(const Operand& a, const Operand& b) { return binary(Op::kMul, a, b); }

Tensor div(const Operand& a, const Operand& b, const std::optional<std::string>& rounding_mode) {
  if (!rounding_mode) return binary(Op::kDiv, a, b, true);
  if (*rounding_mode == "floor") return floor_divide(a, b);
  if (*rounding_mode != "trunc") {
    fail("div", "needs rounding_mode to be None, 'trunc' or 'floor', got '", *rounding_mode, "'");
  }
  return fused(larger_value(a, b), [&] {
    const Tensor quotient = binary(Op::kDiv, a, b);
    return is_inexact(quotient.dtype()) ? wrap(prim::apply(Op::kTrunc, value_of(quotient)))
                                        : quotient;
  });
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  return run_operator("floor_divide", larger_value(a, b), [&] {
    const DType dtype = result_type(a, b);
    if (is_half(dtype)) {
      const auto wide = [](const Operand& x) {
        return x.is_tensor() ? Operand(x.tensor().to(float32)) : x;
      };
      return floor_divide(wide(a), wide(b)).to(dtype);
    }
    if (!is_inexact(dtype)) {
      const Tensor quotient = binary(Op::kDiv, a, b);
      return quotient - overshoots(a - quotient * b, b).to(dtype);
    }
    const Tensor rest = fmod(a, b);
    const Tensor step = overshoots(rest, b).to(dtype);
    // Flooring a rounded quotient would be off by one where it rounds up to an integer.
    const Tensor exact = wrap(prim::apply(Op::kRound, value_of((a - rest) / b))) - step;
    return where(eq(b, 0), wrap(prim::apply(Op::kFloor, value_of(a / b))), exact);
  });
}

Tensor fmod(const Operand& a, const Operand& b) { return binary(Op::kFmod, a, b); }

Tensor remainder(const Operand& a, const Operand& b) {
  return run_operator("remainder", larger_value(a, b), [&] {
    const Tensor rest = fmod(a, b);
    return where(overshoots(rest, b), rest + b, rest);
  });
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const DType dtype = result_type(base, exponent);
  if (dtype == bool_) return ge(base, exponent);
  if (exponent.is_scalar() && base.is_tensor()) {
    if (!is_inexact(dtype) && exponent.scalar().to_int() < 0) {
      fail("pow", "integers cannot be raised to the negative power ", exponent.scalar(),
           ". Convert to a floating-point dtype first");
    }
    // As in PyTorch, these are roots, and so differ from pow at -0 and -infinity.
    if (exponent.scalar().equals(0.5)) return sqrt(base.tensor().to(dtype));
    if (exponent.scalar().equals(-0.5)) return rsqrt(base.tensor().to(dtype));
  }
  return binary(Op::kPow, base, exponent);
}

Tensor neg(const Tensor& x) { return wrap(-value_of(x)); }
Tensor square(const Tensor& x) { return pow(x, 2); }

Tensor maximum(const Operand& a, const Operand& b) { return binary(Op::kMaximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return binary(Op::kMinimum, a, b); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  const Value chosen = prim::where(
      value_of(condition.dtype() == uint8 ? condition.to(bool_) : condition),
      operand_value(a, dtype, condition.device()), operand_value(b, dtype, condition.device()));
  return wrap(prim::convert(chosen, dtype));
}

Tensor eq(const Operand& a, const Operand& b) { return binary(Op::kEq, a, b); }
Tensor ne(const Operand& a, const Operand& b) { return binary(Op::kNe, a, b); }
Tensor lt(const Operand& a, const Operand& b) { return binary(Op::kLt, a, b); }
Tensor le(const Operand& a, const Operand& b) { return binary(Op::kLe, a, b); }
Tensor gt(const Operand& a, const Operand& b) {
  const OperatorName naming("gt");
  return lt(b, a);
}
Tensor ge(const Operand& a, const Operand& b) {
  const OperatorName naming("ge");
  return le(b, a);
}

Tensor bitwise_and(const Operand& a, const Operand& b) { return binary(Op::kAnd, a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return binary(Op::kOr, a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return binary(Op::kXor, a, b); }
Tensor bitwise_not(const Tensor& x) { return wrap(~value_of(x)); }
Tensor bitwise_left_shift(const Operand& a, const Operand& b) {
  return binary(Op::kShiftLeft, a, b);
}
Tensor bitwise_right_shift(const Operand& a, const Operand& b) {
  return binary(Op::kShiftRight, a, b);
}

const Tensor& Tensor::add_(const Operand& other, const Scalar& alpha) const {
  if (alpha.equals(1)) return binary_in_place(Op::kAdd, *this, other, "add_");
  return fused(value_of(*this), [&]() -> const Tensor& {
    return update_scaled(Op::kAdd, *this, other, alpha, "add_");
  });
}

const Tensor& Tensor::sub_(const Operand& other, const Scalar& alpha) const {
  check_not_bool(*this, other);
  if (alpha.equals(1)) return binary_in_place(Op::kSub, *this, other, "sub_");
  return fused(value_of(*this), [&]() -> const Tensor& {
    return update_scaled(Op::kSub, *this, other, alpha, "sub_");
  });
}

const Tensor& Tensor::mul_(const Operand& other) const {
  return binary_in_place(Op::kMul, *this, other, "mul_");
}

const Tensor& Tensor::div_(const Operand& other) const {
  return binary_in_place(Op::kDiv, *this, other, "div_", true);
}

}  // namespace taper

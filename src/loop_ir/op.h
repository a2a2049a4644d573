// The elementwise operations and reductions that every backend provides.
#pragma once

#include <cstdint>

namespace taper::detail {

/// Operands and result share one dtype, except that comparisons give bool, kWhere's first operand
/// is bool, and kConvert gives any dtype. The 16-bit floats are computed in float32. Integers wrap.
enum class Op : uint8_t {
  // One operand.
  kConvert,  // Complex to real drops the imaginary part; anything to bool tests for nonzero.
  kNeg,
  kAbs,
  kSign,  // NaN gives 0.
  kFloor,
  kRound,  // Halves go to the even neighbour.
  kTrunc,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kSigmoid,
  kLogSigmoid,
  kErf,
  kErfc,
  kConj,
  kNot,  // Bitwise, and logical on bool.
  // Two operands.
  kAdd,  // On bool, or.
  kSub,
  kMul,   // On bool, and.
  kDiv,   // On integers it rounds towards zero, and a zero divisor raises.
  kFmod,  // Has the dividend's sign. On integers a zero divisor raises.
  kPow,
  kAtan2,
  kHypot,
  kMaximum,  // NaN if either is.
  kMinimum,
  kCopysign,
  kNextafter,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,  // A count that is negative or too large shifts everything out.
  kShiftRight,
  kEq,
  kNe,
  kLt,
  kLe,
  // Three operands.
  kWhere,
};

inline constexpr int kOpCount = static_cast<int>(Op::kWhere) + 1;

constexpr const char* name_of(Op op) {
  constexpr const char* kNames[kOpCount] = {"convert",
                                            "neg",
                                            "abs",
                                            "sign",
                                            "floor",
                                            "round",
                                            "trunc",
                                            "sqrt",
                                            "exp",
                                            "expm1",
                                            "log",
                                            "log1p",
                                            "sin",
                                            "cos",
                                            "tan",
                                            "asin",
                                            "acos",
                                            "atan",
                                            "sinh",
                                            "cosh",
                                            "tanh",
                                            "asinh",
                                            "acosh",
                                            "atanh",
                                            "sigmoid",
                                            "logsigmoid",
                                            "erf",
                                            "erfc",
                                            "conj",
                                            "bitwise_not",
                                            "add",
                                            "sub",
                                            "mul",
                                            "div",
                                            "fmod",
                                            "pow",
                                            "atan2",
                                            "hypot",
                                            "maximum",
                                            "minimum",
                                            "copysign",
                                            "nextafter",
                                            "bitwise_and",
                                            "bitwise_or",
                                            "bitwise_xor",
                                            "bitwise_left_shift",
                                            "bitwise_right_shift",
                                            "eq",
                                            "ne",
                                            "lt",
                                            "le",
                                            "where"};
  return kNames[static_cast<int>(op)];
}

constexpr int arity(Op op) { return op < Op::kAdd ? 1 : (op < Op::kWhere ? 2 : 3); }
constexpr bool is_comparison(Op op) { return op >= Op::kEq && op <= Op::kLe; }

/// How many values become one. kMax and kMin give NaN if any value is NaN.
enum class Combine : uint8_t { kAssign, kSum, kProd, kMax, kMin };
inline constexpr const char* kCombineNames[] = {"assign", "sum", "prod", "max", "min"};

}  // namespace taper::detail

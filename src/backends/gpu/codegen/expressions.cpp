#include "backends/gpu/codegen/expressions.h"

#include "primitives/elementwise.h"

namespace taper::detail::codegen {
namespace {

using enum Op;

// The formulas below call the operands $0, $1 and $2, their type $T, an unsigned type that is at
// least as wide as that and as int $U, and the number of bits $B.

const char* real_formula(Op op) {
  switch (op) {
    case kSign: return "($0 > 0) - ($0 < 0)";
    case kMaximum: return "$0 > $1 || $0 != $0 ? $0 : $1";
    case kMinimum: return "$0 < $1 || $0 != $0 ? $0 : $1";
    case kEq: return "$0 == $1";
    case kNe: return "$0 != $1";
    case kLt: return "$0 < $1";
    case kLe: return "$0 <= $1";
    default: return nullptr;
  }
}

const char* integer_formula(Op op, DType dtype) {
  switch (op) {
    case kNeg: return "0 - ($U)$0";
    case kAbs: return "$0 < 0 ? 0 - ($U)$0 : ($U)$0";
    case kNot: return dtype == bool_ ? "!$0" : "~$0";
    case kAdd: return dtype == bool_ ? "$0 | $1" : "($U)$0 + ($U)$1";
    case kSub: return "($U)$0 - ($U)$1";
    case kMul: return "($U)$0 * ($U)$1";
    // Neither zero nor -1 reaches the division, where they may trap.
    case kDiv: return "$1 == -1 ? 0 - ($U)$0 : ($U)($0 / ($1 == 0 || $1 == -1 ? 1 : $1))";
    case kFmod: return "$0 % ($1 == 0 || $1 == -1 ? 1 : $1)";
    case kPow: return "integer_power($0, $1)";
    case kAnd: return "$0 & $1";
    case kOr: return "$0 | $1";
    case kXor: return "$0 ^ $1";
    case kShiftLeft: return "(ulong)$1 < $B ? ($U)$0 << $1 : 0";
    case kShiftRight: return "(ulong)$1 < $B ? $0 >> $1 : -($0 < 0)";
    default: return real_formula(op);
  }
}

// Null where C has a function of the primitive's name.
const char* float_formula(Op op) {
  switch (op) {
    case kNeg: return "-$0";
    case kAbs: return "fabs($0)";
    case kRound: return "rint($0)";
    case kSigmoid: return "($0 < 0 ? exp(-fabs($0)) : 1) / (1 + exp(-fabs($0)))";
    case kLogSigmoid: return "($0 > 0 ? 0 : $0) - log1p(exp(-fabs($0)))";
    case kAdd: return "$0 + $1";
    case kSub: return "$0 - $1";
    case kMul: return "$0 * $1";
    case kDiv: return "$0 / $1";
    case kPow: return "$1 == 2 ? $0 * $0 : pow($0, $1)";
    default: return real_formula(op);
  }
}

Code filled(std::string_view formula, const std::vector<Term>& arguments) {
  const DType dtype = arguments.back().dtype;
  Code code;
  for (std::size_t i = 0; i < formula.size(); ++i) {
    if (formula[i] != '$') {
      code += formula[i];
      continue;
    }
    switch (const char key = formula[++i]) {
      case 'U': code += dtype == int64 ? "ulong" : "uint"; break;
      case 'B': code += text(itemsize(dtype) * 8); break;
      default: code += arguments[key - '0'].code;
    }
  }
  return code;
}

Code expression(Op op, const std::vector<Term>& arguments) {
  const DType dtype = arguments.back().dtype;
  const char* formula = is_complex(dtype)
                            ? nullptr
                            : (is_inexact(dtype) ? float_formula(op) : integer_formula(op, dtype));
  if (formula) return filled(formula, arguments);
  return text(prim::primitive_of(op).name(), is_complex(dtype) ? text("_", dtype) : "",
              filled(arity(op) == 1 ? "($0)" : "($0, $1)", arguments));
}

// Steps the bits of a 16-bit float.
Term next_half(Writer& writer, const Term& from, const Term& towards, DType dtype) {
  const Term bits = convert(writer, from, dtype);
  const Term x = convert(writer, bits, float32);
  const Term y = convert(writer, convert(writer, towards, dtype), float32);
  const Code stepped = filled(
      "$1 == 0 ? ($2 < 0 ? 0x8001 : 1) : $0 + (($1 < $2) == ($1 > 0) ? 1 : -1)", {bits, x, y});
  return writer.let({text(filled("$0 != $0 || $1 != $1 || $0 == $1", {x, y}), " ? to_", dtype,
                          filled("($0 != $0 ? $0 : $1)", {x, y}), " : ", stepped),
                     dtype});
}

}  // namespace

Term convert(Writer& writer, const Term& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_half(x.dtype))
    return convert(writer, writer.let({text("from_", x.dtype, "(", x.code, ")"), float32}), dtype);
  const auto result = [&](std::string_view formula, const Term& of) {
    return writer.let({filled(formula, {of}), dtype});
  };
  if (dtype == bool_) return result(is_complex(x.dtype) ? "$0.x != 0 || $0.y != 0" : "$0 != 0", x);
  if (is_complex(dtype))
    return result(text("make_", dtype, is_complex(x.dtype) ? "($0.x, $0.y)" : "($0, 0)"), x);
  if (is_complex(x.dtype))
    return convert(writer, writer.let({x.code + ".x", to_real(x.dtype)}), dtype);
  if (is_half(dtype)) return result(text("to_", dtype, "((float)$0)"), x);
  // As on the CPU, a number becomes an integer through int64, and wraps.
  return result(is_integral(dtype) && is_inexact(x.dtype)
                    ? "fabs($0) < 0x1p63f ? (long)$0 : (long)(1UL << 63)"
                    : "$0",
                x);
}

Term zero(Writer& writer, DType dtype) { return convert(writer, {"0", int32}, dtype); }

Term apply(Writer& writer, Op op, std::vector<Term> arguments, DType dtype) {
  if (op == kConvert) return convert(writer, arguments[0], dtype);
  if (op == kWhere) {
    return writer.let({filled("$0 ? $1 : $2", {arguments[0], convert(writer, arguments[1], dtype),
                                               convert(writer, arguments[2], dtype)}),
                       dtype});
  }
  if (op == kNextafter && is_half(dtype))
    return next_half(writer, arguments[0], arguments[1], dtype);
  for (Term& argument : arguments)
    argument = convert(writer, argument, compute_dtype(argument.dtype));
  if ((op == kDiv || op == kFmod) && is_integral(dtype)) {
    writer.fail_if(arguments[1].code + " == 0", {ErrorKind::kRuntime, prim::primitive_of(op).name(),
                                                 "ZeroDivisionError: an integer divisor is zero"});
  }
  return convert(writer, writer.let({expression(op, arguments), compute_dtype(dtype)}), dtype);
}

Term combine(Writer& writer, Combine how, const Term& a, const Term& b) {
  constexpr Op kOps[] = {kConvert, kAdd, kMul, kMaximum, kMinimum};
  return how == Combine::kAssign ? b : apply(writer, kOps[static_cast<int>(how)], {a, b}, a.dtype);
}

}  // namespace taper::detail::codegen

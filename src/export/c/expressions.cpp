// The elementwise operations in C99. No expression has undefined behaviour: integers wrap through
// an unsigned type, and divisors and shifts are checked.
#include <charconv>
#include <cmath>

#include "export/c/zeros.h"

namespace taper::detail::exporting::c {
namespace {

using enum Op;

constexpr const char* kFromFloat16 = R"(static float $from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                     : exponent ? ldexpf((float)(fraction + 1024), exponent - 25)
                                : ldexpf((float)fraction, -24);
  return bits >> 15 ? -size : size;
}
)";

constexpr const char* kToFloat16 = R"(static uint16_t $to_float16(float x) {
  const unsigned sign = signbit(x) ? 0x8000u : 0u;
  int exponent = -13;
  if (!(fabsf(x) < 65520.0f)) return (uint16_t)(sign | (x != x ? 0x7e00u : 0x7c00u));
  if (fabsf(x) >= 0x1p-14f) frexpf(x, &exponent);
  return (uint16_t)(sign | (((unsigned)(exponent + 13) << 10) +
                            (unsigned)rintf(ldexpf(fabsf(x), 11 - exponent))));
}
)";

constexpr const char* kToBFloat16 = R"(static uint16_t $to_bfloat16(uint32_t bits) {
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
)";

// In a formula, a digit after # is an operand. #f is the suffix of libm's functions, #u an unsigned
// type that does not promote to int, and #b the number of bits.
const char* float_formula(Op op) {
  switch (op) {
    case kNeg: return "-#0";
    case kAbs: return "fabs#f(#0)";
    case kRound: return "rint#f(#0)";
    case kSigmoid: return "(#0 < 0 ? exp#f(#0) : 1) / (1 + exp#f(-fabs#f(#0)))";
    case kLogSigmoid: return "(#0 > 0 ? 0 : #0) - log1p#f(exp#f(-fabs#f(#0)))";
    case kAdd: return "#0 + #1";
    case kSub: return "#0 - #1";
    case kMul: return "#0 * #1";
    case kDiv: return "#0 / #1";
    case kMaximum: return "#0 > #1 || #0 != #0 ? #0 : #1";
    case kMinimum: return "#0 < #1 || #0 != #0 ? #0 : #1";
    default: return nullptr;
  }
}

const char* integer_formula(Op op, DType dtype) {
  const bool is_bool = dtype == bool_, is_signed = !is_bool && dtype != uint8;
  switch (op) {
    case kNeg: return "0 - (#u)#0";
    case kAbs: return is_signed ? "#0 < 0 ? 0 - (#u)#0 : (#u)#0" : "#0";
    case kNot: return is_bool ? "!#0" : "~#0";
    case kAdd: return is_bool ? "#0 | #1" : "(#u)#0 + (#u)#1";
    case kSub: return "(#u)#0 - (#u)#1";
    case kMul: return "(#u)#0 * (#u)#1";
    case kDiv: return is_signed ? "#1 == -1 ? 0 - (#u)#0 : (#u)(#0 / #1)" : "#0 / #1";
    case kFmod: return is_signed ? "#1 == -1 ? 0 : #0 % #1" : "#0 % #1";
    case kMaximum: return "#0 > #1 ? #0 : #1";
    case kMinimum: return "#0 < #1 ? #0 : #1";
    case kAnd: return "#0 & #1";
    case kOr: return "#0 | #1";
    case kXor: return "#0 ^ #1";
    case kShiftLeft: return "(uint64_t)#1 < #b ? (#u)#0 << (#1 & (#b - 1)) : 0";
    case kShiftRight:
      return is_signed ? "#0 >> ((uint64_t)#1 < #b ? #1 & (#b - 1) : #b - 1)"
                       : "#1 < 8 ? #0 >> (#1 & 7) : 0";
    case kFloor:
    case kRound:
    case kTrunc: return "#0";
    default: return nullptr;
  }
}

const char* formula_of(Op op, DType dtype) {
  switch (op) {
    case kSign: return "(#0 > 0) - (#0 < 0)";
    case kConj: return "#0";
    case kEq: return "#0 == #1";
    case kNe: return "#0 != #1";
    case kLt: return "#0 < #1";
    case kLe: return "#0 <= #1";
    case kWhere: return "#0 ? #1 : #2";
    default: return is_inexact(dtype) ? float_formula(op) : integer_formula(op, dtype);
  }
}

std::string spell(std::string_view formula, const std::vector<Term>& arguments) {
  const DType dtype = arguments.back().dtype;
  std::string code;
  for (std::size_t at = 0; at != std::string_view::npos;) {
    const std::size_t mark = formula.find('#', at);
    code += formula.substr(at, mark - at);
    if ((at = mark) == std::string_view::npos) break;
    const char key = formula[mark + 1];
    if (key == 'f') code += dtype == float32 ? "f" : "";
    if (key == 'u') code += dtype == int64 ? "uint64_t" : "uint32_t";
    if (key == 'b') code += text(itemsize(dtype) * 8);
    if (key <= '9') code += arguments[key - '0'].code;
    at += 2;
  }
  return code;
}

bool is_number(const Term& term, double number) {
  return term.number && term.number->equals(number);
}

Term rounded_literal(const Scalar& number, DType dtype) {
  alignas(16) char element[16];
  number.store(element, dtype);
  return literal_term(Scalar::load(element, dtype), dtype);
}

// Arithmetic on two floats is exact in double before it is rounded to float.
std::optional<Term> folded(Op op, const std::vector<Term>& arguments) {
  const Term &a = arguments.front(), &b = arguments.back();
  if (op == kWhere && a.number) return arguments[a.number->to_bool() ? 1 : 2];
  if (op == kMul && (is_number(a, 1) || is_number(b, 1))) return is_number(a, 1) ? b : a;
  if (!is_inexact(a.dtype) || !a.number || !b.number) return std::nullopt;
  const double x = a.number->to_double(), y = b.number->to_double();
  if (op == kNeg) return rounded_literal(-x, a.dtype);
  if (op == kAdd || op == kSub) return rounded_literal(op == kAdd ? x + y : x - y, a.dtype);
  return op == kMul ? std::optional(rounded_literal(x * y, a.dtype)) : std::nullopt;
}

}  // namespace

const char* type_name(DType dtype) {
  constexpr const char* kNames[] = {"uint8_t", "uint8_t",  "int8_t",   "int16_t", "int32_t",
                                    "int64_t", "uint16_t", "uint16_t", "float",   "double"};
  return kNames[static_cast<int>(dtype)];
}

Term literal_term(const Scalar& number, DType dtype) {
  std::string code;
  const double real = number.to_double();
  if (is_half(dtype)) {
    uint16_t bits = 0;
    number.store(&bits, dtype);
    code = text(bits);
  } else if (!is_inexact(dtype)) {
    code = number.to_int() == INT64_MIN ? "INT64_MIN" : text(number.to_int());
  } else if (!std::isfinite(real)) {
    code = text(std::signbit(real) ? "-" : "", dtype == float64 ? "(double)" : "",
                std::isnan(real) ? "NAN" : "INFINITY");
  } else if (dtype == float64) {
    code = number_text(real);
  } else {
    char digits[32];
    code.assign(digits,
                std::to_chars(digits, digits + sizeof(digits), static_cast<float>(real)).ptr);
    code += code.find_first_of(".e") == std::string::npos ? ".0f" : "f";
  }
  return {code[0] == '-' ? text("(", code, ")") : code, dtype, number};
}

Term reinterpret(Function& f, const Term& x, DType dtype) {
  return f.let(dtype, text("((union { ", type_name(x.dtype), " from; ", type_name(dtype),
                           " to; }){", x.code, "}).to"));
}

Term convert(Function& f, const Term& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (x.number) return rounded_literal(*x.number, dtype);
  if (x.dtype == float16)
    return convert(
        f, f.let(float32, text(f.helper("from_float16", kFromFloat16), "(", x.code, ")")), dtype);
  if (x.dtype == bfloat16)
    return convert(
        f, reinterpret(f, f.let(int32, text("(int32_t)((uint32_t)", x.code, " << 16)")), float32),
        dtype);
  if (dtype == float16)
    return f.let(dtype, text(f.helper("to_float16", kToFloat16), "((float)", x.code, ")"));
  if (dtype == bfloat16) {
    const Term bits = reinterpret(f, convert(f, x, float32), int32);
    return f.let(dtype, text(f.helper("to_bfloat16", kToBFloat16), "((uint32_t)", bits.code, ")"));
  }
  if (dtype == bool_) return f.let(dtype, x.code + " != 0");
  const bool may_overflow = is_inexact(x.dtype) && !is_inexact(dtype);
  const char* formula = may_overflow ? "(fabs#f(#0) < 0x1p63f ? (int64_t)#0 : INT64_MIN)" : "#0";
  return f.let(dtype, text("(", type_name(dtype), ")", spell(formula, {x})));
}

Term apply(Function& f, Op op, const std::vector<Term>& arguments, DType result) {
  if (op == kConvert) return convert(f, arguments[0], result);
  if (const std::optional<Term> simpler = folded(op, arguments)) return *simpler;
  if (const auto simpler = f.zeros ? f.zeros->fold(f, op, arguments) : std::nullopt)
    return *simpler;
  const DType dtype = arguments.back().dtype;
  if ((op == kDiv || op == kFmod) && !is_inexact(dtype)) {
    const Term& divisor = arguments[1];
    if (!divisor.number || is_number(divisor, 0))
      f.fail_if(divisor.code + " == 0", text(name_of(op), ": an integer divisor is zero"));
    if (is_number(divisor, 0)) return divisor;
  }
  std::vector<Term> operands = arguments;
  if ((op == kAdd || op == kMul) && operands[0].code > operands[1].code)
    std::swap(operands[0], operands[1]);
  // An int literal would make the operation narrower than its dtype.
  if (dtype == int64 && operands[0].number && op != kWhere) operands[0].code.insert(0, "(int64_t)");
  const char* formula = formula_of(op, dtype);
  if (!formula && !is_inexact(dtype))
    fail<NotImplementedError>(name_of(op), "has no form in C for ", dtype);
  const std::string code = spell(
      formula ? formula : text(name_of(op), arity(op) == 1 ? "#f(#0)" : "#f(#0, #1)"), operands);
  Term term =
      f.let(result, is_integral(result) ? text("(", type_name(result), ")(", code, ")") : code);
  if (f.zeros) f.zeros->record(f, op, arguments, term);
  return term;
}

Term combine(Function& f, Combine how, const Term& a, const Term& b) {
  if (how == Combine::kAssign) return b;
  const Op op = how == Combine::kSum    ? kAdd
                : how == Combine::kProd ? kMul
                : how == Combine::kMax  ? kMaximum
                                        : kMinimum;
  const DType wide = compute_dtype(a.dtype);
  return convert(f, apply(f, op, {convert(f, a, wide), convert(f, b, wide)}, wide), a.dtype);
}

}  // namespace taper::detail::exporting::c

// Elementwise primitives. The functions that StableHLO lacks come from CHLO, its companion dialect.
//
// XLA fuses products into sums, regroups constants and multiplies by reciprocals, and it may
// compute one value twice with different roundings. That is harmless until a jump follows: floor(p)
// and p - floor(p) must agree, and floor(49 / 49) is 1. Arithmetic before a jump therefore rounds
// at each step as eager does, behind a select that XLA cannot see through.
#include "primitives/elementwise.h"

#include <algorithm>
#include <cmath>

#include "export/stablehlo/rules.h"
#include "primitives/check.h"
#include "primitives/layout.h"

namespace taper::detail::stablehlo {
namespace {

using enum Op;

// Null for one that has a formula below, or a decomposition.
const char* direct_name(Op op, DType dtype) {
  switch (op) {
    case kNeg: return "negate";
    case kAbs: return "abs";
    case kFloor: return "floor";
    case kRound: return "round_nearest_even";
    case kSqrt: return "sqrt";
    case kExp: return "exponential";
    case kExpm1: return "exponential_minus_one";
    case kLog: return "log";
    case kLog1p: return "log_plus_one";
    case kSin: return "sine";
    case kCos: return "cosine";
    case kTan: return "tan";
    case kAsin: return "chlo.asin";
    case kAcos: return "chlo.acos";
    case kAtan: return "chlo.atan";
    case kSinh: return "chlo.sinh";
    case kCosh: return "chlo.cosh";
    case kTanh: return "tanh";
    case kAsinh: return "chlo.asinh";
    case kAcosh: return "chlo.acosh";
    case kAtanh: return "chlo.atanh";
    case kSigmoid: return "logistic";
    case kErf: return "chlo.erf";
    case kErfc: return "chlo.erfc";
    case kNot: return "not";
    case kAdd: return dtype == bool_ ? "or" : "add";
    case kSub: return "subtract";
    case kMul: return dtype == bool_ ? "and" : "multiply";
    case kDiv: return "divide";
    case kFmod: return "remainder";
    case kPow: return is_inexact(dtype) ? "power" : nullptr;
    case kAtan2: return "atan2";
    case kMaximum: return dtype == bool_ ? "or" : "maximum";
    case kMinimum: return dtype == bool_ ? "and" : "minimum";
    case kNextafter: return "chlo.next_after";
    case kAnd: return "and";
    case kOr: return "or";
    case kXor: return "xor";
    case kShiftLeft: return "shift_left";
    case kShiftRight: return dtype == uint8 ? "shift_right_logical" : "shift_right_arithmetic";
    default: return nullptr;
  }
}

bool has_rule(const Primitive& primitive, Inputs inputs, const Attrs&) {
  const Op op = *prim::op_of(primitive);
  return op != kLogSigmoid && op != kHypot && (op != kPow || is_inexact(inputs[0].dtype()));
}

Ssa copy_sign(Builder& b, const Ssa& x, const Ssa& y) {
  const ArrayType bits = y.with(y.dtype == float64 ? int64 : int32);
  const Ssa size = b.map("abs", {x});
  return b.select(b.compare(b.op("bitcast_convert", {y}, bits), "LT", 0), b.map("negate", {size}),
                  size);
}

Ssa power(Builder& b, const Ssa& x, const Ssa& exponent) {
  if (exponent.splat && exponent.splat->equals(2)) return b.map("multiply", {x, x});
  return b.map("power", {x, exponent});
}

Ssa evaluate(Builder& b, Op op, const Ssas& in) {
  const Ssa &x = in[0], &y = in.back();
  const bool is_unsigned = x.dtype == uint8 || x.dtype == bool_;
  const bool rounds = op == kFloor || op == kRound || op == kTrunc;
  if ((rounds && !is_inexact(x.dtype)) || (op == kAbs && is_unsigned)) return x;
  if ((op == kDiv || op == kFmod) && !is_inexact(x.dtype) && y.interval.lower <= 0 &&
      y.interval.upper >= 0) {
    b.fail_if(b.compare(y, "EQ", 0));
  }
  switch (op) {
    case kSign:
      if (is_unsigned) return b.convert(b.convert(x, bool_), x.dtype);
      return b.map("subtract", {b.convert(b.compare(x, "GT", 0), x.dtype),
                                b.convert(b.compare(x, "LT", 0), x.dtype)});
    case kTrunc: return b.select(b.compare(x, "LT", 0), b.map("ceil", {x}), b.map("floor", {x}));
    case kConj: return b.conj(x);
    case kCopysign: return copy_sign(b, x, y);
    case kPow: return power(b, x, y);
    case kEq: return b.compare(x, "EQ", y);
    case kNe: return b.compare(x, "NE", y);
    case kLt: return b.compare(x, "LT", y);
    case kLe: return b.compare(x, "LE", y);
    case kWhere: return b.select(x, in[1], y);
    default: return b.map(direct_name(op, x.dtype), in);
  }
}

Interval interval_of(Op op, const Ssas& in) {
  const auto [a, b] = in[op == kWhere ? 1 : 0].interval;
  const auto [c, d] = in.back().interval;
  if (op == kWhere) return {std::min(a, c), std::max(b, d)};
  if (op == kMaximum) return {std::max(a, c), std::max(b, d)};
  if (op == kMinimum) return {std::min(a, c), std::min(b, d)};
  if (op == kFmod && a >= 0 && c > 0) return {0, std::min(b, d - 1)};
  // Within these, nothing below overflows.
  if (std::min(a, c) < INT32_MIN || std::max(b, d) > INT32_MAX) return {};
  if (op == kAdd) return {a + c, b + d};
  if (op == kSub) return {a - d, b - c};
  if (op == kDiv && a >= 0 && c > 0) return {a / d, b / c};
  if (op != kMul) return {};
  const auto [least, most] = std::minmax({a * c, a * d, b * c, b * d});
  return {least, most};
}

bool is_arithmetic(Op op) { return op == kAdd || op == kSub || op == kMul || op == kDiv; }

bool jumps(Op op, DType result) {
  return is_comparison(op) || op == kFloor || op == kRound || op == kTrunc || op == kSign ||
         op == kFmod || (op == kConvert && !is_inexact(result));
}

void keep_each_rounding(Builder& b, Op op, Ssas& operands) {
  const auto unless_nan = [&](const Ssa& tested, const Ssa& x) {
    return b.select(b.compare(tested, "NE", tested), b.full(x, NAN), x);
  };
  for (Ssa& x : operands) {
    if (x.is_arithmetic) x = unless_nan(x, x);
  }
  if (op == kDiv) operands[1] = unless_nan(operands[0], operands[1]);
}

Ssas elementwise(Builder& b, const Node& node) {
  const Op op = *prim::op_of(node.primitive);
  if (op == kConvert) return {b.convert(node.x(), node.out().dtype)};
  Ssas operands;
  for (const Ssa& input : node.inputs) {
    const DType dtype = op == kNextafter ? node.out().dtype : compute_dtype(input.dtype);
    operands.push_back(b.broadcast(b.convert(input, dtype), node.out().shape));
    operands.back().splat = input.splat;
  }
  const bool may_merge = is_arithmetic(op) && is_floating_point(node.out().dtype);
  if (may_merge && node.is_decisive) keep_each_rounding(b, op, operands);
  Ssa result = b.convert(evaluate(b, op, operands), node.out().dtype);
  result.is_arithmetic = may_merge || op == kPow || (op == kNeg && node.x().is_arithmetic);
  if (result.dtype == int64) result.interval = interval_of(op, operands);
  return {result};
}

Ssas check(Builder& b, const Node& node) {
  b.fail_if(b.map("not", {node.x()}));
  return {};
}

}  // namespace

std::vector<bool> decisive_values(const Graph& graph) {
  std::vector<bool> is_decisive(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->outputs.size() != 1) continue;
    const Primitive& primitive = *node->primitive;
    const std::optional<Op> op = prim::op_of(primitive);
    const int result = node->outputs[0];
    // XLA stores what the other primitives give, and adds in its own order anyway.
    const bool moves = primitive.may_be_view() || primitive.selects() ||
                       primitive.updates_first_input() || &primitive == &prim::kCopy ||
                       &primitive == &prim::kConcat;
    if ((op && jumps(*op, graph.values[result].dtype)) || (is_decisive[result] && (op || moves))) {
      for (const int id : node->inputs) is_decisive[id] = true;
    }
  }
  return is_decisive;
}

Rules elementwise_rules() {
  Rules rules{{&prim::kCheck, check}};
  for (int op = 0; op < kOpCount; ++op)
    rules.push_back({&prim::primitive_of(static_cast<Op>(op)), elementwise, has_rule});
  return rules;
}

}  // namespace taper::detail::stablehlo

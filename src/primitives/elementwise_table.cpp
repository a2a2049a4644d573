// One row for each elementwise operation: its dtypes, what its derivative reads, and its partials.
#include <numbers>

#include "primitives/elementwise.h"
#include "primitives/variants.h"

namespace taper::detail::prim {
namespace {

using enum Op;

enum Kinds : uint8_t {
  kBool = 1,
  kInt = 2,
  kFloat = 4,
  kComplex = 8,
  kBits = kBool | kInt,
  kReal = kInt | kFloat,
  kOrdered = kBool | kReal,
  kInexact = kFloat | kComplex,
  kNumbers = kInt | kInexact,
  kAll = kBool | kNumbers,
};

// The operands x and y, and the result z.
enum Reads : uint8_t { kNone = 0, kX = 1, kY = 2, kZ = 4, kXY = 3, kYZ = 6, kXYZ = 7, kXZ = 5 };

struct At {
  const Site& site;
  Value x() const { return site.input(0); }
  Value y() const { return site.input(1); }
  Value z() const { return site.output(); }
};

struct Partial {
  Reads reads = kNone;
  /// Null where the derivative is zero.
  Value (*times)(At, const Value& t) = nullptr;
};

class Operation : public Elementwise {
 public:
  Operation(Op op, Kinds kinds, Partial in_x = {}, Partial in_y = {}, Partial in_third = {})
      : Elementwise(name_of(op)), op(op), kinds_(kinds), partials_{in_x, in_y, in_third} {}

  Values vjp(const Site& site, Inputs cotangents) const final {
    // These two are linear over the real numbers only, and are their own kind of transpose.
    if (op == kConvert) return {convert(cotangents[0], site.input_type(0).dtype)};
    if (op == kConj) return {conj(cotangents[0])};
    return Elementwise::vjp(site, cotangents);
  }
  bool can_fail(DType dtype) const final {
    return (op == kDiv || op == kFmod) && !is_inexact(dtype);
  }
  bool reads_input(std::size_t i, const Mask& needs, const Attrs& attrs) const final {
    return i < 2 && (reads(needs, attrs) & (1 << i)) != 0;
  }
  bool reads_output(std::size_t, const Mask& needs, const Attrs& attrs) const final {
    return (reads(needs, attrs) & kZ) != 0;
  }

  const Op op;

 private:
  int reads(const Mask& needs, const Attrs& attrs) const {
    if (attrs.is<SlopeFromInput>()) return kXZ;
    int all = 0;
    for (std::size_t i = 0; i < needs.size(); ++i) all |= needs[i] ? partials_[i].reads : 0;
    return all;
  }

  Value partial(std::size_t i, const Site& site, const Value& t) const final {
    return partials_[i].times ? partials_[i].times(At{site}, t) : Value();
  }

  DType result_dtype(Inputs inputs, const Attrs& attrs) const final {
    if (std::ssize(inputs) != arity(op)) {
      fail(name(), "needs ", arity(op), " operands, got ", inputs.size());
    }
    if (op == kConvert) return attrs.as<DTypeAttrs>().dtype;
    if (op == kWhere) {
      if (inputs[0].dtype() != bool_)
        fail(name(), "needs a bool condition, got ", inputs[0].dtype());
      inputs = inputs.subspan(1);
    }
    const Value& first = inputs.front();
    const Value& last = inputs.back();
    DType dtype = first.dtype();
    if (dtype != last.dtype()) {
      dtype = is_half(dtype) ? dtype : last.dtype();
      const Value& wide = first.dtype() == dtype ? last : first;
      if (!is_half(dtype) || wide.dtype() != float32 || wide.rank() != 0) {
        fail(name(), "needs operands of one dtype, got ", first.dtype(), " and ", last.dtype());
      }
    }
    const Kinds kind = is_inexact(dtype) ? (is_complex(dtype) ? kComplex : kFloat)
                                         : (dtype == bool_ ? kBool : kInt);
    if ((kinds_ & kind) == 0) {
      fail(name(), "is not defined for ", dtype, " tensors: it needs one of",
           kinds_ & kBool ? " bool" : "", kinds_ & kInt ? " integer" : "",
           kinds_ & kFloat ? " floating-point" : "", kinds_ & kComplex ? " complex" : "");
    }
    return is_comparison(op) ? bool_ : dtype;
  }

  Kinds kinds_;
  Partial partials_[3];
};

using T = const Value&;

Value square(T x) { return x * x; }
Value same(At, T t) { return t; }
Value negated(At, T t) { return -t; }
Value asin_slope(At at, T t) { return t / sqrt((1 - at.x()) * (at.x() + 1)); }
Value erf_slope(At at, T t) { return t * (exp(-square(at.x())) * (2 * std::numbers::inv_sqrtpi)); }

Value sigmoid_slope(At at, T t) {
  return t * (at.z() * (at.site.attrs().is<SlopeFromInput>() ? logistic(-at.x()) : 1 - at.z()));
}

// The result's rounding error would be magnified by a slope that was taken from it.
Value asinh_slope(At at, T t) {
  const Value x = at.x();
  return t / (is_complex(x.dtype()) ? apply(kCosh, apply(kAsinh, x))
                                    : apply(kHypot, x, constant(1, x)));
}
Value acosh_slope(At at, T t) { return t / (sqrt(at.x() - 1) * sqrt(at.x() + 1)); }

// A tie shares the derivative evenly. `loses` says where this operand is not the result.
Value share(At at, T t, T loses) {
  return where(loses, constant(0, t), where(eq(at.x(), at.y()), t * 0.5, t));
}

Value pow_in_base(At at, T t) {
  const Value x = at.x();
  const Value y = at.y();
  if (y.is_literal()) {
    const Scalar n = Scalar::load(y.bytes(), y.dtype());
    if (n.equals(0)) return {};
    if (n.equals(1)) return t;
    const Value lowered = literal(Scalar::complex(n.to_double() - 1, n.imag()), y.dtype());
    return t * ((n.equals(2) ? x : apply(kPow, x, lowered)) * y);
  }
  // 0 * 0^-1 would be NaN. Only at that point is the exponent replaced, so that the mixed second
  // derivative is still right elsewhere.
  const Value lowered = where(eq(y, 0) & eq(x, 0), constant(0, y), y - 1);
  return t * (y * apply(kPow, x, lowered));
}

Value pow_in_exponent(At at, T t) {
  const Value x = at.x();
  const Value flat = eq(x, 0) & le(constant(0, real(at.y())), real(at.y()));
  return t * (at.z() * log(where(flat, constant(1, at.z()), convert(x, t.dtype()))));
}

// x / r^2 for r = hypot(x, y), with zero at the origin.
Value over_radius_squared(T x, T y) {
  const Value radius = apply(kHypot, x, y);
  const Value safe = where(eq(radius, 0), constant(1, radius), radius);
  return x / safe / safe;
}

Value hypot_slope(T x, T z, T t) {
  const Value origin = eq(z, 0);
  return masked(~origin, t * (x / where(origin, constant(1, z), z)));
}

// clang-format off
const Operation kOperations[] = {
    {kConvert, kAll, {kNone, [](At at, T t) { return convert(t, at.site.output_type(0).dtype); }}},
    {kNeg, kNumbers, {kNone, negated}},
    {kAbs, kReal, {kX, [](At at, T t) { return t * apply(kSign, at.x()); }}},
    {kSign, kOrdered},
    {kFloor, kFloat},
    {kRound, kFloat},
    {kTrunc, kFloat},
    {kSqrt, kInexact, {kZ, [](At at, T t) { return t / (at.z() * 2); }}},
    {kExp, kInexact, {kZ, [](At at, T t) { return t * at.z(); }}},
    {kExpm1, kInexact, {kX, [](At at, T t) { return t * exp(at.x()); }}},
    {kLog, kInexact, {kX, [](At at, T t) { return t / at.x(); }}},
    {kLog1p, kInexact, {kX, [](At at, T t) { return t / (at.x() + 1); }}},
    {kSin, kInexact, {kX, [](At at, T t) { return t * apply(kCos, at.x()); }}},
    {kCos, kInexact, {kX, [](At at, T t) { return t * -apply(kSin, at.x()); }}},
    {kTan, kInexact, {kZ, [](At at, T t) { return t * (square(at.z()) + 1); }}},
    {kAsin, kInexact, {kX, asin_slope}},
    {kAcos, kInexact, {kX, [](At at, T t) { return -asin_slope(at, t); }}},
    {kAtan, kInexact, {kX, [](At at, T t) { return t / (square(at.x()) + 1); }}},
    {kSinh, kInexact, {kX, [](At at, T t) { return t * apply(kCosh, at.x()); }}},
    {kCosh, kInexact, {kX, [](At at, T t) { return t * apply(kSinh, at.x()); }}},
    {kTanh, kInexact, {kZ, [](At at, T t) { return t * (1 - square(at.z())); }}},
    {kAsinh, kInexact, {kX, asinh_slope}},
    {kAcosh, kInexact, {kX, acosh_slope}},
    {kAtanh, kInexact, {kX, [](At at, T t) { return t / ((1 - at.x()) * (at.x() + 1)); }}},
    {kSigmoid, kInexact, {kZ, sigmoid_slope}},
    {kLogSigmoid, kFloat, {kX, [](At at, T t) { return t * logistic(-at.x()); }}},
    {kErf, kFloat, {kX, erf_slope}},
    {kErfc, kFloat, {kX, [](At at, T t) { return -erf_slope(at, t); }}},
    {kConj, kComplex, {kNone, [](At, T t) { return conj(t); }}},
    {kNot, kBits},
    {kAdd, kAll, {kNone, same}, {kNone, same}},
    {kSub, kNumbers, {kNone, same}, {kNone, negated}},
    {kMul, kAll, {kY, [](At at, T t) { return t * at.y(); }},
                        {kX, [](At at, T t) { return t * at.x(); }}},
    {kDiv, kNumbers, {kY, [](At at, T t) { return t / at.y(); }},
                            {kXY, [](At at, T t) { return t * -(at.x() / at.y() / at.y()); }}},
    {kFmod, kReal, {kNone, same},
        {kXYZ, [](At at, T t) { return t * apply(kRound, (at.z() - at.x()) / at.y()); }}},
    {kPow, kNumbers, {kXY, pow_in_base}, {kXYZ, pow_in_exponent}},
    {kAtan2, kFloat, {kXY, [](At at, T t) { return t * over_radius_squared(at.y(), at.x()); }},
                              {kXY, [](At at, T t) { return t * -over_radius_squared(at.x(), at.y()); }}},
    {kHypot, kFloat, {kXZ, [](At at, T t) { return hypot_slope(at.x(), at.z(), t); }},
                              {kYZ, [](At at, T t) { return hypot_slope(at.y(), at.z(), t); }}},
    {kMaximum, kOrdered, {kXY, [](At at, T t) { return share(at, t, lt(at.x(), at.y())); }},
                                    {kXY, [](At at, T t) { return share(at, t, lt(at.y(), at.x())); }}},
    {kMinimum, kOrdered, {kXY, [](At at, T t) { return share(at, t, lt(at.y(), at.x())); }},
                                    {kXY, [](At at, T t) { return share(at, t, lt(at.x(), at.y())); }}},
    {kCopysign, kFloat,
        {kXZ, [](At at, T t) { return t * apply(kSign, at.z()) * apply(kSign, at.x()); }}},
    {kNextafter, kFloat, {kNone, same}},
    {kAnd, kBits},
    {kOr, kBits},
    {kXor, kBits},
    {kShiftLeft, kInt},
    {kShiftRight, kInt},
    {kEq, kAll},
    {kNe, kAll},
    {kLt, kOrdered},
    {kLe, kOrdered},
    {kWhere, kAll, {}, {kX, [](At at, T t) { return masked(at.x(), t); }},
                                {kX, [](At at, T t) { return where(at.x(), constant(0, t), t); }}},
};
// clang-format on
static_assert(std::size(kOperations) == kOpCount, "the rows are in the order of Op");

}  // namespace

const Primitive& primitive_of(Op op) { return kOperations[static_cast<int>(op)]; }

std::optional<Op> op_of(const Primitive& primitive) {
  const int row = primitive.id() - kOperations[0].id();
  return row >= 0 && row < kOpCount ? std::optional(kOperations[row].op) : std::nullopt;
}

}  // namespace taper::detail::prim

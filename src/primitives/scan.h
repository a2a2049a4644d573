// Running totals along an axis, and the products whose derivatives are made of them.
// Outputs are contiguous.
#pragma once

#include "loop_ir/op.h"
#include "primitives/families.h"

namespace taper::detail::prim {

enum class Direction : uint8_t { kForwards, kBackwards };

struct ScanAttrs {
  int64_t axis;
  Direction direction = Direction::kForwards;
  void fields(FieldVisitor& visit) {
    static constexpr const char* kNames[] = {"forwards", "backwards"};
    visit("axis", axis), visit.choice("direction", direction, kNames);
  }
};

struct ExtremeScanAttrs {
  int64_t axis;
  /// kMax or kMin.
  Combine extreme;
  void fields(FieldVisitor& visit) {
    visit("axis", axis), visit.choice("extreme", extreme, kCombineNames);
  }
};

/// These two keep the dtype, and accumulate floating-point numbers in double precision.
extern const Primitive& kCumSum;
extern const Primitive& kCumProd;
/// (links, terms): y[0] = terms[0], and y[i] = links[i - 1] * y[i - 1] + terms[i]. `links` is one
/// shorter than `terms`. A link of zero cuts the line, so that not even a NaN crosses it.
extern const Primitive& kRecurrence;
/// As int64, where the last extreme so far is, with NaN beyond every number.
extern const Primitive& kCumArgExtreme;
/// A reduction, as in primitives/reduce.h.
extern const Primitive& kProd;
/// As kScatter, and combines by Combine::kProd, kMax or kMin. Equal extremes share the derivative.
extern const Primitive& kScatterReduce;

Value cumsum(const Value& x, int64_t axis, Direction direction = Direction::kForwards);
Value cumprod(const Value& x, int64_t axis, Direction direction = Direction::kForwards);
Value recurrence(const Value& links, const Value& terms, int64_t axis,
                 Direction direction = Direction::kForwards);
Value cum_arg_extreme(const Value& x, int64_t axis, Combine extreme);
/// As scatter, with any Combine.
Value scatter_reduce(const Value& base, const Value& source, Inputs indices, Ints axes,
                     Combine combine);

/// Views without the last or the first position along an axis. They may be empty already.
Value all_but_last(const Value& x, int64_t axis);
Value all_but_first(const Value& x, int64_t axis);

}  // namespace taper::detail::prim

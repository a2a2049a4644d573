// Sums of squares that neither overflow nor underflow on the way to a result that the dtype holds.
//
// The plain sum comes first. If it is out of range, the elements are multiplied by a power of two,
// which is exact, and summed again. Eager code on the CPU looks at the first sum and nearly always
// stops there. A trace or a device cannot look, and holds both steps.
#pragma once

#include <functional>

#include "ops/common.h"

namespace taper::detail {

/// Whether results computed from `x` can be looked at with no wait and no effect on a trace. It
/// runs the work that a fusion has deferred.
bool is_inspectable(const Value& x);
/// Whether a bool value can be looked at and is true everywhere.
bool is_known_true(const Value& condition);
/// `total / count`, where `total` is the sum of `terms` along `axes`. The quotient is finite if it
/// can be, even where the sum is not.
Tensor divided_sum(const Tensor& total, const Operand& count, const Ints& axes,
                   const std::function<Tensor()>& terms);

/// The real part of the inner product. The axes stay.
Value dot_along(const Value& a, const Value& b, const Ints& axes);
/// Whether a sum of squares can be looked at and lost nothing. Underflow is harmless in one to
/// whose mean a large enough `eps` will be added.
bool is_known_in_range(const Value& squares, double eps = 0);
/// The same test of each sum, for code that cannot look.
Value is_in_range(const Value& squares, double eps = 0);
/// For each sum of squares, the power of two that brings its terms into range.
Value scale_for(const Value& squares, double eps = 0);

/// The root of the sum of squares of a real `x`, in a dtype that may be wider. The axes stay.
Value root_of_squares(const Value& x, const Ints& axes, DType dtype);

struct MeanSquare {
  Value mean;
  /// 1 / sqrt(mean + eps).
  Value reciprocal_root;
};
/// Of a real `x`. The axes stay.
MeanSquare mean_square(const Value& x, const Ints& axes, double eps);

}  // namespace taper::detail

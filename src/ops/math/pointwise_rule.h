// What the files of pointwise composites share.
#pragma once

#include <limits>

#include "ops/common.h"
#include "ops/entry.h"
#include "taper/ops/math/pointwise.h"
#include "taper/ops/math/predicates.h"
#include "transforms/call.h"
#include "transforms/fusion.h"

namespace taper::detail {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kSeluAlpha = 1.6732632423543772848;
inline constexpr double kSeluScale = 1.0507009873554804934;

/// The tensor in the floating-point or complex dtype that several steps are computed in.
inline Tensor widened(const Tensor& x) { return x.to(compute_dtype(inexact(x.dtype()))); }
/// As widened, and raises unless the tensor is real floating point.
Tensor widened_float(const Tensor& x, const char* op);
/// Rounds a result that was computed from `widened(input)`.
inline Tensor rounded_like(const Tensor& result, const Tensor& input) {
  return result.to(inexact(input.dtype()));
}

/// What a fusion should judge by: the value of the larger tensor, if there is one.
Value larger_value(const Operand& a, const Operand& b);

/// Operands promoted together to a floating-point or complex dtype, and widened.
struct WidenedPair {
  WidenedPair(const Operand& first, const Operand& second);
  DType dtype;
  Tensor a, b;
};

/// sin(x) / x, which is smooth through 0.
Tensor sine_over_angle(const Tensor& x);

/// A pointwise function with derivatives of its own.
struct PointwiseRule {
  const char* name;
  std::function<Value(Inputs)> body;
  /// `t` times the partial derivative in input `i`.
  std::function<Value(std::size_t i, const Site&, const Value& t)> partial;
  bool reads_inputs = true;
  bool reads_output = false;
  FusedKernel kernel = {};
};

/// Applies the rule to inputs of one dtype, which broadcast.
Tensor apply_pointwise(PointwiseRule rule, Values inputs);

/// Clamps to bounds that are numbers. The derivative at a bound is 1 if `inclusive`, else 0.
Tensor clamp_to_numbers(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max,
                        bool inclusive);

}  // namespace taper::detail

// Multiplying factors in another order can overflow or underflow where the written order does not:
// with a = 1e20 and b = 1e-20, float32 holds sum((a b)^2), and neither sum(a^2) nor sum(b^2). So a
// factored sum also works out whether it stayed in range, and the program runs again by a safer
// plan if it did not (see Factoring).
//
// - An overflow, or a factor that is not finite, leaves the result not finite.
// - An underflow matters only in a value that is multiplied again. There was none if the least
//   magnitudes of the operands, zeros aside, have a normal product. In a sum that is itself normal
//   it is no more than rounding.
#pragma once

#include "compiler/passes/builder.h"

namespace taper::detail::passes {

/// The arithmetic of one factored sum. All views have one shape.
class RangeGuard {
 public:
  struct Term {
    View view;
    /// For a product, or a sum of them: no product but zero has a smaller magnitude. It is 0-d.
    std::optional<View> floor = {};
    bool is_sum = false;
  };

  /// `dtype` is that of the factors and of the result.
  RangeGuard(Builder& build, DType dtype);

  Term factor(const View& view);
  /// `op` is kMul or kDiv, and `b` is a factor.
  Term scale(Op op, const Term& a, const Term& b);
  Term contract(const Term& a, const Term& b, const Ints& axes);
  Term sum(const Term& term, const Ints& axes);
  /// The result. Its verdict goes to the program.
  View finish(const Term& term);

 private:
  View magnitude(const View& view);
  View least_magnitude(const Term& term);
  View is_normal(const View& magnitude);
  /// Notes that the term is an operand of a multiplication.
  void multiply(const Term& term);

  Builder& build_;
  DType dtype_, working_dtype_;
  ArrayIr::Verdict verdict_;
};

}  // namespace taper::detail::passes

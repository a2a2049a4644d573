// Elementwise primitives with an `option`. It never changes their results, so kernels ignore it.
#pragma once

#include "primitives/elementwise.h"

namespace taper::detail::prim {

/// The `option` of a sigmoid that takes its slope from its input.
inline constexpr int kSlopeFromInput = 1;

/// The sigmoid, with a slope that stays accurate where the result rounds to 1. It is for
/// derivatives that are sigmoids, whose own slopes are second derivatives.
inline Value logistic(const Value& x) {
  return bind_one(primitive_of(Op::kSigmoid), {x}, {.option = kSlopeFromInput});
}

/// The `option` of a `where` whose condition is nearly always true everywhere.
inline constexpr int kUsuallyTrue = 1;

/// As `where`. A compiler may assume the condition and drop the work behind `otherwise`, if it
/// checks the condition and can run the program again.
inline Value usually(const Value& condition, const Value& usual, const Value& otherwise) {
  return bind_one(primitive_of(Op::kWhere), {condition, usual, otherwise},
                  {.option = kUsuallyTrue});
}

}  // namespace taper::detail::prim

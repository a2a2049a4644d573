// Elementwise primitives with attributes that never change their results, so kernels ignore them.
#pragma once

#include "primitives/elementwise.h"

namespace taper::detail::prim {

/// For a sigmoid that takes its slope from its input.
struct SlopeFromInput {
  bool is_set = true;
  void fields(FieldVisitor& visit) { visit("slope_from_input", is_set); }
};

/// The sigmoid, with a slope that stays accurate where the result rounds to 1. It is for
/// derivatives that are sigmoids, whose own slopes are second derivatives.
inline Value logistic(const Value& x) {
  return bind_one(primitive_of(Op::kSigmoid), {x}, SlopeFromInput());
}

/// For a `where` whose condition is nearly always true everywhere.
struct UsuallyTrue {
  bool is_set = true;
  void fields(FieldVisitor& visit) { visit("usually_true", is_set); }
};

/// As `where`. A compiler may assume the condition and drop the work behind `otherwise`, if it
/// checks the condition and can run the program again.
inline Value usually(const Value& condition, const Value& usual, const Value& otherwise) {
  return bind_one(primitive_of(Op::kWhere), {condition, usual, otherwise}, UsuallyTrue());
}

}  // namespace taper::detail::prim

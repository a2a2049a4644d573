#pragma once

#include "primitives/elementwise.h"
#include "program/borrowed.h"

namespace taper::detail {

/// op(temporary, other), in the temporary's memory if nothing else can see that.
inline Value apply_reusing(Op op, Value temporary, const Value& other) {
  const bool is_spare = temporary.is_plain() && is_exclusive(temporary);
  if (is_spare && try_execute_in_place(prim::primitive_of(op), BorrowedPair(temporary, other))) {
    return temporary;
  }
  return prim::apply(op, temporary, other);
}

}  // namespace taper::detail

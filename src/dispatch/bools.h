// Kernels count on a bool being 0 or 1. In memory that others can write to, any other byte is true
// as well, so such memory is checked on its way to a kernel.
#pragma once

#include "core/value.h"

namespace taper::detail {

/// Whether a plain value holds bools in host memory that others can write to.
inline bool may_hold_any_byte(const Value& value) {
  return value.dtype() == bool_ && value.storage()->exported && value.has_data() &&
         value.device().is_cpu();
}

/// A plain value with the same shape, strides and truths, whose bools are 0 or 1. It is a copy only
/// if it must be.
Value with_zeros_and_ones(const Value& value);
/// The same in place, for bools in host memory that nothing else can see.
void make_zeros_and_ones(const Value& value);

}  // namespace taper::detail

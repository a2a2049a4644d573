#pragma once

#include "core/value.h"

namespace taper::detail {

/// The same wrappers, around another plain value of the same type.
inline Value over_memory(const Value& value, const Value& plain) {
  const Wrapper* wrapper = value.wrapper();
  return wrapper ? wrapper->rewrap(over_memory(wrapper->inner, plain)) : plain;
}

}  // namespace taper::detail

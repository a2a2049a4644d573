#pragma once

#include <cstring>

#include "core/value.h"

namespace taper::detail {

/// Two values side by side, as `bind` needs them, without the cost of counting references. Both
/// must outlive it.
class BorrowedPair {
 public:
  BorrowedPair(const Value& first, const Value& second) {
    std::memcpy(bytes_, static_cast<const void*>(&first), sizeof(Value));
    std::memcpy(bytes_ + sizeof(Value), static_cast<const void*>(&second), sizeof(Value));
  }
  operator Inputs() const { return {std::launder(reinterpret_cast<const Value*>(bytes_)), 2}; }

 private:
  alignas(Value) unsigned char bytes_[2 * sizeof(Value)];
};

}  // namespace taper::detail

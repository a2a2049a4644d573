#pragma once

#include <cstdint>

#include "core/attrs.h"
#include "taper/core/generator.h"

namespace taper::detail {

class GeneratorState final : public Payload {
 public:
  explicit GeneratorState(uint64_t seed) : seed(seed) {}

  /// Reserves `count` draws, and returns the number of the first.
  uint64_t advance(uint64_t count) const {
    return __atomic_fetch_add(&offset, count, __ATOMIC_RELAXED);
  }

  uint64_t seed;
  mutable uint64_t offset = 0;
};

}  // namespace taper::detail

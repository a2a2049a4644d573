#pragma once

#include <cstdint>

#include "core/attrs.h"
#include "taper/core/generator.h"

namespace taper::detail {

class GeneratorState final : public Payload {
 public:
  explicit GeneratorState(uint64_t seed) : seed(seed) {}
  std::string describe() const override { return ""; }

  /// Reserves `count` draws, and returns the number of the first.
  uint64_t advance(uint64_t count) const {
    return __atomic_fetch_add(&offset, count, __ATOMIC_RELAXED);
  }

  uint64_t seed;
  mutable uint64_t offset = 0;
};

/// How often this thread has made a generator, or set or read the state of one. A trace cannot
/// repeat those.
extern constinit thread_local uint64_t generator_uses;

}  // namespace taper::detail

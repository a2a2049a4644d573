#pragma once

#include <cstdint>

namespace taper {

/// What a random operator does inside vmap: raise, draw once for all examples, or draw for each.
enum class Randomness : uint8_t { kError, kSame, kDifferent };

}  // namespace taper

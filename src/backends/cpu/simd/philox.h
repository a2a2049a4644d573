// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
#pragma once

#include <cstdint>

namespace taper::detail::cpu {

inline constexpr int kPhiloxSlack = 16;

/// Writes the 16-byte groups numbered `first` onwards of one draw. It works in whole vectors, so
/// `out` needs room for `count` + kPhiloxSlack groups.
void philox(uint64_t* out, uint64_t seed, uint64_t draw, uint64_t first, int64_t count);

}  // namespace taper::detail::cpu

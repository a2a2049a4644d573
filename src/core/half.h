// The two 16-bit floating-point types. They only store: arithmetic is done in float.
#pragma once

#include <bit>
#include <cstdint>

namespace taper::detail {

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t to_nearest_even = 0x7fff + ((wide >> 16) & 1);
    bits = static_cast<uint16_t>(value != value ? 0x7fc0 : (wide + to_nearest_even) >> 16);
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffff;
    uint32_t narrow = 0;
    if (magnitude >= 0x47800000) {
      narrow = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000) {
      // At 0.5 a float's last bit is worth a subnormal half's, so the addition does the rounding.
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    } else {
      narrow = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(narrow | ((wide >> 16) & 0x8000));
  }
  operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    if (magnitude < 0x400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(wide | (uint32_t{bits & 0x8000U} << 16));
  }
};

}  // namespace taper::detail

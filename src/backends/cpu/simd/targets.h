// The Highway targets that are compiled. Include this before any Highway header.
//
// The best one that the processor has is used. The environment variable TAPER_SIMD, set to "avx2"
// or "portable", forces a lower one.
#pragma once

// Bit 29 is the NEON without AES that Highway has from version 1.0.4.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | (1LL << 29) | HWY_EMU128 | HWY_SCALAR))

/// Whether the target being compiled has real vectors, with float64 lanes and fused multiply-add.
#define TAPER_HAS_VECTORS (HWY_TARGET < HWY_EMU128 && HWY_HAVE_FLOAT64)

#include "backends/cpu/simd/targets.h"

#include <hwy/targets.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace taper::detail::cpu {
namespace {

// Better targets have lower bits.
[[maybe_unused]] const bool kLimited = [] {
  const char* const text = std::getenv("TAPER_SIMD");
  const std::string_view name = text ? text : "";
  if (name == "avx2") {
    hwy::DisableTargets(HWY_AVX2 - 1);
  } else if (name == "portable") {
    hwy::DisableTargets(HWY_EMU128 - 1);
  } else if (!name.empty()) {
    std::fprintf(stderr, "taper: TAPER_SIMD must be avx2 or portable, got '%s'\n", text);
  }
  return true;
}();

}  // namespace
}  // namespace taper::detail::cpu

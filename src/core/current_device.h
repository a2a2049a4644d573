#pragma once

#include <atomic>
#include <cstdint>

namespace taper::detail {

/// The device that "xpu" without an index names.
inline constinit std::atomic<uint8_t> current_xpu = 0;

}  // namespace taper::detail

// Lets AddressSanitizer see the edges of blocks that taper would otherwise recycle or share.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define TAPER_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TAPER_ADDRESS_SANITIZER
#endif
#endif

#ifdef TAPER_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace taper::detail {

#ifdef TAPER_ADDRESS_SANITIZER
inline constexpr bool kAddressSanitizer = true;
inline void poison(void* bytes, std::size_t count) { ASAN_POISON_MEMORY_REGION(bytes, count); }
inline void unpoison(void* bytes, std::size_t count) { ASAN_UNPOISON_MEMORY_REGION(bytes, count); }
#else
inline constexpr bool kAddressSanitizer = false;
inline void poison(void*, std::size_t) {}
inline void unpoison(void*, std::size_t) {}
#endif

}  // namespace taper::detail

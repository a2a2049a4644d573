#include "backends/cpu/tiles.h"

#include <cstring>
#include <utility>

namespace taper::detail::cpu {
namespace {

template <int kBytes>
void copy_elements(char* to, const char* from, CopyAxis inner, CopyAxis outer) {
  for (int64_t row = 0; row < outer.size; ++row, to += outer.to, from += outer.from) {
    if (inner.to == kBytes && inner.from == kBytes) {
      std::memcpy(to, from, inner.size * kBytes);
      continue;
    }
    for (int64_t i = 0; i < inner.size; ++i) {
      std::memcpy(to + i * inner.to, from + i * inner.from, kBytes);
    }
  }
}

}  // namespace

void copy_plane(void* to, const void* from, int64_t itemsize, CopyAxis inner, CopyAxis outer) {
  auto* target = static_cast<char*>(to);
  const auto* source = static_cast<const char*>(from);
  switch (itemsize) {
    case 1: return copy_elements<1>(target, source, inner, outer);
    case 2: return copy_elements<2>(target, source, inner, outer);
    case 4: return copy_elements<4>(target, source, inner, outer);
    case 8: return copy_elements<8>(target, source, inner, outer);
    default: return copy_elements<16>(target, source, inner, outer);
  }
}

void copy_block(void* to, const void* from, int64_t itemsize, std::span<const CopyAxis> axes) {
  if (axes.size() <= 2) {
    return copy_plane(to, from, itemsize, axes.empty() ? CopyAxis() : axes[0],
                      axes.size() < 2 ? CopyAxis() : axes[1]);
  }
  const CopyAxis outer = axes.back();
  for (int64_t i = 0; i < outer.size; ++i) {
    copy_block(static_cast<char*>(to) + i * outer.to,
               static_cast<const char*>(from) + i * outer.from, itemsize,
               axes.first(axes.size() - 1));
  }
}

}  // namespace taper::detail::cpu

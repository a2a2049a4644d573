#include "backends/cpu/iteration/tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/iteration/tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;

template <int kBytes>
void copy_strided(char* to, const char* from, CopyAxis inner, CopyAxis outer) {
  if (inner.size < 8 && outer.size > inner.size) std::swap(inner, outer);
  for (int64_t row = 0; row < outer.size; ++row, to += outer.to, from += outer.from) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < inner.size; ++i) {
      std::memcpy(to + i * inner.to, from + i * inner.from, kBytes);
    }
  }
}

void copy_long_rows(char* to, const char* from, int64_t bytes, CopyAxis outer) {
  for (int64_t row = 0; row < outer.size; ++row, to += outer.to, from += outer.from)
    std::memcpy(to, from, bytes);
}

#if TAPER_HAS_VECTORS

constexpr int kWidest = std::min<int>(HWY_MAX_BYTES, 32);

// Writes rows of `bytes` bytes in the widest moves that fit, of which the last may overlap the one
// before. Each row is a copy or, if T is not void, one element of type T repeated.
template <class T, int kWidth = kWidest>
void write_rows(char* to, const char* from, int64_t bytes, CopyAxis outer) {
  constexpr bool kRepeats = !std::is_void_v<T>;
  using Element = std::conditional_t<kRepeats, T, uint8_t>;
  if constexpr (kWidth > 2 * sizeof(Element)) {
    if (bytes < kWidth) return write_rows<T, kWidth / 2>(to, from, bytes, outer);
  }
  const hn::FixedTag<Element, kWidth / sizeof(Element)> d;
  const int64_t last = bytes - kWidth;
  for (int64_t row = outer.size; row > 0; --row, to += outer.to, from += outer.from) {
    Element repeated;
    std::memcpy(&repeated, from, sizeof(repeated));
    const auto move = [&](int64_t i) HWY_ATTR {
      const auto v = kRepeats ? hn::Set(d, repeated)
                              : hn::LoadU(d, reinterpret_cast<const Element*>(from + i));
      hn::StoreU(v, d, reinterpret_cast<Element*>(to + i));
    };
    move(0);
    if (kWidth == kWidest && last > kWidth) {
      move(kWidth);
      int64_t i = 2 * kWidth;
      for (; kRepeats && i + 3 * kWidth < last; i += 4 * kWidth) {
        HWY_UNROLL(4)
        for (int64_t k = 0; k < 4; ++k) move(i + k * kWidth);
      }
      HWY_UNROLL(1)
      for (; i < last; i += kWidth) move(i);
    }
    move(last);
  }
}

// Otherwise memcpy can be ten times slower than a plain loop.
bool are_aligned_alike(const char* to, const char* from, CopyAxis outer) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  return distance % 32 == 0 && (outer.size == 1 || (outer.to - outer.from) % 32 == 0);
}

// The source runs backwards along `inner`.
template <class T>
bool try_reverse(char* to, const char* from, CopyAxis inner, CopyAxis outer) {
  using D = hn::FixedTag<T, kWidest / sizeof(T)>;
  const int64_t last = inner.size - kLanes<D>;
  if (last < 0) return false;
  for (int64_t row = 0; row < outer.size; ++row, to += outer.to, from += outer.from) {
    const auto move = [&](int64_t i) HWY_ATTR {
      const auto v = hn::LoadU(D(), reinterpret_cast<const T*>(from) - i - (kLanes<D> - 1));
      hn::StoreU(hn::Reverse(D(), v), D(), reinterpret_cast<T*>(to) + i);
    };
    HWY_UNROLL(4)
    for (int64_t i = 0; i < last; i += kLanes<D>) move(i);
    move(last);
  }
  return true;
}

// The source has every other element. What follows the last of them is not read.
template <class T>
bool try_every_other(char* to, const char* from, CopyAxis inner, CopyAxis outer) {
  using D = hn::FixedTag<T, kWidest / sizeof(T)>;
  const int64_t last = inner.size - kLanes<D>;
  if (last < 1) return false;
  for (int64_t row = 0; row < outer.size; ++row, to += outer.to, from += outer.from) {
    const auto load = [&](int64_t i)
                          HWY_ATTR { return hn::LoadU(D(), reinterpret_cast<const T*>(from) + i); };
    T* const out = reinterpret_cast<T*>(to);
    for (int64_t i = 0; i < last; i += kLanes<D>)
      hn::StoreU(hn::ConcatEven(D(), load(2 * i + kLanes<D>), load(2 * i)), D(), out + i);
    hn::StoreU(hn::ConcatOdd(D(), load(2 * last - 1 + kLanes<D>), load(2 * last - 1)), D(),
               out + last);
  }
  return true;
}

// Transposes a square in each 16-byte part of a vector: kLanes<D> source rows of 16 bytes.
template <class D>
HWY_INLINE void transpose_block(char* to, int64_t to_stride, const char* from,
                                int64_t from_stride) {
  using T = hn::TFromD<D>;
  constexpr int kSide = 16 / sizeof(T);
  const hn::Full128<T> part;
  hn::Vec<D> rows[kSide], next[kSide];
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) {
    const auto low = hn::LoadU(part, reinterpret_cast<const T*>(from + i * from_stride));
    if constexpr (kLanes<D> == kSide) {
      rows[i] = low;
    } else {
      const auto high =
          hn::LoadU(part, reinterpret_cast<const T*>(from + (i + kSide) * from_stride));
      rows[i] = hn::Combine(D(), high, low);
    }
  }
  constexpr int kRounds = std::countr_zero(unsigned{kSide});
  HWY_UNROLL(4)
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(8)
    for (int i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(D(), rows[i], rows[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(D(), rows[i], rows[i + kSide / 2]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kSide; ++i) rows[i] = next[i];
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i)
    hn::StoreU(rows[i], D(), reinterpret_cast<T*>(to + i * to_stride));
}

// The target is contiguous along `inner` and the source along `outer`. Blocks at an edge overlap.
template <class T>
bool try_transpose(char* to, const char* from, CopyAxis inner, CopyAxis outer) {
  using D = hn::FixedTag<T, kWidest / sizeof(T)>;
  constexpr int64_t kBytes = sizeof(T);
  constexpr int64_t kSide = 16 / kBytes;
  constexpr int64_t kLine = 64 / kBytes;
  if (inner.size < kLanes<D> || outer.size < kSide) return false;
  for (int64_t line = 0; line < outer.size; line += kLine) {
    const int64_t end = std::min(line + kLine, outer.size);
    for (int64_t step = 0; step < inner.size; step += kLanes<D>) {
      const int64_t i = std::min(step, inner.size - kLanes<D>);
      HWY_UNROLL(1)
      for (int64_t row = line; row < end; row += kSide) {
        const int64_t j = std::min(row, outer.size - kSide);
        transpose_block<D>(to + j * outer.to + i * kBytes, outer.to,
                           from + i * inner.from + j * kBytes, inner.from);
      }
    }
  }
  return true;
}

#endif

template <int kBytes>
void copy_sized(char* to, const char* from, CopyAxis inner, CopyAxis outer) {
  if (inner.size == 1 || (inner.to != kBytes && outer.to == kBytes && outer.size > 1)) {
    std::swap(inner, outer);
  }
  const int64_t bytes = inner.size * kBytes;
  if (inner.to == kBytes && inner.size > 1) {
#if TAPER_HAS_VECTORS
    if (inner.from == kBytes && (bytes <= 512 || !are_aligned_alike(to, from, outer)))
      return write_rows<void>(to, from, bytes, outer);
    if constexpr (kBytes <= 8) {
      using T = hwy::UnsignedFromSize<kBytes>;
      if (inner.from == 0) return write_rows<T>(to, from, bytes, outer);
      if constexpr (kBytes >= 4) {
        if (inner.from == -kBytes && try_reverse<T>(to, from, inner, outer)) return;
        if (inner.from == 2 * kBytes && outer.from != kBytes &&
            try_every_other<T>(to, from, inner, outer))
          return;
      }
      if (inner.from != kBytes && outer.from == kBytes && try_transpose<T>(to, from, inner, outer))
        return;
    }
#endif
    if (inner.from == kBytes) return copy_long_rows(to, from, bytes, outer);
  }
  copy_strided<kBytes>(to, from, inner, outer);
}

}  // namespace

auto plane_copiers() {
  return std::array{copy_sized<1>, copy_sized<2>, copy_sized<4>, copy_sized<8>, copy_sized<16>};
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {
namespace {

HWY_EXPORT(plane_copiers);

// The plane of axis 0 and axis `partner`, at each position along the other axes up to `last`.
void copy_planes(char* to, const char* from, int64_t itemsize, const CopyAxis* axes,
                 std::size_t last, std::size_t partner) {
  if (last == partner) --last;
  if (last == 0) return copy_plane(to, from, itemsize, axes[0], axes[partner]);
  for (int64_t i = 0; i < axes[last].size; ++i) {
    copy_planes(to + i * axes[last].to, from + i * axes[last].from, itemsize, axes, last - 1,
                partner);
  }
}

}  // namespace

void copy_plane(void* to, const void* from, int64_t itemsize, CopyAxis inner, CopyAxis outer) {
  static const auto kCopiers = HWY_DYNAMIC_DISPATCH(plane_copiers)();
  kCopiers[std::countr_zero(static_cast<uint64_t>(itemsize))](
      static_cast<char*>(to), static_cast<const char*>(from), inner, outer);
}

void copy_block(void* to, const void* from, int64_t itemsize, std::span<const CopyAxis> axes) {
  if (axes.size() < 2)
    return copy_plane(to, from, itemsize, axes.empty() ? CopyAxis() : axes[0], {});
  // The plane takes the axis along which the source is contiguous, unless it would then be tiny.
  std::size_t partner = 1;
  for (std::size_t i = 2; i < axes.size(); ++i) {
    if (axes[i].from == itemsize && axes[0].from != 0) partner = i;
  }
  for (std::size_t i = 1; i < axes.size() && axes[0].size * axes[partner].size < 64; ++i) {
    if (axes[i].size > axes[partner].size) partner = i;
  }
  copy_planes(static_cast<char*>(to), static_cast<const char*>(from), itemsize, axes.data(),
              axes.size() - 1, partner);
}

}  // namespace taper::detail::cpu
#endif

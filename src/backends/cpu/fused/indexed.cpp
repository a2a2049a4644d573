#include "backends/cpu/fused/indexed.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/simd/loops.h"

namespace taper::detail::cpu {
namespace {

// This many rows are asked for from memory before the first is used.
constexpr int64_t kBlock = 64;

template <std::size_t kSize>
struct Bytes {
  char bytes[kSize];
};

}  // namespace

IndexedLoop::IndexedLoop(bool scatters, DType dtype, const Ints& shape,
                         std::span<const Ints> strides, std::vector<Index> indices)
    : indices_(std::move(indices)) {
  std::vector<Axis> varying, fixed;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Axis next{shape[axis]};
    for (std::size_t k = 0; k < strides.size(); ++k) next.strides[k] = strides[k][axis];
    const bool varies = std::any_of(next.strides + 2, std::end(next.strides), std::identity());
    (varies ? varying : fixed).push_back(next);
  }
  const std::size_t indexed = scatters ? 0 : 1;
  std::ranges::stable_sort(fixed, [&](const Axis& a, const Axis& b) {
    return std::abs(a.strides[indexed]) > std::abs(b.strides[indexed]);
  });
  if (varying.empty()) varying.emplace_back();
  if (fixed.empty()) fixed.emplace_back();
  axes_.assign(fixed.begin(), fixed.end() - 1);
  axes_.insert(axes_.end(), varying.begin(), varying.end());
  axes_.push_back(fixed.back());
  switch (scatters ? -itemsize(dtype) : itemsize(dtype)) {
    case -8: run_ = &IndexedLoop::run_from<double, true>; break;
    case -4: run_ = &IndexedLoop::run_from<float, true>; break;
    case 1: run_ = &IndexedLoop::run_from<Bytes<1>, false>; break;
    case 2: run_ = &IndexedLoop::run_from<Bytes<2>, false>; break;
    case 4: run_ = &IndexedLoop::run_from<Bytes<4>, false>; break;
    case 8: run_ = &IndexedLoop::run_from<Bytes<8>, false>; break;
    default: run_ = &IndexedLoop::run_from<Bytes<16>, false>;
  }
}

void IndexedLoop::find_offsets(char* const* pointers, int64_t first,
                               std::span<int64_t> offsets) const {
  std::ranges::fill(offsets, 0);
  for (std::size_t k = 0; k < indices_.size(); ++k) {
    const auto [size, stride, wraps] = indices_[k];
    const int64_t step = axes_[axes_.size() - 2].strides[2 + k];
    const char* next = pointers[2 + k] + first * step;
    for (int64_t& offset : offsets) {
      int64_t index = *reinterpret_cast<const int64_t*>(std::exchange(next, next + step));
      index += wraps && index < 0 ? size : 0;
      if (index < 0 || index >= size) fail<IndexError>("index", "an index is out of range");
      offset += index * stride;
    }
  }
}

template <class T, bool kScatters>
void IndexedLoop::run_from(std::size_t axis, char* const* pointers) const {
  const Axis along = axes_[axis];
  if (axis + 2 < axes_.size()) {
    for (int64_t i = 0; i < along.size; ++i) {
      char* moved[kMaxOperands] = {};
      for (std::size_t k = 0; k < 2 + indices_.size(); ++k)
        moved[k] = pointers[k] + i * along.strides[k];
      run_from<T, kScatters>(axis + 1, moved);
    }
    return;
  }
  const Axis row = axes_.back();
  constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
  const bool is_dense = row.size >= 8 && row.strides[0] == kWidth && row.strides[1] == kWidth;
  Loop add = nullptr;
  if constexpr (kScatters) add = find_loop(Op::kAdd, dtype_of<T>(), 0);
  int64_t offsets[kBlock];
  for (int64_t first = 0; first < along.size; first += kBlock) {
    const int64_t count = std::min(kBlock, along.size - first);
    find_offsets(pointers, first, std::span(offsets, count));
    for (int64_t i = 0; is_dense && i < count; ++i) {
      const char* const soon = pointers[kScatters ? 0 : 1] + offsets[i];
      __builtin_prefetch(soon), __builtin_prefetch(soon + 64);
    }
    for (int64_t i = 0; i < count; ++i) {
      char* to = pointers[0] + (first + i) * along.strides[0] + (kScatters ? offsets[i] : 0);
      const char* from =
          pointers[1] + (first + i) * along.strides[1] + (kScatters ? 0 : offsets[i]);
      if (is_dense) {
        kScatters ? add(to, to, from, nullptr, row.size)
                  : void(std::memcpy(to, from, row.size * kWidth));
        continue;
      }
      for (int64_t j = 0; j < row.size; ++j, to += row.strides[0], from += row.strides[1]) {
        if constexpr (kScatters) {
          *reinterpret_cast<T*>(to) += *reinterpret_cast<const T*>(from);
        } else {
          std::memcpy(to, from, kWidth);
        }
      }
    }
  }
}

}  // namespace taper::detail::cpu

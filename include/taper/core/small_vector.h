// A vector that keeps its first few elements inline.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "taper/core/pool.h"

namespace taper {

/// The vector behind Shape and Ints. Elements of up to 16 bytes are moved by copying their bytes.
template <class T, std::size_t kInline>
class SmallVector {
 public:
  /// The type of the elements.
  using value_type = T;

  SmallVector() noexcept {}
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  SmallVector(std::size_t count, const T& item) { resize(count, item); }
  template <class Iterator>
  requires requires(Iterator it) { *it; }
  SmallVector(Iterator first, Iterator last) { append(first, last); }
  template <class Integer>
  requires std::is_integral_v<Integer> && std::is_convertible_v<Integer, T> SmallVector(
      const std::vector<Integer>& items) {
    append(items);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      dispose();
      take(other);
    }
    return *this;
  }
  ~SmallVector() { dispose(); }

  /// The size as a signed number, for comparing with dimensions.
  int64_t ssize() const noexcept { return size_; }
  /// As in std::vector:
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return items_; }
  const T* data() const noexcept { return items_; }
  T* begin() noexcept { return items_; }
  T* end() noexcept { return items_ + size_; }
  const T* begin() const noexcept { return items_; }
  const T* end() const noexcept { return items_ + size_; }
  T& operator[](std::size_t i) noexcept { return items_[i]; }
  const T& operator[](std::size_t i) const noexcept { return items_[i]; }
  T& front() noexcept { return items_[0]; }
  const T& front() const noexcept { return items_[0]; }
  T& back() noexcept { return items_[size_ - 1]; }
  const T& back() const noexcept { return items_[size_ - 1]; }

  /// As in std::vector:
  void reserve(std::size_t count) {
    if (count > capacity_) grow(count);
  }
  void push_back(T item) {
    reserve(size_ + 1);
    new (items_ + size_++) T(std::move(item));
  }
  void pop_back() noexcept { items_[--size_].~T(); }
  void clear() noexcept { truncate(0); }
  void resize(std::size_t count, const T& item = T()) {
    if (count <= size_) return truncate(count);
    reserve(count);
    for (std::size_t i = size_; i < count; ++i) new (items_ + i) T(item);
    size_ = static_cast<uint32_t>(count);
  }
  /// Adds the elements in [first, last) at the end.
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    reserve(size_ + static_cast<std::size_t>(last - first));
    T* out = end();
    for (; first != last; ++first) new (out++) T(*first);
    size_ = static_cast<uint32_t>(out - items_);
  }
  /// Adds the elements of a range at the end.
  template <class Range>
  void append(const Range& range) {
    append(range.begin(), range.end());
  }
  /// Puts an element before the one at `index`.
  void insert_at(std::size_t index, T item) {
    reserve(size_ + 1);
    relocate(items_ + index + 1, items_ + index, size_++ - index);
    new (items_ + index) T(std::move(item));
  }
  /// Removes the element at `index`.
  void erase_at(std::size_t index) noexcept {
    items_[index].~T();
    relocate(items_ + index, items_ + index + 1, --size_ - index);
  }
  /// The elements in [first, last).
  SmallVector sub(std::size_t first, std::size_t last) const {
    return SmallVector(items_ + first, items_ + last);
  }
  SmallVector sub(std::size_t first) const { return sub(first, size_); }
  /// The position of the first equal element, or -1.
  int64_t index_of(const T& item) const {
    for (uint32_t i = 0; i < size_; ++i) {
      if (items_[i] == item) return i;
    }
    return -1;
  }
  /// Whether an element equals `item`.
  bool contains(const T& item) const { return index_of(item) >= 0; }

  /// Whether both have equal elements.
  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (uint32_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  static constexpr bool kMovesAsBytes = sizeof(T) <= 16;
  static void relocate(T* to, T* from, std::size_t count) noexcept {
    if constexpr (kMovesAsBytes) {
      std::memmove(static_cast<void*>(to), static_cast<void*>(from), count * sizeof(T));
    } else {
      for (std::size_t step = 0; step < count; ++step) {
        const std::size_t i = to < from ? step : count - 1 - step;
        new (to + i) T(std::move(from[i]));
        from[i].~T();
      }
    }
  }
  T* inline_items() noexcept { return reinterpret_cast<T*>(inline_); }
  bool on_heap() const noexcept { return capacity_ > kInline; }
  void truncate(std::size_t count) noexcept {
    for (std::size_t i = count; i < size_; ++i) items_[i].~T();
    size_ = static_cast<uint32_t>(count);
  }
  void dispose() noexcept {
    clear();
    if (on_heap()) detail::pool_free(items_, capacity_ * sizeof(T));
  }
  void take(SmallVector& other) noexcept {
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, static_cast<uint32_t>(kInline));
    T* theirs = std::exchange(other.items_, other.inline_items());
    items_ = on_heap() ? theirs : inline_items();
    if constexpr (kMovesAsBytes) {
      std::memcpy(inline_, other.inline_, sizeof(inline_));
    } else if (!on_heap()) {
      relocate(items_, theirs, size_);
    }
  }
  [[gnu::noinline]] void grow(std::size_t count) {
    if (count > UINT32_MAX / 2) throw std::bad_alloc();
    const std::size_t capacity = count > 2 * std::size_t{capacity_} ? count : 2 * capacity_;
    T* items = static_cast<T*>(detail::pool_allocate(capacity * sizeof(T)));
    relocate(items, items_, size_);
    if (on_heap()) detail::pool_free(items_, capacity_ * sizeof(T));
    items_ = items;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  T* items_ = inline_items();
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  alignas(T) unsigned char inline_[kInline * sizeof(T)];
};

/// A short list of plain integers: dimensions, kernel sizes, paddings.
using Ints = SmallVector<int64_t, 6>;

}  // namespace taper

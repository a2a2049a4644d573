// Values with awkward layouts, and the plain way to look at their elements.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "core/value.h"
#include "taper/core/error.h"

namespace taper::detail {

inline constexpr DType kAllDTypes[] = {bool_,   uint8,    int8,    int16,   int32,     int64,
                                       float16, bfloat16, float32, float64, complex64, complex128};

/// Calls `body(index)` in row-major order.
template <class Body>
void for_indices(const Shape& shape, const Body& body) {
  const Ints sizes = concrete(shape);
  Ints index(sizes.size(), 0);
  for (int64_t left = numel(shape).concrete(); left > 0; --left) {
    body(index);
    for (int64_t i = sizes.ssize() - 1; i >= 0 && ++index[i] == sizes[i]; --i) index[i] = 0;
  }
}

/// The index may be of a shape to which `x` broadcasts.
inline char* address(const Value& x, const Ints& index) {
  const auto* sizes = reinterpret_cast<const int64_t*>(x.shape().data());
  const auto* strides = reinterpret_cast<const int64_t*>(x.strides().data());
  const int64_t rank = x.rank();
  const int64_t* position = index.end() - rank;
  int64_t offset = 0;
  for (int64_t i = 0; i < rank; ++i) offset += sizes[i] == 1 ? 0 : position[i] * strides[i];
  return x.bytes() + offset * itemsize(x.dtype());
}

inline double at(const Value& x, const Ints& index) {
  return Scalar::load(address(x, index), x.dtype()).to_double();
}

inline Value blank(const Shape& shape, DType dtype) {
  return host_value(contiguous_layout({shape, dtype, Device()}));
}

template <class T>
Value vector_of(std::initializer_list<T> items, DType dtype = dtype_of<T>()) {
  const Value x = blank({items.size()}, dtype);
  char* next = x.bytes();
  for (const T item : items) Scalar(item).store(std::exchange(next, next + itemsize(dtype)), dtype);
  return x;
}

/// Whether every element is what `expected(index)` says. NaN equals NaN.
template <class Expected>
testing::AssertionResult holds(const Value& x, const Expected& expected, double tolerance = 0) {
  std::string fault;
  for_indices(x.shape(), [&](const Ints& index) {
    const double want = expected(index);
    const double got = at(x, index);
    if (got == want || (got != got && want != want) || !fault.empty()) return;
    if (std::isfinite(want) && std::abs(got - want) <= tolerance * (1 + std::abs(want))) return;
    fault = text(x.type(), " has ", got, " at ", index, " instead of ", want);
  });
  return fault.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << fault;
}

inline testing::AssertionResult holds(const Value& x, std::initializer_list<double> items) {
  return holds(x, [&](const Ints& index) { return items.begin()[index[0]]; });
}

class Sampler {
 public:
  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }

  /// Mostly tiny axes beside a few long ones.
  Shape shape(int64_t rank, int64_t most) {
    constexpr int64_t kSizes[] = {1, 2, 3, 3, 4, 5, 7, 10, 16, 25, 33, 64, 70, 131, 300, 1100};
    while (true) {
      Shape shape;
      for (int64_t i = 0; i < rank; ++i) shape.push_back(kSizes[below(std::size(kSizes))]);
      if (numel(shape) <= most) return shape;
    }
  }

  Ints permutation(int64_t rank) {
    Ints order = range(0, rank);
    std::shuffle(order.begin(), order.end(), engine_);
    return order;
  }

  /// Whole numbers in [low, high). The axes may be permuted, stepped, reversed or broadcast.
  Value value(const Shape& shape, DType dtype, int64_t low = 0, int64_t high = 8,
              bool may_expand = true) {
    Layout layout{{shape, dtype, Device()}, Shape(shape.size(), 0)};
    const Ints order = below(3) == 0 ? permutation(shape.ssize()) : range(0, shape.ssize());
    const bool is_regular = below(2) == 0;
    int64_t extent = 1;
    for (int64_t i = order.ssize() - 1; i >= 0; --i) {
      const int64_t size = shape[order[i]].concrete();
      const int64_t kind = is_regular ? -1 : below(6);
      if (kind == 0 && may_expand) continue;
      if (kind == 1) extent *= 2;
      layout.strides[order[i]] = kind == 2 ? -extent : extent;
      if (kind == 2) layout.offset += (size - 1) * extent;
      extent *= size + (kind == 3 ? 1 : 0);
    }
    const Value storage = blank({extent}, dtype);
    char* next = storage.bytes();
    for (int64_t i = 0; i < extent; ++i, next += itemsize(dtype)) {
      Scalar(low + below(high - low)).store(next, dtype);
    }
    return Value(std::move(layout), storage.storage());
  }

  /// A shape that broadcasts to `shape`, with the same rank.
  Shape part_of(Shape shape) {
    for (Size& size : shape) size = below(3) == 0 ? Size(1) : size;
    return shape;
  }

  DType dtype() { return below(2) == 0 ? kAllDTypes[below(12)] : kAllDTypes[8 + below(2)]; }

 private:
  std::mt19937_64 engine_{7};
};

}  // namespace taper::detail

// Operands of small whole numbers, whose GEMMs are exact in any order of summation.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "core/value.h"

namespace taper::detail::testing {

using Random = std::mt19937_64;

inline int64_t pick(Random& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random() % choices.size()];
}

struct Number {
  double real = 0, imag = 0;

  void add_product(const Number& x, const Number& y) {
    real += x.real * y.real - x.imag * y.imag;
    imag += x.real * y.imag + x.imag * y.real;
  }
  void store(void* element, DType dtype) const {
    const Scalar whole(static_cast<int64_t>(real));
    (is_complex(dtype) ? Scalar::complex(real, imag) : whole).store(element, dtype);
  }
};

/// Random elements under a layout. A scrambled one has its axes in any order, with gaps and
/// reversals, and with repeats if `may_repeat`.
struct Operand {
  Operand(Random& random, const Ints& shape, DType dtype, bool scrambled, bool may_repeat = true)
      : strides(shape.size(), 0) {
    Ints order = range(0, shape.ssize());
    if (scrambled) std::shuffle(order.begin(), order.end(), random);
    int64_t count = 1;
    for (int64_t i = order.ssize() - 1; i >= 0; --i) {
      const int64_t axis = order[i];
      int64_t step = scrambled ? pick(random, {1, 1, 1, 1, 1, 1, 1, 2, -1, 0}) : 1;
      if (step == 0 && !may_repeat) step = 1;
      strides[axis] = count * step;
      if (step < 0) offset += count * std::max<int64_t>(shape[axis] - 1, 0);
      if (step != 0) count *= std::max<int64_t>(shape[axis], 1) * std::abs(step);
    }
    const Value memory = host_value(contiguous_layout({{count}, dtype, {}}));
    const bool is_signed = dtype != bool_;
    const auto draw = [&] {
      return is_signed ? static_cast<double>(random() % 5) - 2 : random() % 4 == 0;
    };
    for (int64_t i = 0; i < count; ++i) {
      numbers.push_back({draw(), is_complex(dtype) ? draw() : 0});
      numbers.back().store(memory.bytes() + i * itemsize(dtype), dtype);
    }
    value = Value({{to_shape(shape), dtype, {}}, to_shape(strides), offset}, memory.storage());
  }

  Number& at(int64_t position) { return numbers[offset + position]; }

  /// How many elements of the memory, gaps included, differ from `numbers`.
  int64_t differences() const {
    const DType dtype = value.dtype();
    const auto* bytes = static_cast<const char*>(value.storage()->data);
    int64_t count = 0;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      alignas(16) char rounded[16];
      numbers[i].store(rounded, dtype);
      const Scalar expected = Scalar::load(rounded, dtype);
      const Scalar actual = Scalar::load(bytes + i * itemsize(dtype), dtype);
      count += expected.to_double() != actual.to_double() || expected.imag() != actual.imag();
    }
    return count;
  }

  Value value;
  Ints strides;
  int64_t offset = 0;
  std::vector<Number> numbers;
};

}  // namespace taper::detail::testing

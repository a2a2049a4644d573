// New tensors.
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper {

/// A tensor whose elements are unspecified.
Tensor empty(const Shape& shape, const Options& options = {});
/// A tensor of zeros.
Tensor zeros(const Shape& shape, const Options& options = {});
/// A tensor of ones.
Tensor ones(const Shape& shape, const Options& options = {});
/// A tensor of one number, whose kind sets the dtype unless the options do.
Tensor full(const Shape& shape, const Operand& value, const Options& options = {});
/// As empty, with the shape, and by default the dtype and device, of `like`.
Tensor empty_like(const Tensor& like, const Options& options = {});
/// As zeros, with the shape, and by default the dtype and device, of `like`.
Tensor zeros_like(const Tensor& like, const Options& options = {});
/// As ones, with the shape, and by default the dtype and device, of `like`.
Tensor ones_like(const Tensor& like, const Options& options = {});
/// As full, with the shape, and by default the dtype and device, of `like`.
Tensor full_like(const Tensor& like, const Operand& value, const Options& options = {});
/// 0, 1, ..., up to but without `end`.
Tensor arange(const Operand& end, const Options& options = {});
/// start, start + step, ..., up to but without `end`.
Tensor arange(const Operand& start, const Operand& end, const Operand& step = 1,
              const Options& options = {});
/// Ones on the diagonal and zeros elsewhere.
Tensor eye(const Size& rows, const std::optional<Size>& columns = {}, const Options& options = {});

/// A number, or nested braces of numbers.
class NestedNumbers {
 public:
  template <class T>
  requires std::is_constructible_v<Scalar, T> NestedNumbers(const T& number) : numbers_{number} {}
  NestedNumbers(std::initializer_list<NestedNumbers> rows);
  template <class T>
  NestedNumbers(const std::vector<T>& numbers)
      : shape_{numbers.size()}, numbers_(numbers.begin(), numbers.end()) {}

 private:
  friend Tensor tensor(const NestedNumbers& numbers, const Options& options);
  Shape shape_;
  std::vector<Scalar> numbers_;
};

/// A tensor of the given numbers, as in `tensor({{1.0, 2.0}, {3.0, 4.0}})`.
Tensor tensor(const NestedNumbers& numbers, const Options& options = {});
/// A tensor on the caller's memory, without a copy. Empty strides mean row-major order. `release`
/// is called when the last tensor on the memory is gone.
Tensor from_blob(void* data, const Shape& shape, DType dtype, const Shape& strides = {},
                 std::function<void()> release = {});
/// As above, with the dtype of T.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const Shape& strides = {}) {
  return from_blob(static_cast<void*>(data), shape, dtype_of<T>(), strides);
}

}  // namespace taper

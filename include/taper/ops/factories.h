// New tensors.
#pragma once

#include <functional>
#include <iterator>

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

/// A number, an array, span or vector of numbers, or nested braces of either.
class NestedNumbers {
 public:
  template <class T>
  requires std::is_constructible_v<Scalar, T> NestedNumbers(const T& number) : numbers_{number} {}
  NestedNumbers(std::initializer_list<NestedNumbers> rows);
  template <class Range, class T = std::iter_value_t<decltype(std::begin(std::declval<Range&>()))>>
  requires std::is_constructible_v<Scalar, T> NestedNumbers(const Range& numbers)
      : shape_{std::size(numbers)}, numbers_(std::begin(numbers), std::end(numbers)) {
    if constexpr (!std::is_integral_v<T> && !std::is_same_v<T, Scalar>) precision_ = dtype_of<T>();
  }

 private:
  friend Tensor tensor(const NestedNumbers& numbers, const Options& options);
  Shape shape_;
  std::vector<Scalar> numbers_;
  /// The widest floating-point type of the ranges among them.
  std::optional<DType> precision_;
};

/// A tensor of the given numbers, as in `tensor({{1.0, 2.0}, {3.0, 4.0}})`. Literals get the
/// default dtype, and a range of `double` or `float` keeps its own.
Tensor tensor(const NestedNumbers& numbers, const Options& options = {});

namespace detail {
/// Makes writes to a new tensor on outside memory raise.
Tensor read_only(Tensor tensor);
}  // namespace detail

/// A tensor on the caller's memory, without a copy. Empty strides mean row-major order. `release`
/// is called when the last tensor on the memory is gone.
Tensor from_blob(void* data, const Shape& shape, DType dtype, const Shape& strides = {},
                 std::function<void()> release = {});
/// As above, on const memory. A write to the tensor raises.
template <class T>
requires std::is_const_v<T> Tensor from_blob(T* data, const Shape& shape, DType dtype,
                                             const Shape& strides = {},
                                             std::function<void()> release = {}) {
  return detail::read_only(from_blob(static_cast<void*>(const_cast<std::remove_const_t<T>*>(data)),
                                     shape, dtype, strides, std::move(release)));
}
/// As either of those, with the dtype of T.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const Shape& strides = {}) {
  return from_blob(data, shape, dtype_of<std::remove_const_t<T>>(), strides);
}

}  // namespace taper

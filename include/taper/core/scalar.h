// A single number of any kind.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "taper/core/dtype.h"

namespace taper {

/// A bool, an integer, a real or a complex number, held at full width.
class Scalar {
 public:
  Scalar() = default;
  template <class T>
  requires std::is_integral_v<T> Scalar(T value)
      : real_(static_cast<double>(value)),
        integer_(static_cast<int64_t>(value)),
        dtype_(std::is_same_v<T, bool> ? bool_ : int64) {}
  template <class T>
  requires std::is_floating_point_v<T> Scalar(T value)
      : real_(static_cast<double>(value)), dtype_(float64) {}
  template <class T>
  requires requires(T z) {
    typename T::value_type;
    z.imag();
  }
  Scalar(const T& value) : real_(value.real()), imag_(value.imag()), dtype_(complex128) {}

  /// The complex number with these parts.
  static Scalar complex(double real, double imag);
  /// Reads one element of type `dtype`.
  static Scalar load(const void* element, DType dtype);
  /// Writes one element of type `dtype`, converting as a cast does.
  void store(void* element, DType dtype) const;
  /// Whether the number is within the range of `dtype`.
  bool fits(DType dtype) const;

  /// One of bool, int64, float64 and complex128.
  DType dtype() const { return dtype_; }
  /// The real part.
  double to_double() const { return real_; }
  /// The imaginary part.
  double imag() const { return imag_; }
  /// The real part, rounded towards zero.
  int64_t to_int() const;
  /// Whether it is not zero.
  bool to_bool() const { return real_ != 0 || imag_ != 0; }
  /// Whether it equals this real number.
  bool equals(double number) const { return real_ == number && imag_ == 0; }
  /// Whether both have the same kind and the same bits.
  bool same_as(const Scalar& other) const;

  /// The number as an arithmetic type or std::complex.
  template <class T>
  T to() const {
    if constexpr (std::is_same_v<T, bool>) {
      return to_bool();
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(to_int());
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(real_);
    } else {
      using Part = typename T::value_type;
      return T(static_cast<Part>(real_), static_cast<Part>(imag_));
    }
  }

 private:
  double real_ = 0;
  double imag_ = 0;
  int64_t integer_ = 0;
  DType dtype_ = int64;
};

/// The shortest text that reads back as the same number.
std::string to_string(const Scalar& scalar);

}  // namespace taper

// The C++ type of each dtype's elements, and how they convert and combine.
#pragma once

#include <complex>

#include "core/half.h"
#include "loop_ir/op.h"
#include "taper/core/dtype.h"

namespace taper::detail::cpu {

template <class T>
concept Half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
concept Complex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

/// Calls `body.template operator()<T>()` with the type of the dtype's elements.
template <class Body>
decltype(auto) with_element_type(DType dtype, const Body& body) {
  switch (dtype) {
    case bool_: return body.template operator()<bool>();
    case uint8: return body.template operator()<uint8_t>();
    case int8: return body.template operator()<int8_t>();
    case int16: return body.template operator()<int16_t>();
    case int32: return body.template operator()<int32_t>();
    case int64: return body.template operator()<int64_t>();
    case float16: return body.template operator()<Float16>();
    case bfloat16: return body.template operator()<BFloat16>();
    case float32: return body.template operator()<float>();
    case float64: return body.template operator()<double>();
    case complex64: return body.template operator()<std::complex<float>>();
    default: return body.template operator()<std::complex<double>>();
  }
}

/// An integer as an unsigned one that is not promoted to int, so that arithmetic on it wraps.
template <class T>
auto wrapping(T x) {
  return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(x);
}

/// A floating-point number becomes an integer as in Scalar: through int64, wrapping.
template <class To, class From>
To cast(From x) {
  if constexpr (Half<From>) {
    return cast<To, float>(x);
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != From();
  } else if constexpr (Complex<From> && !Complex<To>) {
    return cast<To>(x.real());
  } else if constexpr (Complex<To> && !Complex<From>) {
    return To(static_cast<typename To::value_type>(x));
  } else if constexpr (Half<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return static_cast<To>(std::abs(x) < From(0x1p63) ? static_cast<int64_t>(x) : INT64_MIN);
  } else {
    return static_cast<To>(x);
  }
}

template <Combine kCombine, class T>
T combine(T a, T b) {
  using enum Combine;
  if constexpr (kCombine == kAssign) {
    return b;
  } else if constexpr (Half<T>) {
    return T(combine<kCombine, float>(a, b));
  } else if constexpr (std::is_same_v<T, bool>) {
    return kCombine == kSum || kCombine == kMax ? a | b : a & b;
  } else if constexpr (kCombine == kMax) {
    return a != a ? a : (a > b ? a : b);
  } else if constexpr (kCombine == kMin) {
    return a != a ? a : (a < b ? a : b);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(kCombine == kSum ? wrapping(a) + wrapping(b) : wrapping(a) * wrapping(b));
  } else if constexpr (kCombine == kSum) {
    return a + b;
  } else if constexpr (Complex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return a * b;
  }
}

}  // namespace taper::detail::cpu

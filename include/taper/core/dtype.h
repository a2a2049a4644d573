// Element types and PyTorch's promotion between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace taper {

/// The type of a tensor's elements.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

/// The dtypes, under Python's names.
inline constexpr DType bool_ = DType::kBool, uint8 = DType::kUInt8, int8 = DType::kInt8,
                       int16 = DType::kInt16, int32 = DType::kInt32, int64 = DType::kInt64,
                       float16 = DType::kFloat16, bfloat16 = DType::kBFloat16,
                       float32 = DType::kFloat32, float64 = DType::kFloat64,
                       complex64 = DType::kComplex64, complex128 = DType::kComplex128;

/// Whether it is an integer type. Bool is not.
constexpr bool is_integral(DType t) { return t >= uint8 && t <= int64; }
/// Whether it is a real floating-point type.
constexpr bool is_floating_point(DType t) { return t >= float16 && t <= float64; }
/// Whether it is a complex type.
constexpr bool is_complex(DType t) { return t >= complex64; }
/// Whether it is floating point or complex, and so can have a gradient.
constexpr bool is_inexact(DType t) { return t >= float16; }
/// Whether it is one of the two 16-bit floating-point types.
constexpr bool is_half(DType t) { return t == float16 || t == bfloat16; }

/// Bytes per element.
constexpr int64_t itemsize(DType t) {
  constexpr int8_t kBytes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return kBytes[static_cast<int>(t)];
}

/// The type of a complex type's parts. Other types map to themselves.
constexpr DType to_real(DType t) {
  return t == complex64 ? float32 : (t == complex128 ? float64 : t);
}
/// The narrowest complex type that holds a floating-point type.
constexpr DType to_complex(DType t) { return to_real(t) == float64 ? complex128 : complex64; }
/// The type that arithmetic is carried out in: float32 for the 16-bit types.
constexpr DType compute_dtype(DType t) { return is_half(t) ? float32 : t; }

/// The narrowest type that holds both.
DType promote_types(DType a, DType b);
/// Whether a result of type `from` may be written to a tensor of type `to`.
bool can_cast(DType from, DType to);

/// The type of new floating-point tensors, float32 at first.
DType get_default_dtype();
/// Sets the type of new floating-point tensors, for all threads.
void set_default_dtype(DType dtype);

/// The name, such as "float32".
std::string to_string(DType dtype);

/// The dtype of a C++ arithmetic type or std::complex.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return uint8;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return sizeof(T) == 1 ? int8 : (sizeof(T) == 2 ? int16 : (sizeof(T) == 4 ? int32 : int64));
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? float32 : float64;
  } else {
    static_assert(
        requires(T z) { z.imag(); }, "taper has no dtype for this C++ type");
    return sizeof(T) == 8 ? complex64 : complex128;
  }
}

namespace detail {
inline constexpr int kDTypeCount = 12;
/// The name in printed graphs, such as "f32".
const char* short_name(DType dtype);
}  // namespace detail

}  // namespace taper

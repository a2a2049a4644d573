#include "taper/core/scalar.h"

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "core/half.h"
#include "taper/core/error.h"

namespace taper {
namespace {

template <class T>
T get(const void* element, std::size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(element) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void put(void* element, T value, std::size_t index = 0) {
  std::memcpy(static_cast<char*>(element) + index * sizeof(T), &value, sizeof(T));
}

}  // namespace

Scalar Scalar::complex(double real, double imag) {
  Scalar scalar(real);
  scalar.imag_ = imag;
  scalar.dtype_ = complex128;
  return scalar;
}

Scalar Scalar::load(const void* element, DType dtype) {
  switch (dtype) {
    case bool_: return get<uint8_t>(element) != 0;
    case uint8: return get<uint8_t>(element);
    case int8: return get<int8_t>(element);
    case int16: return get<int16_t>(element);
    case int32: return get<int32_t>(element);
    case int64: return get<int64_t>(element);
    case float16: return static_cast<float>(get<detail::Float16>(element));
    case bfloat16: return static_cast<float>(get<detail::BFloat16>(element));
    case float32: return get<float>(element);
    case float64: return get<double>(element);
    case complex64: return complex(get<float>(element), get<float>(element, 1));
    default: return complex(get<double>(element), get<double>(element, 1));
  }
}

void Scalar::store(void* element, DType dtype) const {
  switch (dtype) {
    case bool_: return put(element, to_bool());
    case uint8:
    case int8: return put(element, to<uint8_t>());
    case int16: return put(element, to<int16_t>());
    case int32: return put(element, to<int32_t>());
    case int64: return put(element, to_int());
    case float16: return put(element, detail::Float16(to<float>()));
    case bfloat16: return put(element, detail::BFloat16(to<float>()));
    case complex64: put(element, static_cast<float>(imag_), 1); [[fallthrough]];
    case float32: return put(element, to<float>());
    case complex128: put(element, imag_, 1); [[fallthrough]];
    case float64: return put(element, real_);
  }
}

bool Scalar::fits(DType dtype) const {
  if (dtype == bool_) return true;
  if (imag_ != 0 && !is_complex(dtype)) return false;
  if (is_inexact(dtype)) {
    const double largest =
        dtype == float16 ? 65504 : (to_real(dtype) == float64 ? DBL_MAX : FLT_MAX);
    return !std::isfinite(real_) || std::abs(real_) <= largest;
  }
  if (dtype == int64 && !is_inexact(dtype_)) return true;
  if (dtype == uint8) return real_ >= -255 && real_ < 256;  // Negative numbers wrap.
  const double limit = std::ldexp(1.0, static_cast<int>(8 * itemsize(dtype) - 1));
  return real_ >= -limit && real_ < limit;
}

int64_t Scalar::to_int() const {
  if (!is_inexact(dtype_)) return integer_;
  return std::abs(real_) < 0x1p63 ? static_cast<int64_t>(real_) : INT64_MIN;
}

bool Scalar::same_as(const Scalar& other) const {
  return dtype_ == other.dtype_ && integer_ == other.integer_ &&
         std::bit_cast<uint64_t>(real_) == std::bit_cast<uint64_t>(other.real_) &&
         std::bit_cast<uint64_t>(imag_) == std::bit_cast<uint64_t>(other.imag_);
}

std::string to_string(const Scalar& scalar) {
  if (scalar.dtype() == bool_) return scalar.to_bool() ? "True" : "False";
  if (scalar.dtype() == int64) return std::to_string(scalar.to_int());
  if (scalar.dtype() == float64) return detail::number_text(scalar.to_double());
  const char* plus = std::signbit(scalar.imag()) ? "" : "+";
  return detail::text("(", scalar.to_double(), plus, scalar.imag(), "j)");
}

}  // namespace taper

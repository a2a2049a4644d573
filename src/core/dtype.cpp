#include "taper/core/dtype.h"

#include <atomic>

#include "taper/core/error.h"

namespace taper {
namespace {
std::atomic<DType> default_dtype{float32};
}

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == uint8 && b == int8) return int16;
  if (a == float16 && b == bfloat16) return float32;
  if (a == float64 && b == complex64) return complex128;
  return b;
}

bool can_cast(DType from, DType to) {
  if (is_complex(from)) return is_complex(to);
  if (is_floating_point(from)) return is_inexact(to);
  return from == bool_ || to != bool_;
}

DType get_default_dtype() { return default_dtype.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (!is_floating_point(dtype)) {
    detail::fail<TypeError>("set_default_dtype", "needs a floating-point dtype, got ", dtype);
  }
  default_dtype = dtype;
}

std::string to_string(DType dtype) {
  constexpr const char* kNames[] = {"bool",    "uint8",   "int8",      "int16",
                                    "int32",   "int64",   "float16",   "bfloat16",
                                    "float32", "float64", "complex64", "complex128"};
  return kNames[static_cast<int>(dtype)];
}

const char* detail::short_name(DType dtype) {
  constexpr const char* kNames[] = {"bool", "u8",   "i8",  "i16", "i32", "i64",
                                    "f16",  "bf16", "f32", "f64", "c64", "c128"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace taper

// Every operation in every dtype, one element at a time, except those in integers.cpp.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/cpu/iteration/elements.h"
#include "backends/cpu/simd/loop_tables.h"

namespace taper::detail::cpu {
namespace {

using enum Op;

template <class T, class Function>
void unary_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  auto* z = static_cast<decltype(Function()(T()))*>(out);
  const auto* x = static_cast<const T*>(a);
  for (int64_t i = 0; i < n; ++i) z[i] = Function()(x[i]);
}

template <class T, class Function>
void binary_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  auto* z = static_cast<decltype(Function()(T(), T()))*>(out);
  const auto* x = static_cast<const T*>(a);
  const auto* y = static_cast<const T*>(b);
  for (int64_t i = 0; i < n; ++i) z[i] = Function()(x[i], y[i]);
}

template <class T>
void where_loop(void* out, const void* condition, const void* b, const void* c, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    const void* chosen = static_cast<const bool*>(condition)[i] ? b : c;
    static_cast<T*>(out)[i] = static_cast<const T*>(chosen)[i];
  }
}

template <std::size_t kBytes>
void copy_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  std::memmove(out, a, n * kBytes);
}

template <class T>
struct Adder {
  template <class Function>
  void operator()(Op op, Function) const {
    if constexpr (std::is_invocable_v<Function, T>) {
      tables.loop(op, dtype_of<T>()) = unary_loop<T, Function>;
    } else {
      tables.loop(op, dtype_of<T>()) = binary_loop<T, Function>;
    }
  }
  LoopTables& tables;
};

template <class T>
T power_by_squaring(T base, uint64_t exponent) {
  T result = 1;
  for (bool first = true; exponent != 0; exponent >>= 1) {
    if (exponent & 1)
      result = std::exchange(first, false) ? base : combine<Combine::kProd>(result, base);
    base = combine<Combine::kProd>(base, base);
  }
  return result;
}

template <class T>
void add_integer_loops(const Adder<T>& add) {
  add(kPow, [](T x, T y) {
    if (y >= T()) return power_by_squaring(x, y);
    return x == 1 || x == T(-1) ? power_by_squaring(x, y & 1) : T(0);
  });
}

template <class T>
void add_inexact_loops(const Adder<T>& add) {
  add(kNeg, [](T x) { return -x; });
  add(kSqrt, [](T x) { return std::sqrt(x); });
  add(kExp, [](T x) { return std::exp(x); });
  add(kLog, [](T x) { return std::log(x); });
  add(kSin, [](T x) { return std::sin(x); });
  add(kCos, [](T x) { return std::cos(x); });
  add(kTan, [](T x) { return std::tan(x); });
  add(kAsin, [](T x) { return std::asin(x); });
  add(kAcos, [](T x) { return std::acos(x); });
  add(kAtan, [](T x) { return std::atan(x); });
  add(kSinh, [](T x) { return std::sinh(x); });
  add(kCosh, [](T x) { return std::cosh(x); });
  add(kTanh, [](T x) { return std::tanh(x); });
  add(kAsinh, [](T x) { return std::asinh(x); });
  add(kAcosh, [](T x) { return std::acosh(x); });
  add(kAtanh, [](T x) { return std::atanh(x); });
  add(kSigmoid, [](T x) {
    const bool negative = std::real(x) < 0;
    const T small = std::exp(negative ? x : -x);
    return (negative ? small : T(1)) / (T(1) + small);
  });
  add(kSub, [](T x, T y) { return x - y; });
  add(kDiv, [](T x, T y) { return x / y; });
}

template <class T>
void add_float_loops(const Adder<T>& add) {
  add(kAbs, [](T x) { return std::abs(x); });
  add(kFloor, [](T x) { return std::floor(x); });
  add(kRound, [](T x) { return std::nearbyint(x); });
  add(kTrunc, [](T x) { return std::trunc(x); });
  add(kExpm1, [](T x) { return std::expm1(x); });
  add(kLog1p, [](T x) { return std::log1p(x); });
  add(kLogSigmoid, [](T x) { return std::min(x, T(0)) - std::log1p(std::exp(-std::abs(x))); });
  add(kErf, [](T x) { return std::erf(x); });
  add(kErfc, [](T x) { return std::erfc(x); });
  add(kFmod, [](T x, T y) { return std::fmod(x, y); });
  add(kPow, [](T x, T y) { return std::pow(x, y); });
  add(kAtan2, [](T x, T y) { return std::atan2(x, y); });
  add(kHypot, [](T x, T y) { return std::hypot(x, y); });
  add(kCopysign, [](T x, T y) { return std::copysign(x, y); });
  add(kNextafter, [](T x, T y) { return std::nextafter(x, y); });
}

template <class T>
void add_complex_loops(const Adder<T>& add) {
  add(kConj, [](T z) { return std::conj(z); });
  add(kExpm1, [](T z) {
    if (!(std::abs(z.real()) < 1)) return std::exp(z) - T(1);
    const auto half_sine = std::sin(z.imag() / 2);
    return T(std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
             std::exp(z.real()) * std::sin(z.imag()));
  });
  add(kLog1p, [](T z) {
    const auto x = z.real();
    const auto y = z.imag();
    if (!(std::norm(z) < 0.25)) return std::log(T(1 + x, y));
    return T(std::log1p(x * (2 + x) + y * y) / 2, std::atan2(y, 1 + x));
  });
  add(kPow, [](T x, T y) {
    const auto size = std::abs(y.real());
    if (y.imag() != 0 || !(size <= 64) || size != std::trunc(size)) return std::pow(x, y);
    const T power = power_by_squaring(x, static_cast<uint64_t>(size));
    return y.real() < 0 ? T(1) / power : power;
  });
}

template <Combine kCombine, class T>
T reduce_row(const T* x, int64_t n) {
  if constexpr (std::is_same_v<T, bool>) {
    constexpr bool kDecisive = kCombine == Combine::kSum || kCombine == Combine::kMax;
    if (n > 16) return (std::memchr(x, kDecisive, n) != nullptr) == kDecisive;
  }
  if (n > 32 && !std::is_integral_v<T>) {
    return combine<kCombine>(reduce_row<kCombine>(x, n / 2),
                             reduce_row<kCombine>(x + n / 2, n - n / 2));
  }
  T total = x[0];
  for (int64_t i = 1; i < n; ++i) total = combine<kCombine>(total, x[i]);
  return total;
}

template <Combine kCombine, class T>
void reduce_rows(void* out, const void* in, int64_t n, int64_t rows, int64_t row_stride) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* x = reinterpret_cast<const T*>(static_cast<const char*>(in) + row * row_stride);
    static_cast<T*>(out)[row] = reduce_row<kCombine>(x, n);
  }
}

template <Combine kCombine, class T>
void reduce_columns(void* out, const void* in, int64_t n, int64_t rows, int64_t row_stride) {
  const Loop fold = find_loop(op_of(kCombine), dtype_of<T>(), 0);
  constexpr int64_t kWidth = 256;
  constexpr int64_t kGroup = 16;
  T part[kWidth];
  for (int64_t column = 0; column < n; column += kWidth) {
    const int64_t width = std::min(kWidth, n - column);
    T* const total = static_cast<T*>(out) + column;
    const char* x = static_cast<const char*>(in) + column * sizeof(T);
    for (int64_t first = 0; first < rows; first += kGroup) {
      T* const group = first == 0 ? total : part;
      std::memcpy(group, x + first * row_stride, width * sizeof(T));
      for (int64_t row = first + 1; row < std::min(rows, first + kGroup); ++row) {
        fold(group, group, x + row * row_stride, nullptr, width);
      }
      if (first > 0) fold(total, total, part, nullptr, width);
    }
  }
}

template <Combine kCombine, class T>
void add_combining_loops(const Adder<T>& add) {
  add(op_of(kCombine), [](T x, T y) { return combine<kCombine>(x, y); });
  add.tables.rows(kCombine, dtype_of<T>()) = reduce_rows<kCombine, T>;
  add.tables.columns(kCombine, dtype_of<T>()) = reduce_columns<kCombine, T>;
}

template <class T>
void add_loops(const Adder<T>& add) {
  add.tables.loop(kWhere, dtype_of<T>()) = where_loop<T>;
  add_combining_loops<Combine::kSum>(add);
  add_combining_loops<Combine::kProd>(add);
  add(kEq, [](T x, T y) { return x == y; });
  add(kNe, [](T x, T y) { return x != y; });
  if constexpr (Complex<T>) {
    add_complex_loops(add);
  } else {
    add_combining_loops<Combine::kMax>(add);
    add_combining_loops<Combine::kMin>(add);
    add(kSign, [](T x) { return T((x > T()) - (x < T())); });
    add(kLt, [](T x, T y) { return x < y; });
    add(kLe, [](T x, T y) { return x <= y; });
  }
  if constexpr (std::is_integral_v<T>) {
    add(kAnd, [](T x, T y) { return T(x & y); });
    add(kOr, [](T x, T y) { return T(x | y); });
    add(kXor, [](T x, T y) { return T(x ^ y); });
  } else {
    add_inexact_loops(add);
  }
  if constexpr (std::is_same_v<T, bool>) {
    add(kNot, [](bool x) { return !x; });
  } else if constexpr (std::is_integral_v<T>) {
    add_integer_loops(add);
  } else if constexpr (std::is_floating_point_v<T>) {
    add_float_loops(add);
  }
}

template <class From, class To>
struct Cast {
  To operator()(From x) const { return cast<To>(x); }
};

template <class From>
Loop convert_loop(DType to) {
  return with_element_type(to, []<class To>() -> Loop {
    if constexpr (std::is_same_v<From, To>) {
      return copy_loop<sizeof(To)>;
    } else {
      return unary_loop<From, Cast<From, To>>;
    }
  });
}

}  // namespace

void add_portable_loops(LoopTables& tables) {
  for (int from = 0; from < kDTypeCount; ++from) {
    with_element_type(DType(from), [&]<class T>() {
      if constexpr (!Half<T>) add_loops(Adder<T>{tables});
      for (int to = 0; to < kDTypeCount; ++to) {
        tables.convert(DType(from), DType(to)) = convert_loop<T>(DType(to));
      }
    });
  }
}

}  // namespace taper::detail::cpu

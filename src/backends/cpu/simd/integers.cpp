// The loops on integers. They are plain loops, which the compiler vectorises for each processor.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/integers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <algorithm>

#include "backends/cpu/iteration/elements.h"
#include "backends/cpu/simd/loop_tables.h"
#include "taper/core/error.h"

// An output is either apart from an input or the very same, which needs no test at run time.
#undef TAPER_INDEPENDENT
#ifdef __clang__
#define TAPER_INDEPENDENT
#else
#define TAPER_INDEPENDENT _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

using enum Op;

constexpr int64_t kChunk = 256;

template <Op kOp, class T>
HWY_INLINE auto compute(T x, [[maybe_unused]] T y) {
  [[maybe_unused]] constexpr unsigned kBits = 8 * sizeof(T);
  [[maybe_unused]] const bool is_in_word = static_cast<std::make_unsigned_t<T>>(y) < kBits;
  if constexpr (kOp == kNeg) return T(0 - wrapping(x));
  if constexpr (kOp == kAbs) return x < T() ? T(0 - wrapping(x)) : x;
  if constexpr (kOp == kNot) return T(~x);
  if constexpr (kOp == kAdd) return T(wrapping(x) + wrapping(y));
  if constexpr (kOp == kSub) return T(wrapping(x) - wrapping(y));
  if constexpr (kOp == kMul) return T(wrapping(x) * wrapping(y));
  if constexpr (kOp == kMaximum) return x < y ? y : x;
  if constexpr (kOp == kMinimum) return x < y ? x : y;
  if constexpr (kOp == kAnd) return T(x & y);
  if constexpr (kOp == kOr) return T(x | y);
  if constexpr (kOp == kXor) return T(x ^ y);
  if constexpr (kOp == kEq) return x == y;
  if constexpr (kOp == kNe) return x != y;
  if constexpr (kOp == kLt) return x < y;
  if constexpr (kOp == kLe) return x <= y;
  if constexpr (kOp == kShiftLeft) return T(wrapping(x) << (y & (kBits - 1)) & -T(is_in_word));
  if constexpr (kOp == kShiftRight) {
    // A logical shift between two flips is an arithmetic one, which AVX2 lacks for 64 bits.
    const T sign = -T(x < T());
    return T((wrapping(T(x ^ sign)) >> (y & (kBits - 1)) & -T(is_in_word)) ^ sign);
  }
  if constexpr (kOp == kDiv || kOp == kFmod) {
    if (y == 0) fail(kOp == kDiv ? "div" : "fmod", "ZeroDivisionError: an integer divisor is zero");
    // The smallest integer divided by -1 would trap.
    if (std::is_signed_v<T> && y == T(-1)) return kOp == kDiv ? T(0 - wrapping(x)) : T(0);
    return T(kOp == kDiv ? x / y : x % y);
  }
}

template <Op kOp, class T, unsigned kScalarMask>
void plain_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  auto* const z = static_cast<decltype(compute<kOp>(T(), T()))*>(out);
  const auto* const x = static_cast<const T*>(a);
  const auto* const y = static_cast<const T*>(arity(kOp) == 1 ? a : b);
  const T first_x = *x, first_y = *y;
  TAPER_INDEPENDENT
  for (int64_t i = 0; i < n; ++i)
    z[i] = compute<kOp>(kScalarMask & 1 ? first_x : x[i], kScalarMask & 2 ? first_y : y[i]);
}

// Whether all are within 2^30 of zero.
template <class T>
HWY_INLINE bool are_small(const T* x, int64_t n) {
  decltype(wrapping(T())) bits = 0;
  for (int64_t i = 0; i < n; ++i) bits |= wrapping(x[i]) + (1U << 30);
  return bits >> 31 == 0;
}

// No processor divides vectors of integers, but a float64 quotient truncates to the right one.
template <Op kOp, class T, unsigned kScalarMask>
void division_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  constexpr int64_t kStep = kScalarMask == 0 ? 1 : 0;
  for (int64_t done = 0; done < n; done += kChunk) {
    const int64_t count = std::min(kChunk, n - done);
    T* const z = static_cast<T*>(out) + done;
    const T* const x = static_cast<const T*>(a) + done;
    const T* const y = static_cast<const T*>(b) + done * kStep;
    const int64_t divisors = kStep == 0 ? 1 : count;
    T zeros = 0;
    for (int64_t i = 0; i < divisors; ++i) zeros |= y[i] == 0 ? 1 : 0;
    if (zeros != 0 || !are_small(x, count) || !are_small(y, divisors)) {
      plain_loop<kOp, T, kScalarMask>(z, x, y, nullptr, count);
      continue;
    }
    const T first = *y;
    TAPER_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      const auto top = static_cast<int32_t>(x[i]);
      const auto bottom = static_cast<int32_t>(kStep == 0 ? first : y[i]);
      const auto quotient = static_cast<int32_t>(static_cast<double>(top) / bottom);
      z[i] = static_cast<T>(kOp == kDiv ? quotient : top - quotient * bottom);
    }
  }
}

template <class T, unsigned kScalarMask>
void where_loop(void* out, const void* a, const void* b, const void* c, int64_t n) {
  const auto* const condition = static_cast<const uint8_t*>(a);
  const auto *const x = static_cast<const T*>(b), *const y = static_cast<const T*>(c);
  const T first_x = *x, first_y = *y;
  TAPER_INDEPENDENT
  for (int64_t i = 0; i < n; ++i) {
    const T chosen = kScalarMask & 2 ? first_x : x[i], other = kScalarMask & 4 ? first_y : y[i];
    static_cast<T*>(out)[i] = condition[i] != 0 ? chosen : other;
  }
}

template <class From, class To>
void cast_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  TAPER_INDEPENDENT
  for (int64_t i = 0; i < n; ++i)
    static_cast<To*>(out)[i] = static_cast<To>(static_cast<const From*>(a)[i]);
}

// Between 64-bit integers and floating point, only numbers that fit an int32 convert in vectors.
template <class From, class To>
void cast_through_int32(void* out, const void* a, const void*, const void*, int64_t n) {
  const auto* x = static_cast<const From*>(a);
  for (auto* z = static_cast<To*>(out); n > 0; n -= kChunk, x += kChunk, z += kChunk) {
    const int64_t count = std::min(n, kChunk);
    hwy::MakeSigned<From> too_large = 0;
    if constexpr (std::is_integral_v<From>) {
      too_large = !are_small(x, count);
    } else {
      for (int64_t i = 0; i < count; ++i) too_large |= std::abs(x[i]) < From(0x1p31) ? 0 : -1;
    }
    if (too_large) {
      for (int64_t i = 0; i < count; ++i) z[i] = cast<To>(x[i]);
    } else {
      TAPER_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) z[i] = static_cast<To>(static_cast<int32_t>(x[i]));
    }
  }
}

template <class From, class To>
constexpr Loop cast_for() {
  constexpr bool kTruncates =
      std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>;
  if constexpr (kTruncates || (std::is_same_v<From, int64_t> && std::is_floating_point_v<To>)) {
    return cast_through_int32<From, To>;
  } else {
    return cast_loop<From, To>;
  }
}

template <class From, class... To>
void add_casts_to(LoopTables& tables, DType from) {
  const auto add = [&](DType to, Loop loop) {
    if (to != from) tables.convert(from, to) = loop;
  };
  (add(dtype_of<To>(), cast_for<From, To>()), ...);
}

template <class From>
void add_casts(LoopTables& tables, DType from = dtype_of<From>()) {
  add_casts_to<From, bool, uint8_t, int8_t, int16_t, int32_t, int64_t, float, double>(tables, from);
}

template <class T, Op kOp>
void add_loop(LoopTables& tables, DType dtype) {
  Loop* const by_mask = &tables.loop(kOp, dtype);
  if constexpr (kOp == kDiv || kOp == kFmod) {
    by_mask[0] = division_loop<kOp, T, 0>;
    by_mask[2] = division_loop<kOp, T, 2>;
  } else {
    by_mask[0] = plain_loop<kOp, T, 0>;
    if constexpr (arity(kOp) == 2) by_mask[2] = plain_loop<kOp, T, 2>;
    if constexpr (kOp == kLt || kOp == kLe) by_mask[1] = plain_loop<kOp, T, 1>;
  }
}

template <class T, Op... kOps>
void add_loops(LoopTables& tables, DType dtype = dtype_of<T>()) {
  (add_loop<T, kOps>(tables, dtype), ...);
}

template <class T>
void add_tests_and_choices(LoopTables& tables, DType dtype) {
  add_loops<T, kEq, kNe, kLt, kLe>(tables, dtype);
  Loop* const by_mask = &tables.loop(kWhere, dtype);
  by_mask[0] = where_loop<T, 0>;
  by_mask[2] = where_loop<T, 2>;
  by_mask[4] = where_loop<T, 4>;
}

// arithmetic.cpp has the commoner operations on 32 and 64 bits.
template <class T>
void add_integer_loops(LoopTables& tables) {
  add_loops<T, kNot, kDiv, kFmod, kShiftLeft, kShiftRight>(tables);
  if constexpr (sizeof(T) < 4 || !TAPER_HAS_VECTORS) {
    add_loops<T, kNeg, kAbs, kAdd, kSub, kMul, kMaximum, kMinimum, kAnd, kOr, kXor>(tables);
    add_tests_and_choices<T>(tables, dtype_of<T>());
  }
  add_casts<T>(tables);
}

}  // namespace

void fill_vector_integers(LoopTables& tables) {
  add_integer_loops<uint8_t>(tables);
  add_integer_loops<int8_t>(tables);
  add_integer_loops<int16_t>(tables);
  add_integer_loops<int32_t>(tables);
  add_integer_loops<int64_t>(tables);
  add_tests_and_choices<uint8_t>(tables, bool_);
  add_casts<uint8_t>(tables, bool_);
  add_casts<float>(tables);
  add_casts<double>(tables);
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(fill_vector_integers);

void add_vector_integers(LoopTables& tables) { HWY_DYNAMIC_DISPATCH(fill_vector_integers)(tables); }

}  // namespace taper::detail::cpu
#endif

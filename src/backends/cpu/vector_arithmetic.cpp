// Vector loops for the operations whose results are exact or correctly rounded.
#include "backends/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector_arithmetic.cpp"
#include <hwy/foreach_target.h>

#include <array>

#include "backends/cpu/elements.h"
#include "backends/cpu/loop_tables.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
#if TAPER_HAS_VECTORS
namespace {

using namespace simd;
using enum Op;

template <Op kOp>
struct Arithmetic {
  template <class V>
  HWY_INLINE V operator()(V x, [[maybe_unused]] V y) const {
    if constexpr (kOp == kNeg) return hn::Neg(x);
    if constexpr (kOp == kAbs) return hn::Abs(x);
    if constexpr (kOp == kFloor) return hn::Floor(x);
    if constexpr (kOp == kRound) return hn::Round(x);
    if constexpr (kOp == kTrunc) return hn::Trunc(x);
    if constexpr (kOp == kSqrt) return hn::Sqrt(x);
    if constexpr (kOp == kSub) return x - y;
    if constexpr (kOp == kDiv) return x / y;
    if constexpr (kOp == kCopysign) return hn::CopySign(x, y);
    if constexpr (kOp == kAnd) return hn::And(x, y);
    if constexpr (kOp == kOr) return hn::Or(x, y);
    if constexpr (kOp == kXor) return hn::Xor(x, y);
    if constexpr (kOp == kAdd) return x + y;
    if constexpr (kOp == kMul) return x * y;
    if constexpr (kOp == kMaximum) return maximum(x, y);
    if constexpr (kOp == kMinimum) return minimum(x, y);
    if constexpr (kOp == kSign) {
      const V zero = splat<V>(0);
      return hn::Or(hn::IfThenElseZero(x > zero, splat<V>(1)),
                    hn::IfThenElseZero(x < zero, splat<V>(-1)));
    }
  }
};

template <Op kOp, class T, unsigned kScalarMask>
void arithmetic_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  map<T, kScalarMask, kUnrolled>(out, a, arity(kOp) == 1 ? a : b, n, Arithmetic<kOp>());
}

void bool_not_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  const uint8_t one = 1;
  arithmetic_loop<kXor, uint8_t, 2>(out, a, &one, nullptr, n);
}

// For each byte, its eight bits as eight bools.
constexpr auto kBitsAsBools = [] {
  std::array<std::array<uint8_t, 8>, 256> table{};
  for (int i = 0; i < 256 * 8; ++i) table[i / 8][i % 8] = i / 8 >> i % 8 & 1;
  return table;
}();

template <Op kOp, class V>
HWY_INLINE void compare(uint8_t* out, V x, V y) {
  const hn::DFromV<V> d;
  uint8_t bits[8];
  if constexpr (kOp == kLt) {
    hn::StoreMaskBits(d, x < y, bits);
  } else if constexpr (kOp == kLe && hwy::IsFloat<Lane<V>>()) {
    hn::StoreMaskBits(d, x <= y, bits);
  } else if constexpr (kOp == kLe) {
    hn::StoreMaskBits(d, hn::Not(y < x), bits);
  } else {
    // Highway's != is false for NaN on some targets.
    hn::StoreMaskBits(d, kOp == kEq ? x == y : hn::Not(x == y), bits);
  }
  constexpr int64_t kCount = kLanes<hn::DFromV<V>>;
  for (int i = 0; i < kCount; i += 8) {
    std::memcpy(out + i, &kBitsAsBools[bits[i / 8]], kCount < 8 ? kCount : 8);
  }
}

template <Op kOp, class T, unsigned kScalarMask>
void comparison_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  using D = hn::ScalableTag<T>;
  const Operand<D, (kScalarMask & 1) != 0> x(a);
  const Operand<D, (kScalarMask & 2) != 0> y(b);
  auto* const z = static_cast<uint8_t*>(out);
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + kLanes<D> <= n; i += kLanes<D>) compare<kOp>(z + i, x.at(i), y.at(i));
  if (i == n) return;
  uint8_t tail[kLanes<D>];
  compare<kOp>(tail, x.last(i, n - i), y.last(i, n - i));
  std::memcpy(z + i, tail, n - i);
}

// T is an unsigned word of the elements' size.
template <class T, unsigned kScalarMask>
void where_loop(void* out, const void* a, const void* b, const void* c, int64_t n) {
  using D = hn::ScalableTag<T>;
  const auto* const condition = static_cast<const uint8_t*>(a);
  const Operand<D, (kScalarMask & 2) != 0> x(b);
  const Operand<D, (kScalarMask & 4) != 0> y(c);
  T* const z = static_cast<T*>(out);
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + kLanes<D> <= n; i += kLanes<D>) {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, D>(), condition + i);
    const auto words = hn::PromoteTo(hn::Rebind<uint32_t, D>(), bytes);
    hn::Vec<D> flags;
    if constexpr (sizeof(T) == 4) {
      flags = words;
    } else {
      flags = hn::PromoteTo(D(), words);
    }
    hn::StoreU(hn::IfThenElse(flags == hn::Zero(D()), y.at(i), x.at(i)), D(), z + i);
  }
  HWY_UNROLL(1)
  for (; i < n; ++i) {
    const T* const chosen = condition[i] ? static_cast<const T*>(b) + (kScalarMask & 2 ? 0 : i)
                                         : static_cast<const T*>(c) + (kScalarMask & 4 ? 0 : i);
    std::memmove(z + i, chosen, sizeof(T));
  }
}

// `kOp` computes it, and it is filed under `op`.
template <class T, Op kOp>
void add_loop(LoopTables& tables, Op op, DType dtype) {
  Loop* const by_mask = &tables.loop(op, dtype);
  if constexpr (is_comparison(kOp)) {
    by_mask[0] = comparison_loop<kOp, T, 0>;
    by_mask[1] = comparison_loop<kOp, T, 1>;
    by_mask[2] = comparison_loop<kOp, T, 2>;
  } else {
    by_mask[0] = arithmetic_loop<kOp, T, 0>;
    if constexpr (arity(kOp) == 2) {
      by_mask[1] = arithmetic_loop<kOp, T, 1>;
      by_mask[2] = arithmetic_loop<kOp, T, 2>;
    }
  }
}

template <class T, Op... kOps>
void add_loops(LoopTables& tables, DType dtype = dtype_of<T>()) {
  (add_loop<T, kOps>(tables, kOps, dtype), ...);
}

template <class T>
void add_number_loops(LoopTables& tables) {
  add_loops<T, kNeg, kAbs, kSign, kAdd, kSub, kMul, kMaximum, kMinimum, kEq, kNe, kLt, kLe>(tables);
  if constexpr (hwy::IsFloat<T>()) {
    add_loops<T, kFloor, kRound, kTrunc, kSqrt, kDiv, kCopysign>(tables);
  } else {
    add_loops<T, kAnd, kOr, kXor>(tables);
  }
  using Word = hwy::MakeUnsigned<T>;
  Loop* const by_mask = &tables.loop(kWhere, dtype_of<T>());
  by_mask[0] = where_loop<Word, 0>;
  by_mask[2] = where_loop<Word, 2>;
  by_mask[4] = where_loop<Word, 4>;
  by_mask[6] = where_loop<Word, 6>;
}

void add_bool_loops(LoopTables& tables) {
  tables.loop(kNot, bool_) = bool_not_loop;
  for (const Op op : {kAnd, kMul, kMinimum}) add_loop<uint8_t, kAnd>(tables, op, bool_);
  for (const Op op : {kOr, kAdd, kMaximum}) add_loop<uint8_t, kOr>(tables, op, bool_);
  for (const Op op : {kXor, kNe}) add_loop<uint8_t, kXor>(tables, op, bool_);
}

// The compiler vectorises these.
template <class From, class To>
void cast_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    static_cast<To*>(out)[i] = static_cast<To>(static_cast<const From*>(a)[i]);
  }
}

template <class From, class... To>
void add_casts(LoopTables& tables, DType from = dtype_of<From>()) {
  ((tables.convert(from, dtype_of<To>()) = cast_loop<From, To>), ...);
}

// Numbers that fit an int32 convert in vectors.
template <class From, class To>
void truncate_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  constexpr int64_t kChunk = 1024;
  const auto* x = static_cast<const From*>(a);
  for (auto* z = static_cast<To*>(out); n > 0; n -= kChunk, x += kChunk, z += kChunk) {
    const int64_t count = std::min(n, kChunk);
    hwy::MakeSigned<From> too_large = 0;
    for (int64_t i = 0; i < count; ++i) too_large |= std::abs(x[i]) < From(0x1p31) ? 0 : -1;
    if (too_large) {
      for (int64_t i = 0; i < count; ++i) z[i] = cast<To>(x[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) z[i] = static_cast<To>(static_cast<int32_t>(x[i]));
    }
  }
}

template <class... To>
void add_truncations(LoopTables& tables) {
  ((tables.convert(float32, dtype_of<To>()) = truncate_loop<float, To>), ...);
  ((tables.convert(float64, dtype_of<To>()) = truncate_loop<double, To>), ...);
}

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using HalfWords = hn::Rebind<uint16_t, Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;

template <DType kHalf>
HWY_INLINE hn::Vec<Floats> convert_half(hn::Vec<HalfWords> bits) {
  if constexpr (kHalf == float16) return hn::PromoteTo(Floats(), hn::BitCast(Halves(), bits));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), bits)));
}

template <DType kHalf>
HWY_INLINE hn::Vec<HalfWords> convert_half(hn::Vec<Floats> x) {
  if constexpr (kHalf == float16) return hn::BitCast(HalfWords(), hn::DemoteTo(Halves(), x));
  const auto bits = hn::BitCast(Words(), x);
  const auto to_even = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::ShiftRight<16>(bits + hn::Set(Words(), 0x7fff) + to_even);
  const auto result =
      hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(x)), hn::Set(Words(), 0x7fc0), rounded);
  return hn::DemoteTo(HalfWords(), hn::BitCast(hn::RebindToSigned<Floats>(), result));
}

template <DType kHalf, class From, class To>
void half_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  const Operand<From, false> x(a);
  auto* const z = static_cast<hn::TFromD<To>*>(out);
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + kLanes<To> <= n; i += kLanes<To>)
    hn::StoreU(convert_half<kHalf>(x.at(i)), To(), z + i);
  if (i < n) store_first(convert_half<kHalf>(x.last(i, n - i)), To(), z + i, n - i);
}

template <DType kHalf>
void add_half_casts(LoopTables& tables) {
  tables.convert(kHalf, float32) = half_loop<kHalf, HalfWords, Floats>;
  tables.convert(float32, kHalf) = half_loop<kHalf, Floats, HalfWords>;
}

}  // namespace

void fill_vector_arithmetic(LoopTables& tables) {
  add_number_loops<float>(tables);
  add_number_loops<double>(tables);
  add_number_loops<int32_t>(tables);
  add_number_loops<int64_t>(tables);
  add_bool_loops(tables);
  for (const DType bytes : {bool_, uint8})
    add_casts<uint8_t, int64_t, float, double>(tables, bytes);
  add_casts<int32_t, int64_t, float, double>(tables);
  add_casts<int64_t, int32_t, float, double>(tables);
  add_casts<float, bool, double>(tables);
  add_casts<double, bool, float>(tables);
  add_truncations<uint8_t, int32_t, int64_t>(tables);
  add_half_casts<float16>(tables);
  add_half_casts<bfloat16>(tables);
}
#else
void fill_vector_arithmetic(LoopTables&) {}
#endif
}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(fill_vector_arithmetic);

void add_vector_arithmetic(LoopTables& tables) {
  HWY_DYNAMIC_DISPATCH(fill_vector_arithmetic)(tables);
}

}  // namespace taper::detail::cpu
#endif

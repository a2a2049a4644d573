// Vector loops for the operations whose results are exact or correctly rounded.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <cmath>

#include "backends/cpu/simd/loop_tables.h"
#include "backends/cpu/simd/vectors-inl.h"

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
  const VectorSource<D, (kScalarMask & 1) != 0> x(a);
  const VectorSource<D, (kScalarMask & 2) != 0> y(b);
  auto* const z = static_cast<uint8_t*>(out);
  int64_t i = 0;
  HWY_UNROLL(4)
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
  const VectorSource<D, (kScalarMask & 2) != 0> x(b);
  const VectorSource<D, (kScalarMask & 4) != 0> y(c);
  T* const z = static_cast<T*>(out);
  int64_t i = 0;
  HWY_UNROLL(4)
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

// The remainder after the rounded quotient is exact, and at most one divisor too low.
struct Fmod {
  template <class V>
  HWY_INLINE V operator()(V x, V y) const {
    const hn::DFromV<V> d;
    const V divisor = hn::Abs(y);
    const V quotient = hn::Trunc(hn::Abs(x) / divisor);
    const V rest = hn::NegMulAdd(quotient, divisor, hn::Abs(x));
    const V limit = splat<V>(sizeof(Lane<V>) == 4 ? 0x1p23 : 0x1p52);
    if (HWY_LIKELY(hn::AllTrue(d, hn::And(quotient < limit, hn::IsFinite(y)))))
      return hn::CopySign(rest + hn::IfThenElseZero(rest < hn::Zero(d), divisor), x);
    Lane<V> tops[kLanes<decltype(d)>], bottoms[kLanes<decltype(d)>];
    hn::StoreU(x, d, tops);
    hn::StoreU(y, d, bottoms);
    for (int64_t i = 0; i < kLanes<decltype(d)>; ++i) tops[i] = std::fmod(tops[i], bottoms[i]);
    return hn::LoadU(d, tops);
  }
};

template <class T, unsigned kScalarMask>
void fmod_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  map<T, kScalarMask, kSingly>(out, a, b, n, Fmod());
}

// Complex numbers, as pairs of lanes.
template <Op kOp, class T>
void complex_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  if constexpr (kOp == kMul) {
    map<T, 0, kUnrolled>(out, a, b, 2 * n, [](auto x, auto y) HWY_ATTR {
      const auto straight = hn::DupEven(x) * y;
      const auto crossed = hn::DupOdd(x) * hn::Reverse2(hn::ScalableTag<T>(), y);
      return hn::OddEven(straight + crossed, straight - crossed);
    });
  } else {
    arithmetic_loop<kOp, T, 0>(out, a, b, nullptr, 2 * n);
  }
}

template <class T>
void add_float_loops(LoopTables& tables) {
  add_number_loops<T>(tables);
  tables.loop(kFmod, dtype_of<T>()) = fmod_loop<T, 0>;
  tables.loop(kFmod, dtype_of<T>(), 2) = fmod_loop<T, 2>;
  const DType complex = to_complex(dtype_of<T>());
  tables.loop(kNeg, complex) = complex_loop<kNeg, T>;
  tables.loop(kAdd, complex) = complex_loop<kAdd, T>;
  tables.loop(kSub, complex) = complex_loop<kSub, T>;
  tables.loop(kMul, complex) = complex_loop<kMul, T>;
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

// The bfloat16 is the upper half of each word.
HWY_INLINE hn::Vec<Words> rounded_words(hn::Vec<Floats> x) {
  const auto bits = hn::BitCast(Words(), x);
  const auto to_even = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  return hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(x)), hn::Set(Words(), 0x7fc00000),
                        bits + hn::Set(Words(), 0x7fff) + to_even);
}

template <DType kHalf>
HWY_INLINE hn::Vec<HalfWords> convert_half(hn::Vec<Floats> x) {
  if constexpr (kHalf == float16) return hn::BitCast(HalfWords(), hn::DemoteTo(Halves(), x));
  const auto upper = hn::ShiftRight<16>(rounded_words(x));
  return hn::DemoteTo(HalfWords(), hn::BitCast(hn::RebindToSigned<Floats>(), upper));
}

template <DType kHalf, class From, class To>
void half_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  const VectorSource<From, false> x(a);
  auto* const z = static_cast<hn::TFromD<To>*>(out);
  int64_t i = 0;
  if constexpr (kHalf == bfloat16 && std::is_same_v<From, Floats>) {
    const hn::ScalableTag<uint16_t> both;
    for (; i + 2 * kLanes<To> <= n; i += 2 * kLanes<To>) {
      hn::StoreU(hn::ConcatOdd(both, hn::BitCast(both, rounded_words(x.at(i + kLanes<To>))),
                               hn::BitCast(both, rounded_words(x.at(i)))),
                 both, z + i);
    }
  }
  HWY_UNROLL(4)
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
  add_float_loops<float>(tables);
  add_float_loops<double>(tables);
  add_number_loops<int32_t>(tables);
  add_number_loops<int64_t>(tables);
  add_bool_loops(tables);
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

// Elementary functions of float32 and float64 vectors, as simd::exp(v) and so on.
//
// Each is right over its whole domain, with infinities, NaN, signed zeros and subnormals, and no
// lane's result depends on another lane. Rare arguments take a branch. The polynomials are minimax
// fits, lowest power first. docs/accuracy.md has the measured errors.
#if defined(TAPER_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPER_VECTOR_MATH_INL_H
#undef TAPER_VECTOR_MATH_INL_H
#else
#define TAPER_VECTOR_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE::simd {

/// Applies a scalar function to each lane.
template <class V>
HWY_NOINLINE V each_lane(V x, Lane<V> (*function)(Lane<V>)) {
  const hn::DFromV<V> d;
  Lane<V> lanes[kLanes<hn::DFromV<V>>];
  hn::StoreU(x, d, lanes);
  for (Lane<V>& lane : lanes) lane = function(lane);
  return hn::LoadU(d, lanes);
}

#if TAPER_HAS_VECTORS

template <class V>
inline constexpr bool kIsSingle = sizeof(Lane<V>) == 4;
template <class V>
inline constexpr int kMantissaBits = kIsSingle<V> ? 23 : 52;
template <class V>
using Bits = hn::Vec<hn::RebindToSigned<hn::DFromV<V>>>;

/// A constant that differs between float32 and float64.
template <class V>
HWY_INLINE V splat(float for_single, double for_double) {
  return splat<V>(kIsSingle<V> ? for_single : static_cast<Lane<V>>(for_double));
}
template <class V>
HWY_INLINE Bits<V> to_bits(V x) {
  return hn::BitCast(hn::DFromV<Bits<V>>(), x);
}
template <class V>
HWY_INLINE V from_bits(Bits<V> bits) {
  return hn::BitCast(hn::DFromV<V>(), bits);
}
/// Adding this rounds a number to an integer, which then lies in the low bits of the sum.
template <class V>
HWY_INLINE V rounder() {
  return splat<V>(0x1.8p23F, 0x1.8p52);
}
/// `size`, which must have no sign, with the sign of `x`.
template <class V>
HWY_INLINE V with_sign(V size, V x) {
  return hn::CopySignToAbs(size, x);
}

template <class V, class... Rest>
HWY_INLINE V horner(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<V>(first);
  } else {
    return hn::MulAdd(horner(x, rest...), x, splat<V>(first));
  }
}

/// Evaluates pairs of terms side by side, which halves the chain of dependent operations.
template <class V, class... Rest>
HWY_INLINE V in_pairs(V x, V square, double first, double second, Rest... rest) {
  const V pair = horner(x, first, second);
  if constexpr (sizeof...(rest) < 2) {
    if constexpr (sizeof...(rest) == 0) return pair;
    return hn::MulAdd(splat<V>((rest + ... + 0.0)), square, pair);
  } else {
    return hn::MulAdd(in_pairs(x, square, rest...), square, pair);
  }
}

/// exp(x) = 2^n (1 + excess).
template <class V>
struct Exponential {
  HWY_INLINE explicit Exponential(V x) {
    // With the exponent's bias added, shifting the low bits up gives 2^n.
    const V offset = splat<V>(0x1.8p23F + 127, 0x1.8p52 + 1023);
    biased = hn::MulAdd(x, splat<V>(std::numbers::log2e), offset);
    const V n = biased - offset;
    V r = hn::NegMulAdd(n, splat<V>(std::numbers::ln2), x);
    r = hn::NegMulAdd(n, splat<V>(-0x1.05c61p-29F, 0x1.abc9e3b39803fp-56), r);
    const V square = r * r;
    const V rest = kIsSingle<V> ? in_pairs(r, square, 0.49999997F, 0.16666546F, 0.041667435F,
                                           0.008366259F, 0.0013870646F)
                                : in_pairs(r, square, 0.5000000000000001, 0.16666666666666669,
                                           0.04166666666662404, 0.008333333333330055,
                                           0.0013888888917258759, 0.00019841269863088255,
                                           2.4801521225986432e-05, 2.7557268406190795e-06,
                                           2.7620121717381933e-07, 2.51004110820149e-08);
    excess = hn::MulAdd(rest, square, r);
  }
  /// 2^n, which must be a normal number.
  HWY_INLINE V power() const { return power_from(biased); }
  HWY_INLINE static V power_from(V biased) {
    return from_bits<V>(hn::ShiftLeft<kMantissaBits<V>>(to_bits(biased)));
  }

  V biased, excess;
};

/// Within this of zero, exp is a normal number.
template <class V>
HWY_INLINE V exp_limit() {
  return splat<V>(87.0F, 708.0);
}

template <class V>
HWY_INLINE V exp(V x) {
  if (HWY_LIKELY(!any<V>(hn::Abs(x) > exp_limit<V>()))) {
    const Exponential<V> e(x);
    return hn::MulAdd(e.excess, e.power(), e.power());
  }
  // Scales in two steps. Lanes that give zero skip the arithmetic, which is slow if it underflows.
  const auto vanishes = x < splat<V>(-104.0F, -746.0);
  const Exponential<V> e(hn::IfThenZeroElse(vanishes, at_most(x, splat<V>(89.0F, 710.0))));
  const V shift = with_sign(splat<V>(64), x);
  const V first = e.power_from(e.biased - shift);
  const V second = e.power_from(splat<V>(0x1.8p23F + 127, 0x1.8p52 + 1023) + shift);
  return hn::IfThenZeroElse(vanishes, hn::MulAdd(e.excess, first, first) * second);
}

/// For |x| <= exp_limit. The sign of a zero is lost.
template <class V>
HWY_INLINE V bounded_expm1(V x) {
  const Exponential<V> e(x);
  return hn::MulAdd(e.excess, e.power(), e.power() - splat<V>(1));
}

template <class V>
HWY_INLINE V expm1(V x) {
  const V result = hn::CopySign(bounded_expm1(at_least(x, splat<V>(-64))), x);
  const auto is_large = x > exp_limit<V>();
  return HWY_UNLIKELY(any<V>(is_large)) ? hn::IfThenElse(is_large, exp(x), result) : result;
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = at_most(hn::Abs(x), splat<V>(10.0F, 20.0));
  const V grown = bounded_expm1(size + size);
  return with_sign(grown / (grown + splat<V>(2)), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V one = splat<V>(1);
  const V small = exp(hn::Or(x, hn::SignBit(hn::DFromV<V>())));
  return hn::IfNegativeThenElse(x, small, one) / (one + small);
}

/// log(x) + extra_exponent log(2) + correction, for a positive normal x and a tiny correction.
template <class V>
HWY_INLINE V normal_log(V x, V extra_exponent, V correction) {
  // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Bits<V> root = to_bits(splat<V>(std::numbers::sqrt2 / 2));
  const Bits<V> shifted = to_bits(x) + (to_bits(splat<V>(1)) - root);
  const Bits<V> mantissa = hn::And(shifted, splat<Bits<V>>((1LL << kMantissaBits<V>)-1));
  const V f = from_bits<V>(mantissa + root) - splat<V>(1);
  const hn::RebindToUnsigned<hn::DFromV<V>> words;
  const V biased =
      hn::BitCast(hn::DFromV<V>(), hn::ShiftRight<kMantissaBits<V>>(hn::BitCast(words, shifted)));
  const V n =
      hn::Or(biased, rounder<V>()) - (splat<V>(0x1.8p23F + 127, 0x1.8p52 + 1023) - extra_exponent);
  const V low = hn::MulAdd(n, splat<V>(-0x1.05c61p-29F, 0x1.abc9e3b39803fp-56), correction);
  V rest;
  if constexpr (kIsSingle<V>) {
    const V square = f * f;
    rest = hn::MulAdd(in_pairs(f, square, -0.49999988F, 0.33333325F, -0.250016F, 0.20001999F,
                               -0.16608757F, 0.14181265F, -0.13244839F, 0.12908173F, -0.076219074F),
                      square, low);
  } else {
    // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    const V s = f / (f + splat<V>(2));
    const V z = s * s;
    const V series = in_pairs(z, z * z, 0.666666666666667, 0.3999999999989945, 0.28571428626001427,
                              0.22222211130560726, 0.18182889433757515, 0.15331711346672997,
                              0.14616576421644387);
    rest = hn::MulAdd(s, hn::MulSub(z, series, f), low);
  }
  return hn::MulAdd(n, splat<V>(std::numbers::ln2), f + rest);
}

template <class V>
HWY_INLINE bool all_positive_and_normal(V x) {
  using Limits = std::numeric_limits<Lane<V>>;
  return hn::AllTrue(hn::DFromV<V>(),
                     hn::And(x >= splat<V>(Limits::min()), x <= splat<V>(Limits::max())));
}

/// `result` where x is positive and finite, and elsewhere log(x).
template <class V>
HWY_INLINE V with_special_logs(V x, V result) {
  const hn::DFromV<V> d;
  result = hn::IfThenElse(x < hn::Inf(d), result, x);
  result = hn::IfThenElse(x < hn::Zero(d), hn::NaN(d), result);
  return hn::IfThenElse(x == hn::Zero(d), hn::Neg(hn::Inf(d)), result);
}

template <class V>
HWY_INLINE V log(V x) {
  const V zero = splat<V>(0);
  if (HWY_LIKELY(all_positive_and_normal(x))) return normal_log(x, zero, zero);
  const auto tiny = x < splat<V>(std::numeric_limits<Lane<V>>::min());
  return with_special_logs(x, normal_log(hn::IfThenElse(tiny, x * splat<V>(0x1p54), x),
                                         hn::IfThenElseZero(tiny, splat<V>(-54)), zero));
}

template <class V>
HWY_INLINE V log1p(V x) {
  const V one = splat<V>(1);
  const V sum = one + x;
  const V result = hn::CopySign(normal_log(sum, splat<V>(0), (x - (sum - one)) / sum), x);
  return HWY_LIKELY(all_positive_and_normal(sum)) ? result : with_special_logs(sum, result);
}

template <class V>
HWY_INLINE V logsigmoid(V x) {
  const V small = exp(hn::Or(x, hn::SignBit(hn::DFromV<V>())));
  const V linear = hn::Min(x, splat<V>(0));
  if constexpr (kIsSingle<V>) {
    // log1p on [0, 1].
    const V square = small * small;
    const V rest = in_pairs(small, square, -0.4999993F, 0.33330476F, -0.24958247F, 0.19693746F,
                            -0.1535085F, 0.10673169F, -0.057594087F, 0.020168265F, -0.003310628F);
    return linear - hn::MulAdd(rest, square, small);
  } else {
    return linear - log1p(small);
  }
}

template <class V>
HWY_INLINE V erf(V x) {
  if constexpr (!kIsSingle<V>) return each_lane(x, std::erf);
  // 1 - exp(-x (1 + P(x))).
  const V size = at_most(hn::Abs(x), splat<V>(4));
  const V rest =
      in_pairs(size, size * size, 0.12837917F, 0.63661957F, 0.102776304F, -0.01914782F,
               -0.00016951175F, 0.0016756874F, -0.0006373708F, 0.00011886361F, -9.388222e-06F);
  return hn::CopySign(bounded_expm1(hn::NegMulSub(size, rest, size)), x);
}

/// sin(x), or cos(x), which is the sine a quarter of a turn later.
template <bool kIsCosine, class V>
HWY_INLINE V sine(V x) {
  const V size = hn::Abs(x);
  const V turns = hn::MulAdd(size, splat<V>(2 * std::numbers::inv_pi), rounder<V>());
  const V n = turns - rounder<V>();
  V r = hn::NegMulAdd(n, splat<V>(std::numbers::pi / 2), size);
  r = hn::NegMulAdd(n, splat<V>(-0x1.777a5cp-25F, 0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, splat<V>(-0x1.ee59dap-50F, -0x1.f1976b7ed8fbcp-110), r);
  const V z = r * r;
  const V odd =
      kIsSingle<V> ? horner(z, -0.16666655F, 0.008332185F, -0.00019517425F)
                   : horner(z, -0.16666666666666666, 0.008333333333330948, -0.00019841269836758213,
                            2.755731610236554e-06, -2.5051131806051286e-08, 1.5918126488531496e-10);
  const V even = kIsSingle<V> ? horner(z, 1, -0.5, 0.041666646F, -0.0013887306F, 2.4431652e-05F)
                              : horner(z, 1, -0.5, 0.041666666666666664, -0.0013888888888887398,
                                       2.4801587298765462e-05, -2.755731727161287e-07,
                                       2.0876146244035124e-09, -1.1382630669902987e-11);
  constexpr int kSignBit = 8 * sizeof(Lane<V>) - 1;
  const Bits<V> quadrant = to_bits(turns) + splat<Bits<V>>(kIsCosine ? 1 : 0);
  const V is_odd = from_bits<V>(hn::ShiftLeft<kSignBit>(quadrant));
  V sign = from_bits<V>(hn::ShiftLeft<kSignBit - 1>(quadrant));
  if constexpr (!kIsCosine) sign = hn::Xor(sign, x);
  const V result = hn::Xor(hn::IfNegativeThenElse(is_odd, even, hn::MulAdd(odd, r * z, r)),
                           hn::And(sign, hn::SignBit(hn::DFromV<V>())));
  const auto is_large = size > splat<V>(0x1p15F, 0x1p32);
  if (HWY_LIKELY(!any<V>(is_large))) return result;
  using Function = Lane<V> (*)(Lane<V>);
  return hn::IfThenElse(is_large, each_lane(x, kIsCosine ? Function(std::cos) : Function(std::sin)),
                        result);
}

#else

template <class V>
HWY_INLINE V exp(V x) {
  return each_lane(x, std::exp);
}
template <class V>
HWY_INLINE V log(V x) {
  return each_lane(x, std::log);
}
template <class V>
HWY_INLINE V tanh(V x) {
  return each_lane(x, std::tanh);
}
template <class V>
HWY_INLINE V erf(V x) {
  return each_lane(x, std::erf);
}

#endif

}  // namespace taper::detail::cpu::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif

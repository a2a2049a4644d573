// Elementary functions of float32 and float64 vectors or bundles, as simd::exp(v) and so on.
//
// Each is right over its whole domain, with infinities, NaN, signed zeros and subnormals, and no
// lane's result depends on another lane. Rare arguments take a branch. The polynomials are
// near-minimax fits, lowest power first. docs/accuracy.md has the measured errors.
#if defined(TAPER_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPER_VECTOR_MATH_INL_H
#undef TAPER_VECTOR_MATH_INL_H
#else
#define TAPER_VECTOR_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE::simd {

/// Applies a scalar function to each lane.
template <class V>
HWY_NOINLINE V each_lane(V x, Lane<V> (*function)(Lane<V>)) {
  Lane<V> lanes[sizeof(V) / sizeof(Lane<V>)];
  std::memcpy(lanes, &x, sizeof(V));
  for (Lane<V>& lane : lanes) lane = function(lane);
  std::memcpy(static_cast<void*>(&x), lanes, sizeof(V));
  return x;
}

#if TAPER_HAS_VECTORS

template <class V>
inline constexpr bool kIsSingle = sizeof(Lane<V>) == 4;
template <class V>
inline constexpr int kMantissaBits = kIsSingle<V> ? 23 : 52;
template <class V>
using Bits = decltype(each::ToBits(std::declval<V>()));

/// A constant that differs between float32 and float64.
template <class V>
HWY_INLINE V splat(float for_single, double for_double) {
  return splat<V>(kIsSingle<V> ? for_single : static_cast<Lane<V>>(for_double));
}
/// Adding this rounds a number to an integer, which then lies in the low bits of the sum.
template <class V>
HWY_INLINE V rounder() {
  return splat<V>(0x1.8p23F, 0x1.8p52);
}
/// `size`, which must have no sign, with the sign of `x`.
template <class V>
HWY_INLINE V with_sign(V size, V x) {
  return each::CopySignToAbs(size, x);
}

template <class V, class... Rest>
HWY_INLINE V horner(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<V>(first);
  } else {
    return each::MulAdd(horner(x, rest...), x, splat<V>(first));
  }
}

/// Applies a function of float64 vectors and bundles to float32 ones.
template <class Function, class V>
HWY_INLINE V in_double(const Function& function, V x, V y) {
  constexpr Tag<V> d;
  constexpr hn::Half<Tag<V>> half;
  constexpr hn::ScalableTag<double> wide;
  const auto low = [&](auto v) HWY_ATTR { return hn::PromoteTo(wide, hn::LowerHalf(half, v)); };
  const auto high = [&](auto v) HWY_ATTR { return hn::PromoteTo(wide, hn::UpperHalf(half, v)); };
  const auto joined = [&](auto lower, auto upper) HWY_ATTR {
    return hn::Combine(d, hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
  };
  if constexpr (kIsBundle<V>) {
    const auto u = function(Bundle{low(x.a), high(x.a), low(x.b), high(x.b)},
                            Bundle{low(y.a), high(y.a), low(y.b), high(y.b)});
    const auto v = function(Bundle{low(x.c), high(x.c), low(x.d), high(x.d)},
                            Bundle{low(y.c), high(y.c), low(y.d), high(y.d)});
    return {joined(u.a, u.b), joined(u.c, u.d), joined(v.a, v.b), joined(v.c, v.d)};
  } else {
    return joined(function(low(x), low(y)), function(high(x), high(y)));
  }
}

/// exp(x) = 2^n (1 + excess).
template <class V>
struct Exponential {
  HWY_INLINE explicit Exponential(V x) {
    // With the exponent's bias added, shifting the low bits up gives 2^n.
    const V offset = splat<V>(0x1.8p23F + 127, 0x1.8p52 + 1023);
    biased = each::MulAdd(x, splat<V>(std::numbers::log2e), offset);
    const V n = biased - offset;
    V r = each::NegMulAdd(n, splat<V>(std::numbers::ln2), x);
    r = each::NegMulAdd(n, splat<V>(-0x1.05c61p-29F, 0x1.abc9e3b39803fp-56), r);
    const V square = r * r;
    const V rest =
        kIsSingle<V>
            ? horner(r, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366259F, 0.0013870646F)
            : horner(r, 0.5000000000000001, 0.16666666666666669, 0.04166666666662404,
                     0.008333333333330055, 0.0013888888917258759, 0.00019841269863088255,
                     2.4801521225986432e-05, 2.7557268406190795e-06, 2.7620121717381933e-07,
                     2.51004110820149e-08);
    excess = each::MulAdd(rest, square, r);
  }
  /// 2^n, which must be a normal number.
  HWY_INLINE V power() const { return power_from(biased); }
  HWY_INLINE static V power_from(V biased) {
    return each::FromBits(each::ShiftLeft<kMantissaBits<V>>(each::ToBits(biased)));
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
  if (HWY_LIKELY(!any<V>(each::Abs(x) > exp_limit<V>()))) {
    const Exponential<V> e(x);
    return each::MulAdd(e.excess, e.power(), e.power());
  }
  // Scales in two steps. Lanes that give zero skip the arithmetic, which is slow if it underflows.
  const auto vanishes = x < splat<V>(-104.0F, -746.0);
  const Exponential<V> e(each::IfThenZeroElse(vanishes, at_most(x, splat<V>(89.0F, 710.0))));
  const V shift = with_sign(splat<V>(64), x);
  const V first = e.power_from(e.biased - shift);
  const V second = e.power_from(splat<V>(0x1.8p23F + 127, 0x1.8p52 + 1023) + shift);
  return each::IfThenZeroElse(vanishes, each::MulAdd(e.excess, first, first) * second);
}

/// For |x| <= exp_limit. The sign of a zero is lost.
template <class V>
HWY_INLINE V bounded_expm1(V x) {
  const Exponential<V> e(x);
  return each::MulAdd(e.excess, e.power(), e.power() - splat<V>(1));
}

template <class V>
HWY_INLINE V expm1(V x) {
  const V result = each::CopySign(bounded_expm1(at_least(x, splat<V>(-64))), x);
  const auto is_large = x > exp_limit<V>();
  return HWY_UNLIKELY(any<V>(is_large)) ? each::IfThenElse(is_large, exp(x), result) : result;
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = at_most(each::Abs(x), splat<V>(10.0F, 20.0));
  const V grown = bounded_expm1(size + size);
  return with_sign(grown / (grown + splat<V>(2)), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V one = splat<V>(1);
  const V small = exp(each::Or(x, splat<V>(-0.0)));
  return each::IfNegativeThenElse(x, small, one) / (one + small);
}

/// log(x) + extra_exponent log(2) + correction, for a positive normal x and a tiny correction.
template <class V>
HWY_INLINE V normal_log(V x, V extra_exponent, V correction) {
  // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Bits<V> root = each::ToBits(splat<V>(std::numbers::sqrt2 / 2));
  const Bits<V> shifted = each::ToBits(x) + (each::ToBits(splat<V>(1)) - root);
  const Bits<V> mantissa = each::And(shifted, splat<Bits<V>>((1LL << kMantissaBits<V>)-1));
  const V f = each::FromBits(mantissa + root) - splat<V>(1);
  const V biased = each::FromBits(each::ShiftRight<kMantissaBits<V>>(shifted));
  const V n = each::Or(biased, rounder<V>()) -
              (splat<V>(0x1.8p23F + 127, 0x1.8p52 + 1023) - extra_exponent);
  const V low = each::MulAdd(n, splat<V>(-0x1.05c61p-29F, 0x1.abc9e3b39803fp-56), correction);
  V rest;
  if constexpr (kIsSingle<V>) {
    const V square = f * f;
    rest = each::MulAdd(horner(f, -0.49999988F, 0.33333325F, -0.250016F, 0.20001999F, -0.16608757F,
                               0.14181265F, -0.13244839F, 0.12908173F, -0.076219074F),
                        square, low);
  } else {
    // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    const V s = f / (f + splat<V>(2));
    const V z = s * s;
    const V series =
        horner(z, 0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726,
               0.18182889433757515, 0.15331711346672997, 0.14616576421644387);
    rest = each::MulAdd(s, each::MulSub(z, series, f), low);
  }
  return each::MulAdd(n, splat<V>(std::numbers::ln2), f + rest);
}

template <class V>
HWY_INLINE bool all_positive_and_normal(V x) {
  using Limits = std::numeric_limits<Lane<V>>;
  return !any<V>(
      each::Or(each::Or(x<splat<V>(Limits::min()), x> splat<V>(Limits::max())), each::IsNaN(x)));
}

/// `result` where x is positive and finite, and elsewhere log(x).
template <class V>
HWY_INLINE V with_special_logs(V x, V result) {
  result = each::IfThenElse(x < splat<V>(INFINITY), result, x);
  result = each::IfThenElse(x < splat<V>(0), splat<V>(NAN), result);
  return each::IfThenElse(each::Eq(x, splat<V>(0)), splat<V>(-INFINITY), result);
}

template <class V>
HWY_INLINE V log(V x) {
  const V zero = splat<V>(0);
  if (HWY_LIKELY(all_positive_and_normal(x))) return normal_log(x, zero, zero);
  const auto tiny = x < splat<V>(std::numeric_limits<Lane<V>>::min());
  return with_special_logs(x, normal_log(each::IfThenElse(tiny, x * splat<V>(0x1p54), x),
                                         each::IfThenElseZero(tiny, splat<V>(-54)), zero));
}

template <class V>
HWY_INLINE V log1p(V x) {
  const V one = splat<V>(1);
  const V sum = one + x;
  const V result = each::CopySign(normal_log(sum, splat<V>(0), (x - (sum - one)) / sum), x);
  return HWY_LIKELY(all_positive_and_normal(sum)) ? result : with_special_logs(sum, result);
}

template <class V>
HWY_INLINE V logsigmoid(V x) {
  const V small = exp(each::Or(x, splat<V>(-0.0)));
  const V linear = each::Min(x, splat<V>(0));
  if constexpr (kIsSingle<V>) {
    // log1p on [0, 1].
    const V square = small * small;
    const V rest = horner(small, -0.4999993F, 0.33330476F, -0.24958247F, 0.19693746F, -0.1535085F,
                          0.10673169F, -0.057594087F, 0.020168265F, -0.003310628F);
    return linear - each::MulAdd(rest, square, small);
  } else {
    return linear - log1p(small);
  }
}

/// 1 - exp(-x (1 + P(x))).
template <class V>
HWY_INLINE V erf(V x) {
  const V size = at_most(each::Abs(x), splat<V>(4.0F, 6.0));
  V rest;
  if constexpr (kIsSingle<V>) {
    rest = horner(size, 0.12837917F, 0.63661957F, 0.102776304F, -0.01914782F, -0.00016951175F,
                  0.0016756874F, -0.0006373708F, 0.00011886361F, -9.388222e-06F);
  } else {
    rest = horner(size, 0.12837916709551256, 0.6366197723675908, 0.10277260330128589,
                  -0.01912844699200042, -0.0002091948702491694, 0.00169620780599154,
                  -0.0005901331542172338, 2.590714688259224e-05, 6.441349331106841e-05,
                  -2.9561954275361087e-05, 3.149108549627164e-06, 3.156890964506177e-06,
                  -2.0590520964027597e-06, 5.864370491450967e-07, -2.078201250979237e-08,
                  -6.15947429913234e-08, 3.3090278284685414e-08, -1.0349470075933092e-08,
                  2.2673928960892986e-09, -3.6057167308689874e-10, 4.113146621982127e-11,
                  -3.2062077805044324e-12, 1.5333476015094243e-13, -3.3976176510111467e-15);
  }
  return each::CopySign(bounded_expm1(each::NegMulSub(size, rest, size)), x);
}

/// From 0.5 up, exp(-x^2) (1 + P(t)) / (1 + 2 x), where t = (x - k) / (x + k).
template <class V>
HWY_INLINE V erfc(V x) {
  const V size = at_most(each::Abs(x), splat<V>(10.2F, 27.5));
  const V centre = splat<V>(2.0F, 4.0);
  const V t = (size - centre) / (size + centre);
  V rest;
  if constexpr (kIsSingle<V>) {
    rest = horner(t, 0.27697837F, -0.09276399F, -0.16603073F, 0.16405563F, -0.0542099F,
                  -0.008062703F, 0.008647691F, 0.001323751F, -0.0012449413F, -0.00041220206F);
  } else {
    rest =
        horner(t, 0.23299511862555256, -0.13962111684056294, 0.015379652102605943,
               0.06809705425474008, -0.10103906603556952, 0.09373283499688871, -0.06633036582775168,
               0.037167515556856136, -0.016197733887538496, 0.0050319698493080265,
               -0.0007577743839742477, -0.00019925626735962937, 0.00015062607286459446,
               -2.4399666361131887e-05, -1.1233297198331697e-05, 5.708283353521916e-06,
               3.120679230978027e-07, -8.196397550526667e-07, 5.682649707178e-08,
               1.0168655913568936e-07, -8.667299109586373e-09, -8.617555024623496e-09);
  }
  // The square's rounding error would be magnified by exp, so it is taken out again.
  const V square = size * size;
  const V error = each::MulSub(size, size, square);
  rest = each::NegMulAdd(error, rest, rest - error);
  const V bell = exp(splat<V>(0) - square);
  const V tail = each::MulAdd(bell, rest, bell) / each::MulAdd(size, splat<V>(2), splat<V>(1));
  return each::IfThenElse(x < splat<V>(0.5), splat<V>(1) - erf(x), tail);
}

/// sin(x), or cos(x), which is the sine a quarter of a turn later.
template <bool kIsCosine, class V>
HWY_INLINE V sine(V x) {
  const V size = each::Abs(x);
  const V turns = each::MulAdd(size, splat<V>(2 * std::numbers::inv_pi), rounder<V>());
  const V n = turns - rounder<V>();
  V r = each::NegMulAdd(n, splat<V>(std::numbers::pi / 2), size);
  r = each::NegMulAdd(n, splat<V>(-0x1.777a5cp-25F, 0x1.1a62633145c07p-54), r);
  r = each::NegMulAdd(n, splat<V>(-0x1.ee59dap-50F, -0x1.f1976b7ed8fbcp-110), r);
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
  const Bits<V> quadrant = each::ToBits(turns) + splat<Bits<V>>(kIsCosine ? 1 : 0);
  const V is_odd = each::FromBits(each::ShiftLeft<kSignBit>(quadrant));
  V sign = each::FromBits(each::ShiftLeft<kSignBit - 1>(quadrant));
  if constexpr (!kIsCosine) sign = each::Xor(sign, x);
  const V result = each::Xor(each::IfNegativeThenElse(is_odd, even, each::MulAdd(odd, r * z, r)),
                             each::And(sign, splat<V>(-0.0)));
  const auto is_large = size > splat<V>(0x1p15F, 0x1p32);
  if (HWY_LIKELY(!any<V>(is_large))) return result;
  using Function = Lane<V> (*)(Lane<V>);
  return each::IfThenElse(
      is_large, each_lane(x, kIsCosine ? Function(std::cos) : Function(std::sin)), result);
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

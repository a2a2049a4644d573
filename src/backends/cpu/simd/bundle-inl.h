// Four vectors that are computed in step.
//
// An elementary function is one long chain of dependent instructions, and a processor cannot look
// far enough ahead to overlap several calls. Written with the operations in `each`, a function also
// takes a Bundle, and its four chains come out interleaved, which is up to twice as fast.
#if defined(TAPER_BUNDLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPER_BUNDLE_INL_H
#undef TAPER_BUNDLE_INL_H
#else
#define TAPER_BUNDLE_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "backends/cpu/simd/targets.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE::simd {

namespace hn = hwy::HWY_NAMESPACE;

/// V is a vector or a mask.
template <class V>
struct Bundle {
  // GCC compiles an implicit or defaulted constructor without the target's options, and then cannot
  // inline that of a NEON vector.
  HWY_INLINE Bundle() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Bundle(V a, V b, V c, V d) : a(a), b(b), c(c), d(d) {}

  V a, b, c, d;
};

template <class V>
struct PartOf : std::type_identity<V> {};
template <class V>
struct PartOf<Bundle<V>> : std::type_identity<V> {};
template <class V>
inline constexpr bool kIsBundle = !std::is_same_v<typename PartOf<V>::type, V>;
/// Highway's tag for a vector, or for each vector of a bundle.
template <class V>
using Tag = hn::DFromV<typename PartOf<V>::type>;
template <class V>
using Lane = hn::TFromD<Tag<V>>;

template <class V>
HWY_INLINE V splat(Lane<V> value) {
  const auto v = hn::Set(Tag<V>(), value);
  if constexpr (kIsBundle<V>) {
    return {v, v, v, v};
  } else {
    return v;
  }
}

/// Whether any lane of a comparison between two V is true.
template <class V, class Mask>
HWY_INLINE bool any(Mask mask) {
  if constexpr (kIsBundle<V>) {
    return !hn::AllFalse(Tag<V>(), hn::Or(hn::Or(mask.a, mask.b), hn::Or(mask.c, mask.d)));
  } else {
    return !hn::AllFalse(Tag<V>(), mask);
  }
}

#define TAPER_BUNDLE_OPERATOR(op)                                  \
  template <class V>                                               \
  HWY_INLINE auto operator op(Bundle<V> x, Bundle<V> y) {          \
    return Bundle{x.a op y.a, x.b op y.b, x.c op y.c, x.d op y.d}; \
  }
TAPER_BUNDLE_OPERATOR(+)
TAPER_BUNDLE_OPERATOR(-)
TAPER_BUNDLE_OPERATOR(*)
TAPER_BUNDLE_OPERATOR(/)
TAPER_BUNDLE_OPERATOR(<)
TAPER_BUNDLE_OPERATOR(>)
#undef TAPER_BUNDLE_OPERATOR

/// Highway's operations, for vectors and bundles alike.
namespace each {

// `result` is the operation on one vector, in terms of `x` and `rest`.
#define TAPER_EACH_AS(name, result)                                                        \
  template <int kArgument = 0, class V, class... Rest>                                     \
  HWY_INLINE auto name(V x, Rest... rest) {                                                \
    if constexpr (kIsBundle<V>) {                                                          \
      return Bundle{(name<kArgument>)(x.a, rest.a...), (name<kArgument>)(x.b, rest.b...),  \
                    (name<kArgument>)(x.c, rest.c...), (name<kArgument>)(x.d, rest.d...)}; \
    } else {                                                                               \
      return result;                                                                       \
    }                                                                                      \
  }
#define TAPER_EACH(name) TAPER_EACH_AS(name, hn::name(x, rest...))
TAPER_EACH(Abs)
TAPER_EACH(And)
TAPER_EACH(CopySign)
TAPER_EACH(CopySignToAbs)
TAPER_EACH(Eq)
TAPER_EACH(IfNegativeThenElse)
TAPER_EACH(IfThenElse)
TAPER_EACH(IfThenElseZero)
TAPER_EACH(IfThenZeroElse)
TAPER_EACH(IsNaN)
TAPER_EACH(Max)
TAPER_EACH(Min)
TAPER_EACH(MulAdd)
TAPER_EACH(MulSub)
TAPER_EACH(NegMulAdd)
TAPER_EACH(NegMulSub)
TAPER_EACH(Or)
TAPER_EACH(Sqrt)
TAPER_EACH(Xor)
TAPER_EACH_AS(ShiftLeft, hn::ShiftLeft<kArgument>(x, rest...))
TAPER_EACH_AS(ShiftRight, hn::ShiftRight<kArgument>(x, rest...))
TAPER_EACH_AS(ToBits, hn::BitCast(hn::RebindToUnsigned<Tag<V>>(), x, rest...))
TAPER_EACH_AS(FromBits, hn::BitCast(hn::RebindToFloat<Tag<V>>(), x, rest...))
#undef TAPER_EACH
#undef TAPER_EACH_AS

}  // namespace each
}  // namespace taper::detail::cpu::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif

// Small helpers for Highway vectors, and the loop that applies a vector function to arrays.
#if defined(TAPER_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPER_VECTORS_INL_H
#undef TAPER_VECTORS_INL_H
#else
#define TAPER_VECTORS_INL_H
#endif

#include <cstring>

#include "backends/cpu/simd/bundle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE::simd {

template <class D>
inline constexpr int64_t kLanes = hn::MaxLanes(D());

/// Reads n <= kLanes elements and no more. The other lanes are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t n) {
  if constexpr (HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(*from) >= 4)) {
    return hn::MaskedLoad(hn::FirstN(d, n), d, from);
  } else {
    hn::TFromD<D> lanes[kLanes<D>] = {};
    std::memcpy(lanes, from, n * sizeof(*from));
    return hn::LoadU(d, lanes);
  }
}

/// Writes n < kLanes elements.
template <class D>
HWY_INLINE void store_first([[maybe_unused]] hn::Vec<D> v, [[maybe_unused]] D d,
                            [[maybe_unused]] hn::TFromD<D>* to, [[maybe_unused]] int64_t n) {
#if HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(v, hn::FirstN(d, n), d, to);
#elif HWY_TARGET != HWY_SCALAR
  // Masked stores are slow on many AVX2 processors.
  if constexpr (kLanes < D >> 1) {
    constexpr hn::Half<D> half;
    constexpr int64_t kHalf = kLanes<D> / 2;
    auto rest = hn::LowerHalf(half, v);
    if (n & kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, v);
      to += kHalf;
    }
    store_first(rest, half, to, n);
  }
#endif
}

/// These keep a NaN in `x`.
template <class V>
HWY_INLINE V at_most(V x, V limit) {
  return HWY_TARGET <= HWY_AVX2 ? each::Min(limit, x) : each::IfThenElse(x > limit, limit, x);
}
template <class V>
HWY_INLINE V at_least(V x, V limit) {
  return HWY_TARGET <= HWY_AVX2 ? each::Max(limit, x) : each::IfThenElse(x < limit, limit, x);
}

/// NaN if either is.
template <class V>
HWY_INLINE V maximum(V x, V y) {
  if constexpr (!hwy::IsFloat<Lane<V>>()) {
    return hn::Max(x, y);
  } else {
    return hn::Or(at_least(y, x), hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(x)));
  }
}
template <class V>
HWY_INLINE V minimum(V x, V y) {
  if constexpr (!hwy::IsFloat<Lane<V>>()) {
    return hn::Min(x, y);
  } else {
    return hn::Or(at_most(y, x), hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(x)));
  }
}

/// An operand of a loop: an array, or one element that is broadcast.
template <class D, bool kIsScalar>
class VectorSource {
 public:
  HWY_INLINE explicit VectorSource(const void* data)
      : data_(static_cast<const hn::TFromD<D>*>(data)),
        scalar_(hn::Set(D(), kIsScalar ? *data_ : 0)) {}
  HWY_INLINE hn::Vec<D> at(int64_t i) const {
    return kIsScalar ? scalar_ : hn::LoadU(D(), data_ + i);
  }
  HWY_INLINE Bundle<hn::Vec<D>> bundle(int64_t i) const {
    return {at(i), at(i + kLanes<D>), at(i + 2 * kLanes<D>), at(i + 3 * kLanes<D>)};
  }
  HWY_INLINE hn::Vec<D> last(int64_t i, int64_t count) const {
    return kIsScalar ? scalar_ : load_first(D(), data_ + i, count);
  }

 private:
  const hn::TFromD<D>* data_;
  hn::Vec<D> scalar_;
};

/// How `map` hands vectors to a function: one at a time, four to a turn of the loop, or as a
/// Bundle.
enum Pace { kSingly, kUnrolled, kBundled };

/// out[i] = function(a[i], b[i]). The tail runs the same vector code.
template <class T, unsigned kScalarMask, Pace kPace, class D = hn::ScalableTag<T>, class Function>
HWY_INLINE void map(void* out, const void* a, const void* b, int64_t n, const Function& function) {
  constexpr int64_t kStep = kLanes<D>;
  const VectorSource<D, (kScalarMask & 1) != 0> x(a);
  const VectorSource<D, (kScalarMask & 2) != 0> y(b);
  T* const z = static_cast<T*>(out);
  int64_t i = 0;
  for (; kPace != kSingly && i + 4 * kStep <= n; i += 4 * kStep) {
    auto u = x.bundle(i);
    const auto v = y.bundle(i);
    if constexpr (kPace == kBundled) {
      u = function(u, v);
    } else if constexpr (kPace == kUnrolled) {
      u = {function(u.a, v.a), function(u.b, v.b), function(u.c, v.c), function(u.d, v.d)};
    }
    hn::StoreU(u.a, D(), z + i);
    hn::StoreU(u.b, D(), z + i + kStep);
    hn::StoreU(u.c, D(), z + i + 2 * kStep);
    hn::StoreU(u.d, D(), z + i + 3 * kStep);
  }
  HWY_UNROLL(1)
  for (; i + kStep <= n; i += kStep) hn::StoreU(function(x.at(i), y.at(i)), D(), z + i);
  if (i < n) store_first(function(x.last(i, n - i), y.last(i, n - i)), D(), z + i, n - i);
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif

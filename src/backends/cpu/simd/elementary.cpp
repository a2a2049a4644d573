// Vector loops for elementary functions: our own for the common ones, and SLEEF's for the tangent
// and the inverse trigonometric ones. Those that are in neither keep their portable loops.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elementary.cpp"
#include <hwy/foreach_target.h>
#include <sleef.h>

#include <bit>

#include "backends/cpu/simd/loop_tables.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
#if TAPER_HAS_VECTORS
namespace {

using namespace simd;
using enum Op;

// The scalar function takes over where the vector formula would overflow.
template <class V>
HWY_INLINE V beyond(V limit, V x, Lane<V> (*function)(Lane<V>), V result) {
  const auto is_large = hn::Abs(x) > limit;
  return HWY_UNLIKELY(any<V>(is_large)) ? hn::IfThenElse(is_large, each_lane(x, function), result)
                                        : result;
}

template <Op kOp, class V>
HWY_INLINE V hyperbolic(V x) {
  const V one = splat<V>(1);
  const V half = splat<V>(0.5);
  const V size = hn::Abs(x);
  const V root_of_most = splat<V>(0x1p62F, 0x1p510);
  if constexpr (kOp == kSinh) {
    const V grown = bounded_expm1(size);
    return beyond(exp_limit<V>(), x, std::sinh,
                  with_sign(half * (grown + grown / (grown + one)), x));
  } else if constexpr (kOp == kCosh) {
    const V grown = simd::exp(size);
    return beyond(exp_limit<V>(), x, std::cosh, hn::MulAdd(half, grown, half / grown));
  } else if constexpr (kOp == kAsinh) {
    const V excess = size + size * size / (one + hn::Sqrt(hn::MulAdd(size, size, one)));
    return beyond(root_of_most, x, std::asinh, with_sign(simd::log1p(excess), x));
  } else if constexpr (kOp == kAcosh) {
    const V excess = x - one;
    const V result = simd::log1p(excess + hn::Sqrt(hn::MulAdd(excess, excess, excess + excess)));
    return beyond(root_of_most, x, std::acosh, hn::IfThenElse(x < one, splat<V>(NAN), result));
  } else {
    const V result = with_sign(half * simd::log1p((size + size) / (one - size)), x);
    return hn::IfThenElse(size > one, splat<V>(NAN), result);
  }
}

// 2^(factor y) in float64, with the range and the precision that a float32 result needs.
struct ScaledExp2 {
  template <class V>
  HWY_INLINE V operator()(V y, V) const {
    const V t = at_least(at_most(y * splat<V>(factor), splat<V>(130)), splat<V>(-160));
    const V offset = splat<V>(0x1.8p52 + 1023);
    const V biased = t + offset;
    return Exponential<V>::power_from(biased) *
           horner(t - (biased - offset), 1, 0.6931471805599453, 0.2402265069591007,
                  0.05550410866482158, 0.009618129107628477, 0.001333355814642844,
                  0.0001540353039338161, 1.525273380405984e-05, 1.321548679014431e-06);
  }
  double factor;
};

struct PositivePower {
  template <class V>
  HWY_INLINE V operator()(V x, V y) const {
    return ScaledExp2{std::numbers::log2e}(simd::log(x) * y, y);
  }
};

// x^y, given |x|^y wherever that is not 1 by definition.
template <class V>
HWY_INLINE V signed_power(V x, V y, V result) {
  const hn::DFromV<V> d;
  const V one = splat<V>(1);
  const V size = hn::Abs(x);
  const auto is_whole = hn::Trunc(y) == y;
  const V half_y = y * splat<V>(0.5);
  const auto is_odd = hn::AndNot(hn::Trunc(half_y) == half_y, is_whole);
  const auto is_complex = hn::AndNot(is_whole, hn::And(x < hn::Zero(d), hn::IsFinite(x)));
  const V magnitude = hn::IfThenElse(hn::Or(size == one, y == hn::Zero(d)), one, result);
  return hn::IfThenElse(is_complex, hn::NaN(d),
                        hn::CopySign(magnitude, hn::IfThenElseZero(is_odd, x)));
}

// For float32, exp(y log x) is accurate enough if it is computed in float64.
template <class V>
HWY_INLINE V power(V x, V y) {
  const V size = in_double(PositivePower(), each::Abs(x), y);
  if constexpr (kIsBundle<V>) {
    return {signed_power(x.a, y.a, size.a), signed_power(x.b, y.b, size.b),
            signed_power(x.c, y.c, size.c), signed_power(x.d, y.d, size.d)};
  } else {
    return signed_power(x, y, size);
  }
}

template <class V>
HWY_INLINE V hypotenuse(V x, V y) {
  const V size = hn::Max(hn::Abs(x), hn::Abs(y));
  const V large = splat<V>(0x1p70F, 0x1p600);
  const V small = splat<V>(0x1p-70F, 0x1p-600);
  const auto is_large = size > splat<V>(0x1p60F, 0x1p500);
  const auto is_small = size < splat<V>(0x1p-50F, 0x1p-450);
  // The smallest subnormal float32 needs more scaling up than the largest number needs down.
  const V scale = hn::IfThenElse(is_large, small,
                                 hn::IfThenElse(is_small, large * splat<V>(0x1p30), splat<V>(1)));
  const V result = hn::Sqrt(hn::MulAdd(x * scale, x * scale, (y * scale) * (y * scale))) / scale;
  return hn::IfThenElse(hn::Or(hn::IsInf(x), hn::IsInf(y)), splat<V>(INFINITY), result);
}

template <Op kOp>
struct Function {
  template <class V>
  HWY_INLINE V operator()(V x, [[maybe_unused]] V y) const {
    if constexpr (kOp == kExp) return simd::exp(x);
    if constexpr (kOp == kExpm1) return simd::expm1(x);
    if constexpr (kOp == kLog) return simd::log(x);
    if constexpr (kOp == kLog1p) return simd::log1p(x);
    if constexpr (kOp == kSin || kOp == kCos) return sine<kOp == kCos>(x);
    if constexpr (kOp == kTanh) return simd::tanh(x);
    if constexpr (kOp >= kSinh && kOp <= kAtanh && kOp != kTanh) return hyperbolic<kOp>(x);
    if constexpr (kOp == kSigmoid) return sigmoid(x);
    if constexpr (kOp == kLogSigmoid) return logsigmoid(x);
    if constexpr (kOp == kErf) return simd::erf(x);
    if constexpr (kOp == kErfc) return simd::erfc(x);
    if constexpr (kOp == kPow) return power(x, y);
    if constexpr (kOp == kHypot) return hypotenuse(x, y);
  }
};

template <Op kOp, class T, unsigned kScalarMask = 0>
void function_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  constexpr bool kIsCommon = (kOp < kSinh || kOp == kTanh || kOp > kAtanh) && kOp != kHypot;
  map<T, kScalarMask, kIsCommon ? kBundled : kSingly>(out, a, arity(kOp) == 1 ? a : b, n,
                                                      Function<kOp>());
}

// pow gives -0 and -infinity the results of their positive twins.
template <class V>
HWY_INLINE V half_power(V x) {
  return hn::Sqrt(hn::IfThenElse(hn::IsInf(x), hn::Abs(x), x + splat<V>(0)));
}

// x to the power kHalves / 2.
template <int kHalves>
struct SimplePower {
  template <class V>
  HWY_INLINE V operator()(V x, V) const {
    if constexpr (kHalves < 0) {
      const V one = splat<V>(1);
      return kHalves == -1 ? one / half_power(x) : SimplePower<-kHalves>()(one / x, x);
    }
    return kHalves == 1 ? half_power(x) : (kHalves == 2 ? x : (kHalves == 4 ? x * x : x * x * x));
  }
};

// A multiple of a half, by squaring, with the rounding errors carried along in a second word.
struct SmallPower {
  template <class V>
  HWY_INLINE V operator()(V x, V) const {
    const V zero = splat<V>(0);
    V base = x;
    V base_error = zero;
    if (of_root) {
      base = half_power(x);
      base_error = hn::NegMulAdd(base, base, x) / (base + base);
    }
    if (is_negative) {
      const V inverse = splat<V>(1) / base;
      base_error =
          hn::NegMulAdd(inverse, base_error, hn::NegMulAdd(inverse, base, splat<V>(1))) * inverse;
      base = inverse;
    }
    V high = base;
    V low = base_error;
    for (unsigned bit = std::bit_floor(size) / 2; bit != 0; bit /= 2) {
      multiply(high, low, high, low);
      if (size & bit) multiply(high, low, base, base_error);
    }
    return hn::IfThenElse(hn::IsFinite(low), hn::CopySign(high + low, high), high);
  }
  template <class V>
  HWY_INLINE static void multiply(V& high, V& low, V factor, V factor_error) {
    const V product = high * factor;
    low =
        hn::MulAdd(low, factor, hn::MulAdd(high, factor_error, hn::MulSub(high, factor, product)));
    high = product;
  }

  unsigned size;
  bool is_negative, of_root;
};

template <class T>
void scalar_power_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  const T y = *static_cast<const T*>(b);
  if (y == 2) return map<T, 0, kUnrolled>(out, a, a, n, SimplePower<4>());
  if (y == 3) return map<T, 0, kUnrolled>(out, a, a, n, SimplePower<6>());
  if (y == 1) return map<T, 0, kSingly>(out, a, a, n, SimplePower<2>());
  if (y == T(0.5)) return map<T, 0, kSingly>(out, a, a, n, SimplePower<1>());
  if (y == T(-0.5)) return map<T, 0, kSingly>(out, a, a, n, SimplePower<-1>());
  if (y == -1) return map<T, 0, kSingly>(out, a, a, n, SimplePower<-2>());
  if (y == -2) return map<T, 0, kSingly>(out, a, a, n, SimplePower<-4>());
  const bool of_root = y != std::trunc(y);
  if (const T size = std::abs(of_root ? 2 * y : y);
      size >= 1 && size <= 64 && size == std::trunc(size)) {
    return map<T, 0, kSingly>(out, a, a, n,
                              SmallPower{static_cast<unsigned>(size), y < 0, of_root});
  }
  if constexpr (sizeof(T) == 4) {
    function_loop<kPow, T, 2>(out, a, b, nullptr, n);
  } else {
    for (int64_t i = 0; i < n; ++i)
      static_cast<T*>(out)[i] = std::pow(static_cast<const T*>(a)[i], y);
  }
}

template <class T>
void scalar_base_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  const T base = *static_cast<const T*>(a);
  if constexpr (sizeof(T) == 4) {
    if (base > 0 && base != 1 && std::isfinite(base)) {
      const ScaledExp2 power{std::log2(static_cast<double>(base))};
      return map<T, 0, kBundled>(out, b, b, n,
                                 [=](auto y, auto) HWY_ATTR { return in_double(power, y, y); });
    }
  }
  for (int64_t i = 0; i < n; ++i) {
    const T y = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = base == 2 ? std::exp2(y) : std::pow(base, y);
  }
}

// Only SLEEF's 128-bit functions are called: without -mavx, clang passes wider vectors in memory.
template <class T, auto kFunction, bool kIsBinary>
void sleef_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  using D = hn::Full128<T>;
  using V = hn::Vec<D>;
  map<T, 0, kSingly, D>(out, a, kIsBinary ? b : a, n, [](V x, [[maybe_unused]] V y) HWY_ATTR {
    if constexpr (kIsBinary) {
      return V{kFunction(x.raw, y.raw)};
    } else {
      return V{kFunction(x.raw)};
    }
  });
}

template <Op kOp, auto kForSingle, auto kForDouble>
void add_sleef_loops(LoopTables& tables) {
  tables.loop(kOp, float32) = sleef_loop<float, kForSingle, arity(kOp) == 2>;
  tables.loop(kOp, float64) = sleef_loop<double, kForDouble, arity(kOp) == 2>;
}

template <class T, Op... kOps>
void add_loops(LoopTables& tables) {
  ((tables.loop(kOps, dtype_of<T>()) = function_loop<kOps, T>), ...);
}

template <class T>
void add_functions(LoopTables& tables) {
  add_loops<T, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh,
            kSigmoid, kLogSigmoid, kErf, kErfc, kHypot>(tables);
  tables.loop(kPow, dtype_of<T>(), 1) = scalar_base_loop<T>;
  tables.loop(kPow, dtype_of<T>(), 2) = scalar_power_loop<T>;
}

#if HWY_TARGET == HWY_AVX2
// Through memory, because compilers disagree on how to pass a vector to a function of another
// target. A sine and a cosine share most of their work.
template <Op kOp, class T>
void of_one_vector(void* memory) {
  const hn::Full256<T> d;
  T* const lanes = static_cast<T*>(memory);
  const hn::Vec256<T> x = hn::LoadU(d, lanes);
  const hn::Vec256<T> result = Function<kOp>()(x, x);
  if constexpr (kOp == kSin) hn::StoreU(Function<kCos>()(x, x), d, lanes + hn::Lanes(d));
  hn::StoreU(result, d, lanes);
}

template <Op... kOps>
VectorFunction vector_function(Op op, bool is_single) {
  VectorFunction found = nullptr;
  ((found = op != kOps ? found
                       : (is_single ? of_one_vector<kOps, float> : of_one_vector<kOps, double>)),
   ...);
  return found;
}
#endif

}  // namespace

#if HWY_TARGET == HWY_AVX2
VectorFunction common_vector_function(Op op, bool is_single) {
  return vector_function<kExp, kExpm1, kLog, kLog1p, kSin, kTanh, kSigmoid>(op, is_single);
}
#endif

void fill_vector_functions(LoopTables& tables) {
  add_functions<float>(tables);
  add_functions<double>(tables);
  add_loops<float, kPow>(tables);
  add_sleef_loops<kTan, Sleef_tanf4_u35, Sleef_tand2_u35>(tables);
  add_sleef_loops<kAsin, Sleef_asinf4_u35, Sleef_asind2_u35>(tables);
  add_sleef_loops<kAcos, Sleef_acosf4_u35, Sleef_acosd2_u35>(tables);
  add_sleef_loops<kAtan, Sleef_atanf4_u35, Sleef_atand2_u35>(tables);
  add_sleef_loops<kAtan2, Sleef_atan2f4_u35, Sleef_atan2d2_u35>(tables);
}
#else
void fill_vector_functions(LoopTables&) {}
#endif
}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(fill_vector_functions);

void add_vector_functions(LoopTables& tables) {
  HWY_DYNAMIC_DISPATCH(fill_vector_functions)(tables);
}

bool has_avx2() {
  static const bool has = HWY_ARCH_X86_64 && (hwy::SupportedTargets() & HWY_AVX2) != 0;
  return has;
}

VectorFunction find_vector_function([[maybe_unused]] Op op, [[maybe_unused]] DType dtype) {
#if HWY_TARGETS & HWY_AVX2
  if (is_floating_point(dtype)) return N_AVX2::common_vector_function(op, dtype == float32);
#endif
  return nullptr;
}

}  // namespace taper::detail::cpu
#endif

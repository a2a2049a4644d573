// Vector loops for the common special functions. They work in float64, and leave rare arguments to
// the scalar functions.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/special/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/special/functions.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
#if TAPER_HAS_VECTORS
namespace {

using namespace simd;

// `result` strictly between the bounds, and elsewhere the scalar function.
template <class V>
HWY_INLINE V within(double low, double high, V x, double (*function)(double), V result) {
  const V inside =
      each::IfThenElseZero(each::And(x > splat<V>(low), x < splat<V>(high)), splat<V>(1));
  const auto is_outside = inside < splat<V>(1);
  return HWY_UNLIKELY(any<V>(is_outside))
             ? each::IfThenElse(is_outside, each_lane(x, function), result)
             : result;
}

// erfinv(y) / y is smooth in w = -log(1 - y^2), and in the tails in its root. The fits are within
// 3e-11, and one step of Newton's method reaches float64's precision.
template <bool kIsRefined>
struct Erfinv {
  template <class V>
  HWY_INLINE V operator()(V y, V) const {
    const V one = splat<V>(1);
    const V size = each::Abs(y);
    const V w = splat<V>(0) - simd::log((one - size) * (one + size));
    V ratio =
        horner(w - splat<V>(2.5), 1.501409351139, 0.2466402767907, -0.004177318131329,
               -0.001252708100486, 0.0002182512468764, -4.995866592439e-06, -3.41752204773e-06,
               4.786394597199e-07, 1.381677269492e-08, -1.085354721189e-08, 8.149119307207e-10,
               1.229798333153e-10, -2.025612759504e-11);
    if (const auto is_tail = w > splat<V>(5); any<V>(is_tail)) {
      const V tail =
          horner(each::Sqrt(w) - splat<V>(3), 2.83297679872, 1.00167527643, 0.009445523176423,
                 -0.007643794616678, 0.005685152542823, -0.003558919807188, 0.001484039565419,
                 -0.0001483223146468, -0.0002846087220358, 0.0002045001404132, -4.273490621682e-05,
                 -2.299193517291e-05, 1.747814225996e-05, -3.599007621364e-06);
      ratio = each::IfThenElse(is_tail, tail, ratio);
    }
    V x = size * ratio;
    if constexpr (kIsRefined) {
      const V excess =
          each::IfThenElse(size < splat<V>(0.5), simd::erf(x) - size, (one - size) - simd::erfc(x));
      x = each::NegMulAdd(excess * simd::exp(x * x), splat<V>(0.5 / std::numbers::inv_sqrtpi), x);
    }
    constexpr double kLimit = 1 - 0x1p-25;
    return within(-kLimit, kLimit, y, special::erfinv, each::CopySign(x, y));
  }
};

// Stirling's series at x + 8, less the logarithm of x (x + 1) ... (x + 7), or their derivatives.
// What cancels near the zeros is too much for a float64 lgamma, and nothing for a float32 one.
template <int kOrder>
struct LogGamma {
  template <class V>
  HWY_INLINE V operator()(V x, V) const {
    V product = x;
    V slope = splat<V>(1);
    for (int k = 1; k < 8; ++k) {
      slope = each::MulAdd(slope, x + splat<V>(k), product);
      product = product * (x + splat<V>(k));
    }
    const V z = x + splat<V>(8);
    const V inverse = splat<V>(1) / z;
    const V step = inverse * inverse;
    V result;
    if constexpr (kOrder == 0) {
      const V series = horner(step, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188,
                              -691.0 / 360360, 1.0 / 156, -3617.0 / 122400);
      result = each::MulSub(z - splat<V>(0.5), simd::log(z), z) - simd::log(product) +
               each::MulAdd(series, inverse, splat<V>(0.91893853320467274178));
      result = each::IfThenZeroElse(each::Or(each::Eq(x, splat<V>(1)), each::Eq(x, splat<V>(2))),
                                    result);
    } else {
      const V series = horner(step, 1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132,
                              -691.0 / 32760, 1.0 / 12, -3617.0 / 8160);
      result =
          simd::log(z) - slope / product - inverse * each::MulAdd(series, inverse, splat<V>(0.5));
    }
    return within(
        1e-300, 1e30, x, [](double at) { return special::log_gamma(kOrder, at); }, result);
  }
};

template <class Function>
struct ForSingle {
  template <class V>
  HWY_INLINE V operator()(V x, V y) const {
    return in_double(Function(), x, y);
  }
};

template <class T, class Function, Pace kPace>
void special_loop(void* out, const void* a, const void*, const void*, int64_t n) {
  map<T, 0, kPace>(out, a, a, n, Function());
}

}  // namespace

Loop find_special_loop(prim::Special function, int64_t order, DType dtype) {
  const bool is_single = dtype == float32;
  if (!is_single && dtype != float64) return nullptr;
  if (function == prim::Special::kErfinv) {
    return is_single ? special_loop<float, ForSingle<Erfinv<false>>, kBundled>
                     : special_loop<double, Erfinv<true>, kSingly>;
  }
  if (function != prim::Special::kLogGamma || order > 1) return nullptr;
  if (order == 0) return is_single ? special_loop<float, ForSingle<LogGamma<0>>, kSingly> : nullptr;
  return is_single ? special_loop<float, ForSingle<LogGamma<1>>, kSingly>
                   : special_loop<double, LogGamma<1>, kSingly>;
}
#else
Loop find_special_loop(prim::Special, int64_t, DType) { return nullptr; }
#endif
}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(find_special_loop);

Loop special::vector_loop(prim::Special function, int64_t order, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_special_loop)(function, order, dtype);
}

}  // namespace taper::detail::cpu
#endif

// The fused kernels of GELU, which is x times the probability that a normal number is below x.
#include "backends/cpu/simd/targets.h"
#include "primitives/kernel_attrs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nn/gelu.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kPeakDensity = std::numbers::inv_sqrtpi * kRootHalf;
constexpr double kCubic = 0.044715;

#if TAPER_HAS_VECTORS
// The lower tail at -s is exp(-s P(s)) / 2. The fit has the relative error that rounding s causes.
template <class V>
HWY_INLINE V normal_cdf(V x) {
  const V limit = splat<V>(5.5);
  const V s = at_most(each::Abs(x), limit);
  V rate;
  if constexpr (kIsSingle<V>) {
    rate = horner(s, 0.79789037F, 0.3182512F, 0.03653044F, -0.0050879116F, 0.0002245722F,
                  8.5289015e-05F, -2.1405793e-05F, 2.165684e-06F, -8.617665e-08F);
  } else {
    rate = horner(s - splat<V>(2), 1.5450185765610431, 0.4140984781308942, 0.014380985831033966,
                  -0.002244171141155803, 0.00030079403169998585, -2.9151230045570588e-05,
                  2.7699041926057294e-07, 7.437754874251036e-07, -2.2284865019775865e-07,
                  4.170789680036413e-08, -5.014555602944795e-09, 7.627329590221134e-11,
                  1.551186289676974e-10, -5.100241299989914e-11, 1.0280939583744292e-11,
                  -1.3216403145782838e-12, 1.6828094465471793e-14, 4.641752607095776e-14,
                  -1.4011874241510503e-14, 2.2485192699643465e-15, -2.0125408222038248e-16,
                  7.881940009003565e-18);
  }
  const Exponential<V> e(each::NegMulSub(s, rate, splat<V>(std::numbers::ln2)));
  const V tail = each::MulAdd(e.excess, e.power(), e.power());
  const V result = each::IfNegativeThenElse(x, tail, splat<V>(1) - tail);
  // In float32 the upper tail has rounded away by then.
  const auto is_far = (kIsSingle<V> ? splat<V>(0) - x : each::Abs(x)) > limit;
  if (HWY_LIKELY(!any<V>(is_far))) return result;
  return each::IfThenElse(is_far, simd::erfc(x * splat<V>(-kRootHalf)) * splat<V>(0.5), result);
}
#else
template <class V>
HWY_INLINE V normal_cdf(V x) {
  return each_lane(x * splat<V>(-kRootHalf), std::erfc) * splat<V>(0.5);
}
template <class V>
HWY_INLINE V sigmoid(V x) {
  return splat<V>(1) / (splat<V>(1) + simd::exp(splat<V>(0) - x));
}
#endif

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps the lower tail.
template <bool kIsTanhForm, bool kIsBackward>
struct Gelu {
  template <class V>
  HWY_INLINE V operator()(V x, [[maybe_unused]] V dy) const {
    // The tanh form is flat long before this bound, which keeps its slope from being 0 times inf.
    const V square = kIsTanhForm && kIsBackward ? at_most(x * x, splat<V>(1e4)) : x * x;
    const auto slope = [&](double cubic) HWY_ATTR {
      return each::MulAdd(square, splat<V>(4 * kPeakDensity * cubic), splat<V>(4 * kPeakDensity));
    };
    const V probability = kIsTanhForm ? sigmoid(x * slope(kCubic)) : normal_cdf(x);
    if constexpr (!kIsBackward) return x * probability;
    const V density =
        kIsTanhForm ? each::NegMulAdd(probability, probability, probability) * slope(3 * kCubic)
                    : simd::exp(square * splat<V>(-0.5)) * splat<V>(kPeakDensity);
    return dy * each::MulAdd(x, density, probability);
  }
};

template <class T, bool kIsTanhForm, bool kIsBackward>
void gelu_loop(void* out, const void* x, const void* dy, const void*, int64_t n) {
  map<T, 0, TAPER_HAS_VECTORS && sizeof(T) == 4 ? kBundled : kSingly>(
      out, x, kIsBackward ? dy : x, n, Gelu<kIsTanhForm, kIsBackward>());
}

template <class T>
constexpr Loop kLoops[2][2] = {{gelu_loop<T, false, false>, gelu_loop<T, false, true>},
                               {gelu_loop<T, true, false>, gelu_loop<T, true, true>}};

}  // namespace

Loop find_gelu(DType dtype, bool is_tanh_form, bool is_backward) {
  return (dtype == float32 ? kLoops<float> : kLoops<double>)[is_tanh_form][is_backward];
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {
namespace {

HWY_EXPORT(find_gelu);

void gelu_kernel(const KernelCall& call) {
  const Strided operands[] = {call.outputs[0], call.inputs[0], call.inputs.back()};
  const Loop loop = HWY_DYNAMIC_DISPATCH(find_gelu)(
      operands[0].dtype, call.attrs.as<prim::GeluAttrs>().by_tanh, call.inputs.size() == 2);
  map_elements(loop, {operands, call.inputs.size() + 1}, 8);
}

const KernelRegistration kRegistration{{"gelu", gelu_kernel}, {"gelu_backward", gelu_kernel}};

}  // namespace
}  // namespace taper::detail::cpu
#endif

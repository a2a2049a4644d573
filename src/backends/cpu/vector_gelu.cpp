// The fused kernels of GELU, which is x times the probability that a normal number is below x.
#include "backends/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector_gelu.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/strided.h"
#include "backends/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kPeakDensity = std::numbers::inv_sqrtpi * kRootHalf;
constexpr double kCubic = 0.044715;

template <bool kIsTanhForm, bool kIsBackward>
struct Gelu {
  template <class V>
  HWY_INLINE V operator()(V x, [[maybe_unused]] V dy) const {
    const V half = splat<V>(0.5);
    const V square = x * x;
    const auto slope = [&](double cubic) HWY_ATTR {
      return each::MulAdd(square, splat<V>(2 * kPeakDensity * cubic), splat<V>(2 * kPeakDensity));
    };
    const V odd = kIsTanhForm ? simd::tanh(x * slope(kCubic)) : simd::erf(x * splat<V>(kRootHalf));
    const V probability = each::MulAdd(half, odd, half);
    if constexpr (!kIsBackward) return x * probability;
    const V density = kIsTanhForm ? each::NegMulAdd(half * odd, odd, half) * slope(3 * kCubic)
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
  const View operands[] = {call.outputs[0], call.inputs[0], call.inputs.back()};
  const Loop loop = HWY_DYNAMIC_DISPATCH(find_gelu)(operands[0].dtype, call.attrs.option == 1,
                                                    call.inputs.size() == 2);
  map_elements(loop, {operands, call.inputs.size() + 1}, 8);
}

const KernelRegistration kRegistration{{"gelu", gelu_kernel}, {"gelu_backward", gelu_kernel}};

}  // namespace
}  // namespace taper::detail::cpu
#endif

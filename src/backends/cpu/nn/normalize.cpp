// Normalisation of one long line, in as few passes as its sums allow.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nn/normalize.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/nn/normalize.h"
#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;

// The sum of term(a[i], b[i]), in halves down to blocks.
template <class T, class Term>
T sum_of(const T* a, const T* b, int64_t n, const Term& term) {
  using D = hn::ScalableTag<T>;
  constexpr int64_t kStep = kLanes<D>;
  if (n > 128 * kStep) {
    const int64_t half = n / (8 * kStep) * 4 * kStep;
    return sum_of(a, b, half, term) + sum_of(a + half, b + half, n - half, term);
  }
  const VectorSource<D, false> x(a), y(b);
  auto totals = splat<Bundle<hn::Vec<D>>>(0);
  int64_t i = 0;
  for (; i + 4 * kStep <= n; i += 4 * kStep) totals = totals + term(x.bundle(i), y.bundle(i));
  auto total = (totals.a + totals.b) + (totals.c + totals.d);
  for (; i + kStep <= n; i += kStep) total = total + term(x.at(i), y.at(i));
  if (i < n)
    total = total +
            hn::IfThenElseZero(hn::FirstN(D(), n - i), term(x.last(i, n - i), y.last(i, n - i)));
  return hn::GetLane(hn::SumOfLanes(D(), total));
}

template <class T>
T normalize(T* y, const T* x, int64_t n, T eps) {
  const auto count = static_cast<T>(n);
  const T mean = sum_of(x, x, n, [](auto v, auto) HWY_ATTR { return v; }) / count;
  const auto centred = [mean](auto v) HWY_ATTR { return v - splat<decltype(v)>(mean); };
  const T squares = sum_of(x, x, n, [=](auto v, auto) HWY_ATTR { return centred(v) * centred(v); });
  const T rstd = 1 / std::sqrt(squares / count + eps);
  map<T, 0, kUnrolled>(
      y, x, x, n, [=](auto v, auto) HWY_ATTR { return centred(v) * splat<decltype(v)>(rstd); });
  return rstd;
}

template <class T>
void normalize_backward(T* dx, const T* y, const T* dy, int64_t n, T rstd) {
  const auto count = static_cast<T>(n);
  const T mean = sum_of(dy, dy, n, [](auto v, auto) HWY_ATTR { return v; }) / count;
  const T slope = sum_of(dy, y, n, [](auto u, auto v) HWY_ATTR { return u * v; }) / count;
  map<T, 0, kUnrolled>(dx, dy, y, n, [=](auto u, auto v) HWY_ATTR {
    using V = decltype(u);
    return (u - splat<V>(mean) - v * splat<V>(slope)) * splat<V>(rstd);
  });
}

}  // namespace

std::tuple<NormalizeLoops<float>, NormalizeLoops<double>> all_normalize_loops() {
  return {{normalize<float>, normalize_backward<float>},
          {normalize<double>, normalize_backward<double>}};
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(all_normalize_loops);

const std::tuple<NormalizeLoops<float>, NormalizeLoops<double>>& normalize_loops() {
  static const auto kLoops = HWY_DYNAMIC_DISPATCH(all_normalize_loops)();
  return kLoops;
}

}  // namespace taper::detail::cpu
#endif

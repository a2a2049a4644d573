// Normalisation of one contiguous line.
#pragma once

#include <cstdint>
#include <tuple>

namespace taper::detail::cpu {

template <class T>
struct NormalizeLoops {
  /// Returns the reciprocal of the standard deviation.
  T (*forward)(T* y, const T* x, int64_t n, T eps);
  void (*backward)(T* dx, const T* y, const T* dy, int64_t n, T rstd);
};

const std::tuple<NormalizeLoops<float>, NormalizeLoops<double>>& normalize_loops();

}  // namespace taper::detail::cpu

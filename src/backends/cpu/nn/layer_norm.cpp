// Fused kernels that standardise the last axis, for layer, group and instance norms.
#include <cmath>

#include "backends/cpu/nn/normalize.h"
#include "backends/cpu/nn/row_tiles.h"
#include "primitives/kernel_attrs.h"

namespace taper::detail::cpu::rows {
namespace {

using enum Op;

struct Normalize {
  template <class T>
  static void run(const Tile<T>& tile) {
    run_plainly(tile);
    const auto [y, rstd, x, unused] = tile.operands;
    constexpr T kMaxTrusted = sizeof(T) == 4 ? T(0x1p45) : T(0x1p480);
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (!(rstd[row] > 0 && rstd[row] < kMaxTrusted)) [[unlikely]]
        run_rescaled(y + row * tile.n, rstd[row], x + row * tile.n, tile.n, tile.eps);
    }
  }

  // For a line whose sums overflowed or underflowed.
  template <class T>
  static void run_rescaled(T* y, T& rstd, const T* x, int64_t n, double eps) {
    double peak = 0;
    for (int64_t i = 0; i < n; ++i) peak = std::max<double>(peak, std::abs(x[i]));
    if (peak == 0 || std::isinf(peak)) return;
    const double scale = std::ldexp(1.0, -std::clamp(std::ilogb(peak), -1000, 1000));
    const auto count = static_cast<double>(n);
    double mean = 0, squares = 0;
    for (int64_t i = 0; i < n; ++i) mean += x[i] * scale;
    mean /= count;
    for (int64_t i = 0; i < n; ++i) squares += (x[i] * scale - mean) * (x[i] * scale - mean);
    const double deviation = std::hypot(std::sqrt(squares / count), std::sqrt(eps) * scale);
    for (int64_t i = 0; i < n; ++i) y[i] = static_cast<T>((x[i] * scale - mean) / deviation);
    rstd = static_cast<T>(scale / deviation);
  }

  template <class T>
  static void run_plainly(const Tile<T>& tile) {
    const auto [y, rstd, x, unused] = tile.operands;
    if (tile.n >= kLongLine) {
      const auto forward = std::get<NormalizeLoops<T>>(normalize_loops()).forward;
      for (int64_t row = 0; row < tile.rows; ++row)
        rstd[row] = forward(y + row * tile.n, x + row * tile.n, tile.n, tile.eps);
      return;
    }
    tile.mean(tile.first, x);
    tile.map_rows(kSub, y, x, tile.first);
    tile.map(kMul, tile.work, y, y);
    tile.mean(rstd, tile.work);
    for (int64_t row = 0; row < tile.rows; ++row) rstd[row] = 1 / std::sqrt(rstd[row] + tile.eps);
    tile.map_rows(kMul, y, y, rstd);
  }
};

struct NormalizeBackward {
  template <class T>
  static void run(const Tile<T>& tile) {
    const auto [dx, y, rstd, dy] = tile.operands;
    if (tile.n >= kLongLine) {
      const auto backward = std::get<NormalizeLoops<T>>(normalize_loops()).backward;
      for (int64_t row = 0, at = 0; row < tile.rows; ++row, at += tile.n)
        backward(dx + at, y + at, dy + at, tile.n, rstd[row]);
      return;
    }
    tile.mean(tile.first, dy);
    tile.map(kMul, tile.work, dy, y);
    tile.mean(tile.second, tile.work);
    tile.map_rows(kMul, tile.work, y, tile.second);
    tile.map_rows(kSub, dx, dy, tile.first);
    tile.map(kSub, dx, dx, tile.work);
    tile.map_rows(kMul, dx, dx, rstd);
  }
};

const KernelRegistration kRegistration{
    {"normalize",
     [](const KernelCall& call) {
       run_along<Normalize>(call, -1, NAN, call.attrs.as<prim::NormalizeAttrs>().eps);
     }},
    {"normalize_backward",
     [](const KernelCall& call) { run_along<NormalizeBackward>(call, -1, NAN); }},
};

}  // namespace
}  // namespace taper::detail::cpu::rows

// Fused kernels of softmax and its relatives.
#include <cmath>

#include "backends/cpu/nn/row_tiles.h"
#include "backends/cpu/simd/chains.h"
#include "primitives/kernel_attrs.h"

namespace taper::detail::cpu::rows {
namespace {

using enum Op;

/// A probability this near to 1 has lost too many digits of its complement.
constexpr float kNearlyCertain = 0x1p-6F;

struct Softmax {
  template <class T>
  static void run(const Tile<T>& tile) {
    T* const y = tile.operands[0];
    const T* const x = tile.operands[1];
    tile.reduce(Combine::kMax, tile.first, x);
    tile.map_rows(kSub, y, x, tile.first);
    tile.map(kExp, y, y);
    tile.reduce(Combine::kSum, tile.first, y);
    for (int64_t row = 0; row < tile.rows; ++row) tile.first[row] = 1 / tile.first[row];
    tile.map_rows(kMul, y, y, tile.first);
  }
};

// Leaves log(sum(exp(x))) in `tile.second`, for rows whose largest element is 0.
template <class T>
void log_of_total(const Tile<T>& tile, const T* x) {
  tile.map(kExp, tile.work, x);
  tile.reduce(Combine::kSum, tile.second, tile.work);
  const auto is_certain = [](T total) { return total >= 1 && total < 1 + kNearlyCertain; };
  if (std::none_of(tile.second, tile.second + tile.rows, is_certain))
    return tile.map_statistics(kLog, tile.second);
  // Such a row is summed again without its 1.
  tile.map(kTrunc, tile.spread, tile.work);
  tile.map(kSub, tile.work, tile.work, tile.spread);
  tile.reduce(Combine::kSum, tile.first, tile.work);
  for (int64_t row = 0; row < tile.rows; ++row) {
    tile.first[row] = is_certain(tile.second[row]) ? tile.first[row] : 0;
    tile.second[row] = is_certain(tile.second[row]) ? 1 : tile.second[row];
  }
  tile.map_statistics(kLog1p, tile.first);
  tile.map_statistics(kLog, tile.second);
  for (int64_t row = 0; row < tile.rows; ++row) tile.second[row] += tile.first[row];
}

struct LogSoftmax {
  template <class T>
  static void run(const Tile<T>& tile) {
    T* const y = tile.operands[0];
    const T* const x = tile.operands[1];
    tile.reduce(Combine::kMax, tile.first, x);
    tile.map_rows(kSub, y, x, tile.first);
    log_of_total(tile, y);
    tile.map_rows(kSub, y, y, tile.second);
  }
};

struct LogSumExp {
  template <class T>
  static void run(const Tile<T>& tile) {
    const auto [rest, shift, x, unused] = tile.operands;
    tile.reduce(Combine::kMax, shift, x);
    for (int64_t row = 0; row < tile.rows; ++row)
      shift[row] = std::isinf(shift[row]) ? 0 : shift[row];
    tile.map_rows(kSub, tile.work, x, shift);
    log_of_total(tile, tile.work);
    std::copy_n(tile.second, tile.rows, rest);
  }
};

struct SoftmaxBackward {
  template <class T>
  static void run(const Tile<T>& tile) {
    const auto [dx, y, dy, unused] = tile.operands;
    tile.map(kMul, dx, y, dy);
    tile.reduce(Combine::kSum, tile.first, dx);
    tile.map_rows(kSub, dx, dy, tile.first);
    tile.map(kMul, dx, y, dx);
  }
};

struct LogSoftmaxBackward {
  template <class T>
  static void run(const Tile<T>& tile) {
    const auto [dx, y, dy, unused] = tile.operands;
    tile.reduce(Combine::kSum, tile.first, dy);
    tile.map(kExp, dx, y);
    const Chain step{kMul, kSub, true};
    if (const ChainLoop loop = tile.n >= kLongLine ? find_chain(step, tile.kDType, 2) : nullptr) {
      const auto bytes = [](T* elements) { return reinterpret_cast<char*>(elements); };
      const int64_t row = tile.n * tile.kBytes;
      loop(bytes(dx), bytes(dx), bytes(tile.first), bytes(dy), nullptr, tile.n,
           {tile.rows, {row, row, tile.kBytes, row}});
    } else {
      tile.map_rows(kMul, dx, dx, tile.first);
      tile.map(kSub, dx, dy, dx);
    }
    // Where exp(y) is nearly 1, that cancelled. The largest of each block shows where to look.
    constexpr int64_t kBlock = 1024;
    for (int64_t start = 0, size = tile.rows * tile.n; start < size; start += kBlock) {
      const int64_t count = std::min(kBlock, size - start);
      T largest;
      find_row_reduction(Combine::kMax, tile.kDType)(&largest, y + start, count, 1, 0);
      if (largest < -kNearlyCertain) continue;
      for (int64_t i = start; i < start + count; ++i) {
        if (!(y[i] > -kNearlyCertain)) continue;
        const T total = tile.first[i / tile.n];
        dx[i] = (dy[i] - total) - std::expm1(y[i]) * total;
      }
    }
  }
};

template <class Body>
void kernel(const KernelCall& call) {
  run_along<Body>(call, call.attrs.as<prim::AxisAttrs>().axis, -INFINITY);
}

const KernelRegistration kRegistration{
    {"softmax", kernel<Softmax>},
    {"log_softmax", kernel<LogSoftmax>},
    {"logsumexp", kernel<LogSumExp>},
    {"softmax_backward", kernel<SoftmaxBackward>},
    {"log_softmax_backward", kernel<LogSoftmaxBackward>},
};

}  // namespace
}  // namespace taper::detail::cpu::rows

// Fused kernels that work along one axis: softmax and its relatives, and normalisation.
//
// A few lines at a time are laid out as the contiguous rows of a tile, which stays in the cache
// while the ordinary loops pass over it. Elementwise steps run over the whole tile at once, so
// short lines fill their vectors too.
#include <algorithm>
#include <cmath>

#include "backends/cpu/chains.h"
#include "backends/cpu/normalize.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/strided.h"
#include "backends/cpu/tiles.h"

namespace taper::detail::cpu {
namespace {

using enum Op;

constexpr int64_t kTileBytes = 1 << 13;
constexpr int64_t kMostTransposedBytes = 1 << 18;
constexpr int64_t kLongLine = 64;
/// A probability this near to 1 has lost too many digits of its complement.
constexpr float kNearlyCertain = 0x1p-6F;

template <class T>
struct Tile {
  static constexpr DType kDType = dtype_of<T>();
  static constexpr int64_t kBytes = sizeof(T);

  /// One result for each row.
  void reduce(Combine combine, T* results, const T* x) const {
    find_row_reduction(combine, kDType)(results, x, n, rows, n * kBytes);
  }
  void mean(T* results, const T* x) const {
    reduce(Combine::kSum, results, x);
    for (int64_t row = 0; row < rows; ++row) results[row] /= static_cast<T>(n);
  }
  void map(Op op, T* out, const T* x, const T* y = nullptr) const {
    find_loop(op, kDType, 0)(out, x, y, nullptr, rows * n);
  }
  /// The second operand has one element for each row.
  void map_rows(Op op, T* out, const T* x, const T* per_row) const {
    if (const Loop loop = n >= kLongLine ? find_loop(op, kDType, 2) : nullptr) {
      for (int64_t row = 0; row < rows; ++row)
        loop(out + row * n, x + row * n, per_row + row, nullptr, n);
    } else {
      load_tile(spread, per_row, kBytes, n, 0, rows, kBytes);
      map(op, out, x, spread);
    }
  }
  /// Replaces one element for each row.
  void map_statistics(Op op, T* per_row) const {
    find_loop(op, kDType, 0)(per_row, per_row, nullptr, nullptr, rows);
  }

  int64_t rows, n;
  /// The outputs and then the inputs. One with size 1 along the axis has an element for each row.
  T* operands[kMaxOperands];
  /// Two tiles, and two sets of an element for each row.
  T *work, *spread, *first, *second;
  T eps;
};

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

struct Normalize {
  template <class T>
  static void run(const Tile<T>& tile) {
    run_plainly(tile);
    const auto [y, rstd, x, unused] = tile.operands;
    constexpr T kLargestTrusted = sizeof(T) == 4 ? T(0x1p45) : T(0x1p480);
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (!(rstd[row] > 0 && rstd[row] < kLargestTrusted)) [[unlikely]]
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

// The operands as a nest over the lines, and an axis along them.
class Lines {
 public:
  Lines(const KernelCall& call, int64_t axis_from_end) : outputs_(call.outputs.size()) {
    View views[kMaxOperands];
    Ints shapes[kMaxOperands];
    for (const Inputs values : {call.outputs, call.inputs}) {
      for (const Value& value : values) {
        View& view = views[count_] = value;
        Ints& shape = shapes[count_] = concrete(value.shape());
        const int64_t axis = value.rank() + axis_from_end;
        const int64_t length = axis < 0 ? 1 : std::exchange(shape[axis], 1);
        lines_[count_] = {view.data, length,
                          length == 1 ? 0 : view.strides[axis] * itemsize(view.dtype)};
        view.shape = shape;
        if (length != 1) n_ = length;
        ++count_;
      }
    }
    axes_ = make_axes({views, count_});
    merge_axes(axes_);
  }

  template <class T>
  void run(void (*body)(const Tile<T>&), T eps) const {
    constexpr int64_t kBytes = sizeof(T);
    int64_t rows = kTileBytes / (n_ * kBytes);
    for (std::size_t k = 0; k < count_; ++k) {
      // Lines that lie side by side are taken a whole cache line at a time.
      if (lines_[k].stride <= kBytes) continue;
      rows = std::max(rows, std::min(64 / kBytes, kMostTransposedBytes / (n_ * kBytes)));
    }
    Ints extents(axes_.size(), 1);
    extents[0] = rows = std::clamp<int64_t>(rows, 1, axes_[0].size);
    const Axes grid = tile_axes(axes_, extents);
    const int64_t grain = ceil_div(kParallelBytes / 8, rows * n_ * kBytes);
    parallel_for(point_count(grid), grain, [&](int64_t begin, int64_t end) {
      const int64_t room = ceil_div(rows * n_, 16) * 16;
      const Scratch scratch(((count_ + 2) * room + 2 * rows) * kBytes);
      T* const work = scratch.as<T>() + count_ * room;
      Tile<T> tile{0, n_, {}, work, work + room, work + 2 * room, work + 2 * room + rows, eps};
      for_points(grid, begin, end, [&](const Odometer& at) {
        tile.rows = std::min(rows, axes_[0].size - at.position(0) * rows);
        run_tile(body, tile, at, scratch.as<T>(), room);
      });
    });
  }

 private:
  struct Line {
    char* data;
    int64_t length, stride;
  };

  template <class T>
  void run_tile(void (*body)(const Tile<T>&), Tile<T>& tile, const Odometer& at, T* buffers,
                int64_t room) const {
    constexpr int64_t kBytes = sizeof(T);
    for (std::size_t k = 0; k < count_; ++k) {
      const auto [data, length, stride] = lines_[k];
      const int64_t row_stride = axes_[0].stride[k];
      const bool is_dense =
          (length == 1 || stride == kBytes) && (tile.rows == 1 || row_stride == length * kBytes);
      tile.operands[k] = is_dense ? reinterpret_cast<T*>(data + at.offset(k)) : buffers + k * room;
      if (is_dense || k < outputs_) continue;
      load_tile(tile.operands[k], data + at.offset(k), kBytes, length, stride, tile.rows,
                row_stride);
    }
    body(tile);
    for (std::size_t k = 0; k < outputs_; ++k) {
      const auto [data, length, stride] = lines_[k];
      if (tile.operands[k] != buffers + k * room) continue;
      store_tile(data + at.offset(k), tile.operands[k], kBytes, length, stride, tile.rows,
                 axes_[0].stride[k]);
    }
  }

  std::size_t outputs_;
  std::size_t count_ = 0;
  Line lines_[kMaxOperands] = {};
  int64_t n_ = 1;
  Axes axes_;
};

template <class Body, bool kHasAxis = true>
void lines_kernel(const KernelCall& call) {
  const Lines lines(call, kHasAxis ? call.attrs.ints[0] : -1);
  if (call.inputs[0].numel().is(0)) {
    // Only statistics have elements: the spread of nothing, or the logarithm of an empty sum,
    // which has two parts.
    double nothing = kHasAxis ? -INFINITY : NAN;
    for (const Value& output : call.outputs)
      copy_elements(output, View(reinterpret_cast<char*>(&nothing), float64, {}, {}));
    return;
  }
  if (call.inputs[0].dtype() == float32) {
    lines.run<float>(Body::run, call.attrs.scalar.to<float>());
  } else {
    lines.run<double>(Body::run, call.attrs.scalar.to<double>());
  }
}

const KernelRegistration kRegistration{
    {"softmax", lines_kernel<Softmax>},
    {"log_softmax", lines_kernel<LogSoftmax>},
    {"logsumexp", lines_kernel<LogSumExp>},
    {"softmax_backward", lines_kernel<SoftmaxBackward>},
    {"log_softmax_backward", lines_kernel<LogSoftmaxBackward>},
    {"normalize", lines_kernel<Normalize, false>},
    {"normalize_backward", lines_kernel<NormalizeBackward, false>},
};

}  // namespace
}  // namespace taper::detail::cpu

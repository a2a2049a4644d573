// What the fused kernels that work along one axis share.
//
// A few lines at a time are laid out as the contiguous rows of a tile, which stays in the cache
// while the ordinary loops pass over it. Elementwise steps run over the whole tile at once, so
// short lines fill their vectors too.
#pragma once

#include <algorithm>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/iteration/tiles.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu::rows {

inline constexpr int64_t kTileBytes = 1 << 13;
inline constexpr int64_t kMaxTransposedBytes = 1 << 18;
inline constexpr int64_t kLongLine = 64;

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

// The operands as a nest over the lines, and an axis along them.
class Lines {
 public:
  Lines(const KernelCall& call, int64_t axis_from_end) : outputs_(call.outputs.size()) {
    Strided views[kMaxOperands];
    Ints shapes[kMaxOperands];
    for (const Inputs values : {call.outputs, call.inputs}) {
      for (const Value& value : values) {
        Strided& view = views[count_] = value;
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
      rows = std::max(rows, std::min(64 / kBytes, kMaxTransposedBytes / (n_ * kBytes)));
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

/// Runs `Body::run` on each tile. With no elements, every output is `of_nothing`.
template <class Body>
void run_along(const KernelCall& call, int64_t axis_from_end, double of_nothing, double eps = 0) {
  const Lines lines(call, axis_from_end);
  if (call.inputs[0].numel().is(0)) {
    for (const Value& output : call.outputs)
      copy_elements(output, Strided(reinterpret_cast<char*>(&of_nothing), float64, {}, {}));
  } else if (call.inputs[0].dtype() == float32) {
    lines.run<float>(Body::run, static_cast<float>(eps));
  } else {
    lines.run<double>(Body::run, eps);
  }
}

}  // namespace taper::detail::cpu::rows

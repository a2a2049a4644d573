// Reductions, as a series of passes that each shrink one axis into a dense buffer.
//
// A pass reduces along rows if its axis is the contiguous one, and down columns otherwise. A long
// axis is cut into pieces of a fixed length, whose results the next pass reduces. That keeps sums
// accurate and gives threads work, and the order of the additions never depends on the threads.
#include "backends/cpu/kernels/reduce.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/reduce.h"

namespace taper::detail::cpu {
namespace {

// The operands of the axes. A reduced axis is one along which the output does not move.
enum Operand { kIn, kOut, kBuffer };

constexpr int64_t kRowPiece = 1 << 14;
constexpr int64_t kColumnPiece = 256;
constexpr int64_t kWidenedColumnPiece = 32;
constexpr int64_t kColumnBytes = 1 << 13;

bool is_reduced(const Axis& axis) { return axis.size > 1 && axis.stride[kOut] == 0; }

class Reducer {
 public:
  Reducer(Combine combine, const char* in, DType dtype, Axes axes)
      : combine_(combine),
        stored_(dtype),
        dtype_(compute_dtype(dtype)),
        bytes_(itemsize(dtype_)),
        in_(in),
        axes_(std::move(axes)) {}

  void reduce_into(char* out) {
    while (true) {
      sort_axes(axes_, kIn);
      merge_axes(axes_);
      // Only a broadcast of one element has no contiguous axis.
      if (axes_[0].stride[kIn] != itemsize(stored_)) axes_.insert_at(0, Axis());
      const int64_t chosen = choose_axis();
      if (chosen < 0) break;
      if (run_pass(chosen, out)) return;
    }
    for (Axis& axis : axes_) std::swap(axis.stride[kIn], axis.stride[kOut]);
    copy_elements(out, in_, bytes_, axes_);
  }

 private:
  // The axis that leaves the least for later passes, unless the rows are long enough to go first.
  int64_t choose_axis() const {
    if (is_reduced(axes_[0]) && axes_[0].size >= 64) return 0;
    int64_t chosen = -1;
    for (int64_t i = 0; i < axes_.ssize(); ++i) {
      if (is_reduced(axes_[i]) && (chosen < 0 || axes_[i].size > axes_[chosen].size)) chosen = i;
    }
    return chosen;
  }

  // Returns whether it wrote the final result.
  bool run_pass(int64_t chosen, char* out) {
    const bool along_rows = chosen == 0;
    const Axis reduced = axes_[chosen];
    const int64_t piece =
        std::min(reduced.size,
                 along_rows ? kRowPiece : (is_half(stored_) ? kWidenedColumnPiece : kColumnPiece));
    // What remains: the other axes, and outermost the pieces.
    axes_.erase_at(chosen);
    axes_.push_back({ceil_div(reduced.size, piece), {reduced.stride[kIn] * piece}});
    int64_t dense = bytes_;
    bool is_final = true;
    for (Axis& axis : axes_) {
      axis.stride[kBuffer] = dense;
      is_final &= axis.size == 1 || axis.stride[kOut] == dense;
      dense *= axis.size;
    }
    auto buffer = is_final ? nullptr : std::make_unique<Scratch>(dense);
    char* const target = is_final ? out : buffer->as<char>();
    run_loops(along_rows, reduced, piece, target);
    for (Axis& axis : axes_) axis.stride[kIn] = std::exchange(axis.stride[kBuffer], 0);
    in_ = target;
    stored_ = dtype_;
    buffer_ = std::move(buffer);
    return is_final;
  }

  void run_loops(bool along_rows, const Axis& reduced, int64_t piece, char* target) const {
    const Reduction loop =
        along_rows ? find_row_reduction(combine_, dtype_) : find_column_reduction(combine_, dtype_);
    const Axis inner = axes_[0];
    const bool widens = is_half(stored_);
    const int64_t most = along_rows || widens ? kRowPiece / piece : kColumnBytes / bytes_;
    Ints extents(axes_.size(), 1);
    const int64_t width = extents[0] = std::min(inner.size, most);
    // Small planes are taken several at a time. The last axis is that of the pieces.
    const Axis next = axes_.size() > 2 ? axes_[1] : Axis();
    const int64_t depth = extents[1] =
        std::clamp<int64_t>(kRowPiece / (width * piece), 1, next.size);
    const Axes grid = tile_axes(axes_, extents);
    const int64_t grain = ceil_div(kParallelBytes, depth * width * piece * bytes_);
    parallel_for(point_count(grid), grain, [&](int64_t begin, int64_t end) {
      std::optional<Scratch> wide;
      if (widens) wide.emplace(width * piece * bytes_);
      for_points(grid, begin, end, [&](const Odometer& at) {
        const int64_t count = std::min(width, inner.size - at.position(0) * width);
        const int64_t length = std::min(piece, reduced.size - at.position(grid.size() - 1) * piece);
        const int64_t planes = depth == 1 ? 1 : std::min(depth, next.size - at.position(1) * depth);
        for (int64_t i = 0; i < planes; ++i) {
          char* const to = target + at.offset(kBuffer) + i * next.stride[kBuffer];
          const char* from = in_ + at.offset(kIn) + i * next.stride[kIn];
          const int64_t n = along_rows ? length : count, rows = along_rows ? count : length;
          int64_t stride = (along_rows ? inner : reduced).stride[kIn];
          if (wide) {
            widen(wide->as<float>(), std::exchange(from, wide->as<char>()), n, rows, stride);
            stride = n * bytes_;
          }
          loop(to, from, n, rows, stride);
        }
      });
    });
  }

  void widen(float* to, const char* from, int64_t n, int64_t rows, int64_t stride) const {
    const Loop convert = find_convert(stored_, float32);
    if (stride == n * itemsize(stored_)) return convert(to, from, nullptr, nullptr, n * rows);
    for (int64_t row = 0; row < rows; ++row)
      convert(to + row * n, from + row * stride, nullptr, nullptr, n);
  }

  Combine combine_;
  /// The first pass widens 16-bit floats as it reads them.
  DType stored_;
  DType dtype_;
  int64_t bytes_;
  const char* in_;
  Axes axes_;
  std::unique_ptr<Scratch> buffer_;
};

bool needs_packing(const Strided& x, const Ints& axes) {
  const auto shrinks = [&](int64_t axis) { return x.shape[axis] > 1; };
  if (is_half(x.dtype) && std::none_of(axes.begin(), axes.end(), shrinks)) return true;
  bool moves = false;
  for (std::size_t i = 0; i < x.shape.size(); ++i) {
    if (x.shape[i] == 1 || x.strides[i] == 0) continue;
    if (x.strides[i] == 1) return false;
    moves = true;
  }
  return moves;
}

// A dense copy in the dtype of the arithmetic. Broadcast axes stay broadcast.
Value packed(const Value& x) {
  Shape stored = x.shape();
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (x.strides()[i].is(0)) stored[i] = 1;
  }
  Layout layout{{stored, compute_dtype(x.dtype()), x.device()},
                dense_strides(stored, stride_order(stored, x.strides()))};
  const Value copy = host_value(layout);
  copy_elements(copy, Strided(x.bytes(), x.dtype(), plain(stored), plain(x.strides())));
  layout.shape = x.shape();
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (stored[i].is(1)) layout.strides[i] = 0;
  }
  return Value(std::move(layout), copy.storage());
}

// Returns false unless the reduced axes are the last ones of a small contiguous value.
bool try_single_pass(Combine combine, const Strided& x, const Ints& axes, char* out) {
  const int64_t first = std::ssize(x.shape) - axes.ssize();
  if (is_half(x.dtype) || axes.empty() || axes[0] != first) return false;
  int64_t n = 1;
  int64_t count = 1;
  for (int64_t i = std::ssize(x.shape) - 1; i >= 0; --i) {
    if (x.shape[i] != 1 && x.strides[i] != count) return false;
    count *= x.shape[i];
    if (i == first) n = count;
  }
  if (count > kRowPiece) return false;
  find_row_reduction(combine, x.dtype)(out, x.data, n, count / n, n * itemsize(x.dtype));
  return true;
}

template <Combine kCombine>
void reduce_kernel(const KernelCall& call) {
  reduce_elements(kCombine, call.inputs[0], call.attrs.as<prim::ReduceAttrs>().axes,
                  call.outputs[0]);
}

const KernelRegistration kRegistration{
    {"sum", reduce_kernel<Combine::kSum>},
    {"prod", reduce_kernel<Combine::kProd>},
    {"amax", reduce_kernel<Combine::kMax>},
    {"amin", reduce_kernel<Combine::kMin>},
};

}  // namespace

void reduce_elements(Combine combine, const Value& x, const Ints& axes, const Value& out) {
  if (x.numel().is(0)) {
    bool identity = combine == Combine::kProd || combine == Combine::kMin;
    return copy_elements(out, Strided(reinterpret_cast<char*>(&identity), bool_, {}, {}));
  }
  if (try_single_pass(combine, x, axes, out.bytes())) return;
  const Value in = needs_packing(x, axes) ? packed(x) : x;
  const Value result = is_half(x.dtype())
                           ? host_value(contiguous_layout({out.shape(), float32, out.device()}))
                           : out;
  const Strided view = in;
  Ints strides(view.shape.size(), 0);
  for (int64_t i = in.rank() - 1, dense = 1; i >= 0; --i) {
    if (!axes.contains(i)) strides[i] = std::exchange(dense, dense * view.shape[i]);
  }
  const Strided operands[] = {view, Strided(result.bytes(), result.dtype(), view.shape, strides)};
  Axes nest = make_axes(operands);
  // The contiguous axis must sort before one whose stride is -1.
  const auto contiguous = std::find_if(nest.begin(), nest.end(), [&](const Axis& axis) {
    return axis.stride[kIn] == itemsize(view.dtype);
  });
  if (contiguous != nest.end()) std::swap(*contiguous, nest[0]);
  Reducer(combine, view.data, view.dtype, std::move(nest)).reduce_into(result.bytes());
  if (is_half(x.dtype())) copy_elements(out, result);
}

}  // namespace taper::detail::cpu

// Runs contiguous loops over strided operands.
//
// The nest is cut into tiles. Where rows are long, a tile is a few rows and the loop runs once for
// each. Where they are short, a tile is several whole inner axes and the loop runs once for all.
// An operand that the loop cannot read in place is first packed into a buffer, and stays there for
// as long as the next tile needs the same elements.
#include "primitives/elementwise.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/iteration/tiles.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu {
namespace {

constexpr int64_t kTileBytes = 8192;
constexpr int64_t kSmallCount = 1024;
constexpr int64_t kLongRow = 64;
constexpr int64_t kMaxExpandedBytes = 1 << 18;

int64_t cost_of(Op op, DType dtype) {
  const bool is_function =
      (op >= Op::kSqrt && op <= Op::kErfc) || (op >= Op::kFmod && op <= Op::kHypot);
  return is_function ? (is_complex(dtype) ? 32 : 4) : 1;
}

// A loop, with the conversions around it that 16-bit floats need.
class WidenedLoop {
 public:
  WidenedLoop(Loop loop, std::span<const Strided> operands) : loop_(loop), operands_(operands) {}
  WidenedLoop(Op op, std::span<const Strided> operands) : operands_(operands) {
    const DType result = operands[0].dtype;
    if (op == Op::kConvert) {
      loop_ = find_convert(operands[1].dtype, result);
    } else if (op == Op::kNextafter && is_half(result) && operands[1].dtype == operands[2].dtype) {
      loop_ = find_half_nextafter(result);
    } else {
      op_ = op;
      loop_ = find_loop(op, compute_dtype(operands.back().dtype), 0);
      has_halves_ = is_half(result) || is_half(operands[1].dtype) || is_half(operands.back().dtype);
    }
  }

  /// Switches to the loop that broadcasts these inputs itself, if there is one.
  bool broadcast(unsigned scalar_mask) {
    if (scalar_mask == 0) return true;
    if (op_ == Op::kConvert) return false;
    const Loop loop = find_loop(op_, compute_dtype(operands_.back().dtype), scalar_mask);
    if (!loop) return false;
    loop_ = loop;
    scalar_mask_ = scalar_mask;
    return true;
  }

  void operator()(char* const* at, int64_t n) const {
    has_halves_ ? run_widened(at, n) : loop_(at[0], at[1], at[2], at[3], n);
  }

 private:
  [[gnu::noinline]] void run_widened(char* const* at, int64_t n) const {
    constexpr int64_t kChunk = 512;
    alignas(64) float wide[kMaxOperands][kChunk];
    for (int64_t done = 0; done < n; done += kChunk) {
      const int64_t count = std::min(kChunk, n - done);
      void* chunk[kMaxOperands] = {};
      for (std::size_t k = 0; k < operands_.size(); ++k) {
        const DType dtype = operands_[k].dtype;
        const bool is_scalar = (scalar_mask_ << 1 >> k & 1) != 0;
        char* const own = at[k] + (is_scalar ? 0 : done * itemsize(dtype));
        chunk[k] = is_half(dtype) ? static_cast<void*>(wide[k]) : own;
        if (k == 0 || !is_half(dtype)) continue;
        find_convert(dtype, float32)(wide[k], own, nullptr, nullptr, is_scalar ? 1 : count);
      }
      loop_(chunk[0], chunk[1], chunk[2], chunk[3], count);
      if (const DType result = operands_[0].dtype; is_half(result)) {
        find_convert(float32, result)(at[0] + 2 * done, wide[0], nullptr, nullptr, count);
      }
    }
  }

  Loop loop_ = nullptr;
  std::span<const Strided> operands_;
  // kConvert stands for any loop that has no scalar forms.
  Op op_ = Op::kConvert;
  unsigned scalar_mask_ = 0;
  bool has_halves_ = false;
};

class TiledMap {
 public:
  TiledMap(WidenedLoop step, std::span<const Strided> operands)
      : step_(step), count_(static_cast<int>(operands.size())), axes_(make_axes(operands)) {
    for (int k = 0; k < count_; ++k) {
      data_[k] = operands[k].data;
      bytes_[k] = itemsize(operands[k].dtype);
      widest_ = std::max(widest_, bytes_[k]);
    }
    sort_axes(axes_, 0);
    merge_axes(axes_);
    expand_periodic_inputs();
    plan();
  }

  void run(int64_t cost) const {
    const Axes grid = tile_axes(axes_, extents_);
    int64_t tile_cost = cost * std::max<int64_t>(widest_, 4);
    for (const int64_t extent : extents_) tile_cost *= extent;
    parallel_for(point_count(grid), ceil_div(kParallelBytes, tile_cost),
                 [&](int64_t begin, int64_t end) { run_tiles(grid, begin, end); });
  }

 private:
  bool is_dense(int k, std::size_t rank) const {
    int64_t expected = bytes_[k];
    for (std::size_t i = 0; i < rank; expected *= axes_[i++].size) {
      if (axes_[i].size > 1 && axes_[i].stride[k] != expected) return false;
    }
    return true;
  }
  bool is_constant(int k, std::size_t rank) const {
    return std::all_of(axes_.begin(), axes_.begin() + rank,
                       [&](const Axis& axis) { return axis.stride[k] == 0; });
  }

  // An input with short rows that an outer axis repeats is laid out once, instead of once for each
  // repetition: [64, 64, 1] beside [192, 64, 64, 3] becomes [64, 64, 3].
  void expand_periodic_inputs() {
    for (int k = 1; k < count_ && axes_[0].size < kLongRow; ++k) {
      std::size_t rank = axes_.size();
      while (rank > 0 && axes_[rank - 1].stride[k] == 0) --rank;
      if (rank < 2 || point_count(outer_axes(axes_, rank)) < 4 || is_dense(k, rank)) continue;
      const int64_t bytes = point_count({axes_.data(), rank}) * bytes_[k];
      if (bytes > kMaxExpandedBytes) continue;
      Axes copy;
      int64_t stride = bytes_[k];
      for (std::size_t i = 0; i < rank; stride *= axes_[i++].size) {
        copy.push_back({axes_[i].size, {stride, std::exchange(axes_[i].stride[k], stride)}});
      }
      char* const expanded = expanded_[k].emplace(bytes).as<char>();
      copy_elements(expanded, std::exchange(data_[k], expanded), bytes_[k], std::move(copy));
      merge_axes(axes_);
    }
  }

  // Decides which operands are packed, if the loop runs over `rank` axes at once.
  bool choose_packing(std::size_t rank) {
    unsigned scalar_mask = 0;
    for (int k = 1; k < count_; ++k) scalar_mask |= is_constant(k, rank) ? 1U << (k - 1) : 0;
    while (!step_.broadcast(scalar_mask)) scalar_mask &= scalar_mask - 1;
    bool any = false;
    for (int k = 0; k < count_; ++k) {
      packed_[k] = (scalar_mask << 1 >> k & 1) == 0 && !is_dense(k, rank);
      any |= packed_[k];
    }
    return any;
  }

  void plan() {
    const int64_t tile_points = kTileBytes / widest_;
    by_rows_ = axes_[0].size >= kLongRow;
    if (!by_rows_) {
      extents_ = leading_extents(axes_, tile_points);
      for (tile_rank_ = axes_.size(); tile_rank_ > 2 && extents_[tile_rank_ - 1] == 1;)
        --tile_rank_;
      choose_packing(extents_[tile_rank_ - 1] == 1 ? 1 : tile_rank_);
      return;
    }
    const bool packs = choose_packing(1);
    const int64_t points = packs ? tile_points : 4 * tile_points;
    const int64_t width =
        std::min(axes_[0].size, pair_with_transposed_axis() ? points / 16 : points);
    extents_.resize(axes_.size(), 1);
    extents_[0] = width;
    extents_[1] = std::min(axes_[1].size, points / width);
  }

  // If an operand is contiguous along some outer axis, tiles should span that axis.
  bool pair_with_transposed_axis() {
    for (int k = 1; k < count_; ++k) {
      if (!packed_[k] || axes_[0].stride[k] == 0) continue;
      for (std::size_t i = 1; i < axes_.size(); ++i) {
        if (std::abs(axes_[i].stride[k]) != bytes_[k]) continue;
        std::swap(axes_[1], axes_[i]);
        return true;
      }
    }
    return false;
  }

  void move_tile(int k, char* buffer, char* elements, const Ints& sizes) const {
    SmallVector<CopyAxis, 8> axes;
    int64_t dense = bytes_[k];
    for (std::size_t i = 0; i < tile_rank_; dense *= sizes[i++]) {
      const int64_t own = axes_[i].stride[k];
      axes.push_back(k == 0 ? CopyAxis{sizes[i], own, dense} : CopyAxis{sizes[i], dense, own});
    }
    copy_block(k == 0 ? elements : buffer, k == 0 ? buffer : elements, bytes_[k], axes);
  }

  void run_tiles(const Axes& grid, int64_t begin, int64_t end) const {
    alignas(64) char buffers[kMaxOperands][kTileBytes + 192];
    std::pair<const char*, int64_t> held[kMaxOperands] = {};
    Ints sizes(tile_rank_, 1);
    for_points(grid, begin, end, [&](const Odometer& tile) {
      int64_t points = 1;
      for (std::size_t i = 0; i < tile_rank_; points *= sizes[i++]) {
        sizes[i] = std::min(extents_[i], axes_[i].size - tile.position(i) * extents_[i]);
      }
      const int64_t n = by_rows_ ? sizes[0] : points;
      const int64_t shape_key = points * kTileBytes + sizes[0];
      char* at[kMaxOperands] = {};
      int64_t row_stride[kMaxOperands] = {};
      for (int k = 0; k < count_; ++k) {
        char* const elements = data_[k] + tile.offset(k);
        at[k] = packed_[k] ? buffers[k] : elements;
        row_stride[k] = packed_[k] ? n * bytes_[k] : axes_[1].stride[k];
        if (k == 0 || !packed_[k]) continue;
        const char* const identity = elements;
        if (held[k] != std::pair(identity, shape_key)) move_tile(k, buffers[k], elements, sizes);
        held[k] = {identity, shape_key};
      }
      for (int64_t rows = by_rows_ ? sizes[1] : 1; rows > 0; --rows) {
        step_(at, n);
        for (int k = 0; k < kMaxOperands; ++k) at[k] += row_stride[k];
      }
      if (packed_[0]) move_tile(0, buffers[0], data_[0] + tile.offset(0), sizes);
    });
  }

  WidenedLoop step_;
  int count_;
  Axes axes_;
  char* data_[kMaxOperands] = {};
  int64_t bytes_[kMaxOperands] = {};
  int64_t widest_ = 1;
  std::optional<Scratch> expanded_[kMaxOperands];
  Ints extents_;
  std::size_t tile_rank_ = 2;
  bool by_rows_ = true;
  bool packed_[kMaxOperands] = {};
};

// Lays an input out in the row-major order of `shape`.
[[gnu::noinline]] void pack(char* buffer, const Strided& in, std::span<const int64_t> shape) {
  const int64_t bytes = itemsize(in.dtype);
  const std::size_t lead = shape.size() - in.shape.size();
  SmallVector<CopyAxis, 8> axes;
  int64_t dense = bytes;
  for (std::size_t i = shape.size(); i-- > 0; dense *= shape[i]) {
    if (shape[i] == 1) continue;
    const int64_t stride = i < lead || in.shape[i - lead] == 1 ? 0 : in.strides[i - lead] * bytes;
    if (!axes.empty() && stride == axes.back().from * axes.back().size) {
      axes.back().size *= shape[i];
    } else {
      axes.push_back({shape[i], dense, stride});
    }
  }
  copy_block(buffer, in.data, bytes, axes);
}

// Work for one thread on a contiguous output needs no plan, if each input is contiguous, a single
// element, or small enough to pack whole.
[[gnu::always_inline]] inline bool try_single_run(WidenedLoop& step,
                                                  std::span<const Strided> operands, int64_t cost) {
  const Strided& out = operands[0];
  int64_t n = 1;
  for (std::size_t i = out.shape.size(); i-- > 0; n *= out.shape[i]) {
    if (out.shape[i] != 1 && out.strides[i] != n) return false;
  }
  if (n == 0) return true;
  if (n >= 2 * kParallelBytes || n * cost * itemsize(out.dtype) >= 2 * kParallelBytes) return false;
  char* at[kMaxOperands] = {out.data};
  unsigned scalar_mask = 0;
  unsigned packed_mask = 0;
  for (std::size_t k = 1; k < operands.size(); ++k) {
    const Strided& in = operands[k];
    at[k] = in.data;
    int64_t count = 1;
    bool contiguous = true;
    bool constant = true;
    for (std::size_t i = in.shape.size(); i-- > 0; count *= in.shape[i]) {
      if (in.shape[i] == 1) continue;
      contiguous &= in.strides[i] == count;
      constant &= in.strides[i] == 0;
    }
    if (!contiguous || count != n) (constant ? scalar_mask : packed_mask) |= 1U << (k - 1);
  }
  if (packed_mask != 0 && n > kSmallCount) return false;
  if (!step.broadcast(scalar_mask)) {
    if (n > kSmallCount) return false;
    packed_mask |= scalar_mask;
  }
  alignas(64) char buffers[kMaxOperands - 1][kSmallCount * itemsize(complex128)];
  for (int k = 1; packed_mask != 0; ++k, packed_mask >>= 1) {
    if (packed_mask & 1) pack(at[k] = buffers[k - 1], operands[k], out.shape);
  }
  step(at, n);
  return true;
}

[[gnu::noinline]] void run_tiled(const WidenedLoop& step, std::span<const Strided> operands,
                                 int64_t cost) {
  const auto shape = operands[0].shape;
  if (std::find(shape.begin(), shape.end(), 0) == shape.end()) TiledMap(step, operands).run(cost);
}

// The commonest case of all: short vectors, and numbers, of float32 or float64.
bool try_short_vectors(Op op, Inputs in, const Value& out) {
  const DType dtype = in[0].dtype();
  if (out.rank() > 1 || op == Op::kConvert || in.size() > 2 ||
      (dtype != float32 && dtype != float64))
    return false;
  const int64_t n = out.rank() == 0 ? 1 : plain(out.shape())[0];
  if (n > kSmallCount || (n > 1 && !out.strides()[0].is(1))) return false;
  unsigned scalar_mask = 0;
  for (std::size_t k = 0; k < in.size() && n > 1; ++k) {
    if (in[k].rank() == 0) {
      scalar_mask |= 1U << k;
    } else if (!in[k].shape()[0].is(n) || !in[k].strides()[0].is(1)) {
      return false;
    }
  }
  const Loop loop = op == Op::kPow ? nullptr : find_loop(op, dtype, scalar_mask);
  if (loop && in.back().dtype() == dtype)
    loop(out.bytes(), in[0].bytes(), in.back().bytes(), nullptr, n);
  return loop && in.back().dtype() == dtype;
}

void elementwise_kernel(const KernelCall& call) {
  const Inputs in = call.inputs;
  const Op op = *prim::op_of(*call.primitive);
  if (try_short_vectors(op, in, call.outputs[0])) return;
  const Strided operands[] = {call.outputs[0], in[0], in.size() > 1 ? in[1] : Strided(),
                              in.size() > 2 ? in[2] : Strided()};
  map_elements(op, {operands, call.inputs.size() + 1});
}

const KernelRegistration kRegistration(elementwise_kernel);

}  // namespace

void map_elements(Op op, std::span<const Strided> operands) {
  WidenedLoop step(op, operands);
  const int64_t cost = cost_of(op, operands[0].dtype);
  if (!try_single_run(step, operands, cost)) run_tiled(step, operands, cost);
}

void map_elements(Loop loop, std::span<const Strided> operands, int64_t cost) {
  WidenedLoop step(loop, operands);
  if (!try_single_run(step, operands, cost)) run_tiled(step, operands, cost);
}

}  // namespace taper::detail::cpu

// A GEMM as a nest of loops, and the tables of offsets through which kernels walk it.
#pragma once

#include <cstdint>

#include "backends/cpu/iteration/nest.h"

namespace taper::detail::cpu {

/// One loop of `out += a * b`, with each operand's stride in elements. It is summed if `out` is 0.
struct GemmAxis {
  int64_t size, a, b, out;
};

/// Loops from outermost to innermost.
using GemmAxes = SmallVector<GemmAxis, 4>;
/// Picks one operand's stride.
using Side = int64_t GemmAxis::*;
inline constexpr Side kA = &GemmAxis::a, kB = &GemmAxis::b, kOut = &GemmAxis::out;

/// The loops of a GEMM, by role. Rows do not move in `b`, nor columns in `a`.
struct Gemm {
  DType dtype = float32;
  GemmAxes batch, rows, columns, k_dim;
  /// How many threads the work is worth.
  int64_t threads = 1;

  /// All the loops that move in the output, in its order.
  GemmAxes kept() const;
  GemmAxes all() const;
  /// Exchanges the roles of `a` and `b`.
  void swap_operands();
};

inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline int64_t point_count(const GemmAxes& axes) {
  int64_t count = 1;
  for (const GemmAxis& axis : axes) count *= axis.size;
  return count;
}

/// The innermost loop, which has one step if there is none.
inline GemmAxis innermost(const GemmAxes& axes) {
  return axes.empty() ? GemmAxis{1, 0, 0, 0} : axes.back();
}

/// Orders the loops by their strides, and merges neighbours that walk memory as one.
void simplify(GemmAxes& axes);

/// Writes one operand's offsets at `count` points of the loops, from point `first` on.
void fill_offsets(const GemmAxes& axes, Side side, int64_t first, int64_t count, int64_t* table);

/// The offsets of all three operands at a run of points.
template <int64_t kCapacity>
struct OffsetTables {
  int64_t count = 0;
  int64_t a[kCapacity], b[kCapacity], out[kCapacity];

  /// Takes as many of the points in [first, end) as fit.
  void fill(const GemmAxes& axes, int64_t first, int64_t end) {
    count = end - first < kCapacity ? end - first : kCapacity;
    fill_offsets(axes, kA, first, count, a);
    fill_offsets(axes, kB, first, count, b);
    fill_offsets(axes, kOut, first, count, out);
  }
};

/// Calls `visit(a, b, out)` with the offsets at each point in [first, end).
template <class Visit>
void for_each_point(const GemmAxes& axes, int64_t first, int64_t end, const Visit& visit) {
  OffsetTables<128> points;
  for (; first < end; first += points.count) {
    points.fill(axes, first, end);
    for (int64_t i = 0; i < points.count; ++i) visit(points.a[i], points.b[i], points.out[i]);
  }
}

}  // namespace taper::detail::cpu

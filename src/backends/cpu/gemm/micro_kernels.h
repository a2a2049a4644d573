// The SIMD loops of GEMMs, for float and double. All offsets count elements.
#pragma once

#include <cstdint>
#include <span>

namespace taper::detail::cpu {

using Offsets = std::span<const int64_t>;

/// Rows of a register tile, on every target: each takes one address register.
inline constexpr int64_t kTileRows = 6;

/// A block of `inner` by `outer` elements, cut along `inner` into panels: element (i, o) is at
/// `data[i / width * stride + o * width + i % width]`. The width is a multiple of the lanes.
template <class T>
struct Panels {
  T* data;
  int64_t width, stride;
};

/// out[out_rows[i] + j] = sum over k of a[a_rows[i] + a_steps[k]] * b[b_steps[k] + j]. Each further
/// `tile_width` columns of `b` are `panel_stride` on, and it is read in whole vectors.
template <class T>
struct BlockWork {
  const T *a, *b;
  T* out;
  const int64_t *a_rows, *out_rows, *a_steps, *b_steps;
  int64_t rows, columns, k_dim, panel_stride;
  bool accumulate;
};

/// For each point p, GEMMs of the runs of `length` elements that start at
/// a[a_points[p] + a_steps[k]] and b[b_points[p] + b_steps[k]], summed over k.
template <class T>
struct RunWork {
  const T *a, *b;
  T* out;
  const int64_t *a_points, *b_points, *out_points, *a_steps, *b_steps;
  int64_t points, steps, length;
  bool accumulate;
};

template <class T>
struct MicroKernels {
  /// Elements in a vector, and columns in a register tile.
  int64_t lanes, tile_width;
  void (*multiply_block)(const BlockWork<T>&);
  /// Sums along the runs too, to one element at each point.
  void (*dot_runs)(const RunWork<T>&);
  /// Gives a run at each point.
  void (*multiply_runs)(const RunWork<T>&);
  /// As multiply_runs, with one element of `b` in place of each run.
  void (*scale_runs)(const RunWork<T>&);
  /// As multiply_runs, for runs of one vector and points that all share their part of `b`.
  void (*multiply_vectors)(const RunWork<T>&);
  /// Element (i, o) comes from `source[inner[i] + outer[o]]`. Zeros complete the last vector.
  void (*pack)(Panels<T> panels, const T* source, Offsets inner, Offsets outer);
  /// The reverse, which either overwrites the target or adds to it.
  void (*unpack)(Panels<T> panels, T* target, Offsets inner, Offsets outer, bool accumulate);
};

/// Those for this processor.
template <class T>
const MicroKernels<T>& micro_kernels();
template <>
const MicroKernels<float>& micro_kernels();
template <>
const MicroKernels<double>& micro_kernels();

inline bool is_consecutive(Offsets offsets) {
  const int64_t count = std::ssize(offsets);
  if (count > 0 && offsets.back() - offsets.front() != count - 1) return false;
  int64_t differences = 0;
  for (int64_t i = 1; i < count; ++i) differences |= offsets[i] - offsets[0] - i;
  return differences == 0;
}

}  // namespace taper::detail::cpu

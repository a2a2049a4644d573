// Whole tables of offsets, for a small product that is run many times on packed copies.
#pragma once

#include "backends/cpu/gemm/axes.h"
#include "backends/cpu/gemm/micro_kernels.h"

namespace taper::detail::cpu {

/// (offset + shift) * scale at every point of the loops.
inline Ints offset_table(const GemmAxes& axes, Side side, int64_t scale = 1, int64_t shift = 0) {
  Ints table(point_count(axes), 0);
  if (!table.empty()) fill_offsets(axes, side, 0, std::ssize(table), table.data());
  for (int64_t& offset : table) offset = (offset + shift) * scale;
  return table;
}

/// A GEMM in which each element has become a run of `width`.
class RunTables {
 public:
  RunTables(const GemmAxes& axes, int64_t width, const int64_t (&origins)[3]) {
    GemmAxes points;
    GemmAxes steps;
    for (const GemmAxis& axis : axes) (axis.out == 0 ? steps : points).push_back(axis);
    a_points_ = offset_table(points, kA, width, origins[0]);
    b_points_ = offset_table(points, kB, width, origins[1]);
    out_points_ = offset_table(points, kOut, width, origins[2]);
    a_steps_ = offset_table(steps, kA, width);
    b_steps_ = offset_table(steps, kB, width);
  }

  template <class T>
  RunWork<T> work(const T* a, const T* b, T* out, int64_t length, bool accumulate) const {
    return {a,
            b,
            out,
            a_points_.data(),
            b_points_.data(),
            out_points_.data(),
            a_steps_.data(),
            b_steps_.data(),
            std::ssize(a_points_),
            std::ssize(a_steps_),
            length,
            accumulate};
  }

 private:
  Ints a_points_, b_points_, out_points_, a_steps_, b_steps_;
};

}  // namespace taper::detail::cpu

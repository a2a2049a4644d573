// The ways to compute a GEMM. Each overwrites the output.
#pragma once

#include <limits>

#include "backends/cpu/gemm/axes.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu {

using Multiply = void(const Gemm& gemm, const void* a, const void* b, void* out);

/// The vectors of a dtype on this processor, for estimates.
struct VectorShape {
  int64_t lanes, tile_width;
  /// Cycles to move one element between strided memory and a panel.
  double move_cycles(int64_t inner_stride, int64_t outer_stride) const {
    if (inner_stride == 1) return 1.2 / static_cast<double>(lanes);
    return outer_stride == 1 ? transpose_cycles : 1.2;
  }
  double transpose_cycles;
};

struct Method {
  /// A rough count of cycles on one thread, or kUnable.
  double (*cost)(const Gemm&, const VectorShape&);
  Multiply *for_float32, *for_float64;
};

inline constexpr double kUnable = std::numeric_limits<double>::infinity();

/// Register tiles, with vectors along the columns: the usual GEMM.
extern const Method kBlockedGemm;
/// Vectors along K, where both operands are contiguous in it.
extern const Method kDotGemv;
/// As kDotGemv, after a copy of `b` that makes it so.
extern const Method kPackedDotGemv;
/// Vectors along an axis in which the output and `a` are contiguous, and `b` too if it moves.
extern const Method kAxpyGemv;
/// Vectors along the batch, on transposed copies of a few small matrices at a time.
extern const Method kBatchedGemm;
/// Scalar loops, for any strides.
extern const Method kScalarGemm;

/// Scalar loops, for int64.
Multiply multiply_integers;
/// For the other dtypes: a GEMM of copies in float32, float64 or int64.
Multiply multiply_converted;
/// Each thread sums a part of K, for GEMMs with few outputs.
Multiply multiply_split_k;

/// Runs `body(begin, end)` over [0, count), on as many threads as the GEMM is worth.
template <class Body>
void share_out(const Gemm& gemm, int64_t count, const Body& body) {
  const int64_t rounds = count >= 16 * gemm.threads ? 4 : 1;
  const int64_t most = gemm.threads == 1 ? 1 : rounds * gemm.threads;
  const int64_t pieces = count < most ? count : most;
  if (pieces <= 1) return body(int64_t{0}, count);
  parallel_tasks(
      pieces, [&](int64_t piece) { body(count * piece / pieces, count * (piece + 1) / pieces); });
}

inline double points_in(const GemmAxes& axes) { return static_cast<double>(point_count(axes)); }

}  // namespace taper::detail::cpu

// The ways to compute a product. Each overwrites the output.
#pragma once

#include <limits>

#include "backends/cpu/gemm/axes.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu {

using Multiply = void(const Product& product, const void* a, const void* b, void* out);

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
  double (*cost)(const Product&, const VectorShape&);
  Multiply *for_float32, *for_float64;
};

inline constexpr double kUnable = std::numeric_limits<double>::infinity();

/// Register tiles, with vectors along the columns: the matrix product proper.
extern const Method kByBlocks;
/// Vectors along the depth, where both operands are contiguous in it.
extern const Method kByDots;
/// As kByDots, after a copy of `b` that makes it so.
extern const Method kByDotsOfCopy;
/// Vectors along an axis in which the output and `a` are contiguous, and `b` too if it moves.
extern const Method kByRuns;
/// Vectors along the batch, on transposed copies of a few small matrices at a time.
extern const Method kAcrossBatch;
/// Scalar loops, for any strides.
extern const Method kByElements;

/// Scalar loops, for int64.
Multiply multiply_integers;
/// For the other dtypes: a product of copies in float32, float64 or int64.
Multiply multiply_converted;
/// Each thread sums a part of the depth, for products with few outputs.
Multiply multiply_split_depth;

/// Runs `body(begin, end)` over [0, count), on as many threads as the product is worth.
template <class Body>
void share_out(const Product& product, int64_t count, const Body& body) {
  const int64_t rounds = count >= 16 * product.threads ? 4 : 1;
  const int64_t most = product.threads == 1 ? 1 : rounds * product.threads;
  const int64_t pieces = count < most ? count : most;
  if (pieces <= 1) return body(int64_t{0}, count);
  parallel_tasks(
      pieces, [&](int64_t piece) { body(count * piece / pieces, count * (piece + 1) / pieces); });
}

inline double points_in(const ProductAxes& axes) { return static_cast<double>(point_count(axes)); }

}  // namespace taper::detail::cpu

// What the max pools and the average pools share.
#pragma once

#include "ops/nn/sliding.h"
#include "taper/ops/nn/pooling.h"

namespace taper::detail {

/// The input's value, checked. As in PyTorch, autocast has 3-d pools work in float32.
Value pool_input(const Tensor& input, int64_t rank, const char* op);
/// The windows of a pool, in which no stride means the kernel's size.
Sliding pool_windows(int64_t rank, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                     const Dims& dilation, const char* op);
Shape adaptive_counts(const Value& x, int64_t rank, const PoolSize& output_size, const char* op);

/// A size as an int64 operand for elementwise primitives.
Value position(const Size& size, Device device);
/// 0, step, 2 * step, ... as a column: [count, 1].
Value multiples(const Size& count, const Size& step, Device device);

/// The `count` windows of an adaptive pool along an axis of `size`, as columns.
struct AdaptiveWindows {
  AdaptiveWindows(const Size& size, const Size& count, Device device);

  Value start, end;
  /// As many positions from each start as the longest window can have: [count, taps].
  Value taps;
};

Pooled max_pool(const char* op, int64_t rank, const Tensor& input, const Dims& kernel_size,
                const Dims& stride, const Dims& padding, const Dims& dilation, bool ceil_mode);

}  // namespace taper::detail

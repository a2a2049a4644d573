// Average pools, and the helpers that all pools share.
#include "ops/nn/pooling.h"

#include <cmath>

#include "ops/math/precision.h"
#include "primitives/convolution.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/kernel_attrs.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "taper/ops/arithmetic.h"
#include "tensor/access.h"
#include "transforms/call.h"

namespace taper {
namespace detail {
namespace {

// A convolution of each plane with ones.
Value window_sums(const Value& x, const Sliding& sliding, const Shape& counts) {
  const Ints planes = range(0, x.rank() - sliding.rank());
  return prim::convolve(x, prim::full({sliding.kernel, x.dtype(), x.device()}, 1),
                        {.labels = {planes, {}, planes},
                         .stride = sliding.stride,
                         .dilation = sliding.dilation,
                         .padding = sliding.padding,
                         .size = counts});
}

// How many elements of each window are in the input, or in its padding if that counts.
Value window_sizes(const Value& x, const Sliding& sliding, const Shape& counts, bool with_padding) {
  const int64_t rank = sliding.rank();
  const Device device = x.device();
  Value sizes;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t border = sliding.padding[i];
    const Value start = multiples(counts[i], sliding.stride[i], device);
    const Value end =
        prim::apply(Op::kMinimum, start + position(sliding.kernel[i], device),
                    position(x.size(i - rank) + border * (with_padding ? 2 : 1), device));
    const Value own =
        end - (with_padding ? start : prim::apply(Op::kMaximum, start, position(border, device)));
    const Value spread = prim::reshape(own, prepend(counts[i], Shape(rank - 1 - i, 1)));
    sizes = sizes ? sizes * spread : spread;
  }
  return sizes;
}

Tensor avg_pool(const char* op, int64_t rank, const Tensor& input, const Dims& kernel_size,
                const Dims& stride, const Dims& padding, bool ceil_mode, bool count_include_pad,
                std::optional<int64_t> divisor_override) {
  const Value x = pool_input(input, rank, op);
  if (x.dtype() == bool_) fail<NotImplementedError>(op, "needs numbers, got bool");
  if (divisor_override == 0) fail(op, "divisor_override must not be zero");
  const Sliding sliding = pool_windows(rank, kernel_size, stride, padding, 1, op);
  const Shape counts = sliding.window_counts(x.shape(), op, ceil_mode);
  const DType dtype = is_integral(x.dtype()) ? int64 : compute_dtype(x.dtype());
  const Value sums = window_sums(prim::convert(x, dtype), sliding, counts);
  const bool are_whole = !ceil_mode && (count_include_pad || sliding.padding == Ints(rank, 0));
  const Value divisor =
      divisor_override ? prim::constant(*divisor_override, sums)
      : are_whole      ? prim::size_value(numel(sliding.kernel), dtype, x.device())
                       : prim::convert(window_sizes(x, sliding, counts, count_include_pad), dtype);
  return wrap(prim::convert(sums / divisor, x.dtype()));
}

// The means along one axis, of windows that differ in length or overlap.
Value window_means(const Value& x, int64_t axis, const Size& count) {
  const AdaptiveWindows windows(x.size(axis), count, x.device());
  const auto aligned = [&](const Value& table) {
    Shape shape(x.rank() + 1, 1);
    shape[axis] = table.size(0);
    shape[axis + 1] = table.size(1);
    return prim::reshape(table, shape);
  };
  const Value inside = prim::apply(Op::kMinimum, windows.taps, windows.end - 1);
  const Value elements = prim::take_along(prim::unsqueeze(x, axis), aligned(inside), axis + 1);
  const Value sums = prim::sum(prim::masked(aligned(prim::lt(windows.taps, windows.end)), elements),
                               {axis + 1}, true);
  return prim::squeeze(sums / aligned(prim::convert(windows.end - windows.start, x.dtype())),
                       axis + 1);
}

Value uneven_means(const Value& x, int64_t axis, const Size& count) {
  if (count.is(0) || count.is_symbolic()) return window_means(x, axis, count);
  const prim::Resizing resizing{prim::Filter::kArea, axis - x.rank(), count.concrete()};
  const auto body = [resizing](Inputs in) {
    return Values{window_means(in[0], in[0].rank() + resizing.axis, resizing.size)};
  };
  return call_one({.name = "resize",
                   .body = body,
                   .accepts_leading_axes = true,
                   .kernel = {"resize", resizing}},
                  {x});
}

Tensor adaptive_avg_pool(const char* op, int64_t rank, const Tensor& input,
                         const PoolSize& output_size) {
  const Value x = pool_input(input, rank, op);
  if (!is_inexact(x.dtype()))
    fail<NotImplementedError>(op, "needs a floating-point or complex input, got ", x.dtype());
  const Shape counts = adaptive_counts(x, rank, output_size, op);
  const int64_t first = x.rank() - rank;
  Value means = prim::convert(x, compute_dtype(x.dtype()));
  // The axes that divide evenly are split in two, and summed together.
  Shape split = x.shape().sub(0, first);
  Ints summed;
  Size divisor = 1;
  for (int64_t i = 0; i < rank; ++i) {
    const Size& size = x.size(first + i);
    split.push_back(counts[i]);
    if (known_equal(size, counts[i])) continue;
    if (counts[i].is(0) || !known_equal(size % counts[i], 0)) {
      means = uneven_means(means, first + i, counts[i]);
      continue;
    }
    summed.push_back(split.ssize());
    split.push_back(size / counts[i]);
    divisor *= split.back();
  }
  if (summed.empty() && !means.is_same(x)) return wrap(prim::convert(means, x.dtype()));
  means = prim::sum(prim::reshape(means, split), summed);
  return wrap(
      prim::convert(means / prim::size_value(divisor, means.dtype(), x.device()), x.dtype()));
}

Tensor lp_pool(const char* op, int64_t rank, const Tensor& input, double power,
               const Dims& kernel_size, const Dims& stride, bool ceil_mode) {
  if (power == 0) fail<ValueError>(op, "norm_type must not be zero");
  if (std::isinf(power)) {
    const auto greatest = [&](const Tensor& x) {
      return max_pool(op, rank, x, kernel_size, stride, 0, 1, ceil_mode).values;
    };
    return power > 0 ? greatest(abs(input)) : -greatest(-abs(input));
  }
  const Tensor x = wrap(inexact_value(input));
  // Powers need more range than their roots.
  const Tensor powers = pow(x.to(promote_types(x.dtype(), widest_float(x.device()))), power);
  const Tensor means = avg_pool(op, rank, powers, kernel_size, stride, 0, ceil_mode, true, {});
  const Size size = numel(pool_windows(rank, kernel_size, stride, 0, 1, op).kernel);
  // A window of zeros has no slope, rather than an infinite one.
  const Tensor is_zero = means == 0;
  const Tensor roots = pow(where(is_zero, 1, means) * size.concrete(), 1 / power);
  return where(is_zero, power > 0 ? 0 : INFINITY, roots).to(x.dtype());
}

}  // namespace

Value pool_input(const Tensor& input, int64_t rank, const char* op) {
  Value x = value_of(rank == 3 ? autocast_float32(input) : input);
  check_spatial_rank(x, rank, op);
  for (const Size& size : trailing(x.shape(), rank)) {
    if (!require_at_most(1, size, op))
      fail(op, "needs spatial dimensions that are not empty, got the shape ", x.shape());
  }
  return x;
}

Sliding pool_windows(int64_t rank, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                     const Dims& dilation, const char* op) {
  Sliding sliding(to_shape(per_dimension(kernel_size, rank, 1, "kernel_size", op)),
                  stride.empty() ? kernel_size : stride, padding, dilation, op);
  for (int64_t i = 0; i < rank; ++i) {
    if (sliding.padding[i] > sliding.kernel[i] / 2) {
      fail(op, "padding must be at most half of the kernel's size, ", sliding.kernel, ", got ",
           sliding.padding);
    }
  }
  return sliding;
}

Shape adaptive_counts(const Value& x, int64_t rank, const PoolSize& output_size, const char* op) {
  if (output_size.size() != 1 && std::ssize(output_size) != rank) {
    fail(op, "output_size needs one number or one for each of ", rank, " dimensions, got ",
         output_size.size());
  }
  Shape counts = trailing(x.shape(), rank);
  for (int64_t i = 0; i < rank; ++i) {
    const std::optional<int64_t> count = output_size[output_size.size() == 1 ? 0 : i];
    if (count && *count < 0) fail(op, "output_size must not be negative, got ", *count);
    if (count) counts[i] = *count;
  }
  return counts;
}

Value position(const Size& size, Device device) { return prim::size_value(size, int64, device); }

Value multiples(const Size& count, const Size& step, Device device) {
  return prim::iota_along(count, 0, 2, device) * position(step, device);
}

AdaptiveWindows::AdaptiveWindows(const Size& size, const Size& count, Device device) {
  const Size parts = Size::max(count, 1);
  const Value scaled = multiples(count, size, device);
  start = scaled / position(parts, device);
  end = (scaled + position(size + parts - 1, device)) / position(parts, device);
  const Size longest = (size + parts - 1) / parts + Size::min(size % parts, 1);
  taps = start + prim::iota(longest, device);
}

}  // namespace detail

using namespace detail;

Tensor avg_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, bool ceil_mode, bool count_include_pad,
                  std::optional<int64_t> divisor_override) {
  return avg_pool("avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode,
                  count_include_pad, divisor_override);
}

Tensor avg_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, bool ceil_mode, bool count_include_pad,
                  std::optional<int64_t> divisor_override) {
  return avg_pool("avg_pool2d", 2, input, kernel_size, stride, padding, ceil_mode,
                  count_include_pad, divisor_override);
}

Tensor avg_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, bool ceil_mode, bool count_include_pad,
                  std::optional<int64_t> divisor_override) {
  return avg_pool("avg_pool3d", 3, input, kernel_size, stride, padding, ceil_mode,
                  count_include_pad, divisor_override);
}

Tensor adaptive_avg_pool1d(const Tensor& input, const PoolSize& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& input, const PoolSize& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size);
}

Tensor adaptive_avg_pool3d(const Tensor& input, const PoolSize& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size);
}

Tensor lp_pool1d(const Tensor& input, double norm_type, const Dims& kernel_size, const Dims& stride,
                 bool ceil_mode) {
  return lp_pool("lp_pool1d", 1, input, norm_type, kernel_size, stride, ceil_mode);
}

Tensor lp_pool2d(const Tensor& input, double norm_type, const Dims& kernel_size, const Dims& stride,
                 bool ceil_mode) {
  return lp_pool("lp_pool2d", 2, input, norm_type, kernel_size, stride, ceil_mode);
}

Tensor lp_pool3d(const Tensor& input, double norm_type, const Dims& kernel_size, const Dims& stride,
                 bool ceil_mode) {
  return lp_pool("lp_pool3d", 3, input, norm_type, kernel_size, stride, ceil_mode);
}

}  // namespace taper

// Max pools. Each lists the positions in its windows along each axis, and one search serves all.
// The result is then gathered, which is all that derivatives see.
#include <limits>

#include "ops/nn/pooling.h"
#include "primitives/check.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/kernel_attrs.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "tensor/access.h"
#include "transforms/batch.h"
#include "transforms/call.h"

namespace taper {
namespace detail {
namespace {

Value flatten_trailing(const Value& x, int64_t count) {
  return prim::reshape(x, with_trailing(x.shape(), count, {numel(trailing(x.shape(), count))}));
}

Value argmax_of_last(const Value& x) {
  return prim::reduce(prim::kArgMax, x, {x.rank() - 1}, true);
}

// (x, a table for each spatial axis) to the position of each window's first greatest element.
Values search_windows(Inputs inputs) {
  const Value& x = inputs[0];
  const Inputs tables = inputs.subspan(1);
  const int64_t rank = std::ssize(tables);
  const int64_t first = x.rank() - rank;
  // These become [..., windows along each axis, taps along each axis].
  Value positions;
  for (int64_t i = 0; i < rank; ++i) {
    Shape shape = with_trailing(tables[i].shape(), 2, Shape(2 * rank, 1));
    shape[first + i] = tables[i].size(-2);
    shape[first + rank + i] = tables[i].size(-1);
    const Value own = prim::reshape(tables[i], shape);
    positions = i == 0 ? own : positions * position(x.size(first + i), x.device()) + own;
  }
  positions = flatten_trailing(positions, rank);
  const Value planes = prim::reshape(
      x, with_trailing(x.shape(), rank,
                       with_trailing(Shape(rank, 1), 0, {numel(trailing(x.shape(), rank))})));
  const int64_t last = x.rank();
  const Value best = argmax_of_last(prim::take_along(planes, positions, last));
  return {prim::squeeze(prim::take_along(positions, best, last), last)};
}

Pooled take_maxima(const Value& x, const Value& indices, int64_t rank) {
  const Value values =
      prim::take_along(flatten_trailing(x, rank), flatten_trailing(indices, rank), x.rank() - rank);
  return {wrap(prim::reshape(values, indices.shape())), wrap(indices)};
}

// A table has the positions in each window along its axis, as [..., windows, taps]. All are in
// range: a window that is short repeats an element.
Pooled pool_by_tables(const Value& x, const Values& tables, const char* op) {
  if (is_complex(x.dtype())) fail<NotImplementedError>(op, "needs real numbers, got ", x.dtype());
  Values inputs{prim::convert(prim::stop_gradient(x), compute_dtype(x.dtype()))};
  for (const Value& table : tables) {
    Shape shape(x.rank() - tables.ssize() + 2 - table.rank(), 1);
    shape.append(table.shape());
    inputs.push_back(prim::reshape(table, shape));
  }
  const Values found = call({.name = "window_argmax",
                             .body = search_windows,
                             .accepts_leading_axes = true,
                             .kernel = {"window_argmax"}},
                            inputs);
  return take_maxima(x, found[0], tables.ssize());
}

Value minimum(const Value& a, const Value& b) { return prim::apply(Op::kMinimum, a, b); }
Value maximum(const Value& a, const Value& b) { return prim::apply(Op::kMaximum, a, b); }

Scalar lowest(DType dtype) {
  if (is_floating_point(dtype)) return -std::numeric_limits<double>::infinity();
  return dtype == bool_ || dtype == uint8 ? 0 : INT64_MIN >> (64 - 8 * itemsize(dtype));
}

Pooled adaptive_max_pool(const char* op, int64_t rank, const Tensor& input,
                         const PoolSize& output_size) {
  const Value x = pool_input(input, rank, op);
  const Shape counts = adaptive_counts(x, rank, output_size, op);
  if (numel(counts).is(1) && !is_complex(x.dtype())) {
    const Value best = argmax_of_last(flatten_trailing(x, rank));
    return take_maxima(x, prim::reshape(best, with_trailing(x.shape(), rank, counts)), rank);
  }
  Values tables;
  for (int64_t i = 0; i < rank; ++i) {
    const AdaptiveWindows windows(x.size(i - rank), counts[i], x.device());
    tables.push_back(minimum(windows.taps, windows.end - 1));
  }
  return pool_by_tables(x, tables, op);
}

Pooled fractional_max_pool(const char* op, int64_t rank, const Tensor& input,
                           const Dims& kernel_size, const Dims& output_size,
                           const Tensor& samples) {
  const Value x = pool_input(autocast_float32(input), rank, op);
  if (!is_floating_point(x.dtype())) fail(op, "needs a floating-point input, got ", x.dtype());
  const Ints kernel = per_dimension(kernel_size, rank, 1, "kernel_size", op);
  const Ints counts = per_dimension(output_size, rank, 1, "output_size", op);
  const Shape shape = with_trailing(x.shape(), rank, {rank});
  const DType dtype = compute_dtype(x.dtype());
  Value draws = samples.defined() ? value_of(samples)
                                  : draw(default_generator(), prim::Distribution::kUniform,
                                         {shape, dtype, x.device()}, op);
  if (draws.rank() == 3 && shape.size() == 2 && draws.size(0) == 1) draws = prim::squeeze(draws, 0);
  if (!require_equal(draws.shape(), shape, op)) {
    fail(op, "needs random samples of ", shape, ", got ", draws.shape());
  }
  draws = prim::convert(prim::stop_gradient(draws), dtype);
  const Value zero = prim::constant(0, draws);
  prim::check(prim::le(zero, draws) & prim::le(draws, prim::constant(1, draws)),
              ErrorKind::kRuntime, op, "needs random samples from 0 to 1, got {}", draws);
  Values tables;
  for (int64_t i = 0; i < rank; ++i) {
    const Size last = x.size(i - rank) - kernel[i];
    if (!require_at_most(counts[i] - 1, last, op)) {
      fail(op, counts, " different windows of ", kernel, " do not fit in an input of ",
           trailing(x.shape(), rank));
    }
    // PyTorch's two-dimensional samples have the width first.
    const Value own = prim::unsqueeze(
        prim::narrow(draws, draws.rank() - 1, rank == 2 ? 1 - i : i, 1), draws.rank());
    const Value step = prim::size_value(last, dtype, x.device()) /
                       static_cast<double>(std::max<int64_t>(counts[i] - 1, 1));
    const Value number = multiples(counts[i], 1, x.device());
    const Value start = prim::convert((prim::convert(number, dtype) + own) * step, int64) -
                        prim::convert(own * step, int64);
    const Value end = position(last, x.device());
    const Value is_last = prim::eq(number, position(counts[i] - 1, x.device()));
    tables.push_back(prim::where(is_last, end, minimum(start, end)) +
                     prim::iota(kernel[i], x.device()));
  }
  return pool_by_tables(x, tables, op);
}

Tensor max_unpool(const char* op, int64_t rank, const Tensor& input, const Tensor& indices,
                  const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const std::optional<Shape>& output_size) {
  const Value x = pool_input(rank > 1 ? autocast_float32(input) : input, rank, op);
  const Value& places = value_of(indices);
  if (places.dtype() != int64 || !require_equal(places.shape(), x.shape(), op)) {
    fail(op, "needs int64 indices of the input's shape, ", x.shape(), ", got ", places.type());
  }
  const Sliding sliding = pool_windows(rank, kernel_size, stride, padding, 1, op);
  if (output_size && output_size->ssize() != rank && output_size->ssize() != x.rank() &&
      output_size->ssize() != rank + 2) {
    fail<ValueError>(op, "output_size needs ", rank, " or ", rank + 2, " numbers, got ",
                     *output_size);
  }
  Shape size;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t step = sliding.stride[i];
    const Size usual = (x.size(i - rank) - 1) * step + sliding.kernel[i] - 2 * sliding.padding[i];
    size.push_back(output_size ? trailing(*output_size, rank)[i] : usual);
    if (!require_at_most(usual - step + 1, size[i], op) ||
        !require_at_most(size[i], usual + step - 1, op)) {
      fail<ValueError>(op, "output_size must be from ", usual - step + 1, " to ", usual + step - 1,
                       " in spatial dimension ", i, ", got ", size[i]);
    }
  }
  check_shape(size, op);
  const Value flat = flatten_trailing(places, rank);
  prim::check(
      prim::le(position(0, x.device()), flat) & prim::lt(flat, position(numel(size), x.device())),
      ErrorKind::kRuntime, op, "the index {} is outside the output", flat);
  const Value zeros =
      prim::zeros({with_trailing(x.shape(), rank, {numel(size)}), x.dtype(), x.device()});
  const Value filled = prim::scatter(zeros, flatten_trailing(x, rank), {&flat, 1},
                                     {flat.rank() - 1}, Combine::kAssign);
  return wrap(prim::reshape(filled, with_trailing(x.shape(), rank, size)));
}

Pooled slide(const Value& x, const Sliding& sliding, bool ceil_mode, const char* op) {
  const int64_t rank = sliding.rank();
  const Device device = x.device();
  const Shape counts = sliding.window_counts(x.shape(), op, ceil_mode);
  Values tables;
  // Where a window steps over the whole input.
  Value is_empty;
  for (int64_t i = 0; i < rank; ++i) {
    const Value gap = position(sliding.dilation[i], device);
    const Value border = position(sliding.padding[i], device);
    const Value last = position(x.size(i - rank) - 1, device);
    const Value start = multiples(counts[i], sliding.stride[i], device) - border;
    Value taps = start + prim::iota(sliding.kernel[i], device) * gap;
    if (sliding.padding[i] > 0 || ceil_mode) {
      const Value low = prim::apply(Op::kFmod, start + border * gap, gap);
      taps = minimum(minimum(maximum(taps, low), low + (last - low) / gap * gap), last);
      if (x.size(i - rank).lower() < sliding.dilation[i] && sliding.dilation[i] > 1) {
        const Value misses =
            prim::reshape(prim::lt(last, low), prepend(counts[i], Shape(rank - 1 - i, 1)));
        is_empty = is_empty ? is_empty | misses : misses;
      }
    }
    tables.push_back(taps);
  }
  Pooled pooled = pool_by_tables(x, tables, op);
  if (is_empty) {
    pooled.values =
        wrap(prim::where(is_empty, prim::constant(lowest(x.dtype()), x), value_of(pooled.values)));
  }
  return pooled;
}

// Without a derivative or indices, the maxima need no search. The kernel's `ints` are the size, the
// stride, the padding and the dilation along each axis in turn, and `sizes` counts the windows.
Tensor window_maxima(const char* op, int64_t rank, const Tensor& input, const Dims& kernel_size,
                     const Dims& stride, const Dims& padding, const Dims& dilation,
                     bool ceil_mode) {
  const Value x = pool_input(input, rank, op);
  const Sliding sliding = pool_windows(rank, kernel_size, stride, padding, dilation, op);
  const Shape counts = sliding.window_counts(x.shape(), op, ceil_mode);
  const auto body = [=](Inputs in) {
    return Values{value_of(slide(in[0], sliding, ceil_mode, op).values)};
  };
  if (std::any_of(counts.begin(), counts.end(), std::mem_fn(&Size::is_symbolic)))
    return wrap(body({&x, 1})[0]);
  const prim::MaxPoolAttrs attrs{concrete(sliding.kernel), sliding.stride, sliding.padding,
                                 sliding.dilation, concrete(counts)};
  return wrap(call_one({.name = "window_max",
                        .body = body,
                        .accepts_leading_axes = true,
                        .kernel = {"window_max", attrs}},
                       {x}));
}

}  // namespace

Pooled max_pool(const char* op, int64_t rank, const Tensor& input, const Dims& kernel_size,
                const Dims& stride, const Dims& padding, const Dims& dilation, bool ceil_mode) {
  const Value x = pool_input(input, rank, op);
  return slide(x, pool_windows(rank, kernel_size, stride, padding, dilation, op), ceil_mode, op);
}

}  // namespace detail

using namespace detail;

Tensor max_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, const Dims& dilation, bool ceil_mode) {
  return window_maxima("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode);
}

Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, const Dims& dilation, bool ceil_mode) {
  return window_maxima("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode);
}

Tensor max_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, const Dims& dilation, bool ceil_mode) {
  return window_maxima("max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode);
}

Pooled max_pool1d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                               const Dims& padding, const Dims& dilation, bool ceil_mode) {
  return max_pool("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode);
}

Pooled max_pool2d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                               const Dims& padding, const Dims& dilation, bool ceil_mode) {
  return max_pool("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode);
}

Pooled max_pool3d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                               const Dims& padding, const Dims& dilation, bool ceil_mode) {
  return max_pool("max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode);
}

Pooled adaptive_max_pool1d(const Tensor& input, const PoolSize& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size);
}

Pooled adaptive_max_pool2d(const Tensor& input, const PoolSize& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size);
}

Pooled adaptive_max_pool3d(const Tensor& input, const PoolSize& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size);
}

Pooled fractional_max_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& output_size,
                             const Tensor& samples) {
  return fractional_max_pool("fractional_max_pool2d", 2, input, kernel_size, output_size, samples);
}

Pooled fractional_max_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& output_size,
                             const Tensor& samples) {
  return fractional_max_pool("fractional_max_pool3d", 3, input, kernel_size, output_size, samples);
}

Tensor max_unpool1d(const Tensor& input, const Tensor& indices, const Dims& kernel_size,
                    const Dims& stride, const Dims& padding,
                    const std::optional<Shape>& output_size) {
  return max_unpool("max_unpool1d", 1, input, indices, kernel_size, stride, padding, output_size);
}

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, const Dims& kernel_size,
                    const Dims& stride, const Dims& padding,
                    const std::optional<Shape>& output_size) {
  return max_unpool("max_unpool2d", 2, input, indices, kernel_size, stride, padding, output_size);
}

Tensor max_unpool3d(const Tensor& input, const Tensor& indices, const Dims& kernel_size,
                    const Dims& stride, const Dims& padding,
                    const std::optional<Shape>& output_size) {
  return max_unpool("max_unpool3d", 3, input, indices, kernel_size, stride, padding, output_size);
}

}  // namespace taper

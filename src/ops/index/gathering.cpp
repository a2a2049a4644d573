#include "taper/ops/index/gathering.h"

#include "core/operator_name.h"
#include "ops/entry.h"
#include "ops/index/indices.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/order.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/window.h"
#include "taper/tensor/index.h"

namespace taper {

using namespace detail;

namespace {

Values coordinates(Value position, const Shape& shape) {
  return fused(position, [&] {
    Values result(shape.size(), position);
    for (int64_t axis = shape.ssize() - 1; axis > 0; --axis) {
      const Value size = prim::size_value(Size::max(shape[axis], 1), int64, position.device());
      result[axis - 1] = result[axis] / size;
      result[axis] = result[axis] - result[axis - 1] * size;
    }
    return result;
  });
}

Value coordinate_rows(const Value& positions, const Shape& shape) {
  if (shape.empty()) return prim::full({{positions.size(0), 0}, int64, positions.device()}, 0);
  return prim::concat(coordinates(prim::unsqueeze(positions, 1), shape), 1);
}

Value is_nonzero(const Tensor& x) { return prim::convert(value_of(x), bool_); }

}  // namespace

Value detail::fitted_to_index(const Value& x, const Value& index, int64_t free_axis, Piece op) {
  prim::Window window = prim::Window::identity(x.shape());
  bool fits = x.rank() == index.rank();
  for (int64_t axis = 0; fits && axis < x.rank(); ++axis) {
    if (axis == free_axis) continue;
    fits = require_at_most(index.size(axis), x.size(axis), op);
    window.shape[axis] = index.size(axis);
  }
  if (!fits) {
    fail(op, "needs an index with as many dimensions as ", x.shape(), ", and no larger",
         free_axis < 0 ? "" : text(" apart from dimension ", free_axis), ", got ", index.shape());
  }
  return known_equal(window.shape, x.shape()) ? x : prim::slice(x, window);
}

Value detail::index_vector(const Tensor& index, const Lines& lines, Piece op) {
  if (index.dim() > 1)
    fail<IndexError>(op, "needs a vector of indices, got the shape ", index.shape());
  return lying_along(index_value(index, op), lines.axis, lines.value.rank());
}

Value detail::run_numbers(const Value& ends, const Size& length) {
  const Value places =
      prim::apply(Op::kMinimum, ends, prim::size_value(length, int64, ends.device()));
  const Value one = prim::full({{}, int64, ends.device()}, 1);
  const Value marks = prim::scatter(prim::zeros({{length + 1}, int64, ends.device()}), one,
                                    {&places, 1}, {0}, Combine::kSum);
  return prim::cumsum(prim::narrow(marks, 0, 0, length), 0);
}

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  const Lines lines(x, dim, "gather");
  if (index.numel().is(0)) return take(x, index);
  const Value places = at_least_1d(index_value(index, "gather"));
  const Value part = fitted_to_index(lines.value, places, lines.axis, "gather");
  return wrap(prim::reshape(prim::take_along(part, places, lines.axis), index.shape()));
}

Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int64_t> dim) {
  const OperatorName naming("take_along_dim");
  if (!dim) return take(x, index.flatten());
  if (x.dim() != index.dim()) {
    fail("take_along_dim", "needs an index with as many dimensions as ", x.shape(), ", got ",
         index.shape());
  }
  const Lines lines(x, *dim, "take_along_dim");
  return lines.result(prim::take_along(lines.value,
                                       at_least_1d(index_value(index, "take_along_dim")),
                                       lines.axis, prim::kWrapNegative));
}

Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  const OperatorName naming("index_select");
  const Lines lines(x, dim, "index_select");
  return lines.result(
      prim::take_along(lines.value, index_vector(index, lines, "index_select"), lines.axis));
}

Tensor take(const Tensor& x, const Tensor& index) {
  const OperatorName naming("take");
  const Value places = flattened(index_value(index, "take"));
  return wrap(prim::reshape(
      prim::take_along(flattened(value_of(x)), places, 0, prim::kWrapNegative), index.shape()));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  return run_operator("masked_select", mask, [&] {
    if (mask.dtype() != bool_) fail("masked_select", "needs a mask of bools, got ", mask.dtype());
    const Shape shape = broadcast_shapes(x.shape(), mask.shape(), "masked_select");
    const Value places = prim::true_positions(prim::broadcast(value_of(mask), shape));
    return wrap(prim::take_along(flattened(prim::broadcast(value_of(x), shape)), places, 0,
                                 prim::kUniqueIndices));
  });
}

Tensor nonzero(const Tensor& x) {
  return run_operator("nonzero", x, [&] {
    return wrap(coordinate_rows(prim::true_positions(is_nonzero(x)), x.shape()));
  });
}

Tensor nonzero_static(const Tensor& x, const Size& size, int64_t fill_value) {
  if (size < 0) fail("nonzero_static", "needs a size of at least 0, got ", size);
  const Value seen = prim::cumsum(prim::convert(flattened(is_nonzero(x)), int64), 0);
  const Value places = prim::search_sorted(seen, prim::iota(size, x.device()), true);
  return where(wrap(places).unsqueeze(1) < Operand(x.numel()),
               wrap(coordinate_rows(places, x.shape())), fill_value);
}

Tensors where(const Tensor& condition) {
  return run_operator("where", condition, [&] {
    const Value mask = at_least_1d(is_nonzero(condition));
    return wrap_all(coordinates(prim::true_positions(mask), mask.shape()));
  });
}

Tensors unravel_index(const Tensor& positions, const Shape& shape) {
  if (!is_integral(positions.dtype()))
    fail<TypeError>("unravel_index", "needs integers, got ", positions.dtype());
  for (const Size& size : shape) {
    if (size < 0) fail<ValueError>("unravel_index", "needs sizes of at least 0, got ", shape);
  }
  const Tensor wrapped = remainder(positions.to(int64), Size::max(numel(shape), 1));
  return wrap_all(coordinates(value_of(wrapped), shape));
}

Tensor repeated_positions(const Tensor& repeats, const std::optional<Size>& output_size) {
  const char* const op = "repeat_interleave";
  if (repeats.dim() != 1) fail(op, "needs a vector of repeats, got the shape ", repeats.shape());
  const Value counts = index_value(repeats, op);
  prim::check(value_of(repeats >= 0), ErrorKind::kRuntime, op, "repeats cannot be negative, got {}",
              counts);
  const Value total = prim::sum(counts, {0});
  if (output_size) {
    prim::check(value_of(wrap(total) == Operand(*output_size)), ErrorKind::kRuntime, op,
                "needs output_size to be the sum of the repeats, which is {}", total);
  }
  const Size length = output_size ? *output_size : prim::bind_size(total, kUnboundedSize);
  return wrap(run_numbers(prim::cumsum(counts, 0), length)).to(repeats.dtype());
}

Tensor repeat_interleave(const Tensor& x, const Operand& repeats, std::optional<int64_t> dim,
                         const std::optional<Size>& output_size) {
  const char* const op = "repeat_interleave";
  const Tensor source = dim && x.dim() > 0 ? x : x.flatten();
  const int64_t axis = wrap_dim(dim.value_or(0), source.dim(), op);
  const Size& length = source.shape()[axis];
  if (repeats.is_tensor()) {
    const Tensor& counts = repeats.tensor();
    if (counts.dim() > 1 || !is_expandable_to(counts.shape(), {length}, op)) {
      fail(op, "needs one count, or one for each of ", length, " positions, got the shape ",
           counts.shape());
    }
    return index_select(source, axis, repeated_positions(counts.expand({length}), output_size));
  }
  if (!is_integral(repeats.dtype()))
    fail<TypeError>(op, "needs a whole number of repeats, got ", repeats.scalar());
  const Size count = repeats.is_scalar() ? Size(repeats.scalar().to_int()) : repeats.size();
  if (count < 0) fail(op, "repeats cannot be negative, got ", count);
  if (output_size && !require_equal(*output_size, length * count, op)) {
    fail(op, "needs output_size to be ", length * count, ", got ", *output_size);
  }
  Shape apart = source.shape();
  apart.insert_at(axis + 1, count);
  Shape shape = source.shape();
  shape[axis] *= count;
  return wrap(
      prim::reshape(prim::copy(prim::broadcast(prim::unsqueeze(value_of(source), axis + 1), apart),
                               range(0, apart.ssize())),
                    shape));
}

}  // namespace taper

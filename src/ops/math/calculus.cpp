#include "taper/ops/math/calculus.h"

#include "ops/along_dim.h"
#include "primitives/scan.h"
#include "taper/ops/reduce/scans.h"

namespace taper {

using namespace detail;

namespace {

Tensor earlier(const Tensor& x, int64_t axis) {
  return wrap(prim::all_but_last(value_of(x), axis));
}
Tensor later(const Tensor& x, int64_t axis) { return wrap(prim::all_but_first(value_of(x), axis)); }
Tensor steps(const Tensor& x, int64_t axis) { return later(x, axis) - earlier(x, axis); }

Tensor coordinates_along(const Tensor& coordinates, const Tensor& y, int64_t axis, const char* op) {
  if (coordinates.dim() != 1 || !require_equal(coordinates.size(0), y.size(axis), op)) {
    fail(op, "needs a coordinate for each sample along dimension ", axis, " of ", y.shape(),
         ", got the shape ", coordinates.shape());
  }
  return wrap(lying_along(value_of(coordinates), axis, y.dim()));
}

// The slope of the parabola through each three neighbours, from the slopes of the two chords.
Tensor slope_along(const Tensor& y, int64_t axis, const Tensor& spacing, int64_t edge_order) {
  const Size count = y.size(axis);
  if (!require_at_most(edge_order + 1, count, "gradient")) {
    fail("gradient", "needs at least ", edge_order + 1, " samples along dimension ", axis,
         ", got the shape ", y.shape());
  }
  const bool is_even = spacing.dim() == 0;
  const Tensor widths =
      is_even ? Tensor() : steps(coordinates_along(spacing, y, axis, "gradient"), axis);
  const Tensor chords = steps(y, axis) / (is_even ? spacing : widths);
  const Tensor bend = is_even ? steps(chords, axis) / 2
                              : steps(chords, axis) / (earlier(widths, axis) + later(widths, axis));
  const Tensor rise_before = is_even ? bend : bend * earlier(widths, axis);
  Tensor first = chords.narrow(axis, 0, 1);
  Tensor last = chords.narrow(axis, count - 2, 1);
  if (edge_order == 2) {
    const Tensor last_bend = bend.narrow(axis, count - 3, 1);
    first = first - rise_before.narrow(axis, 0, 1);
    last = last + (is_even ? last_bend : last_bend * widths.narrow(axis, count - 2, 1));
  }
  const Tensor inside =
      is_even ? (y.narrow(axis, 2, count - 2) - y.narrow(axis, 0, count - 2)) / (spacing * 2)
              : earlier(chords, axis) + rise_before;
  return cat({first, inside, last}, axis);
}

// Twice the area under each chord, and the dimension, counted from the end.
std::pair<Tensor, int64_t> doubled_areas(const Tensor& y, const Operand& spacing, int64_t dim,
                                         const char* op) {
  if (y.dim() == 0)
    fail<IndexError>(op, "needs a tensor with at least one dimension, got a 0-d one");
  if (y.dtype() == bool_ || spacing.dtype() == bool_) fail(op, "needs numbers, got bools");
  const int64_t axis = wrap_dim(dim, y.dim(), op);
  const Tensor wide = y.to(compute_dtype(inexact(y.dtype())));
  Operand widths = spacing;
  if (spacing.is_tensor() && spacing.tensor().dim() > 0) {
    Tensor x = spacing.tensor().dim() == 1 ? coordinates_along(spacing.tensor(), y, axis, op)
                                           : spacing.tensor();
    while (x.dim() < y.dim()) x = x.unsqueeze(0);
    widths = steps(x.to(compute_dtype(x.dtype())), axis + x.dim() - y.dim());
  }
  return {(earlier(wide, axis) + later(wide, axis)) * widths, axis - y.dim()};
}

}  // namespace

Tensor diff(const Tensor& x, int64_t order, int64_t dim, const Tensor& prepend,
            const Tensor& append) {
  if (x.dim() == 0 || order < 0)
    fail("diff", "needs at least one dimension and an order of at least 0, got the shape ",
         x.shape(), " and ", order);
  const int64_t axis = wrap_dim(dim, x.dim(), "diff");
  if (order == 0) return x.clone();
  Tensors parts;
  for (const Tensor& part : {prepend, x, append}) {
    if (part.defined()) parts.push_back(part);
  }
  Tensor result = parts.size() == 1 ? x : cat(parts, axis);
  // Without elements, the dimension can be too long to shorten one step at a time.
  if (result.numel().is(0))
    return narrow(result, axis, 0, Size::max(result.size(axis) - order, 0)).clone();
  do {
    result =
        result.dtype() == bool_ ? later(result, axis) ^ earlier(result, axis) : steps(result, axis);
  } while (--order > 0 && result.size(axis).upper() > 0);
  return result;
}

Tensors gradient(const Tensor& x, const std::vector<Operand>& spacing,
                 const std::optional<Dims>& dims, int64_t edge_order) {
  if (edge_order != 1 && edge_order != 2)
    fail("gradient", "needs edge_order to be 1 or 2, got ", edge_order);
  const Ints axes = dims ? wrap_dims(*dims, x.dim(), "gradient") : range(0, x.dim());
  if (spacing.size() > 1 && spacing.size() != axes.size())
    fail("gradient", "needs one spacing, or one for each of ", axes.size(), " dimensions, got ",
         spacing.size());
  Tensors slopes;
  for (const int64_t axis : axes) {
    const Operand step = spacing.empty() ? Operand(1) : spacing[slopes.size() % spacing.size()];
    const DType dtype = inexact(result_type(x, step));
    const Tensor wide = x.to(compute_dtype(dtype));
    slopes.push_back(
        slope_along(wide, axis, as_tensor(step, wide.dtype(), x.device()), edge_order).to(dtype));
  }
  return slopes;
}

Tensor trapezoid(const Tensor& y, const Operand& spacing, int64_t dim) {
  const auto [areas, axis] = doubled_areas(y, spacing, dim, "trapezoid");
  return (sum(areas, axis) / 2).to(inexact(result_type(y, spacing)));
}

Tensor cumulative_trapezoid(const Tensor& y, const Operand& spacing, int64_t dim) {
  const auto [areas, axis] = doubled_areas(y, spacing, dim, "cumulative_trapezoid");
  return (cumsum(areas, axis) / 2).to(inexact(result_type(y, spacing)));
}

}  // namespace taper

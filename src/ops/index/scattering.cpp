#include "taper/ops/index/scattering.h"

#include <cmath>

#include "core/operator_name.h"
#include "ops/index/indices.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/window.h"
#include "taper/ops/shape/storage.h"
#include "taper/tensor/index.h"
#include "tensor/impl.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

namespace {

Scalar identity_of(Combine combine, DType dtype) {
  if (combine == Combine::kSum || combine == Combine::kProd) return combine == Combine::kProd;
  const bool lowest = combine == Combine::kMax;
  if (is_inexact(dtype)) return lowest ? -INFINITY : INFINITY;
  if (dtype == bool_ || dtype == uint8) return lowest ? 0 : 255;
  const int64_t highest = INT64_MAX >> (64 - 8 * itemsize(dtype));
  return lowest ? -highest - 1 : highest;
}

// Elements, and where they go along one axis. They cover a corner of the tensor along the others.
struct Placement {
  Tensor applied(const Tensor& x, Combine combine) const {
    return changed(x, [&](const Value& base) { return into(base, source, combine); });
  }

  const Tensor& apply(const Tensor& x, Combine combine, const char* op) const {
    if (!covers(x.shape()))
      return in_place(x, op, [&](const Tensor& same) { return applied(same, combine); });
    modify(
        x, index.level() > source.level() ? index : source,
        [&](const Value& base) { return into(base, source, combine); }, op);
    return x;
  }

  Tensor reduced(const Tensor& x, const std::string& reduce, bool include_self,
                 const char* op) const {
    const bool is_mean = reduce == "mean";
    Combine combine = Combine::kSum;
    if (reduce == "prod") {
      combine = Combine::kProd;
    } else if (reduce == "amax" || reduce == "amin") {
      combine = reduce == "amax" ? Combine::kMax : Combine::kMin;
    } else if (reduce != "sum" && !is_mean) {
      fail(op, "needs reduce to be sum, prod, mean, amax or amin, got '", reduce, "'");
    }
    return changed(x, [&](Value base) {
      if (!include_self)
        base = into(base, prim::full({{}, x.dtype(), x.device()}, identity_of(combine, x.dtype())),
                    Combine::kAssign);
      if (!is_mean) return into(base, source, combine);
      Type counted = index.type();
      counted.shape[axis] = base.size(axis);
      const Value count = into(prim::full(counted, include_self),
                               prim::full({{}, int64, x.device()}, 1), Combine::kSum);
      const DType wide = compute_dtype(x.dtype());
      const Tensor total =
          wrap(into(prim::convert(base, wide), prim::convert(source, wide), Combine::kSum));
      return fused(count, [&] {
        const Tensor divisor = maximum(wrap(count), 1);
        return value_of(
            (is_inexact(wide) ? total / divisor : floor_divide(total, divisor)).to(x.dtype()));
      });
    });
  }

  int64_t axis;
  Value index, source;
  int flags = 0;

 private:
  bool covers(Shape shape) const {
    if (shape.empty()) return false;
    shape[axis] = source.size(axis);
    return known_equal(shape, source.shape());
  }

  Value into(const Value& base, const Value& elements, Combine combine) const {
    if (combine > Combine::kSum)
      return prim::scatter_reduce(base, elements, {&index, 1}, {axis}, combine);
    return prim::scatter(base, elements, {&index, 1}, {axis}, combine, flags);
  }

  Tensor changed(const Tensor& x, const std::function<Value(Value)>& change) const {
    const Value whole = at_least_1d(value_of(x));
    if (covers(whole.shape())) return wrap(prim::reshape(change(whole), x.shape()));
    prim::Window corner = prim::Window::identity(source.shape());
    corner.shape[axis] = whole.size(axis);
    return wrap(prim::update_slice(whole, corner, change(prim::slice(whole, corner))));
  }
};

Value source_value(const Tensor& x, const Operand& source, const char* op) {
  if (source.is_tensor() && source.dtype() != x.dtype()) {
    fail(op, "needs a source of the input's dtype, ", x.dtype(), ", got ", source.dtype());
  }
  if (source.is_scalar() && !source.scalar().fits(x.dtype())) {
    fail(op, "the value ", source.scalar(), " cannot be converted to ", x.dtype(),
         " without overflow");
  }
  return value_of(as_tensor(source, x.dtype(), x.device()));
}

Placement by_element(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source,
                     const char* op) {
  const Lines lines(x, dim, op);
  Value places = at_least_1d(index_value(index, op));
  const Value elements = source_value(x, source, op);
  if (index.numel().is(0)) {
    places = prim::reshape(places, Shape(lines.value.rank(), 0));
    return {lines.axis, places,
            prim::reshape(prim::narrow(flattened(elements), 0, 0, 0), places.shape())};
  }
  fitted_to_index(lines.value, places, lines.axis, op);
  return {lines.axis, places,
          source.is_tensor() ? fitted_to_index(at_least_1d(elements), places, -1, op)
                             : prim::broadcast(elements, places.shape())};
}

Shape slices_shape(const Lines& lines, const Tensor& index) {
  Shape shape = lines.value.shape();
  shape[lines.axis] = index.numel();
  return shape;
}

Placement by_slice(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                   const char* op, const Scalar& alpha = 1) {
  const Lines lines(x, dim, op);
  const Value slices = at_least_1d(source_value(x, source, op));
  if (!require_equal(slices.shape(), slices_shape(lines, index), op)) {
    fail(op, "needs a source of shape ", slices_shape(lines, index), ", got ", source.shape());
  }
  if (!alpha.equals(1) && x.dtype() != bool_ && !can_cast(alpha.dtype(), x.dtype())) {
    fail(op, "cannot scale a tensor of ", x.dtype(), " by ", alpha);
  }
  return {lines.axis, index_vector(index, lines, op),
          alpha.equals(1) ? slices : slices * prim::constant(alpha, slices)};
}

Placement filling(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  const char* const op = "index_fill";
  const Lines lines(x, dim, op);
  const Value element =
      source_value(x, value.is_tensor() ? value.tensor().to(x.dtype()) : value, op);
  if (element.rank() > 0)
    fail(op, "needs a number or a 0-d tensor, got the shape ", element.shape());
  return {lines.axis, index_vector(index, lines, op),
          prim::broadcast(element, slices_shape(lines, index)), prim::kWrapNegative};
}

Tensor replaced(const Value& whole, const Tensor& source, const char* op,
                const std::function<Tensor(const Tensor&)>& view_of) {
  const Tensor part = view_of(wrap(whole));
  if (!require_equal(part.shape(), source.shape(), op))
    fail(op, "needs a source of shape ", part.shape(), ", got ", source.shape());
  return wrap_apart(
      replace_view(part._impl()->view.get(), whole, value_of(source.to(whole.dtype()))), source);
}

}  // namespace

Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  return by_element(x, dim, index, source, "scatter").applied(x.contiguous(), Combine::kAssign);
}

const Tensor& scatter_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  return by_element(x, dim, index, source, "scatter_").apply(x, Combine::kAssign, "scatter_");
}

Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  const OperatorName naming("scatter_add");
  return scatter_reduce(x, dim, index, source, "sum");
}

const Tensor& scatter_add_(const Tensor& x, int64_t dim, const Tensor& index,
                           const Operand& source) {
  return by_element(x, dim, index, source, "scatter_add_").apply(x, Combine::kSum, "scatter_add_");
}

Tensor scatter_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source,
                      const std::string& reduce, bool include_self) {
  const OperatorName naming("scatter_reduce");
  return by_element(x, dim, index, source, "scatter_reduce")
      .reduced(x.contiguous(), reduce, include_self, "scatter_reduce");
}

Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const OperatorName naming("index_copy");
  return by_slice(x, dim, index, source, "index_copy").applied(x.contiguous(), Combine::kAssign);
}

const Tensor& index_copy_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  return by_slice(x, dim, index, source, "index_copy_").apply(x, Combine::kAssign, "index_copy_");
}

Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                 const Scalar& alpha) {
  const OperatorName naming("index_add");
  return by_slice(x, dim, index, source, "index_add", alpha).applied(x.contiguous(), Combine::kSum);
}

const Tensor& index_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                         const Scalar& alpha) {
  return by_slice(x, dim, index, source, "index_add_", alpha).apply(x, Combine::kSum, "index_add_");
}

Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  const OperatorName naming("index_fill");
  return filling(x, dim, index, value).applied(x, Combine::kAssign);
}

const Tensor& index_fill_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  return filling(x, dim, index, value).apply(x, Combine::kAssign, "index_fill_");
}

Tensor index_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                    const std::string& reduce, bool include_self) {
  return by_slice(x, dim, index, source, "index_reduce")
      .reduced(x, reduce, include_self, "index_reduce");
}

Tensor index_put(const Tensor& x, const Tensors& indices, const Operand& values, bool accumulate) {
  return index_put_(x.clone(), indices, values, accumulate);
}

const Tensor& index_put_(const Tensor& x, const Tensors& indices, const Operand& values,
                         bool accumulate) {
  std::vector<Index> subscript(indices.size(), Slice{});
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (indices[i].defined()) subscript[i] = indices[i];
  }
  return x.index_put_(subscript, values, accumulate);
}

Tensor put(const Tensor& x, const Tensor& index, const Tensor& source, bool accumulate) {
  if (!require_equal(index.numel(), source.numel(), "put")) {
    fail<IndexError>("put", "needs as many indices as elements, got the shapes ", index.shape(),
                     " and ", source.shape());
  }
  const Placement placement{0, flattened(index_value(index, "put")),
                            flattened(source_value(x, source, "put")), prim::kWrapNegative};
  return wrap(prim::reshape(
      value_of(placement.applied(x.flatten(), accumulate ? Combine::kSum : Combine::kAssign)),
      x.shape()));
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const char* const op = "masked_scatter";
  if (mask.dtype() != bool_) fail(op, "needs a mask of bools, got ", mask.dtype());
  const Shape shape = broadcast_shapes(x.shape(), mask.shape(), op);
  const Value chosen = flattened(prim::broadcast(value_of(mask), shape));
  const Value count = prim::convert(chosen, int64);
  const Value needed = prim::sum(count, {0});
  prim::check(value_of(wrap(needed) <= Operand(source.numel())), ErrorKind::kRuntime, op,
              "the source has fewer elements than the mask's {}", needed);
  // A first element serves the places before any is chosen, and the last step keeps it in bounds.
  const Value elements = prim::pad(flattened(source_value(x, source, op)), 0, 1, 0);
  const Value places = value_of(minimum(wrap(prim::cumsum(count, 0)), source.numel()));
  return where(mask, wrap(prim::reshape(prim::take_along(elements, places, 0), shape)), x);
}

Tensor select_scatter(const Tensor& x, const Tensor& source, int64_t dim, const Size& index) {
  return replaced(value_of(x), source, "select_scatter",
                  [&](const Tensor& whole) { return select(whole, dim, index); });
}

Tensor slice_scatter(const Tensor& x, const Tensor& source, int64_t dim,
                     const std::optional<Size>& start, const std::optional<Size>& end,
                     int64_t step) {
  if (step <= 0) fail("slice_scatter", "needs a positive step, got ", step);
  std::vector<Index> subscript(wrap_dim(dim, x.dim(), "slice_scatter"), Slice{});
  subscript.emplace_back(Slice{start, end, step});
  return replaced(value_of(x), source, "slice_scatter",
                  [&](const Tensor& whole) { return whole.index(subscript); });
}

Tensor diagonal_scatter(const Tensor& x, const Tensor& source, int64_t offset, int64_t dim1,
                        int64_t dim2) {
  return replaced(value_of(x), source, "diagonal_scatter",
                  [&](const Tensor& whole) { return diagonal(whole, offset, dim1, dim2); });
}

Tensor as_strided_scatter(const Tensor& x, const Tensor& source, const Shape& shape,
                          const Ints& strides, const std::optional<Size>& offset) {
  return replaced(prim::copy(value_of(x), range(0, x.dim())), source, "as_strided_scatter",
                  [&](const Tensor& whole) { return as_strided(whole, shape, strides, offset); });
}

}  // namespace taper

#include "taper/ops/shape/shaping.h"

#include "ops/common.h"
#include "primitives/reduce.h"
#include "taper/tensor/index.h"

namespace taper {

using namespace detail;

namespace {

Tensors each_as(Tensor (*shaped)(const Tensor&), Tensors tensors, const char* op) {
  if (tensors.empty()) fail(op, "needs at least one tensor, got an empty list");
  for (Tensor& tensor : tensors) tensor = shaped(tensor);
  return tensors;
}

int64_t cut_axis(const Tensor& x, int64_t dim) {
  if (x.dim() == 0)
    fail("tensor_split", "needs a tensor with at least one dimension, got a 0-d one");
  return wrap_dim(dim, x.dim(), "tensor_split");
}

}  // namespace

Shape broadcast_shapes(const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    check_shape(shape, "broadcast_shapes");
    result = detail::broadcast_shapes(result, shape, "broadcast_shapes");
  }
  return result;
}

Tensors broadcast_tensors(const Tensors& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors)
    shape = detail::broadcast_shapes(shape, tensor.shape(), "broadcast_tensors");
  Tensors result;
  for (const Tensor& tensor : tensors) result.push_back(tensor.expand(shape));
  return result;
}

Tensor sum_to_size(const Tensor& x, const Shape& shape) {
  if (!is_expandable_to(shape, x.shape(), "sum_to_size"))
    fail("sum_to_size", "the shape ", shape, " does not broadcast to ", x.shape());
  if (!shape.empty() && known_equal(shape, x.shape())) return x;
  return wrap_apart(prim::sum_to(value_of(is_inexact(x.dtype()) ? x : x.to(int64)), shape), x);
}

Tensor ravel(const Tensor& x) { return x.contiguous().reshape({x.numel()}); }
Tensor atleast_1d(const Tensor& x) { return x.dim() >= 1 ? x : x.reshape({1}); }
Tensor atleast_2d(const Tensor& x) { return x.dim() >= 2 ? x : x.reshape({1, x.numel()}); }
Tensor atleast_3d(const Tensor& x) { return x.dim() >= 3 ? x : atleast_2d(x).unsqueeze(2); }
Tensor adjoint(const Tensor& x) {
  return is_complex(x.dtype()) ? wrap(prim::conj(value_of(mT(x)))) : mT(x);
}

Tensor hstack(const Tensors& tensors) {
  const Tensors parts = each_as(atleast_1d, tensors, "hstack");
  return cat(parts, parts[0].dim() == 1 ? 0 : 1);
}

Tensor vstack(const Tensors& tensors) { return cat(each_as(atleast_2d, tensors, "vstack"), 0); }
Tensor dstack(const Tensors& tensors) { return cat(each_as(atleast_3d, tensors, "dstack"), 2); }

Tensor column_stack(const Tensors& tensors) {
  return cat(each_as(
                 [](const Tensor& x) {
                   return x.dim() >= 2 ? x : x.reshape({x.numel(), 1});
                 },
                 tensors, "column_stack"),
             1);
}

Tensors tensor_split(const Tensor& x, int64_t sections, int64_t dim) {
  const Size whole = x.size(cut_axis(x, dim));
  if (sections <= 0) fail("tensor_split", "needs a positive number of sections, got ", sections);
  Shape sizes;
  sizes.reserve(sections);
  for (int64_t i = 0; i < sections; ++i) sizes.push_back((whole + (sections - 1 - i)) / sections);
  return split_with_sizes(x, sizes, dim);
}

Tensors tensor_split(const Tensor& x, const Shape& cuts, int64_t dim) {
  std::vector<Index> subscript(cut_axis(x, dim) + 1, Slice{});
  Slice& part = subscript.back().slice;
  Tensors parts;
  for (std::size_t i = 0; i <= cuts.size(); ++i) {
    part.start = std::exchange(part.stop, i < cuts.size() ? std::optional(cuts[i]) : std::nullopt);
    parts.push_back(x.index(subscript));
  }
  return parts;
}

}  // namespace taper

#include "core/operator_name.h"
#include "ops/common.h"
#include "primitives/window.h"
#include "taper/tensor/index.h"

namespace taper {

using namespace detail;

namespace {

Shape resolved(Shape shape, const Size& count, const char* op) {
  int64_t unknown = -1;
  Size known = 1;
  for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
    if (!shape[axis].is(-1)) {
      known *= shape[axis];
    } else if (std::exchange(unknown, axis) >= 0) {
      fail(op, "only one size can be inferred, got the shape ", shape);
    }
  }
  if (unknown < 0) return shape;
  if (known.upper() <= 0 || !require_equal(count % known, 0, op)) {
    fail(op, "the shape ", shape, " is invalid for an input of ", count, " elements");
  }
  shape[unknown] = count / known;
  return shape;
}

Tensor reshaped(const Tensor& x, Shape shape) {
  return make_view(x, prim::kReshape, prim::ShapeAttrs{std::move(shape)});
}

Tensor through(const Tensor& x, const prim::Window& window) {
  return make_view(x, prim::kSlice, window);
}

int64_t existing_dim(const Tensor& x, int64_t dim, const char* op) {
  if (x.dim() == 0)
    fail<IndexError>(op, "needs a tensor with at least one dimension, got a 0-d one");
  return wrap_dim(dim, x.dim(), op);
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  return reshaped(x, resolved(shape, x.numel(), "reshape"));
}

Tensor view(const Tensor& x, const Shape& shape) {
  const OperatorName naming("view");
  Tensor result = reshaped(x, resolved(shape, x.numel(), "view"));
  if (!share_base(x, result)) {
    fail("view", "the shape ", result.shape(), " is not compatible with an input of shape ",
         x.shape(), " and strides ", x.strides(), ". Use reshape()");
  }
  return result;
}

Tensor view_dtype(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return reshaped(x, x.shape());
  if (is_complex(x.dtype()) && x.dim() > 0) return view_dtype(flatten(view_as_real(x), -2), dtype);
  if (is_complex(dtype))
    return view_as_complex(unflatten(view_dtype(x, to_real(dtype)), -1, {-1, 2}));
  return make_view(x, prim::kBitcast, prim::DTypeAttrs{dtype});
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape target = shape;
  const int64_t lead = target.ssize() - x.dim();
  for (int64_t axis = std::max<int64_t>(lead, 0); axis < target.ssize(); ++axis) {
    if (target[axis].is(-1)) target[axis] = x.shape()[axis - lead];
  }
  return make_view(x, prim::kBroadcast, prim::ShapeAttrs{std::move(target)});
}

Tensor permute(const Tensor& x, const Ints& dims) {
  return make_view(x, prim::kPermute, prim::AxesAttrs{wrap_dims(dims, x.dim(), "permute")});
}

Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1) {
  Ints order = range(0, x.dim());
  dim0 = wrap_dim(dim0, x.dim(), "transpose");
  dim1 = wrap_dim(dim1, x.dim(), "transpose");
  if (dim0 != dim1) std::swap(order[dim0], order[dim1]);
  return make_view(x, prim::kPermute, prim::AxesAttrs{std::move(order)});
}

Tensor t(const Tensor& x) {
  if (x.dim() > 2) fail("t", "needs at most 2 dimensions, got the shape ", x.shape());
  return transpose(x, 0, -1);
}

Tensor mT(const Tensor& x) {
  if (x.dim() == 1) fail("mT", "needs a matrix or a batch of matrices, got the shape ", x.shape());
  return x.dim() == 0 ? t(x) : transpose(x, -2, -1);
}

Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination) {
  if (source.size() != destination.size()) {
    fail("movedim", "needs as many destinations as sources, got ", source, " and ", destination);
  }
  const Ints from = wrap_dims(source, x.dim(), "movedim");
  const Ints to = wrap_dims(destination, x.dim(), "movedim");
  Ints order;
  for (int64_t place = 0, next = 0; place < x.dim(); ++place) {
    while (from.contains(next)) ++next;
    order.push_back(to.contains(place) ? from[to.index_of(place)] : next++);
  }
  return permute(x, order);
}

Tensor squeeze(const Tensor& x, const std::optional<Dims>& dims) {
  const Ints candidates = dims ? wrap_dims(*dims, x.dim(), "squeeze") : range(0, x.dim());
  Shape shape;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (!candidates.contains(axis) || x.shape()[axis] != 1) shape.push_back(x.shape()[axis]);
  }
  return reshaped(x, std::move(shape));
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  Shape shape = x.shape();
  shape.insert_at(wrap_dim(dim, x.dim() + 1, "unsqueeze"), 1);
  return reshaped(x, std::move(shape));
}

Tensor flatten(const Tensor& x, int64_t start_dim, int64_t end_dim) {
  const int64_t first = wrap_dim(start_dim, x.dim(), "flatten");
  const int64_t last = wrap_dim(end_dim, x.dim(), "flatten");
  if (first > last) fail("flatten", "start_dim ", start_dim, " comes after end_dim ", end_dim);
  if (x.dim() == 0) return reshaped(x, {1});
  if (first == last) return x;
  Shape shape = x.shape().sub(0, first);
  shape.push_back(numel(x.shape().sub(first, last + 1)));
  shape.append(x.shape().sub(last + 1));
  return reshaped(x, std::move(shape));
}

Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes) {
  dim = existing_dim(x, dim, "unflatten");
  const Shape parts = resolved(sizes, x.shape()[dim], "unflatten");
  if (parts.empty() || !require_equal(numel(parts), x.shape()[dim], "unflatten")) {
    fail("unflatten", "the sizes ", sizes, " do not multiply to dimension ", dim, " of ",
         x.shape());
  }
  Shape shape = x.shape().sub(0, dim);
  shape.append(parts);
  shape.append(x.shape().sub(dim + 1));
  return reshaped(x, std::move(shape));
}

Tensor select(const Tensor& x, int64_t dim, const Size& index) {
  std::vector<Index> indices(existing_dim(x, dim, "select"), Slice{});
  indices.emplace_back(index);
  return x.index(indices);
}

Tensor narrow(const Tensor& x, int64_t dim, const Size& start, const Size& length) {
  if (x.dim() == 0) fail("narrow", "needs a tensor with at least one dimension, got a 0-d one");
  dim = wrap_dim(dim, x.dim(), "narrow");
  const Size& size = x.shape()[dim];
  const Size first = start.upper() < 0 ? start + size : start;
  if (!require_at_most(0, first, "narrow") || !require_at_most(first, size, "narrow")) {
    fail<IndexError>("narrow", "start ", start, " is out of range for a dimension of size ", size);
  }
  if (!require_at_most(0, length, "narrow") || !require_at_most(first + length, size, "narrow")) {
    fail("narrow", "start ", start, " and length ", length, " do not fit a dimension of size ",
         size);
  }
  prim::Window window = prim::Window::identity(x.shape());
  window.start[dim] = first;
  window.shape[dim] = length;
  return through(x, window);
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  dim1 = existing_dim(x, dim1, "diagonal");
  dim2 = wrap_dim(dim2, x.dim(), "diagonal");
  if (dim1 == dim2) fail("diagonal", "needs two different dimensions, got ", dim1, " twice");
  prim::Window window{Shape(x.dim(), 0), {}, {}};
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis != dim1 && axis != dim2) window.add_axis(x.shape()[axis], axis);
  }
  window.start[dim1] = Size::min(Size::max(-Size(offset), 0), x.shape()[dim1]);
  window.start[dim2] = Size::min(Size::max(offset, 0), x.shape()[dim2]);
  window.add_axis(
      Size::min(x.shape()[dim1] - window.start[dim1], x.shape()[dim2] - window.start[dim2]), dim1);
  window.terms.push_back({x.dim() - 2, dim2, 1});
  return through(x, window);
}

Tensor unfold(const Tensor& x, int64_t dim, const Size& size, int64_t step) {
  dim = wrap_dim(dim, x.dim(), "unfold");
  const Size whole = x.dim() == 0 ? Size(1) : x.shape()[dim];
  if (step <= 0 || size < 0 || !require_at_most(size, whole, "unfold")) {
    fail("unfold", "needs a positive step and a size from 0 to ", whole, ", got step ", step,
         " and size ", size);
  }
  if (x.dim() == 0) return narrow(unsqueeze(x, 0), 0, 0, size);
  prim::Window window = prim::Window::identity(x.shape());
  window.shape[dim] = (whole - size) / step + 1;
  window.terms[dim].step = window.shape[dim].is(1) ? 1 : step;
  window.add_axis(size, dim);
  return through(x, window);
}

Tensor view_as_real(const Tensor& x) {
  if (!is_complex(x.dtype())) fail("view_as_real", "needs a complex tensor, got ", x.dtype());
  return make_view(x, prim::kBitcast, prim::DTypeAttrs{to_real(x.dtype())});
}

Tensor view_as_complex(const Tensor& x) {
  if (x.dtype() != float32 && x.dtype() != float64) {
    fail("view_as_complex", "needs a float32 or float64 tensor, got ", x.dtype());
  }
  return make_view(x, prim::kBitcast, prim::DTypeAttrs{to_complex(x.dtype())});
}

Tensor real(const Tensor& x) { return is_complex(x.dtype()) ? select(view_as_real(x), -1, 0) : x; }

Tensor imag(const Tensor& x) {
  if (!is_complex(x.dtype())) fail("imag", "needs a complex tensor, got ", x.dtype());
  return select(view_as_real(x), -1, 1);
}

}  // namespace taper

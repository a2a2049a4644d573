#include "ops/common.h"

namespace taper {

using namespace detail;

namespace {

DType common_dtype(const Tensors& tensors, const char* op) {
  if (tensors.empty()) fail<ValueError>(op, "needs at least one tensor, got an empty list");
  DType dtype = tensors[0].dtype();
  for (const Tensor& tensor : tensors) dtype = promote_types(dtype, tensor.dtype());
  return dtype;
}

Size split_size(const Tensor& x, int64_t dim, const char* op) {
  if (x.dim() == 0) fail(op, "needs a tensor with at least one dimension, got a 0-d one");
  return x.shape()[wrap_dim(dim, x.dim(), op)];
}

Ints channels_last_order(int64_t rank) {
  return rank == 4 ? Ints{0, 2, 3, 1} : Ints{0, 2, 3, 4, 1};
}

// Whether the channels of a batch of images or volumes are innermost, and it is not contiguous too.
bool is_channels_last(const Value& x) {
  if ((x.rank() != 4 && x.rank() != 5) || !x.strides()[1].is(1) || x.size(1).is(1)) return false;
  return !known_equal(x.strides(), contiguous_strides(x.shape())) &&
         known_equal(x.strides(), dense_strides(x.shape(), channels_last_order(x.rank())));
}

}  // namespace

Tensor cat(const Tensors& tensors, int64_t dim) {
  const DType dtype = common_dtype(tensors, "cat");
  Values parts;
  int64_t rank = 0;
  for (const Tensor& tensor : tensors) rank = std::max(rank, tensor.dim());
  for (const Tensor& tensor : tensors) {
    if (tensor.dim() == 0) fail("cat", "cannot join a 0-d tensor. Use stack()");
    // An empty vector stands for nothing, whatever the others' shape.
    if (rank > 1 && tensor.dim() == 1 && tensor.shape()[0].is(0)) continue;
    parts.push_back(prim::convert(value_of(tensor), dtype));
  }
  const auto is_empty = [](const Value& part) { return part.rank() == 1 && part.size(0).is(0); };
  if (std::all_of(parts.begin(), parts.end(), is_empty)) dim = 0;
  dim = wrap_dim(dim, parts[0].rank(), "cat");
  if (!std::all_of(parts.begin(), parts.end(), is_channels_last))
    return wrap(prim::concat(parts, dim));
  const Ints order = channels_last_order(rank);
  const Ints back = inverse_permutation(order);
  for (Value& part : parts) part = prim::permute(part, order);
  return wrap(prim::permute(prim::concat(parts, back[dim]), back));
}

Tensor stack(const Tensors& tensors, int64_t dim) {
  const DType dtype = common_dtype(tensors, "stack");
  dim = wrap_dim(dim, tensors[0].dim() + 1, "stack");
  Values parts;
  for (const Tensor& tensor : tensors) {
    if (!require_equal(tensor.shape(), tensors[0].shape(), "stack")) {
      fail("stack", "needs tensors of one shape, got ", tensors[0].shape(), " and, at position ",
           parts.size(), ", ", tensor.shape());
    }
    parts.push_back(prim::unsqueeze(prim::convert(value_of(tensor), dtype), dim));
  }
  return wrap(prim::concat(parts, dim));
}

Tensors unbind(const Tensor& x, int64_t dim) {
  const int64_t count = x.size(dim).concrete();
  Tensors parts;
  parts.reserve(count);  // Fails at once for a count that would fill the memory.
  for (int64_t i = 0; i < count; ++i) parts.push_back(select(x, dim, i));
  return parts;
}

Tensors split(const Tensor& x, const Size& size, int64_t dim) {
  const Size whole = split_size(x, dim, "split");
  if (size < 0 || (size == 0 && whole != 0)) fail("split", "needs a positive size, got ", size);
  const int64_t count = whole == 0 ? 1 : ((whole + size - 1) / size).concrete();
  Tensors parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    parts.push_back(narrow(x, dim, size * i, i + 1 < count ? size : whole - size * i));
  return parts;
}

Tensors split_with_sizes(const Tensor& x, const Shape& sizes, int64_t dim) {
  const Size whole = split_size(x, dim, "split");
  Size total = 0;
  for (const Size& size : sizes) total += size;
  if (!require_equal(total, whole, "split")) {
    fail("split", "needs sizes that add up to ", whole, ", the size of dimension ", dim, ", got ",
         sizes);
  }
  Tensors parts;
  Size start = 0;
  for (const Size& size : sizes)
    parts.push_back(narrow(x, dim, std::exchange(start, start + size), size));
  return parts;
}

Tensors chunk(const Tensor& x, int64_t chunks, int64_t dim) {
  const Size whole = split_size(x, dim, "chunk");
  if (chunks <= 0) fail("chunk", "needs a positive number of chunks, got ", chunks);
  if (whole == 0) return split_with_sizes(x, Shape(chunks, 0), dim);
  return split(x, (whole + (chunks - 1)) / chunks, dim);
}

}  // namespace taper

#include "taper/ops/shape/diagonals.h"

#include <algorithm>

#include "ops/index/indices.h"
#include "primitives/index.h"
#include "primitives/scan.h"
#include "primitives/window.h"
#include "taper/ops/index/scattering.h"

namespace taper {

using namespace detail;

namespace {

Tensor triangle(const Tensor& x, const Size& offset, bool lower, const char* op) {
  if (x.dim() < 2) fail(op, "needs at least 2 dimensions, got the shape ", x.shape());
  const Size within = Size::min(Size::max(offset, -x.size(-2)), x.size(-1));
  const Value edge =
      prim::iota_along(x.size(-2), 0, 2, x.device()) + prim::size_value(within, int64, x.device());
  const Value column = prim::iota(x.size(-1), x.device());
  return wrap(prim::masked(lower ? prim::le(column, edge) : prim::le(edge, column), value_of(x)));
}

Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool lower,
                        const Options& options, const char* op) {
  check_shape({rows, columns}, op);
  const Type type = type_from({}, options, int64);
  // Row i is cut before column i + shift. The lower triangle keeps what comes before the cut.
  const int64_t shift = std::clamp(offset, -rows, columns) + lower;
  const int64_t first_cut = std::clamp<int64_t>(-shift, 0, rows);
  const int64_t first_whole = std::clamp(columns - shift, first_cut, rows);
  const Size before_cuts =
      Size(first_whole - first_cut) * (Size(first_cut) + first_whole - 1 + Size(shift) * 2) / 2 +
      Size(rows - first_whole) * columns;
  const Size count = lower ? before_cuts : Size(rows) * columns - before_cuts;
  const Tensor cut = minimum(maximum(arange(rows, {int64, type.device}) + shift, 0), columns);
  const Value ends = prim::cumsum(value_of(lower ? cut : columns - cut), 0);
  const Value row = run_numbers(ends, count);
  const Value excess =
      ends - operand_value(lower ? Operand(cut) : Operand(columns), int64, ends.device());
  const Value column = prim::iota(count, type.device) - prim::take_along(excess, row, 0);
  return finish(value_of(stack({wrap(row), wrap(column)}).to(type.dtype)), options);
}

}  // namespace

Tensor tril(const Tensor& x, const Size& offset) {
  return triangle(x, offset, true, "tril").contiguous();
}
Tensor triu(const Tensor& x, const Size& offset) {
  return triangle(x, offset, false, "triu").contiguous();
}

Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset, const Options& options) {
  return triangle_indices(rows, columns, offset, true, options, "tril_indices");
}
Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset, const Options& options) {
  return triangle_indices(rows, columns, offset, false, options, "triu_indices");
}

Tensor trace(const Tensor& x) {
  if (x.dim() != 2) fail("trace", "needs a matrix, got the shape ", x.shape());
  return sum(diagonal(x));
}

Tensor diag(const Tensor& x, int64_t offset) {
  if (x.dim() != 1 && x.dim() != 2)
    fail("diag", "needs a vector or a matrix, got the shape ", x.shape());
  return x.dim() == 1 ? diag_embed(x, offset) : diagonal(x, offset).clone();
}

Tensor diag_embed(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  if (x.dim() == 0)
    fail<IndexError>("diag_embed", "needs a tensor with at least one dimension, got a 0-d one");
  const Ints axes = wrap_dims({dim1, dim2}, x.dim() + 1, "diag_embed");
  const Size side = x.size(-1) + Size::max(offset, -Size(offset));
  Shape shape = x.shape().sub(0, x.dim() - 1);
  shape.insert_at(std::min(axes[0], axes[1]), side);
  shape.insert_at(std::max(axes[0], axes[1]), side);
  return diagonal_scatter(wrap(prim::zeros({shape, x.dtype(), x.device()})), x, offset, dim1, dim2);
}

Tensor diagflat(const Tensor& x, int64_t offset) { return diag_embed(x.flatten(), offset); }

Tensor block_diag(const Tensors& blocks) {
  if (blocks.empty()) return zeros({1, 0});
  Type whole{{0, 0}, bool_, blocks[0].device()};
  std::vector<prim::Window> windows;
  for (const Tensor& block : blocks) {
    if (block.dim() > 2)
      fail("block_diag", "needs blocks of at most 2 dimensions, got the shape ", block.shape());
    const Shape shape{block.dim() == 2 ? block.size(0) : 1, block.dim() > 0 ? block.size(-1) : 1};
    windows.emplace_back(prim::Window::identity(shape)).start = whole.shape;
    whole.shape = {whole.shape[0] + shape[0], whole.shape[1] + shape[1]};
    whole.dtype = promote_types(whole.dtype, block.dtype());
  }
  Value result = prim::zeros(whole);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Donation donation(result);
    result = prim::update_slice(result, windows[i], value_of(blocks[i].to(whole.dtype)));
  }
  return wrap(std::move(result));
}

}  // namespace taper

// Sums and elementwise products of sparse tensors.
#include "core/operator_name.h"
#include "ops/common.h"
#include "sparse/entries.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/ordering.h"
#include "taper/sparse/operators.h"
#include "taper/tensor/index.h"

namespace taper {

using namespace detail;

namespace {

void require_alike(const SparseTensor& a, const SparseTensor& b, const char* op) {
  require_unbatched(a, op);
  require_unbatched(b, op);
  if (a.sparse_dim() == b.sparse_dim() && require_equal(a.shape(), b.shape(), op)) return;
  fail(op, "needs sparse tensors of one shape and as many sparse dimensions, got ", a.shape(),
       " with ", a.sparse_dim(), " and ", b.shape(), " with ", b.sparse_dim());
}

// The elements of `dense` at the entries of `x`.
Tensor at_entries(const Tensor& dense, const SparseTensor& x, const char* op) {
  if (!is_expandable_to(dense.shape(), x.shape(), op)) {
    fail(op, "needs a dense tensor that expands to the sparse one's shape ", x.shape(), ", got ",
         dense.shape());
  }
  return over_batch(x, dense.expand(x.shape()), [](const SparseTensor& one, const Tensor& whole) {
    if (one.sparse_dim() == 0) return whole.expand(one.values().shape()).clone();
    const Tensors places = coordinates(one);
    return whole.index({places.begin(), places.end()});
  });
}

Operand operand_at_entries(const Operand& other, const SparseTensor& x, const char* op) {
  if (!other.is_tensor() || other.tensor().dim() == 0) return other;
  return at_entries(other.tensor(), x, op);
}

}  // namespace

SparseTensor operator+(const SparseTensor& a, const SparseTensor& b) {
  const OperatorName naming("add");
  require_alike(a, b, "add");
  const Tensor indices =
      cat({a.to(SparseLayout::kCoo).indices(), b.to(SparseLayout::kCoo).indices()}, 1);
  const Tensor values = cat({a.values(), b.values()});
  // Repeated sums must not pile up entries.
  return SparseTensor({SparseFormat::kCoo, a._parts().sizes, indices, {}, values})
      .coalesce()
      .to(a.layout());
}

SparseTensor operator-(const SparseTensor& a, const SparseTensor& b) { return a + -b; }
SparseTensor operator-(const SparseTensor& a) { return a.with_values(-a.values()); }

SparseTensor operator*(const SparseTensor& a, const Operand& factor) {
  const OperatorName naming("mul");
  return a.with_values(a.values() * operand_at_entries(factor, a, "mul"));
}

SparseTensor operator*(const Operand& factor, const SparseTensor& a) { return a * factor; }

SparseTensor operator/(const SparseTensor& a, const Operand& divisor) {
  const OperatorName naming("div");
  return a.with_values(a.values() / operand_at_entries(divisor, a, "div"));
}

SparseTensor operator*(const SparseTensor& a, const SparseTensor& b) {
  const OperatorName naming("mul");
  require_alike(a, b, "mul");
  const SparseTensor left = a.to(SparseLayout::kCoo);
  const SparseTensor right = b.to(SparseLayout::kCoo).coalesce();
  const Tensor own = flat_positions(left), others = flat_positions(right);
  const Tensor first = searchsorted(others, own);
  const Tensor kept = nonzero(searchsorted(others, own, true) != first).squeeze(1);
  const Tensor values = index_select(left.values(), 0, kept) *
                        index_select(right.values(), 0, index_select(first, 0, kept));
  const SparseParts& parts = left._parts();
  return SparseTensor({parts.format, parts.sizes, index_select(parts.first, 1, kept), {}, values})
      .to(a.layout());
}

SparseTensor sparse_mask(const Tensor& x, const SparseTensor& mask) {
  const OperatorName naming("sparse_mask");
  const SparseTensor distinct = mask.coalesce();
  return distinct.with_values(at_entries(x, distinct, "sparse_mask"));
}

Tensor sparse::sum(const SparseTensor& x) { return x.values().sum(); }

SparseTensor sparse::sum(const SparseTensor& x, const Dims& dims, bool keepdim) {
  const OperatorName naming("sum");
  require_unbatched(x, "sum");
  const Ints axes = dims.empty() ? range(0, x.dim()) : wrap_dims(dims, x.dim(), "sum");
  // A leading axis of one element gives the values the dtype of a sum in every case.
  Ints dense_axes{0};
  for (const int64_t axis : axes) {
    if (axis >= x.sparse_dim()) dense_axes.push_back(axis - x.sparse_dim() + 2);
  }
  Tensor values = x.values().unsqueeze(0).sum(dense_axes, keepdim);
  if (keepdim) values = values.squeeze(0);
  const Tensors places = coordinates(x);
  Tensors kept;
  Shape sizes;
  for (int64_t axis = 0; axis < x.sparse_dim(); ++axis) {
    if (axes.contains(axis) && !keepdim) continue;
    kept.push_back(axes.contains(axis) ? zeros_like(places[axis]) : places[axis]);
    sizes.push_back(axes.contains(axis) ? 1 : x._parts().sizes[axis]);
  }
  const SparseTensor total = from_coordinates(kept, values, sizes, false).coalesce();
  return keepdim ? total.to(x.layout()) : total;
}

}  // namespace taper

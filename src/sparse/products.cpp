// Products with a sparse matrix, whose entry e is at (row[e], column[e]). There are two:
//
//   product(v, X)[i, :] = the sum of v[e] * X[column[e], :] over the entries of row i
//   sampled(G, X)[e]    = G[row[e], :] . X[column[e], :]
//
// Each is bilinear, and its transposes are these two again.
#include "core/operator_name.h"
#include "ops/index/indices.h"
#include "primitives/index.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "sparse/entries.h"
#include "taper/ops/index/gathering.h"
#include "taper/sparse/operators.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

struct Entries {
  Value rows, columns;
  /// Whether `rows` holds where each row starts.
  bool is_compressed = false;

  Value row_of_each() const {
    if (!is_compressed) return rows;
    return run_numbers(prim::narrow(rows, 0, 1, rows.size(0) - 1), columns.size(0));
  }
  Entries transposed() const { return {columns, row_of_each()}; }
};

Value product(const Value& values, const Value& dense, const Entries& at, const Size& row_count);
Value sampled(const Value& left, const Value& right, const Entries& at);

Value rows_at(const Value& matrix, const Value& positions) {
  return prim::take_along(matrix, prim::unsqueeze(positions, 1), 0);
}

// Its operands are the two factors, the rows and the columns.
class SparseBilinear : public Callable {
 public:
  SparseBilinear(FusedKernel kernel, bool is_compressed)
      : kernel_(std::move(kernel)), is_compressed_(is_compressed) {}

  std::string describe() const final { return kernel_.tag; }
  const FusedKernel* kernel() const final { return &kernel_; }
  bool has_jvp() const final { return true; }
  bool has_vjp() const final { return true; }
  bool reads_output(std::size_t) const final { return false; }
  Values jvp(const Site& site, Inputs tangents) const final {
    Value total;
    for (std::size_t i = 0; i < 2; ++i) {
      if (!tangents[i]) continue;
      Values operands{site.input(0), site.input(1), site.input(2), site.input(3)};
      operands[i] = tangents[i];
      total = prim::add_defined(total, call(renewed(), operands)[0]);
    }
    return {total};
  }

 protected:
  Entries entries(Inputs inputs) const { return {inputs[2], inputs[3], is_compressed_}; }
  Entries entries(const Site& site) const { return {site.input(2), site.input(3), is_compressed_}; }

 private:
  FusedKernel kernel_;
  bool is_compressed_;
};

class Product final : public SparseBilinear {
 public:
  Product(bool is_compressed, const Size& row_count)
      : SparseBilinear({is_compressed ? "csr_product" : "coo_product", prim::SizeAttrs{row_count}},
                       is_compressed),
        row_count_(row_count) {}

  Values body(Inputs inputs) const override {
    const Entries at = entries(inputs);
    const DType dtype = inputs[0].dtype(), wide = compute_dtype(dtype);
    const Value terms = prim::convert(rows_at(inputs[1], at.columns), wide) *
                        prim::convert(prim::unsqueeze(inputs[0], 1), wide);
    const Value targets = prim::unsqueeze(at.row_of_each(), 1);
    const Value blank = prim::zeros({{row_count_, inputs[1].size(1)}, wide, terms.device()});
    const Value total = prim::scatter(blank, terms, {&targets, 1}, {0}, Combine::kSum);
    return {prim::contiguous(prim::convert(total, dtype))};
  }
  Values vjp(const Site& site, Inputs g) const override {
    const Entries at = entries(site);
    Values pulled(4, Value());
    if (site.needs(0)) pulled[0] = sampled(g[0], prim::conj(site.input(1)), at);
    if (site.needs(1)) {
      pulled[1] =
          product(prim::conj(site.input(0)), g[0], at.transposed(), site.input_type(1).shape[0]);
    }
    return pulled;
  }
  // A batch of dense operands is one operand with more columns.
  Values batch(Inputs inputs, const Batch& batch) const override {
    if (batch.mapped[0] || batch.mapped[2] || batch.mapped[3])
      return Callable::batch(inputs, batch);
    const Size &inner = inputs[1].size(1), &width = inputs[1].size(2);
    const Value wide = prim::reshape(prim::move_axis(inputs[1], 0, 1), {inner, batch.size * width});
    const Value total = product(inputs[0], wide, entries(inputs), row_count_);
    return {prim::move_axis(prim::reshape(total, {row_count_, batch.size, width}), 1, 0)};
  }

 private:
  Size row_count_;
};

class Sampled final : public SparseBilinear {
 public:
  explicit Sampled(bool is_compressed)
      : SparseBilinear({is_compressed ? "csr_sampled" : "coo_sampled"}, is_compressed) {}

  Values body(Inputs inputs) const override {
    const Entries at = entries(inputs);
    const DType dtype = inputs[0].dtype(), wide = compute_dtype(dtype);
    const Value terms = prim::convert(rows_at(inputs[0], at.row_of_each()), wide) *
                        prim::convert(rows_at(inputs[1], at.columns), wide);
    return {prim::convert(prim::sum(terms, {1}), dtype)};
  }
  Values vjp(const Site& site, Inputs g) const override {
    const Entries at = entries(site);
    Values pulled(4, Value());
    for (std::size_t i = 0; i < 2; ++i) {
      if (!site.needs(i)) continue;
      pulled[i] = product(g[0], prim::conj(site.input(1 - i)), i == 0 ? at : at.transposed(),
                          site.input_type(i).shape[0]);
    }
    return pulled;
  }
};

Value product(const Value& values, const Value& dense, const Entries& at, const Size& row_count) {
  return call(make_ref<Product>(at.is_compressed, row_count),
              Values{values, dense, at.rows, at.columns})[0];
}

Value sampled(const Value& left, const Value& right, const Entries& at) {
  return call(make_ref<Sampled>(at.is_compressed), Values{left, right, at.rows, at.columns})[0];
}

Entries entries_of(const SparseTensor& x) {
  const SparseParts& parts = x._parts();
  if (x.layout() == SparseLayout::kCsr)
    return {value_of(parts.first), value_of(parts.second), true};
  const Tensors places = coordinates(x);
  return {value_of(places[0]), value_of(places[1])};
}

void require_matrix(const SparseTensor& x, const char* op) {
  if (x.sparse_dim() == 2 && x.dense_dim() == 0) return;
  fail(op, "needs a sparse matrix, got the shape ", x.shape(), " with ", x.sparse_dim(),
       " sparse and ", x.dense_dim(), " dense dimensions");
}

void require_same_kind(const Tensor& a, const Tensor& b, const char* op) {
  if (a.dtype() == b.dtype() && a.device() == b.device()) return;
  fail(op, "needs operands of one dtype and device, got ", a.dtype(), " on ", a.device(), " and ",
       b.dtype(), " on ", b.device());
}

void require_inner_sizes(const Shape& a, const Shape& b, const char* op) {
  if (!a.empty() && !b.empty() && require_equal(a.back(), b[b.size() > 1 ? b.size() - 2 : 0], op))
    return;
  fail(op, "the shapes ", a, " and ", b, " cannot be multiplied: the inner sizes must match");
}

// The rows of `dense` are its last axis but one, and its leading axes become further columns.
Tensor times_dense(const SparseTensor& a, const Tensor& dense) {
  const int64_t axis = std::max<int64_t>(dense.dim() - 2, 0);
  const Value moved = prim::move_axis(value_of(dense), axis, 0);
  const Shape columns = moved.shape().sub(1);
  const Size& row_count = a._parts().sizes[0];
  const Value total =
      product(value_of(a.values()), prim::reshape(moved, {moved.size(0), numel(columns)}),
              entries_of(a), row_count);
  return wrap(prim::move_axis(prim::reshape(total, prepend(row_count, columns)), 0, axis));
}

}  // namespace

Tensor sparse::matmul(const SparseTensor& a, const Tensor& b) {
  const OperatorName naming("matmul");
  require_matrix(a, "matmul");
  require_same_kind(a.values(), b, "matmul");
  require_inner_sizes(a.shape(), b.shape(), "matmul");
  if (a.batch_dim() == 0) return times_dense(a, b);
  Shape shape = a.shape().sub(0, a.batch_dim());
  shape.append(b.shape().sub(std::max<int64_t>(b.dim() - 2, 0)));
  return over_batch(a, b.expand(shape), times_dense);
}

Tensor sparse::matmul(const Tensor& a, const SparseTensor& b) {
  require_matrix(b, "matmul");
  require_inner_sizes(a.shape(), b.shape(), "matmul");
  if (a.dim() == 1) return matmul(b.transpose(-1, -2), a);
  return matmul(b.transpose(-1, -2), a.mT()).mT().contiguous();
}

// Each entry of `a` meets the entries of one row of `b`.
SparseTensor sparse::matmul(const SparseTensor& a, const SparseTensor& b) {
  const OperatorName naming("matmul");
  for (const SparseTensor* x : {&a, &b})
    require_matrix(*x, "matmul"), require_unbatched(*x, "matmul");
  require_same_kind(a.values(), b.values(), "matmul");
  require_inner_sizes(a.shape(), b.shape(), "matmul");
  const SparseTensor rows = b.to(SparseLayout::kCsr);
  const Tensors places = coordinates(a);
  const Tensor ends = take(rows.crow_indices(), places[1] + 1);
  const Tensor counts = ends - take(rows.crow_indices(), places[1]);
  const Tensor left = repeated_positions(counts);
  const Tensor right = arange(left.size(0), left.options()) + take(ends - counts.cumsum(0), left);
  return from_coordinates({take(places[0], left), take(rows.col_indices(), right)},
                          take(a.values(), left) * take(rows.values(), right),
                          {a.size(0), b.size(1)}, false)
      .coalesce()
      .to(a.layout());
}

SparseTensor sparse::sampled_addmm(const SparseTensor& x, const Tensor& a, const Tensor& b,
                                   const Scalar& beta, const Scalar& alpha) {
  const char* const op = "sampled_addmm";
  const OperatorName naming(op);
  require_matrix(x, op);
  require_unbatched(x, op);
  require_same_kind(x.values(), a, op);
  require_same_kind(a, b, op);
  require_inner_sizes(a.shape(), b.shape(), op);
  if (a.dim() != 2 || b.dim() != 2 || !require_equal(x.shape(), {a.size(0), b.size(1)}, op)) {
    fail(op, "needs two matrices whose product has the shape ", x.shape(), ", got ", a.shape(),
         " and ", b.shape());
  }
  const SparseTensor distinct = x.coalesce();
  Tensor values = wrap(sampled(value_of(a), value_of(b.t()), entries_of(distinct)));
  if (!alpha.equals(1)) values = values * alpha;
  // As in addmm, a beta of zero ignores even a NaN.
  return distinct.with_values(beta.equals(0) ? values : values.add(distinct.values(), beta));
}

}  // namespace taper

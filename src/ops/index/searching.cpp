// Searching sorted lines, and what is built on it and on sorting: membership and distinct elements.
#include "ops/along_dim.h"
#include "primitives/index.h"
#include "primitives/order.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/window.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/ordering.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

namespace {

// The slices along a dimension as the rows of a matrix; without a dimension, rows of one element.
class Rows {
 public:
  Rows(const Tensor& x, std::optional<int64_t> dim, const char* op) : shape_(x.shape()) {
    if (dim && x.dim() == 0)
      fail<IndexError>(op, "needs no dimension for a 0-d tensor, got ", *dim);
    if (dim) axis_ = wrap_dim(*dim, x.dim(), op);
    slices_ = dim ? prim::move_axis(value_of(x), *axis_, 0) : flattened(value_of(x));
    keys_ = prim::stop_gradient(slices_);
    if (is_complex(x.dtype())) keys_ = prim::bitcast(prim::contiguous(keys_), to_real(x.dtype()));
    keys_ = prim::reshape(keys_, {slices_.size(0), numel(keys_.shape().sub(1))});
  }

  // Stable sorts from the last column to the first give the order of a dictionary. An undefined
  // order leaves the rows as they are.
  Value sorted() const {
    if (keys_.size(0).upper() < 2) return {};
    Value order;
    for (int64_t column = keys_.size(1).concrete(); column-- > 0;) {
      const Value keys = prim::select(keys_, 1, column);
      order = order ? prim::take_along(order, prim::argsort(prim::take_along(keys, order, 0), 0), 0)
                    : prim::argsort(keys, 0);
    }
    return order;
  }

  // Merges the equal neighbours in that order.
  Distinct runs(const Value& order, const DistinctParts& parts) const {
    const Size& count = keys_.size(0);
    const Value rows = order ? prim::take_along(keys_, prim::unsqueeze(order, 1), 0) : keys_;
    const Value same = prim::eq(prim::all_but_first(rows, 0), prim::all_but_last(rows, 0));
    const Value repeats =
        rows.size(1).is(1) ? prim::squeeze(same, 1) : prim::reduce(prim::kMin, same, {1});
    const Value is_start = ~prim::pad(repeats, 0, Size::min(count, 1), 0);
    const Value starts = fused(is_start, [&] { return prim::true_positions(is_start); });
    const Value firsts = order ? prim::take_along(order, starts, 0) : starts;
    const Value values =
        prim::take_along(slices_, lying_along(firsts, 0, slices_.rank()), 0, prim::kUniqueIndices);
    Distinct result{wrap(prim::move_axis(values, 0, axis_.value_or(0)))};
    if (parts.inverse) {
      Value run = prim::cumsum(prim::convert(is_start, int64), 0) - 1;
      if (order)
        run = prim::scatter(prim::zeros(run.type()), run, {&order, 1}, {0}, Combine::kAssign);
      result.inverse = wrap(axis_ ? run : prim::reshape(run, shape_));
    }
    if (parts.counts) {
      const Device device = starts.device();
      const Value end = prim::zeros({{1}, int64, device}) + prim::size_value(count, int64, device);
      result.counts =
          wrap(prim::narrow(prim::concat(Values{starts, end}, 0), 0, 1, starts.size(0)) - starts);
    }
    return result;
  }

 private:
  Shape shape_;
  std::optional<int64_t> axis_;
  Value slices_, keys_;
};

}  // namespace

Tensor searchsorted(const Tensor& sorted, const Operand& values, bool right, const Tensor& sorter) {
  const char* const op = "searchsorted";
  const DType dtype = result_type(sorted, values);
  Value line = prim::convert(value_of(sorted), dtype);
  const Value queries = value_of(as_tensor(values, dtype, sorted.device()));
  const int64_t last = line.rank() - 1;
  if (last < 0 ||
      (last > 0 && (queries.rank() != line.rank() ||
                    !require_equal(line.shape().sub(0, last), queries.shape().sub(0, last), op)))) {
    fail(op,
         "needs a sorted vector, or sorted lines with the leading dimensions of the values, got "
         "the shapes ",
         line.shape(), " and ", queries.shape());
  }
  if (sorter.defined()) {
    if (!require_equal(sorter.shape(), line.shape(), op))
      fail(op, "needs a sorter of shape ", line.shape(), ", got ", sorter.shape());
    line = prim::take_along(line, index_value(sorter, op), last);
  }
  return wrap(prim::reshape(
      prim::search_sorted(line, last == 0 ? flattened(queries) : queries, right), queries.shape()));
}

Tensor bucketize(const Operand& x, const Tensor& boundaries, bool right) {
  if (boundaries.dim() != 1)
    fail("bucketize", "needs a vector of boundaries, got the shape ", boundaries.shape());
  return searchsorted(boundaries, x, right);
}

Tensor isin(const Operand& elements, const Operand& candidates, bool invert) {
  if (!elements.is_tensor() && !candidates.is_tensor())
    fail<TypeError>("isin", "needs at least one tensor, got two numbers");
  const Device device = (elements.is_tensor() ? elements : candidates).tensor().device();
  const DType dtype = result_type(elements, candidates);
  const Tensor x = as_tensor(elements, dtype, device).detach();
  const Tensor set = as_tensor(candidates, dtype, device).detach().flatten();
  Tensor found;
  if (set.numel().upper() <= 4 || is_complex(dtype)) {
    found = any(x.unsqueeze(-1) == set, Dims(-1)).to(bool_);
  } else {
    const Tensor sorted = msort(set);
    found = take(sorted, minimum(searchsorted(sorted, x), set.numel() - 1)) == x;
  }
  return invert ? ~found : found;
}

Distinct unique(const Tensor& x, std::optional<int64_t> dim, const DistinctParts& parts) {
  const Rows rows(x, dim, "unique");
  return rows.runs(rows.sorted(), parts);
}

Distinct unique_consecutive(const Tensor& x, std::optional<int64_t> dim,
                            const DistinctParts& parts) {
  const Rows rows(x, dim, "unique_consecutive");
  return rows.runs({}, parts);
}

}  // namespace taper

#include "primitives/order.h"

namespace taper::detail::prim {
namespace {

void check_real(const Value& x, const char* op) {
  if (is_complex(x.dtype())) fail(op, "needs a real tensor, got ", x.dtype());
}

const struct ArgSort final : Constant {
  using Constant::Constant;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    check_real(inputs[0], name());
    const auto& sort = attrs.as<SortAttrs>();
    Shape shape = inputs[0].shape();
    const Size length = std::exchange(shape[sort.axis], sort.count);
    if (!require_at_most(0, sort.count, name()) || !require_at_most(sort.count, length, name())) {
      fail(name(), "k is out of range: got ", sort.count, " for a dimension of size ", length);
    }
    outputs.add(std::move(shape), int64, inputs[0].device());
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    return bind(*this, inputs, with_shifted_axes<SortAttrs>(attrs));
  }
  std::optional<int64_t> axis_of_positions(const Attrs& attrs) const override {
    return attrs.as<SortAttrs>().axis;
  }
} argsort_primitive("argsort");

const struct SearchSorted final : Constant {
  using Constant::Constant;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& sorted = inputs[0];
    const Value& queries = inputs[1];
    check_real(sorted, name());
    const int64_t axis = attrs.as<SearchAttrs>().axis;
    if (sorted.dtype() != queries.dtype() || sorted.rank() != queries.rank() ||
        !is_expandable_to(sorted.shape().sub(0, axis), queries.shape().sub(0, axis), name())) {
      fail(name(), "cannot search for ", queries.type(), " in ", sorted.type());
    }
    outputs.add(queries.shape(), int64, common_device(inputs, name()));
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    const Values operands{with_batch_axis(inputs, batch)[0], all_batched(inputs, batch)[1]};
    return bind(*this, operands, with_shifted_axes<SearchAttrs>(attrs));
  }
} search_sorted_primitive("search_sorted");

}  // namespace

const Primitive& kArgSort = argsort_primitive;
const Primitive& kSearchSorted = search_sorted_primitive;

Value argsort(const Value& x, int64_t axis, const Size& count, bool descending) {
  return bind_one(kArgSort, {x}, SortAttrs{axis, count, descending});
}

Value search_sorted(const Value& sorted, const Value& queries, bool right) {
  return bind_one(kSearchSorted, {sorted, queries}, SearchAttrs{sorted.rank() - 1, right});
}

}  // namespace taper::detail::prim

#include "primitives/reduce.h"

#include <algorithm>

#include "core/size_broadcast.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

template <class Family>
struct Reduction : Family {
  using Family::Family;
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const final {
    return bind(*this, inputs, with_shifted_axes<ReduceAttrs>(attrs));
  }
  Size flops(Inputs inputs, const Attrs&, Inputs) const final { return inputs[0].numel(); }
};

void check_ordered(const Value& x, const Attrs& attrs, const char* op) {
  if (is_complex(x.dtype())) fail(op, "needs a real tensor, got ", x.dtype());
  for (const int64_t axis : attrs.as<ReduceAttrs>().axes) {
    if (x.dtype() != bool_ && !require_at_most(1, x.size(axis), op)) {
      fail<IndexError>(op, "needs dimension ", axis, " to have a non-zero size, got the shape ",
                       x.shape());
    }
  }
}

const struct Sum final : Reduction<Linear> {
  using Reduction::Reduction;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    infer_reduction(inputs[0], attrs, inputs[0].dtype(), outputs);
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    const Value kept =
        cotangent.rank() == 0 ? cotangent : with_reduced_axes(cotangent, site.attrs());
    return {broadcast(kept, site.input_type(0).shape)};
  }
  std::optional<Combine> reduction() const override { return Combine::kSum; }
} sum_primitive("sum");

// Equal extremes share the derivative evenly.
template <Combine kCombine>
struct Extreme final : Reduction<Primitive> {
  using Reduction::Reduction;
  std::optional<Combine> reduction() const override { return kCombine; }
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    check_ordered(inputs[0], attrs, name());
    infer_reduction(inputs[0], attrs, inputs[0].dtype(), outputs);
  }
  static Value winners(const Site& site) {
    const Value x = site.input(0);
    return eq(x, with_reduced_axes(site.output(), site.attrs())) | ne(x, x);
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Value won = winners(site);
    const DType dtype = tangents[0].dtype();
    const auto total = [&](const Value& x) {
      return bind_one(kSum, {convert(x, compute_dtype(dtype))}, site.attrs());
    };
    return {convert(total(masked(won, tangents[0])) / total(won), dtype)};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    const Value won = winners(site);
    // float16 cannot count far.
    const DType dtype = cotangents[0].dtype(), wide = compute_dtype(dtype);
    const Value count = sum(convert(won, wide), site.attrs().as<ReduceAttrs>().axes, true);
    const Value share = convert(with_reduced_axes(cotangents[0], site.attrs()), wide) / count;
    return {masked(won, convert(share, dtype))};
  }
};

struct ArgExtreme final : Reduction<Constant> {
  using Reduction::Reduction;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    check_ordered(inputs[0], attrs, name());
    infer_reduction(inputs[0], attrs, int64, outputs);
  }
  std::optional<int64_t> axis_of_positions(const Attrs& attrs) const override {
    return attrs.as<ReduceAttrs>().axes[0];
  }
};

const Extreme<Combine::kMax> max_primitive("amax");
const Extreme<Combine::kMin> min_primitive("amin");
const ArgExtreme argmax_primitive("argmax");
const ArgExtreme argmin_primitive("argmin");

}  // namespace

const Primitive& kSum = sum_primitive;
const Primitive& kMax = max_primitive;
const Primitive& kMin = min_primitive;
const Primitive& kArgMax = argmax_primitive;
const Primitive& kArgMin = argmin_primitive;

void infer_reduction(const Value& x, const Attrs& attrs, DType dtype, OutputSpecs& outputs) {
  const auto& [axes, keepdim] = attrs.as<ReduceAttrs>();
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!axes.contains(axis)) {
      shape.push_back(x.size(axis));
    } else if (keepdim) {
      shape.push_back(1);
    }
  }
  outputs.add(std::move(shape), dtype, x.device());
}

Value with_reduced_axes(const Value& reduced, const Attrs& attrs) {
  const auto& [axes, keepdim] = attrs.as<ReduceAttrs>();
  if (keepdim) return reduced;
  Shape shape = reduced.shape();
  for (const int64_t axis : axes) shape.insert_at(axis, 1);
  return reshape(reduced, std::move(shape));
}

Value reduce(const Primitive& reduction, const Value& x, Ints axes, bool keep) {
  if (axes.empty()) return x;
  std::sort(axes.begin(), axes.end());
  return bind_one(reduction, {x}, ReduceAttrs{std::move(axes), keep});
}

Value sum_to(const Value& x, const Shape& shape) {
  const int64_t lead = x.rank() - shape.ssize();
  for (int64_t axis = lead; axis < x.rank(); ++axis) {
    const Size& size = shape[axis - lead];
    if (!may_broadcast(size, x.size(axis))) continue;
    // The axis holds one copy of `size` elements, or many copies of one.
    Shape copies = x.shape();
    copies[axis] = size;
    copies.insert_at(axis, x.size(axis) / Size::max(size, 1));
    return sum_to(sum(reshape(x, std::move(copies)), {axis}), shape);
  }
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!x.size(axis).is(1) && (axis < lead || shape[axis - lead].is(1))) axes.push_back(axis);
  }
  return reshape(sum(x, std::move(axes), lead == 0), shape);
}

}  // namespace taper::detail::prim

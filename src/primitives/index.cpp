#include "primitives/index.h"

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"

namespace taper::detail::prim {
namespace {

Values indices_of(const Site& site, std::size_t first) {
  Values indices;
  for (std::size_t i = first; i < site.input_count(); ++i) indices.push_back(site.input(i));
  return indices;
}

const struct Gather final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    outputs.add(index_loop_shape(inputs[0], inputs.subspan(1), attrs.as<IndexAttrs>().axes, name()),
                inputs[0].dtype(), common_device(inputs, name()));
  }
  std::size_t linear_inputs(std::size_t) const override { return 1; }
  static Value add_into(const Value& base, const Site& site, const Value& cotangent) {
    const auto& attrs = site.attrs().as<IndexAttrs>();
    return scatter(base, cotangent, indices_of(site, 1), attrs.axes, Combine::kSum, attrs.flags);
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    return {add_into(zeros(site.input_type(0)), site, cotangent)};
  }
  bool accumulate_vjp(const Site& site, const Value& cotangent, Value& total) const override {
    const Donation donation(total);
    total = add_into(total, site, cotangent);
    return true;
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    auto batched = with_shifted_axes<IndexAttrs>(attrs);
    if (!batch.mapped[0]) batched.flags &= ~kUniqueIndices;
    return bind(*this, with_batch_axis(inputs, batch), batched);
  }
  std::optional<std::size_t> first_index() const override { return 1; }
  bool selects() const override { return true; }
} gather_primitive("gather");

const struct Scatter final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    if (attrs.as<IndexAttrs>().combine > Combine::kSum) fail(name(), "can only assign or add");
    infer_scatter(inputs, attrs, outputs);
  }
  std::size_t linear_inputs(std::size_t) const override { return 2; }
  // Where several elements are assigned to one place, only the last has any effect.
  static Value survivors(const Site& site, Inputs indices) {
    const auto& attrs = site.attrs().as<IndexAttrs>();
    const Type& source = site.input_type(1);
    const Value turn = reshape(iota(numel(source.shape), source.device), source.shape);
    const Value base = zeros({site.input_type(0).shape, int64, source.device});
    const int flags = attrs.flags;
    const Value last = scatter(base, turn, indices, attrs.axes, Combine::kAssign, flags);
    return eq(gather(last, indices, attrs.axes, flags), turn);
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    const auto& attrs = site.attrs().as<IndexAttrs>();
    const Values indices = indices_of(site, 2);
    const int flags = attrs.flags;
    const bool assigns = attrs.combine == Combine::kAssign;
    Value source;
    if (site.needs(1)) {
      source = broadcast(gather(cotangent, indices, attrs.axes, flags), site.input_type(1).shape);
      if (assigns && (flags & kUniqueIndices) == 0)
        source = masked(survivors(site, indices), source);
    }
    if (!site.needs(0) || !assigns) return {site.needs(0) ? cotangent : Value(), source};
    const Donation donation(cotangent);
    const Value nothing = zeros(site.input_type(1));
    return {scatter(cotangent, nothing, indices, attrs.axes, Combine::kAssign, flags), source};
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return bind(*this, all_batched(inputs, batch), with_shifted_axes<IndexAttrs>(attrs));
  }
  bool updates_first_input() const override { return true; }
  std::optional<std::size_t> first_index() const override { return 2; }
} scatter_primitive("scatter");

struct DataDependent : Constant {
  using Constant::Constant;
  Values batch(Inputs, const Batch&, const Attrs&) const override {
    fail("vmap", "the size of this result depends on the data, so it would differ from example to ",
         "example. Use where() or masked_fill(), which keep the shape");
  }
};

const struct BindSize final : DataDependent {
  using DataDependent::DataDependent;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& count = inputs[0];
    if (count.device().defers() || !count.has_data()) {
      return outputs.add({data_dependent_size(attrs.as<BoundAttrs>().size), 0}, int64,
                         count.device());
    }
    const Value host = count.device().is_cpu() ? count : execute(kTransfer, inputs, kNoAttrs)[0];
    const int64_t size = *host.data<int64_t>();
    if (size < 0) fail(name(), "needs a size of at least 0, got ", size);
    outputs.add({size, 0}, int64, count.device());
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    if (!attrs.as<BoundAttrs>().largest) return DataDependent::batch(inputs, batch, attrs);
    const Value largest = reduce(kMax, pad(inputs[0], 0, 0, 1), {0});
    const Value bound = bind_one(*this, {largest}, attrs);
    return {broadcast(bound, prepend(batch.size, bound.shape()))};
  }
  bool has_effect() const override { return true; }
  bool can_fail(DType) const override { return true; }
} bind_size_primitive("bind_size");

const struct TruePositions final : DataDependent {
  using DataDependent::DataDependent;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    outputs.add(attrs.as<ShapeAttrs>().shape, int64, inputs[0].device());
  }
  std::optional<int64_t> axis_of_positions(const Attrs&) const override { return 0; }
} true_positions_primitive("true_positions");

}  // namespace

const Primitive& kGather = gather_primitive;
const Primitive& kScatter = scatter_primitive;
const Primitive& kBindSize = bind_size_primitive;
const Primitive& kTruePositions = true_positions_primitive;

Shape index_loop_shape(const Value& x, Inputs indices, const Ints& axes, Piece op) {
  Shape loop = x.shape();
  for (const int64_t axis : axes) loop[axis] = 1;
  for (const Value& index : indices) {
    if (index.dtype() != int64 || index.rank() != x.rank()) {
      fail(op, "needs int64 indices with ", x.rank(), " dimensions, got ", index.type());
    }
    loop = broadcast_shapes(loop, index.shape(), op);
  }
  check_shape(loop, op);
  return loop;
}

void infer_scatter(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) {
  const Value& base = inputs[0];
  const Value& source = inputs[1];
  const Shape loop =
      index_loop_shape(base, inputs.subspan(2), attrs.as<IndexAttrs>().axes, "scatter");
  if (source.dtype() != base.dtype() || source.rank() != base.rank() ||
      !is_expandable_to(loop, source.shape(), "scatter")) {
    fail("scatter", "needs a ", base.dtype(), " source of shape ", loop, ", got ", source.type());
  }
  outputs.add(base.shape(), dense_strides(base.shape(), stride_order(base.shape(), base.strides())),
              base.dtype(), common_device(inputs, "scatter"));
}

Value gather(const Value& x, Inputs indices, Ints axes, int flags) {
  Values operands{x};
  operands.append(indices);
  return bind(kGather, operands, IndexAttrs{std::move(axes), flags})[0];
}

Value scatter(const Value& base, const Value& source, Inputs indices, Ints axes, Combine combine,
              int flags) {
  const Shape loop = index_loop_shape(base, indices, axes, "scatter");
  Values operands{base, broadcast(source, broadcast_shapes(loop, source.shape(), "scatter"))};
  operands.append(indices);
  return bind(kScatter, operands, IndexAttrs{std::move(axes), flags, combine})[0];
}

Value take_along(const Value& x, const Value& index, int64_t axis, int flags) {
  return gather(x, {&index, 1}, {axis}, flags);
}

Size bind_size(const Value& count, const Size& upper) {
  return bind_one(kBindSize, {count}, BoundAttrs{upper}).size(0);
}

Size bind_largest_size(const Value& count, const Size& upper) {
  return bind_one(kBindSize, {count}, BoundAttrs{upper, true}).size(0);
}

Value true_positions(const Value& mask) {
  const Value flat = reshape(mask, {mask.numel()});
  const Value total = sum(convert(flat, int64), {0});
  const Size count = bind_size(total, flat.size(0));
  return bind_one(kTruePositions, {flat}, ShapeAttrs{{count}});
}

}  // namespace taper::detail::prim

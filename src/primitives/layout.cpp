#include "primitives/layout.h"

#include "core/size_broadcast.h"
#include "primitives/window.h"

namespace taper::detail::prim {
namespace {

Layout relaid(const Value& x, Shape shape, Shape strides) {
  return {{std::move(shape), x.dtype(), x.device()}, std::move(strides), x.layout().offset};
}

struct Rearrangement : Linear {
  using Linear::Linear;
  bool may_be_view() const final { return true; }
  bool only_rearranges() const final { return true; }
};

const Shape& shape_in(const Attrs& attrs) { return attrs.as<ShapeAttrs>().shape; }
Ints axes_in(const Attrs& attrs) { return attrs ? attrs.as<AxesAttrs>().axes : Ints(); }

const struct Reshape final : Rearrangement {
  using Rearrangement::Rearrangement;
  bool is_view_of(const Layout& input, const Attrs& attrs) const override {
    return view_strides(input.shape, input.strides, shape_in(attrs)).has_value();
  }
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& x = inputs[0];
    const Shape& shape = shape_in(attrs);
    check_shape(shape, name());
    if (!require_equal(x.numel(), numel(shape), name())) {
      fail(name(), "the shape ", shape, " is invalid for an input of shape ", x.shape(),
           ", which has ", x.numel(), " elements");
    }
    if (auto strides = view_strides(x.shape(), x.strides(), shape)) {
      return outputs.add_view(0, relaid(x, shape, std::move(*strides)));
    }
    outputs.add(shape, x.dtype(), x.device());
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    return {reshape(cotangent, site.input_type(0).shape)};
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return {reshape(inputs[0], prepend(batch.size, shape_in(attrs)))};
  }
} reshape_primitive("reshape");

const struct Permute final : Rearrangement {
  using Rearrangement::Rearrangement;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& x = inputs[0];
    const Ints& axes = attrs.as<AxesAttrs>().axes;
    if (axes.ssize() != x.rank()) {
      fail(name(), "got the order ", axes, " for the shape ", x.shape(),
           ", and needs one entry for each dimension");
    }
    Layout layout = relaid(x, {}, {});
    for (const int64_t axis : axes) {
      layout.shape.push_back(x.shape()[axis]);
      layout.strides.push_back(x.strides()[axis]);
    }
    outputs.add_view(0, std::move(layout));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    return {permute(cotangent, inverse_permutation(axes_in(site.attrs())))};
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    Ints axes = shifted(axes_in(attrs));
    axes.insert_at(0, 0);
    return {permute(inputs[0], std::move(axes))};
  }
} permute_primitive("permute");

const struct Broadcast final : Rearrangement {
  using Rearrangement::Rearrangement;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& x = inputs[0];
    const Shape& shape = shape_in(attrs);
    check_shape(shape, "expand");
    if (!is_expandable_to(x.shape(), shape, "expand")) {
      fail("expand", "cannot expand the shape ", x.shape(), " to ", shape,
           ": each size must match or be 1");
    }
    Shape strides(shape.size(), 0);
    const int64_t lead = shape.ssize() - x.rank();
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const bool repeats = x.size(axis).is(1) && !shape[lead + axis].is(1);
      if (!repeats) strides[lead + axis] = x.strides()[axis];
      if (may_broadcast(x.size(axis), shape[lead + axis]))
        strides[lead + axis] *= Size::min(Size::max(x.size(axis) - 1, 0), 1);
    }
    outputs.add_view(0, relaid(x, shape, std::move(strides)));
  }
  // The engine sums a cotangent to its input's shape.
  Values transpose(const Site&, const Value& cotangent) const override { return {cotangent}; }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    const Shape& shape = shape_in(attrs);
    Shape aligned = inputs[0].shape();
    while (aligned.size() <= shape.size()) aligned.insert_at(1, 1);
    return {broadcast(reshape(inputs[0], std::move(aligned)), prepend(batch.size, shape))};
  }
} broadcast_primitive("broadcast");

bool holds_pairs(const Value& x) {
  bool even = x.strides().back().is(1) && (x.layout().offset % 2).is(0);
  for (int64_t axis = 0; axis + 1 < x.rank(); ++axis) {
    even = even && (x.size(axis).is(1) || (x.strides()[axis] % 2).is(0));
  }
  return even;
}

const struct Bitcast final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& x = inputs[0];
    const DType dtype = attrs.as<DTypeAttrs>().dtype;
    Layout layout = x.layout();
    layout.dtype = dtype;
    if (is_complex(x.dtype()) && dtype == to_real(x.dtype())) {
      for (Size& stride : layout.strides) stride *= 2;
      layout.offset *= 2;
      layout.shape.push_back(2);
      layout.strides.push_back(1);
    } else if (is_complex(dtype) && x.dtype() == to_real(dtype)) {
      if (x.rank() == 0 || x.size(-1) != 2 || !holds_pairs(x)) {
        fail("view_as_complex", "needs a last dimension of size 2 whose pairs are adjacent, got ",
             "the shape ", x.shape(), " with strides ", x.strides());
      }
      layout.shape.pop_back();
      layout.strides.pop_back();
      for (Size& stride : layout.strides) stride = stride / 2;
      layout.offset = layout.offset / 2;
    } else if (itemsize(dtype) != itemsize(x.dtype()) || is_complex(dtype) ||
               is_complex(x.dtype())) {
      fail("view", "cannot view ", x.dtype(), " as ", dtype, ": they need the same width");
    }
    outputs.add_view(0, std::move(layout));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    return {bitcast(cotangent, site.input_type(0).dtype)};
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return {bitcast(tangents[0], site.output_type(0).dtype)};
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    return {bitcast(inputs[0], attrs.as<DTypeAttrs>().dtype)};
  }
  bool may_be_view() const override { return true; }
} bitcast_primitive("bitcast");

const struct StopGradient final : Constant {
  using Constant::Constant;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    outputs.add_view(0, inputs[0].layout());
  }
  Values batch(Inputs inputs, const Batch&, const Attrs&) const override {
    return bind(*this, inputs);
  }
  bool may_be_view() const override { return true; }
} stop_gradient_primitive("stop_gradient");

const struct Copy final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& x = inputs[0];
    const Ints order = attrs ? axes_in(attrs) : stride_order(x.shape(), x.strides());
    outputs.add(x.shape(), dense_strides(x.shape(), order), x.dtype(), x.device());
  }
  Values transpose(const Site&, const Value& cotangent) const override { return {cotangent}; }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    Ints order = shifted(axes_in(attrs));
    if (!order.empty()) order.insert_at(0, 0);
    return {copy(inputs[0], std::move(order))};
  }
} copy_primitive("copy");

const struct Transfer final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    if (inputs[0].device().type == DeviceType::kMeta) {
      fail<NotImplementedError>("to", "cannot copy a meta tensor to ", attrs.device(),
                                ": it has no data");
    }
    outputs.add(inputs[0].shape(), inputs[0].dtype(), attrs.device());
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    return {transfer(cotangent, site.input_type(0).device)};
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    return bind(*this, inputs, attrs);
  }
} transfer_primitive("transfer");

const struct Concat final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const int64_t joined = attrs.as<AxisAttrs>().axis;
    const Value& first = inputs[0];
    Shape shape = first.shape();
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      const Value& next = inputs[i];
      bool fits = next.rank() == first.rank() && next.dtype() == first.dtype();
      for (int64_t axis = 0; fits && axis < first.rank(); ++axis) {
        fits = axis == joined || require_equal(shape[axis], next.size(axis), "cat");
      }
      if (!fits) {
        fail("cat", "tensors must match except in dimension ", joined, ", got ", first.type(),
             " and, at position ", i, ", ", next.type());
      }
      shape[joined] += next.size(joined);
    }
    outputs.add(std::move(shape), first.dtype(), common_device(inputs, "cat"));
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    const int64_t axis = site.attrs().as<AxisAttrs>().axis;
    Values parts;
    Size start = 0;
    for (std::size_t i = 0; i < site.input_count(); ++i) {
      const Size& length = site.input_type(i).shape[axis];
      parts.push_back(site.needs(i) ? narrow(cotangent, axis, start, length) : Value());
      start += length;
    }
    return parts;
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return bind(*this, all_batched(inputs, batch), with_shifted_axes<AxisAttrs>(attrs));
  }
} concat_primitive("concat");

const struct Write final : Source {
  using Source::Source;
  void infer(Inputs inputs, const Attrs&, OutputSpecs&) const override {
    const Value& target = inputs[0];
    const Value& source = inputs[1];
    if (target.dtype() != source.dtype() || target.device() != source.device() ||
        !require_equal(target.shape(), source.shape(), name())) {
      fail(name(), "cannot store ", source.type(), " on ", source.device(), " in ", target.type(),
           " on ", target.device());
    }
  }
  bool has_effect() const override { return true; }
  bool writes_first_input() const override { return true; }
} write_primitive("write");

[[maybe_unused]] const bool registered = [] {
  dispatch_primitives.copy = &copy_primitive;
  dispatch_primitives.transfer = &transfer_primitive;
  return true;
}();

}  // namespace

const Primitive& kReshape = reshape_primitive;
const Primitive& kPermute = permute_primitive;
const Primitive& kBroadcast = broadcast_primitive;
const Primitive& kBitcast = bitcast_primitive;
const Primitive& kStopGradient = stop_gradient_primitive;
const Primitive& kCopy = copy_primitive;
const Primitive& kTransfer = transfer_primitive;
const Primitive& kConcat = concat_primitive;
const Primitive& kWrite = write_primitive;

Value reshape(const Value& x, Shape shape) {
  if (known_equal(x.shape(), shape)) return x;
  return bind_one(kReshape, {x}, ShapeAttrs{std::move(shape)});
}

Value unsqueeze(const Value& x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert_at(axis < 0 ? axis + x.rank() + 1 : axis, 1);
  return reshape(x, std::move(shape));
}

Value squeeze(const Value& x, int64_t axis) {
  Shape shape = x.shape();
  shape.erase_at(axis < 0 ? axis + x.rank() : axis);
  return reshape(x, std::move(shape));
}

Value permute(const Value& x, Ints axes) {
  if (axes == range(0, x.rank())) return x;
  return bind_one(kPermute, {x}, AxesAttrs{std::move(axes)});
}

Value move_axis(const Value& x, int64_t from, int64_t to) {
  if (from == to) return x;
  Ints axes = range(0, x.rank());
  axes.erase_at(from);
  axes.insert_at(to, from);
  return permute(x, std::move(axes));
}

Value matrix_transpose(const Value& x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Value broadcast(const Value& x, Shape shape) {
  if (known_equal(x.shape(), shape)) return x;
  return bind_one(kBroadcast, {x}, ShapeAttrs{std::move(shape)});
}

Value bitcast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (!is_complex(dtype) && !is_complex(x.dtype())) {
    return bind_one(kBitcast, {stop_gradient(x)}, DTypeAttrs{dtype});
  }
  const bool apart = is_complex(dtype) && x.rank() > 0 && !holds_pairs(x);
  return bind_one(kBitcast, {apart ? copy(x, range(0, x.rank())) : x}, DTypeAttrs{dtype});
}

Value stop_gradient(const Value& x) { return bind_one(kStopGradient, {x}); }

Value copy(const Value& x, Ints order) {
  return order.empty() ? bind_one(kCopy, {x}) : bind_one(kCopy, {x}, AxesAttrs{std::move(order)});
}

Value contiguous(const Value& x) { return x.is_contiguous() ? x : copy(x, range(0, x.rank())); }

Value transfer(const Value& x, Device device) {
  if (x.device() == device) return x;
  const bool direct = x.device().is_cpu() || device.is_cpu() || device.type == DeviceType::kMeta;
  return bind_one(kTransfer, {direct ? x : transfer(x, Device())}, DeviceAttrs{device});
}

Value concat(Inputs inputs, int64_t axis) { return bind(kConcat, inputs, AxisAttrs{axis})[0]; }

void write(const Value& target, const Value& source) {
  const bool may_overlap = target.storage() == source.storage() ||
                           (target.storage()->exported && source.storage()->exported);
  if (!target.is_same_view(source)) {
    const Value operands[] = {target, may_overlap ? copy(source) : source};
    bind(kWrite, operands);
  }
  ++target.storage()->version;
}

}  // namespace taper::detail::prim

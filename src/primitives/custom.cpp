#include "primitives/custom.h"

namespace taper::detail::prim {
namespace {

const struct Custom final : Primitive {
  using Primitive::Primitive;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const auto& custom = attrs.as<CustomAttrs>();
    const Device device = common_device(inputs, custom.describe());
    for (const Type& type : custom.outputs) {
      Shape shape = custom.batch;
      shape.append(type.shape);
      check_shape(shape, custom.describe());
      outputs.add(std::move(shape), type.dtype, device);
    }
  }
  Values jvp(const Site& site, Inputs) const override {
    fail<NotImplementedError>(site.attrs().describe(), "has no derivative");
  }
  Values vjp(const Site& site, Inputs cotangents) const override { return jvp(site, cotangents); }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    CustomAttrs custom = attrs.as<CustomAttrs>();
    custom.batch.insert_at(0, batch.size);
    return bind(*this, all_batched(inputs, batch), custom);
  }
  bool can_fail(DType) const override { return true; }
} custom_primitive("custom_op");

}  // namespace

const Primitive& kCustom = custom_primitive;

}  // namespace taper::detail::prim

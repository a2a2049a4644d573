#include "primitives/convolution.h"

namespace taper::detail::prim {
namespace {

constexpr const char* kRoleNames[] = {"input", "weight", "output"};

const struct Convolve final : Bilinear {
  using Bilinear::Bilinear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const auto& convolution = attrs.as<Convolution>();
    convolution.labels.infer(inputs[0], inputs[1], convolution.size, name(), outputs);
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    Convolution convolution = attrs.as<Convolution>();
    convolution.labels = convolution.labels.batched(batch.mapped);
    return {convolve(inputs[0], inputs[1], convolution)};
  }
  Value transpose(std::size_t i, const Site& site, const Value& cotangent,
                  const Value& other) const override {
    Convolution convolution = site.attrs().as<Convolution>();
    convolution.labels = convolution.labels.transposed(i);
    convolution.size = site.input_type(i).shape.sub(convolution.labels.out.size());
    std::swap(convolution.roles[i], convolution.roles[2]);
    return i == 0 ? convolve(cotangent, other, convolution)
                  : convolve(other, cotangent, convolution);
  }
  Size flops(Inputs inputs, const Attrs& attrs, Inputs outputs) const override {
    const auto& convolution = attrs.as<Convolution>();
    const Value operands[] = {inputs[0], inputs[1], outputs[0]};
    Size count = convolution.labels.flops(inputs[0].shape(), outputs[0].shape());
    for (const auto role : {Convolution::kWeight, Convolution::kOutput}) {
      const Shape& shape = operands[convolution.place_of(role)].shape();
      count *= numel(shape.sub(shape.size() - convolution.size.size()));
    }
    return count;
  }
} convolution_primitive("convolution");

}  // namespace

const Primitive& kConvolution = convolution_primitive;

void Convolution::fields(FieldVisitor& visit) {
  visit.choice("left_role", roles[0], kRoleNames);
  visit.choice("right_role", roles[1], kRoleNames);
  visit.choice("out_role", roles[2], kRoleNames);
  labels.fields(visit);
  visit("stride", stride), visit("dilation", dilation), visit("padding", padding);
  visit("size", size);
}

std::string Convolution::describe() const {
  return text(labels.describe(), ", ", kRoleNames[roles[0]], " * ", kRoleNames[roles[1]], " -> ",
              kRoleNames[roles[2]], ", stride=", stride, ", dilation=", dilation,
              ", padding=", padding);
}

Value convolve(const Value& left, const Value& right, const Convolution& convolution) {
  return bind_one(kConvolution, {left, right}, convolution);
}

}  // namespace taper::detail::prim

#include "primitives/convolution.h"

namespace taper::detail::prim {
namespace {

constexpr int kRoleShift = 16;

const struct Convolve final : Bilinear {
  using Bilinear::Bilinear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Convolution convolution = Convolution::from_attrs(attrs);
    convolution.labels.infer(inputs[0], inputs[1], convolution.size, name(), outputs);
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    Convolution convolution = Convolution::from_attrs(attrs);
    convolution.labels = convolution.labels.batched(batch.mapped);
    return {convolve(inputs[0], inputs[1], convolution)};
  }
  Value transpose(std::size_t i, const Site& site, const Value& cotangent,
                  const Value& other) const override {
    Convolution convolution = Convolution::from_attrs(site.attrs());
    convolution.labels = convolution.labels.transposed(i);
    convolution.size = site.input_type(i).shape.sub(convolution.labels.out.size());
    std::swap(convolution.roles[i], convolution.roles[2]);
    return i == 0 ? convolve(cotangent, other, convolution)
                  : convolve(other, cotangent, convolution);
  }
  Size flops(Inputs inputs, const Attrs& attrs, Inputs outputs) const override {
    const Convolution convolution = Convolution::from_attrs(attrs);
    const Value operands[] = {inputs[0], inputs[1], outputs[0]};
    Size count = convolution.labels.flops(inputs[0].shape(), outputs[0].shape());
    for (const auto role : {Convolution::kWeight, Convolution::kOutput}) {
      const Shape& shape = operands[convolution.place_of(role)].shape();
      count *= numel(shape.sub(shape.size() - convolution.size.size()));
    }
    return count;
  }
  std::string describe(const Attrs& attrs) const override {
    const Convolution convolution = Convolution::from_attrs(attrs);
    const char* const names[] = {"input", "weight", "output"};
    const auto& roles = convolution.roles;
    return text(to_string(convolution.labels), ", ", names[roles[0]], " * ", names[roles[1]],
                " -> ", names[roles[2]], ", stride=", convolution.stride,
                ", dilation=", convolution.dilation, ", padding=", convolution.padding);
  }
} convolution_primitive("convolution");

}  // namespace

const Primitive& kConvolution = convolution_primitive;

Attrs Convolution::to_attrs() const {
  Attrs attrs = labels.to_attrs();
  for (const Ints* part : {&stride, &dilation, &padding}) attrs.ints.append(*part);
  attrs.sizes = size;
  attrs.option |= (roles[0] | roles[1] << 2 | roles[2] << 4) << kRoleShift;
  return attrs;
}

Convolution Convolution::from_attrs(const Attrs& attrs) {
  const std::size_t rank = attrs.sizes.size();
  const std::size_t first = attrs.ints.size() - 3 * rank;
  const auto part = [&](int i) { return attrs.ints.sub(first + i * rank, first + (i + 1) * rank); };
  const auto role = [&](int i) {
    return static_cast<Role>(attrs.option >> (kRoleShift + 2 * i) & 3);
  };
  const Attrs labels{.ints = attrs.ints.sub(0, first),
                     .option = attrs.option & ((1 << kRoleShift) - 1)};
  return {{role(0), role(1), role(2)},
          Contraction::from_attrs(labels),
          part(0),
          part(1),
          part(2),
          attrs.sizes};
}

Value convolve(const Value& left, const Value& right, const Convolution& convolution) {
  return bind_one(kConvolution, {left, right}, convolution.to_attrs());
}

}  // namespace taper::detail::prim

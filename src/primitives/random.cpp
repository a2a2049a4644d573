#include "primitives/random.h"

namespace taper::detail::prim {
namespace {

const struct NextKeys final : Source {
  using Source::Source;
  void infer(Inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    Shape shape = attrs.as<KeyAttrs>().shape;
    shape.push_back(2);
    outputs.add(std::move(shape), int64, Device());
  }
  bool has_effect() const override { return true; }
} next_keys_primitive("next_keys");

const struct Random final : Constant {
  using Constant::Constant;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    Shape shape = inputs[0].shape();
    shape.pop_back();
    shape.append(attrs.as<RandomAttrs>().shape);
    check_shape(shape, name());
    outputs.add(std::move(shape), attrs.as<RandomAttrs>().dtype, inputs[0].device());
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    return bind(*this, inputs, attrs);
  }
} random_primitive("random");

}  // namespace

const Primitive& kNextKeys = next_keys_primitive;
const Primitive& kRandom = random_primitive;

Value random(const Value& keys, Distribution distribution, const Shape& shape, DType dtype) {
  return bind_one(kRandom, {keys}, RandomAttrs{distribution, shape, dtype});
}

}  // namespace taper::detail::prim

#include "primitives/create.h"

#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

template <class Attributes>
struct Factory final : Source {
  using Source::Source;
  void infer(Inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Type& type = attrs.as<Attributes>().type;
    check_shape(type.shape, name());
    outputs.add(type.shape, type.dtype, type.device);
  }
};

const Factory<FullAttrs> full_primitive("full");
const Factory<TypeAttrs> empty_primitive("empty");
const Factory<TypeAttrs> iota_primitive("iota");

const struct SizeValue final : Source {
  using Source::Source;
  void infer(Inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    outputs.add({}, int64, attrs.device());
  }
} size_value_primitive("size_value");

}  // namespace

const Primitive& kFull = full_primitive;
const Primitive& kEmpty = empty_primitive;
const Primitive& kIota = iota_primitive;
const Primitive& kSizeValue = size_value_primitive;

Value full(const Type& type, const Scalar& scalar) {
  return bind_one(kFull, {}, FullAttrs{{type}, scalar});
}

Value empty(const Type& type) { return bind_one(kEmpty, {}, TypeAttrs{type}); }

Value zeros(const Type& type) {
  return broadcast(full({{}, type.dtype, type.device}, 0), type.shape);
}

Value iota(const Size& length, Device device) {
  return bind_one(kIota, {}, TypeAttrs{{{length}, int64, device}});
}

Value iota_along(const Size& length, int64_t axis, int64_t rank, Device device) {
  Shape shape(rank, 1);
  shape[axis] = length;
  return reshape(iota(length, device), std::move(shape));
}

Value size_value(const Size& size, DType dtype, Device device) {
  if (!size.is_symbolic()) return literal(size.concrete(), compute_dtype(dtype));
  return convert(bind_one(kSizeValue, {}, SizeAttrs{size, device}), compute_dtype(dtype));
}

}  // namespace taper::detail::prim

#include "primitives/create.h"

#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

class Factory : public Source {
 public:
  using Source::Source;
  void infer(Inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    check_shape(attrs.sizes, name());
    outputs.add(attrs.sizes, attrs.dtype, attrs.device);
  }
};

const struct Full final : Factory {
  using Factory::Factory;
  std::string describe(const Attrs& attrs) const override { return to_string(attrs.scalar); }
} full_primitive("full");

const Factory empty_primitive("empty");
const Factory iota_primitive("iota");

const struct SizeValue final : Source {
  using Source::Source;
  void infer(Inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    outputs.add({}, int64, attrs.device);
  }
  std::string describe(const Attrs& attrs) const override { return to_string(attrs.sizes[0]); }
} size_value_primitive("size_value");

}  // namespace

const Primitive& kFull = full_primitive;
const Primitive& kEmpty = empty_primitive;
const Primitive& kIota = iota_primitive;
const Primitive& kSizeValue = size_value_primitive;

Value full(const Type& type, const Scalar& scalar) {
  return bind_one(
      kFull, {},
      {.sizes = type.shape, .scalar = scalar, .dtype = type.dtype, .device = type.device});
}

Value empty(const Type& type) {
  return bind_one(kEmpty, {}, {.sizes = type.shape, .dtype = type.dtype, .device = type.device});
}

Value zeros(const Type& type) {
  return broadcast(full({{}, type.dtype, type.device}, 0), type.shape);
}

Value iota(const Size& length, Device device) {
  return bind_one(kIota, {}, {.sizes = {length}, .dtype = int64, .device = device});
}

Value iota_along(const Size& length, int64_t axis, int64_t rank, Device device) {
  Shape shape(rank, 1);
  shape[axis] = length;
  return reshape(iota(length, device), std::move(shape));
}

Value size_value(const Size& size, DType dtype, Device device) {
  if (!size.is_symbolic()) return literal(size.concrete(), compute_dtype(dtype));
  return convert(bind_one(kSizeValue, {}, {.sizes = {size}, .device = device}),
                 compute_dtype(dtype));
}

}  // namespace taper::detail::prim

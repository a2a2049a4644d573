#include "core/primitive.h"

namespace taper::detail {
namespace {

constinit const Primitive* primitives[kMaxPrimitives] = {};
constinit int primitive_count = 0;

}  // namespace

Layout& OutputSpecs::emplace(int alias) {
  values_.push_back(Value(Ref<ValueImpl>::adopt(new ValueImpl)));
  aliases_.push_back(alias);
  return values_.back().impl()->layout;
}

void OutputSpecs::add(Shape shape, DType dtype, Device device) {
  Shape strides = contiguous_strides(shape);
  add(std::move(shape), std::move(strides), dtype, device);
}

void OutputSpecs::add(Shape shape, Shape strides, DType dtype, Device device) {
  Layout& layout = emplace(-1);
  layout.shape = std::move(shape);
  layout.strides = std::move(strides);
  layout.dtype = dtype;
  layout.device = device;
}

void OutputSpecs::add_view(int alias, Layout layout) { emplace(alias) = std::move(layout); }

Values OutputSpecs::take(Inputs inputs) {
  for (std::size_t i = 0; i < size(); ++i) {
    if (aliases_[i] >= 0) values_[i].impl()->storage = inputs[aliases_[i]].storage();
  }
  return std::move(values_);
}

Primitive::Primitive(const char* name) : name_(name), id_(primitive_count++) {
  if (id_ >= kMaxPrimitives) fail(name, "there are more primitives than kMaxPrimitives");
  primitives[id_] = this;
}

std::span<const Primitive* const> all_primitives() {
  return {primitives, static_cast<std::size_t>(primitive_count)};
}

Device common_device(Inputs inputs, Piece op) {
  bool all_on_cpu = true;
  for (const Value& input : inputs) all_on_cpu &= input.layout().device.is_cpu();
  if (all_on_cpu) [[likely]]
    return {};
  Device device;
  bool is_chosen = false;
  for (const Value& input : inputs) {
    if (input.rank() == 0 && input.device().is_cpu()) continue;
    if (is_chosen && input.device() != device) {
      fail(op, "needs all tensors on the same device, got ", device, " and ", input.device());
    }
    device = input.device();
    is_chosen = true;
  }
  return device;
}

}  // namespace taper::detail

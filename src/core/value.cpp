#include "core/value.h"

#include "core/interpreter.h"

namespace taper::detail {

std::string to_string(const Type& type) { return text(short_name(type.dtype), type.shape); }

Layout contiguous_layout(Type type) {
  Shape strides = contiguous_strides(type.shape);
  return {std::move(type), std::move(strides), 0};
}

Value::Value(Layout layout, Ref<Storage> storage) : impl_(make_ref<ValueImpl>(std::move(layout))) {
  impl_->storage = std::move(storage);
}

const Value& Value::innermost() const {
  const Value* value = this;
  while (!value->is_plain()) value = &value->wrapper()->inner;
  return *value;
}

bool Value::is_same_view(const Value& other) const {
  if (is_same(other)) return true;
  if (storage() != other.storage() || dtype() != other.dtype() ||
      !known_equal(layout().offset, other.layout().offset) ||
      !known_equal(shape(), other.shape())) {
    return false;
  }
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (!size(axis).is(1) && !known_equal(strides()[axis], other.strides()[axis])) return false;
  }
  return true;
}

Wrapper::Wrapper(Ref<Interpreter> interpreter, Value inner, Layout layout)
    : ValueImpl(std::move(layout)), interpreter(std::move(interpreter)), inner(std::move(inner)) {
  level = this->interpreter->level();
}

Size storage_bytes(const Layout& layout) {
  if (is_dense(layout.shape, layout.strides)) {
    return (layout.offset + numel(layout.shape)) * itemsize(layout.dtype);
  }
  Size last = layout.offset;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    last += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  return (last + 1) * itemsize(layout.dtype);
}

Value dataless_value(Layout layout) {
  auto storage = make_ref<Storage>(storage_bytes(layout));
  return {std::move(layout), std::move(storage)};
}

Value host_value(Layout layout) {
  Value value = dataless_value(std::move(layout));
  value.storage()->allocate_on_host(value.storage()->nbytes.concrete());
  return value;
}

Value literal(const Scalar& scalar, DType dtype) {
  auto impl = Ref<ValueImpl>::adopt(new ValueImpl);
  impl->layout.dtype = dtype;
  impl->is_literal = true;
  impl->storage = make_ref<Storage>(itemsize(dtype));
  impl->storage->allocate_on_host(itemsize(dtype));
  scalar.store(impl->storage->data, dtype);
  return Value(std::move(impl));
}

}  // namespace taper::detail

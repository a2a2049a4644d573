// Values: what primitives take and return.
//
// A value is either plain (a layout over a Storage) or a wrapper that one transform put around
// another value. No transform ever sees a value change. Writes belong to the Tensor handle.
#pragma once

#include <span>

#include "core/shape.h"
#include "core/storage.h"
#include "taper/core/device.h"
#include "taper/core/dtype.h"
#include "taper/core/scalar.h"

namespace taper::detail {

class Interpreter;
class Value;

struct Type {
  Shape shape;
  DType dtype = float32;
  Device device;
};

/// As in "f32[3, 4]".
std::string to_string(const Type& type);

/// Strides and offset count elements. A stride may be zero or negative.
struct Layout : Type {
  Shape strides;
  Size offset;
};

Layout contiguous_layout(Type type);

class ValueImpl : public Object {
 public:
  ValueImpl() = default;
  explicit ValueImpl(Layout&& layout) : layout(std::move(layout)) {}

  Layout layout;
  /// Null in a wrapper.
  Ref<Storage> storage;
  /// Belongs to the capture or lazy device that made this value.
  Ref<Object> annotation;
  /// The level of a wrapper's interpreter, and 0 in a plain value.
  int64_t level = 0;
  /// See literal().
  bool is_literal = false;
};

class Wrapper;

class Value {
 public:
  /// An undefined value. As a tangent or cotangent it stands for zero.
  Value() = default;
  explicit Value(Ref<ValueImpl> impl) : impl_(std::move(impl)) {}
  Value(Layout layout, Ref<Storage> storage);

  explicit operator bool() const { return static_cast<bool>(impl_); }
  ValueImpl* impl() const { return impl_.get(); }
  bool is_same(const Value& other) const { return impl_ == other.impl_; }

  const Layout& layout() const { return impl_->layout; }
  const Type& type() const { return layout(); }
  const Shape& shape() const { return layout().shape; }
  const Shape& strides() const { return layout().strides; }
  DType dtype() const { return layout().dtype; }
  Device device() const { return layout().device; }
  int64_t rank() const { return shape().ssize(); }
  /// A negative axis counts from the end.
  const Size& size(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }
  Size numel() const { return detail::numel(shape()); }
  bool is_contiguous() const { return detail::is_contiguous(shape(), strides()); }
  bool is_literal() const { return impl_->is_literal; }

  int64_t level() const { return impl_->level; }
  bool is_plain() const { return level() == 0; }
  /// Null for a plain value.
  const Wrapper* wrapper() const;
  /// The plain value under all wrappers.
  const Value& innermost() const;

  // The rest is for plain values.
  const Ref<Storage>& storage() const { return impl_->storage; }
  bool has_data() const { return storage()->data != nullptr; }
  /// The first element, on the CPU.
  char* bytes() const {
    return static_cast<char*>(storage()->data) + layout().offset.concrete() * itemsize(dtype());
  }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(bytes());
  }
  /// Whether both show the same elements of one storage in the same way.
  bool is_same_view(const Value& other) const;

 private:
  Ref<ValueImpl> impl_;
};

using Values = SmallVector<Value, 3>;
using Inputs = std::span<const Value>;
using Mask = SmallVector<bool, 16>;

class Wrapper : public ValueImpl {
 public:
  Wrapper(Ref<Interpreter> interpreter, Value inner, Layout layout);

  /// The same wrapper around another value of the same type.
  virtual Value rewrap(Value other) const = 0;
  /// A second value that it carries: the tangent.
  virtual const Value* companion() const { return nullptr; }

  Ref<Interpreter> interpreter;
  Value inner;
};

inline const Wrapper* Value::wrapper() const {
  return is_plain() ? nullptr : static_cast<const Wrapper*>(impl());
}

/// The bytes that a storage needs to hold a layout whose strides are not negative.
Size storage_bytes(const Layout& layout);
/// An uninitialised CPU value, made without any mode seeing it.
Value host_value(Layout layout);
/// A value with a storage of its own and no data.
Value dataless_value(Layout layout);

/// A 0-d constant that nothing ever writes to. It lives on the CPU, and may be an operand of an
/// elementwise primitive on any device. It must not become a Tensor's value.
Value literal(const Scalar& scalar, DType dtype);

}  // namespace taper::detail

// The path of a primitive: transforms, then modes, then the device.
#pragma once

#include "core/interpreter.h"
#include "dispatch/backend.h"

namespace taper::detail {

/// Applies a primitive. Everything that computes goes through here. It is an object so that
/// argument-dependent lookup never finds std::bind in its place.
inline constexpr struct Bind {
  Values operator()(const Primitive& primitive, Inputs inputs, const Attrs& attrs = kNoAttrs) const;
} bind;
/// As bind, for a primitive with one output.
Value bind_one(const Primitive& primitive, std::initializer_list<Value> inputs,
               const Attrs& attrs = kNoAttrs);

/// The last step of bind, for plain values: no mode sees it.
Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
/// Applies only the shape rule. New outputs have no data, and views alias their inputs.
Values execute_without_data(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
/// A mode that does that with every primitive.
struct ShapesOnly final : Mode {
  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    return execute_without_data(primitive, inputs, attrs);
  }
};
/// Runs an elementwise primitive straight into input 0, if all are plain CPU values that allow it
/// and no mode is watching. Returns whether it did.
bool try_execute_in_place(const Primitive& primitive, Inputs inputs);

/// Removes the wrappers of transforms that have returned. Raises if vmap's is among them.
const Value& without_closed_wrappers(const Value& value);
/// A CPU value with the same elements, for a program that wants to look at them. Raises, in `op`'s
/// name, if there are none to look at.
Value read(const Value& value, Piece op);

/// Whether nothing but `value` can reach its elements, or those of its tangents.
bool is_exclusive(const Value& value);

/// While it lives, primitives that update their first input may do so in the donated buffers. That
/// is what keeps a loop of small updates linear. Nothing is donated under a mode.
class Donation {
 public:
  /// Donates the buffers that only `value` can reach. With `force`, the innermost value's buffer is
  /// donated even if it is shared.
  explicit Donation(const Value& value, bool force = false);
  Donation(const Donation&) = delete;
  Donation& operator=(const Donation&) = delete;
  ~Donation();

 private:
  void collect(const Value& value, bool force);

  SmallVector<Ref<Storage>, 2> storages_;
};

/// The primitives that dispatch itself needs. The primitives layer sets them.
struct DispatchPrimitives {
  const Primitive* call = nullptr;
  /// Runs a `call` on plain values.
  Values (*run_call)(Inputs inputs, const Attrs& attrs) = nullptr;
  const Primitive* copy = nullptr;
  const Primitive* transfer = nullptr;
};
extern DispatchPrimitives dispatch_primitives;

}  // namespace taper::detail

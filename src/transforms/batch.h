// vmap. Its wrapper hides the first axis of the value inside.
#pragma once

#include "primitives/random.h"
#include "taper/core/generator.h"
#include "taper/core/randomness.h"
#include "transforms/scope.h"

namespace taper::detail {

class BatchScope : public TransformScope {
 public:
  BatchScope(Size size, Randomness randomness);
  /// Hides the first axis.
  Value input(const Value& value) const;
  /// Shows the batch as the first axis, repeating a value that is the same for all examples.
  Value output(const Value& value) const;
  bool is_mapped(const Value& value) const { return interpreter().owns(leaving(value)); }
  /// A value that is not mapped, as it is outside.
  const Value& unmapped(const Value& value) const { return leaving(value); }
};

/// The randomness of the vmap whose batching rule is running.
Randomness randomness_of_running_rule();

/// Keys for one draw, as each enclosing vmap's randomness asks: an int64 [2] on `device`.
Value draw_keys(const Generator& generator, Device device, Piece op);
/// The same, given a generator's state.
Value draw_keys(const Ref<const GeneratorState>& state, Device device, Piece op);
/// One draw, of the type's shape and dtype.
Value draw(const Generator& generator, prim::Distribution distribution, const Type& type, Piece op);

}  // namespace taper::detail

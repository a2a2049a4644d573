// Random numbers. A draw takes a key from a generator, and its elements are a function of that key.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

enum class Distribution : uint8_t {
  kBits,     // int64, all 64 bits random.
  kUniform,  // float32 or float64, in [0, 1).
  kNormal,   // float32 or float64.
};

/// int64 keys of shape `sizes` + [2], on the CPU: pairs of the seed and the next draw numbers of
/// the GeneratorState payload, which it advances.
extern const Primitive& kNextKeys;
/// (keys): for each key, a `sizes`-shaped block of the Distribution `option`, contiguous, with
/// `dtype` on the keys' device. It is Philox 4x32-10 with the seed as its key. The counter's high
/// half is the draw number, and its low half numbers the groups of 16 bytes within the block.
extern const Primitive& kRandom;

Value random(const Value& keys, Distribution distribution, const Shape& shape, DType dtype);

}  // namespace taper::detail::prim

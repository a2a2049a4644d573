// Random numbers. A draw takes a key from a generator, and its elements are a function of that key.
#pragma once

#include "core/generator_state.h"
#include "primitives/families.h"

namespace taper::detail::prim {

enum class Distribution : uint8_t {
  kBits,     // int64, all 64 bits random.
  kUniform,  // float32 or float64, in [0, 1).
  kNormal,   // float32 or float64.
};

struct KeyAttrs {
  Shape shape;
  Ref<const GeneratorState> generator;
  void fields(FieldVisitor& visit) { visit("shape", shape), visit.object("generator", *generator); }
};

struct RandomAttrs {
  Distribution distribution;
  Shape shape;
  DType dtype;
  void fields(FieldVisitor& visit) {
    static constexpr const char* kNames[] = {"bits", "uniform", "normal"};
    visit.choice("distribution", distribution, kNames), visit("shape", shape),
        visit("dtype", dtype);
  }
};

/// int64 keys of `shape` + [2], on the CPU: pairs of the seed and the next draw numbers of
/// the generator, which it advances.
extern const Primitive& kNextKeys;
/// (keys): for each key, a block as RandomAttrs describe, contiguous and
/// on the keys' device. It is Philox 4x32-10 with the seed as its key. The counter's high
/// half is the draw number, and its low half numbers the groups of 16 bytes within the block.
extern const Primitive& kRandom;

Value random(const Value& keys, Distribution distribution, const Shape& shape, DType dtype);

}  // namespace taper::detail::prim

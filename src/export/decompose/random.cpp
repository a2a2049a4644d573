// Philox 4x32-10 in int64 arithmetic, so that a key gives the same numbers on every target. See
// primitives/random.h.
#include "primitives/random.h"

#include <numbers>

#include "export/decompose/rules.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;

Value shifted_down(const Value& x, int bits) {
  return apply(Op::kShiftRight, x, literal(bits, int64));
}
Value low(const Value& x) { return x & literal(UINT32_MAX, int64); }
Value high(const Value& x) { return low(shifted_down(x, 32)); }

// Along a new last axis, and then as one axis with the one before it.
Value interleaved(Values parts) {
  Shape shape = parts[0].shape();
  shape.back() *= parts.ssize();
  for (Value& part : parts) part = unsqueeze(part, -1);
  return reshape(concat(parts, shape.ssize()), shape);
}

// The four words of each group. The last axis of each numbers the groups.
Values philox(const Value& keys, const Size& groups) {
  const Value seed = narrow(keys, -1, 0, 1), draw = narrow(keys, -1, 1, 1);
  const Value counter = iota(groups, Device());
  Shape shape = keys.shape();
  shape.back() = groups;
  Values words{low(counter), high(counter), low(draw), high(draw)};
  for (Value& word : words) word = broadcast(word, shape);
  return repeat(10, words, {low(seed), high(seed)},
                [](const Value& round, Inputs word, Inputs key) {
                  const Value left = word[0] * 0xD2511F53, right = word[2] * 0xCD9E8D57;
                  const auto mix = [](const Value& a, const Value& b, const Value& c) {
                    return apply(Op::kXor, apply(Op::kXor, high(a), b), low(c));
                  };
                  return Values{mix(right, word[1], key[0] + round * 0x9E3779B9), low(right),
                                mix(left, word[3], key[1] + round * 0xBB67AE85), low(left)};
                });
}

Values numbers_of(const Values& words, const RandomAttrs& attrs) {
  Values numbers;
  if (attrs.dtype == float32) {
    for (const Value& word : words)
      numbers.push_back(convert(shifted_down(word, 8), float32) * 0x1p-24);
  }
  for (std::size_t i = 0; attrs.dtype != float32 && i < words.size(); i += 2) {
    numbers.push_back(attrs.dtype == int64
                          ? words[i + 1] * 0x1p32 + words[i]
                          : convert(words[i + 1] * 0x1p21 + shifted_down(words[i], 11), float64) *
                                0x1p-53);
  }
  for (std::size_t i = 0; attrs.distribution == Distribution::kNormal && i < numbers.size();
       i += 2) {
    const Value radius = sqrt(log(1 - numbers[i]) * -2),
                angle = numbers[i + 1] * (2 * std::numbers::pi);
    numbers[i] = radius * apply(Op::kCos, angle);
    numbers[i + 1] = radius * apply(Op::kSin, angle);
  }
  return numbers;
}

}  // namespace

Values decompose_random(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive != &kRandom) return {};
  const auto& random = attrs.as<RandomAttrs>();
  const Size count = numel(random.shape);
  const int64_t in_group = 16 / itemsize(random.dtype);
  const Value all =
      interleaved(numbers_of(philox(inputs[0], (count + in_group - 1) / in_group), random));
  Shape shape = inputs[0].shape();
  shape.pop_back();
  shape.append(random.shape);
  return {reshape(narrow(all, -1, 0, count), shape)};
}

}  // namespace taper::detail::exporting

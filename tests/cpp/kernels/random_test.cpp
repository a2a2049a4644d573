#include "primitives/random.h"

#include <cmath>
#include <numbers>

#include "backends/cpu/simd/philox.h"
#include "core/generator_state.h"
#include "kernels/values.h"

namespace taper::detail {
namespace {

using prim::Distribution;

// The known answers that Philox's authors publish with Random123.
TEST(Random, MatchesThePublishedAnswers) {
  uint64_t words[2 * (1 + cpu::kPhiloxSlack)];
  cpu::philox(words, 0, 0, 0, 1);
  EXPECT_EQ(words[0], 0xe169c58d'6627e8d5U);
  EXPECT_EQ(words[1], 0x9b00dbd8'bc57ac4cU);
  cpu::philox(words, 0x299f31d0'a4093822, 0x03707344'13198a2e, 0x85a308d3'243f6a88, 1);
  EXPECT_EQ(words[0], 0x94fdcceb'd16cfe09U);
  EXPECT_EQ(words[1], 0x24126ea1'5001e420U);
}

Value next_keys(const Shape& shape) {
  return bind_one(prim::kNextKeys, {}, prim::KeyAttrs{shape, make_ref<GeneratorState>(5)});
}

TEST(Random, EachGroupDependsOnlyOnItsKeyAndNumber) {
  for (const int64_t n : {3, 9001}) {
    const Value bits = prim::random(next_keys({3}), Distribution::kBits, {n}, int64);
    for (int64_t i = 0; i < 3 * n; ++i) {
      uint64_t words[2 * (1 + cpu::kPhiloxSlack)];
      cpu::philox(words, 5, i / n, i % n / 2, 1);
      ASSERT_EQ(bits.data<uint64_t>()[i], words[i % n % 2]) << i;
    }
  }
}

TEST(Random, NormalPairsComeFromUniformPairs) {
  for (const DType dtype : {float32, float64}) {
    const Value uniform = prim::random(next_keys({}), Distribution::kUniform, {4002}, dtype);
    double total = 0;
    for (int64_t i = 0; i < 4002; ++i) total += at(uniform, {i});
    EXPECT_NEAR(total / 4002, 0.5, 0.02);
    const auto normal = [&](const Ints& i) {
      const double angle = 2 * std::numbers::pi * at(uniform, {i[0] | 1});
      const double radius = std::sqrt(-2 * std::log(1 - at(uniform, {i[0] & ~1})));
      return radius * (i[0] % 2 ? std::sin(angle) : std::cos(angle));
    };
    EXPECT_TRUE(holds(prim::random(next_keys({}), Distribution::kNormal, {4001}, dtype), normal,
                      dtype == float32 ? 3e-6 : 1e-14));
  }
}

}  // namespace
}  // namespace taper::detail

#include "backends/cpu/simd/philox.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/philox.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {

using namespace simd;

// Each 32-bit word has a 64-bit lane, whose high half is ignored until the end.
void philox_groups(uint64_t* out, uint64_t seed, uint64_t draw, uint64_t first, int64_t count) {
  using D = hn::ScalableTag<uint64_t>;
  using V = hn::Vec<D>;
  const D d;
  const auto times = [](V x, uint32_t factor) HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
    return V((x.raw & UINT32_MAX) * factor);
#else
    const hn::Repartition<uint32_t, D> words;
    return hn::MulEven(hn::BitCast(words, x), hn::Set(words, factor));
#endif
  };
  const auto join = [&](V low, V high) HWY_ATTR {
    return hn::Or(hn::And(low, hn::Set(d, UINT32_MAX)), hn::ShiftLeft<32>(high));
  };
  constexpr int kChains = kPhiloxSlack / 8;
  for (int64_t done = 0; done < count; done += kChains * kLanes<D>) {
    V c[kChains][4];
    HWY_UNROLL(2)
    for (int k = 0; k < kChains; ++k) {
      c[k][0] = hn::Iota(d, 0) + hn::Set(d, first + done + k * kLanes<D>);
      c[k][1] = hn::ShiftRight<32>(c[k][0]);
      c[k][2] = hn::Set(d, draw);
      c[k][3] = hn::Set(d, draw >> 32);
    }
    HWY_UNROLL(10)
    for (uint64_t round = 0; round < 10; ++round) {
      const V key0 = hn::Set(d, seed + round * 0x9E3779B9);
      const V key1 = hn::Set(d, (seed >> 32) + round * 0xBB67AE85);
      HWY_UNROLL(2)
      for (V* word : c) {
        const V left = times(word[0], 0xD2511F53);
        const V right = times(word[2], 0xCD9E8D57);
        word[0] = hn::Xor(hn::ShiftRight<32>(right), hn::Xor(word[1], key0));
        word[2] = hn::Xor(hn::ShiftRight<32>(left), hn::Xor(word[3], key1));
        word[1] = right;
        word[3] = left;
      }
    }
    HWY_UNROLL(2)
    for (const V* word : c) {
      hn::StoreInterleaved2(join(word[0], word[1]), join(word[2], word[3]), d, out);
      out += 2 * kLanes<D>;
    }
  }
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(philox_groups);

void philox(uint64_t* out, uint64_t seed, uint64_t draw, uint64_t first, int64_t count) {
  HWY_DYNAMIC_DISPATCH(philox_groups)(out, seed, draw, first, count);
}

}  // namespace taper::detail::cpu
#endif

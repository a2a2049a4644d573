// The distributions that are made from Philox's bits.
//
// A uniform number is the top 24 or 53 bits of its word. Normal numbers come in pairs from uniform
// pairs (u, v), by Box and Muller's method: sqrt(-2 log(1 - u)) times cos(2 pi v) and sin(2 pi v).
#include "primitives/random.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "backends/cpu/simd/philox.h"
#include "core/generator_state.h"

namespace taper::detail::cpu {
namespace {

constexpr int64_t kGroupBytes = 16;
constexpr int64_t kGroups = 256;

template <class T>
void to_uniform(T* out, const uint64_t* bits, int64_t n) {
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr int kDigits = std::numeric_limits<T>::digits;
  for (int64_t i = 0; i < n; ++i) {
    Word word;
    std::memcpy(&word, reinterpret_cast<const char*>(bits) + i * sizeof(T), sizeof(word));
    const auto top = static_cast<std::make_signed_t<Word>>(word >> (8 * sizeof(T) - kDigits));
    out[i] = static_cast<T>(top) * (T(1) / (Word{1} << kDigits));
  }
}

template <class T>
void to_normal(T* x, int64_t n) {
  constexpr int64_t kPairs = kGroups * kGroupBytes / sizeof(T) / 2;
  T radius[kPairs], sine[kPairs], cosine[kPairs];
  const int64_t pairs = n / 2;
  const auto apply = [&](Op op, T* out, const T* in) {
    find_loop(op, dtype_of<T>(), 0)(out, in, nullptr, nullptr, pairs);
  };
  for (int64_t i = 0; i < pairs; ++i) {
    radius[i] = 1 - x[2 * i];
    sine[i] = x[2 * i + 1] * (2 * std::numbers::pi_v<T>);
  }
  apply(Op::kLog, radius, radius);
  for (int64_t i = 0; i < pairs; ++i) radius[i] *= -2;
  apply(Op::kSqrt, radius, radius);
  apply(Op::kCos, cosine, sine);
  apply(Op::kSin, sine, sine);
  for (int64_t i = 0; i < pairs; ++i) {
    x[2 * i] = radius[i] * cosine[i];
    x[2 * i + 1] = radius[i] * sine[i];
  }
}

template <class T>
void shape_bits(uint64_t* bits, int64_t groups, prim::Distribution distribution) {
  T numbers[kGroups * kGroupBytes / sizeof(T)];
  const int64_t n = groups * kGroupBytes / sizeof(T);
  to_uniform(numbers, bits, n);
  if (distribution == prim::Distribution::kNormal) to_normal(numbers, n);
  std::memcpy(bits, numbers, n * sizeof(T));
}

void random_kernel(const KernelCall& call) {
  Value keys = call.inputs[0];
  if (!keys.is_contiguous()) {
    keys = host_value(contiguous_layout(keys.type()));
    copy_elements(keys, call.inputs[0]);
  }
  const auto* const key = keys.data<uint64_t>();
  const Value& out = call.outputs[0];
  const auto distribution = call.attrs.as<prim::RandomAttrs>().distribution;
  const int64_t block_bytes =
      numel(call.attrs.as<prim::RandomAttrs>().shape).concrete() * itemsize(out.dtype());
  const int64_t block_groups = ceil_div(block_bytes, kGroupBytes);
  // Calls body(block, first group in it, count, groups before) for each block that a range meets.
  const auto for_blocks = [&](int64_t begin, int64_t count, const auto& body) {
    int64_t block = begin / block_groups;
    for (int64_t done = 0, first = begin % block_groups; done < count; first = 0, ++block) {
      const int64_t length = std::min(count - done, block_groups - first);
      body(block, first, length, done);
      done += length;
    }
  };
  const int64_t total = keys.numel().concrete() / 2 * block_groups;
  parallel_for(total, 8 * kGroups, [&](int64_t begin, int64_t end) {
    alignas(64) uint64_t bits[2 * (kGroups + kPhiloxSlack)];
    for (; begin < end; begin += kGroups) {
      const int64_t count = std::min(kGroups, end - begin);
      for_blocks(begin, count, [&](int64_t block, int64_t first, int64_t length, int64_t done) {
        philox(bits + 2 * done, key[2 * block], key[2 * block + 1], first, length);
      });
      if (out.dtype() == float32) shape_bits<float>(bits, count, distribution);
      if (out.dtype() == float64) shape_bits<double>(bits, count, distribution);
      for_blocks(begin, count, [&](int64_t block, int64_t first, int64_t length, int64_t done) {
        const int64_t start = first * kGroupBytes;
        std::memcpy(out.bytes() + block * block_bytes + start, bits + 2 * done,
                    std::min(length * kGroupBytes, block_bytes - start));
      });
    }
  });
}

void next_keys_kernel(const KernelCall& call) {
  const auto& generator = *call.attrs.as<prim::KeyAttrs>().generator;
  const int64_t count = numel(call.attrs.as<prim::KeyAttrs>().shape).concrete();
  const uint64_t first = generator.advance(count);
  auto* const keys = call.outputs[0].data<uint64_t>();
  for (int64_t i = 0; i < count; ++i) {
    keys[2 * i] = generator.seed;
    keys[2 * i + 1] = first + i;
  }
}

const KernelRegistration kRegistration{{"next_keys", next_keys_kernel}, {"random", random_kernel}};

}  // namespace
}  // namespace taper::detail::cpu

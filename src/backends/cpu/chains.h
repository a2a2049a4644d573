// Loops that do one or two of add, subtract and multiply over several rows. A fused program spends
// most of its time on loads, stores and calls, and these spare it some of each.
#pragma once

#include <optional>

#include "backends/cpu/loops.h"

namespace taper::detail::cpu {

/// out = first(a, b), or then(first(a, b), c). Each operation rounds, as it does alone.
struct Chain {
  Op first;
  std::optional<Op> then = std::nullopt;
  /// Whether it is then(c, first(a, b)) instead.
  bool is_reversed = false;
};

constexpr bool can_chain(Op op, DType dtype) {
  return (op == Op::kAdd || op == Op::kSub || op == Op::kMul) &&
         (dtype == float32 || dtype == float64);
}

/// How many rows there are, and the bytes from one to the next in out, a, b and c.
struct Rows {
  int64_t size = 1;
  int64_t strides[4] = {};
};

/// As a Loop, for each row.
using ChainLoop = void (*)(char* out, const char* a, const char* b, const char* c, int64_t n,
                           const Rows& rows);

/// The mask is as for find_loop. Null if the processor has no vectors, if both `a` and `b` are
/// scalars, or if `a` is one and could change places with `b`.
ChainLoop find_chain(const Chain& chain, DType dtype, unsigned scalar_mask);

}  // namespace taper::detail::cpu

// Loops that do one or two arithmetic operations over several rows. A fused program spends most
// of its time on loads, stores and calls, and these spare it some of each.
#pragma once

#include <optional>

#include "backends/cpu/simd/loops.h"

namespace taper::detail::cpu {

/// out = first(a, b), or then(first(a, b), c), or where(first(a, b), c, d) after a comparison. Each
/// operation rounds, as it does alone.
struct Chain {
  Op first;
  std::optional<Op> then = std::nullopt;
  /// Whether it is then(c, first(a, b)) instead.
  bool is_reversed = false;
};

/// How many rows there are, and the bytes from one to the next in out, a, b, c and d.
struct Rows {
  int64_t size = 1;
  int64_t strides[5] = {};
};

/// As a Loop, for each row.
using ChainLoop = void (*)(char* out, const char* a, const char* b, const char* c, const char* d,
                           int64_t n, const Rows& rows);

/// The mask is as for find_loop. Null for all but the common chains of float32 and float64. A chain
/// that has any loop has one for the mask 0.
ChainLoop find_chain(const Chain& chain, DType dtype, unsigned scalar_mask);

}  // namespace taper::detail::cpu

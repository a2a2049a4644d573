// Temporary copies of a GEMM's operands.
#pragma once

#include "backends/cpu/gemm/axes.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu {

/// Where the elements of one operand go in a dense copy of it.
struct Staging {
  /// Changes that operand's strides in `axes` to those of the copy, which keeps their order. An
  /// operand that overlaps itself keeps its strides too, so that no element is copied twice.
  Staging(GemmAxes& axes, Side side);

  /// Calls `visit(offset in the operand, offset in the copy)` for each element.
  template <class Visit>
  void for_each(const Visit& visit) const {
    constexpr int64_t kGrain = 1 << 15;
    parallel_for(count, kGrain, [&](int64_t first, int64_t end) {
      if (loops.size() > 1) {
        return for_each_point(loops, first, end,
                              [&](int64_t from, int64_t, int64_t to) { visit(from, to); });
      }
      const int64_t step = innermost(loops).a;
      for (int64_t i = first; i < end; ++i) visit(i * step - origin, i);
    });
  }

  /// The operand's strides are in `a`, and the copy's in `out`.
  GemmAxes loops;
  int64_t count = 1;
  /// Where the copy has the element at index zero.
  int64_t origin = 0;
};

/// How many points of the loops lie apart in one operand.
int64_t element_count(const GemmAxes& axes, Side side);
/// How many elements there are from its lowest address to its highest.
int64_t span(const GemmAxes& axes, Side side);

}  // namespace taper::detail::cpu

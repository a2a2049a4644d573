#include "backends/cpu/simd/loop_tables.h"
#include "core/half.h"

namespace taper::detail::cpu {
namespace {

LoopTables& tables() {
  static LoopTables* const instance = [] {
    auto* created = new LoopTables;
    add_portable_loops(*created);
    add_vector_integers(*created);
    add_vector_arithmetic(*created);
    add_vector_functions(*created);
    add_vector_reductions(*created);
    return created;
  }();
  return *instance;
}

template <class Half>
Half next_after(Half from, Half towards) {
  if (from != from || towards != towards) return Half(from + towards);
  if (from == towards) return towards;
  if (from == 0) {
    from.bits = (towards.bits & 0x8000) | 1;
  } else {
    from.bits += (from < towards) == (from > 0) ? 1 : -1;
  }
  return from;
}

template <class Half>
void next_after_loop(void* out, const void* a, const void* b, const void*, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    static_cast<Half*>(out)[i] =
        next_after(static_cast<const Half*>(a)[i], static_cast<const Half*>(b)[i]);
  }
}

}  // namespace

Loop find_loop(Op op, DType dtype, unsigned scalar_mask) {
  return tables().loop(op, dtype, scalar_mask);
}

Loop find_convert(DType from, DType to) { return tables().convert(from, to); }

Loop find_half_nextafter(DType dtype) {
  return dtype == float16 ? next_after_loop<Float16> : next_after_loop<BFloat16>;
}

Reduction find_row_reduction(Combine combine, DType dtype) { return tables().rows(combine, dtype); }

Reduction find_column_reduction(Combine combine, DType dtype) {
  return tables().columns(combine, dtype);
}

}  // namespace taper::detail::cpu

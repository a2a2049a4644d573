// The tables behind loops.h. Portable loops fill them, and vector loops then replace some entries.
#pragma once

#include "backends/cpu/simd/loops.h"

namespace taper::detail::cpu {

class LoopTables {
 public:
  Loop& loop(Op op, DType dtype, unsigned scalar_mask = 0) {
    return loops_[static_cast<int>(dtype)][static_cast<int>(op)][scalar_mask];
  }
  Loop& convert(DType from, DType to) {
    return converts_[static_cast<int>(from)][static_cast<int>(to)];
  }
  Reduction& rows(Combine combine, DType dtype) {
    return rows_[static_cast<int>(dtype)][static_cast<int>(combine)];
  }
  Reduction& columns(Combine combine, DType dtype) {
    return columns_[static_cast<int>(dtype)][static_cast<int>(combine)];
  }

 private:
  static constexpr int kCombineCount = static_cast<int>(Combine::kMin) + 1;

  Loop loops_[kDTypeCount][kOpCount][8] = {};
  Loop converts_[kDTypeCount][kDTypeCount] = {};
  Reduction rows_[kDTypeCount][kCombineCount] = {};
  Reduction columns_[kDTypeCount][kCombineCount] = {};
};

void add_portable_loops(LoopTables& tables);
void add_vector_integers(LoopTables& tables);
void add_vector_arithmetic(LoopTables& tables);
void add_vector_functions(LoopTables& tables);
void add_vector_reductions(LoopTables& tables);

}  // namespace taper::detail::cpu

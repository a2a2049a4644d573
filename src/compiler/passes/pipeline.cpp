// The passes, in order. Lowering comes first, and already simplifies (builder.cpp), chooses how to
// do sums of products (contraction.cpp), factors them (factoring.cpp, range_guard.h), and writes
// out small factorisations (small_matrices.h).
#include "compiler/passes/pipeline.h"

#include <cstdio>

namespace taper::detail::passes {
namespace {

struct Pass {
  const char* name;
  void (*run)(ArrayIr& ir);
};

constexpr Pass kPasses[] = {
    {"checks and dead code",
     [](ArrayIr& ir) { reduce_unused_work_to_checks(ir), remove_dead_arrays(ir); }},
    {"narrowing", narrow_partly_read_arrays},
    {"stacking", stack_summed_products},
    {"joining updates", join_updates},
    {"ordering updates", order_updates_after_reads},
    {"fusing indices", fuse_indexing},
    {"signs of zeros", find_free_zero_signs},
    {"layout", choose_layouts},
    {"transposes", transpose_reused_operands},
};

void after(const char* pass, const ArrayIr& ir) {
  if (ir_checks() == IrChecks::kPrint) std::fputs(text("after ", pass, ":\n", ir).c_str(), stderr);
  if (ir_checks() != IrChecks::kNone) verify(ir);
}

}  // namespace

ThunkSequence run_passes(ArrayIr& ir) {
  after("lowering", ir);
  for (const Pass& pass : kPasses) {
    pass.run(ir);
    after(pass.name, ir);
  }
  std::vector<FusionGroup> groups = schedule(ir);
  if (rematerialise_cheap_arrays(ir, groups)) {
    after("rematerialisation", ir);
    groups = schedule(ir);
  }
  return assign_buffers(ir, groups);
}

}  // namespace taper::detail::passes

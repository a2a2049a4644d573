// Dead-code elimination. An array stays if it is returned, must run, or is read by one that stays:
//
//   b = exp(a); c = sin(a); return c   =>   c = sin(a); return c
#include "compiler/passes/array_ir.h"

namespace taper::detail::passes {

using Kind = Array::Kind;

std::vector<int> use_counts(const ArrayIr& ir) {
  std::vector<int> uses(ir.arrays.size());
  for (const ArrayIr::Output& output : ir.outputs) ++uses[output.array];
  for (int id = static_cast<int>(uses.size()) - 1; id >= 0; --id) {
    if (ir.arrays[id].must_run) ++uses[id];
    if (uses[id] > 0) for_each_read(ir, id, [&](int read) { ++uses[read]; });
  }
  return uses;
}

void remove_dead_arrays(ArrayIr& ir) {
  const std::vector<int> uses = use_counts(ir);
  for (std::size_t id = 0; id < uses.size(); ++id) {
    Array& array = ir.arrays[id];
    // A kernel fills all of its results, wanted or not.
    if (uses[array.kind == Kind::kResult ? array.source : id] == 0) array = Array();
  }
}

}  // namespace taper::detail::passes

// Finds the statements in which a backend may drop x + 0 and x * 0, though that can change the sign
// of a zero: those whose results nothing divides by, or otherwise tells -0 from 0 in.
//
//   b = a * m;  c = 1 / b;  d = c * m   =>   only d may
#include "compiler/passes/array_ir.h"

namespace taper::detail::passes {
namespace {

bool shows_sign(const Statement& statement, std::size_t argument) {
  if (statement.kind != Statement::Kind::kMap) return false;
  const Op op = statement.op;
  if (op == Op::kDiv || op == Op::kCopysign) return argument == 1;
  return op == Op::kPow || op == Op::kAtan2 || op == Op::kNextafter;
}

}  // namespace

void find_free_zero_signs(ArrayIr& ir) {
  std::vector<bool> matters(ir.arrays.size());
  for (int id = static_cast<int>(matters.size()) - 1; id >= 0; --id) {
    Array& array = ir.arrays[id];
    const bool is_opaque =
        array.kind == Array::Kind::kKernel || is_complex(array.dtype) ||
        (array.kind == Array::Kind::kAlias && array.dtype != ir.arrays[array.source].dtype);
    if (is_opaque || (matters[id] && array.dtype != bool_)) {
      for_each_read(ir, id, [&](int read) { matters[read] = true; });
      continue;
    }
    for (Statement& statement : array.statements) {
      statement.ignores_zero_sign = true;
      for (std::size_t i = 0; i < statement.arguments.size(); ++i) {
        if (shows_sign(statement, i)) matters[statement.arguments[i].buffer] = true;
      }
    }
  }
}

}  // namespace taper::detail::passes

#include "compiler/passes/array_ir.h"

namespace taper::detail::passes {

using Kind = Array::Kind;

int owner_of(const ArrayIr& ir, int id) {
  while (ir.arrays[id].kind == Kind::kAlias) id = ir.arrays[id].source;
  return id;
}

std::string to_string(const ArrayIr& ir) {
  std::string lines;
  for (std::size_t id = 0; id < ir.arrays.size(); ++id) {
    const Array& array = ir.arrays[id];
    if (array.kind == Kind::kDead) continue;
    lines += text("a", id);
    if (array.kind == Kind::kKernel) {
      lines += text(" = kernel ", array.node->primitive->name());
      for (const View& view : array.arguments) lines += text(" a", view.buffer, view.describe());
    } else {
      lines += text(": ", short_name(array.dtype), array.shape);
    }
    if (array.kind == Kind::kInput) lines += " = input";
    if (array.kind == Kind::kConstant) lines += " = constant";
    if (array.kind == Kind::kAlias) lines += text(" = alias of a", array.source);
    if (array.kind == Kind::kResult) lines += text(" = result of a", array.source);
    lines += array.is_returned ? ", returned\n" : "\n";
    for (const Statement& statement : array.statements)
      lines += text("  ", to_string(statement, "a"), "\n");
  }
  return lines;
}

void verify(const ArrayIr& ir) {
  for (int id = 0; id < std::ssize(ir.arrays); ++id) {
    for_each_read(ir, id, [&](int read) {
      if (read < 0 || read >= id || ir.arrays[read].kind == Kind::kDead)
        fail("compile", "invalid IR: a", id, " reads a", read, ", which is dead or comes later");
    });
    for (const Statement& statement : ir.arrays[id].statements) {
      if (statement.out.buffer != id)
        fail("compile", "invalid IR: a", id, " has the statement ", to_string(statement, "a"));
      verify(statement, [&](int read) {
        return BufferType{ir.arrays[read].dtype, ir.arrays[read].shape};
      });
    }
  }
}

void sort_new_arrays(ArrayIr& ir, int first_new) {
  if (first_new == std::ssize(ir.arrays)) return;
  std::vector<int> places(ir.arrays.size(), -1);
  int count = 0;
  const auto place = [&](int id, const auto& self) -> void {
    if (places[id] >= 0) return;
    for_each_read(ir, id, [&](int read) { self(read, self); });
    for (const int earlier : ir.arrays[id].waits_for) self(earlier, self);
    places[id] = count++;
  };
  for (int id = 0; id < first_new; ++id) place(id, place);
  std::vector<Array> sorted(count);
  for (std::size_t id = 0; id < places.size(); ++id) {
    if (places[id] < 0) continue;
    Array& array = sorted[places[id]] = std::move(ir.arrays[id]);
    if (array.kind == Kind::kAlias || array.kind == Kind::kResult)
      array.source = places[array.source];
    for (int& earlier : array.waits_for) earlier = places[earlier];
    for (View& view : array.arguments) view.buffer = places[view.buffer];
    for (Statement& statement : array.statements) {
      statement.out.buffer = places[id];
      for (View& view : statement.arguments) view.buffer = places[view.buffer];
    }
  }
  for (ArrayIr::Output& output : ir.outputs) output.array = places[output.array];
  ir.arrays = std::move(sorted);
}

}  // namespace taper::detail::passes

#include "compiler/passes/array_ir.h"

namespace taper::detail::passes {

using Kind = Array::Kind;

int owner_of(const Program& program, int id) {
  while (program.arrays[id].kind == Kind::kAlias) id = program.arrays[id].source;
  return id;
}

void sort_new_arrays(Program& program, int first_new) {
  if (first_new == std::ssize(program.arrays)) return;
  std::vector<int> places(program.arrays.size(), -1);
  int count = 0;
  const auto place = [&](int id, const auto& self) -> void {
    if (places[id] >= 0) return;
    for_each_read(program, id, [&](int read) { self(read, self); });
    for (const int earlier : program.arrays[id].waits_for) self(earlier, self);
    places[id] = count++;
  };
  for (int id = 0; id < first_new; ++id) place(id, place);
  std::vector<Array> sorted(count);
  for (std::size_t id = 0; id < places.size(); ++id) {
    if (places[id] < 0) continue;
    Array& array = sorted[places[id]] = std::move(program.arrays[id]);
    if (array.kind == Kind::kAlias || array.kind == Kind::kResult)
      array.source = places[array.source];
    for (int& earlier : array.waits_for) earlier = places[earlier];
    for (View& view : array.arguments) view.buffer = places[view.buffer];
    for (Statement& statement : array.statements) {
      statement.out.buffer = places[id];
      for (View& view : statement.arguments) view.buffer = places[view.buffer];
    }
  }
  for (Program::Output& output : program.outputs) output.array = places[output.array];
  program.arrays = std::move(sorted);
}

}  // namespace taper::detail::passes

#include "compiler/passes/array_ir.h"

namespace taper::detail::passes {

using Kind = Array::Kind;

int owner_of(const ArrayIr& ir, int id) {
  while (ir.arrays[id].kind == Kind::kAlias) id = ir.arrays[id].source;
  return id;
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

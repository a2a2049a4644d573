#include "loop_ir/region.h"

namespace taper::detail {
namespace {

std::string operation_of(const Statement& statement) {
  if (statement.kind == Statement::Kind::kContract) return "contract";
  if (!statement.indexed.empty())
    return statement.kind == Statement::Kind::kGather ? "gather" : "scatter";
  return statement.kind == Statement::Kind::kMap
             ? name_of(statement.op)
             : kCombineNames[static_cast<int>(statement.combine)];
}

}  // namespace

std::string to_string(const Statement& statement, const char* buffer) {
  const auto element = [&](const View& view) { return text(buffer, view.buffer, view.describe()); };
  std::string arguments;
  for (const View& view : statement.arguments)
    arguments += (arguments.empty() ? "" : ", ") + element(view);
  const Ints& along = statement.region_axes;
  const bool is_tiled = along != Ints(along.size(), -1);
  return text(element(statement.out), " = ", operation_of(statement), "(", arguments, ") for ",
              statement.out.shape, is_tiled ? text(" along ", along) : "");
}

std::string to_string(const Region& region) {
  std::string lines = text("region over ", region.axes, ":\n");
  for (std::size_t id = 0; id < region.buffers.size(); ++id) {
    const Region::Buffer& buffer = region.buffers[id];
    lines +=
        text("  b", id, ": ", short_name(buffer.dtype), buffer.shape,
             buffer.place < 0 ? " local" : text(" in place ", buffer.place, " at ", buffer.offset),
             "\n");
  }
  for (const Statement& statement : region.statements) lines += text("  ", statement, "\n");
  return lines;
}

}  // namespace taper::detail

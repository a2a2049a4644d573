#include <map>

#include "core/value.h"
#include "taper/graph/capture.h"

namespace taper {
namespace {

using detail::text;

std::string quoted(const std::string& label) {
  std::string result = "\"";
  for (const char letter : label) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

std::string typed(const CapturedGraph::Variable& variable) {
  return text(variable.name, ": ", detail::Type{variable.shape, variable.dtype, variable.device});
}

}  // namespace

std::string CapturedGraph::to_dot() const {
  std::string lines = "digraph {\n  node [shape=box, fontname=monospace];\n";
  std::map<std::string, int> makers;
  int count = 0;
  const auto add = [&](std::string label, const std::vector<Variable>& operands,
                       const std::vector<Variable>& results, const char* style) {
    std::string edges;
    for (const Variable& operand : operands) {
      const auto maker = makers.find(operand.name);
      if (maker == makers.end()) label += " " + operand.name;
      if (maker != makers.end()) edges += text("  n", maker->second, " -> n", count, ";\n");
    }
    for (const Variable& result : results) {
      label += (label.empty() ? "" : "\n") + typed(result);
      makers[result.name] = count;
    }
    lines += text("  n", count++, " [label=", quoted(label), style, "];\n", edges);
  };
  for (const Variable& input : inputs()) add("", {}, {input}, ", style=rounded");
  for (const Node& node : nodes()) {
    add(node.attributes.empty() ? node.op : text(node.op, " ", node.attributes), node.inputs,
        node.outputs, "");
  }
  add("return", outputs(), {}, ", style=rounded");
  return lines + "}\n";
}

}  // namespace taper

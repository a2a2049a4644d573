#include "graph/graph.h"

namespace taper::detail {
namespace {

bool prints_as_number(const Value& constant) {
  return constant.rank() == 0 && constant.device().is_cpu() && constant.has_data();
}

std::string number_in(const Value& constant) {
  const Scalar number = Scalar::load(constant.bytes(), constant.dtype());
  if (constant.dtype() != float32) return to_string(number);
  // The shortest text for the double would show float32's rounding.
  char digits[32];
  std::snprintf(digits, sizeof(digits), "%.7g", number.to_double());
  const double shorter = std::strtod(digits, nullptr);
  return static_cast<float>(shorter) == number.to<float>() ? text(shorter) : to_string(number);
}

// Numbers go on across the bodies of calls, so that a name means one thing in the whole text.
class Printer {
 public:
  std::vector<std::string> name_values(const Graph& graph, const std::vector<std::string>& inputs) {
    std::vector<std::string> names(graph.values.size());
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const bool named = i < inputs.size() && !inputs[i].empty();
      names[graph.inputs[i]] = named ? inputs[i] : text("x", i);
    }
    for (const auto& [id, value] : graph.constants) {
      names[id] = prints_as_number(value) ? number_in(value) : text("c", constants_++);
    }
    for (const GraphNode& node : graph.nodes) {
      for (const int id : node.outputs) names[id] = text("v", results_++);
    }
    return names;
  }

  std::string body(const Graph& graph, const std::vector<std::string>& names,
                   const std::string& indent) {
    std::string lines;
    for (const auto& [id, value] : graph.constants) {
      if (!prints_as_number(value))
        lines += text(indent, typed(graph, names, {&id, 1}), " = constant\n");
    }
    for (const GraphNode& node : graph.nodes) {
      lines += indent;
      if (!node.outputs.empty()) lines += typed(graph, names, node.outputs) + " = ";
      const std::string operands = listed(names, node.inputs);
      const std::string attrs = node.attrs.describe();
      lines +=
          text(node.primitive->name(), "(", operands, operands.empty() || attrs.empty() ? "" : ", ",
               attrs, node.bodies.empty() ? ")\n" : "):\n");
      for (const auto& inner : node.bodies) lines += nested(node, *inner, names, indent + "  ");
    }
    return text(lines, indent, graph.outputs.empty() ? "return" : "return ",
                listed(names, graph.outputs), "\n");
  }

  static std::string typed(const Graph& graph, const std::vector<std::string>& names,
                           std::span<const int> ids) {
    std::string result;
    for (const int id : ids) {
      const Type& type = graph.values[id];
      result += text(result.empty() ? "" : ", ", names[id], ": ", type);
      if (!type.device.is_cpu()) result += text("@", type.device);
    }
    return result;
  }

 private:
  // A call's body has the names of the operands. Any other is a function of inputs of its own.
  std::string nested(const GraphNode& node, const Graph& inner,
                     const std::vector<std::string>& names, const std::string& indent) {
    std::vector<std::string> arguments;
    for (std::size_t i = 0; i < inner.inputs.size(); ++i)
      arguments.push_back(node.call_body() ? names[node.inputs[i]] : text("v", results_++));
    const std::vector<std::string> own = name_values(inner, arguments);
    if (node.call_body()) return body(inner, own, indent);
    const std::string head = text(indent, "body(", typed(inner, own, inner.inputs), "):\n");
    return head + body(inner, own, indent + "  ");
  }

  static std::string listed(const std::vector<std::string>& names, std::span<const int> ids) {
    std::string result;
    for (const int id : ids) result += (result.empty() ? "" : ", ") + names[id];
    return result;
  }

  int constants_ = 0;
  int results_ = 0;
};

}  // namespace

std::vector<std::string> value_names(const Graph& graph, const GraphNames& names) {
  return Printer().name_values(graph, names.inputs);
}

std::string to_string(const Graph& graph, const GraphNames& names) {
  Printer printer;
  const std::vector<std::string> all = printer.name_values(graph, names.inputs);
  return text(names.graph, "(", Printer::typed(graph, all, graph.inputs), "):\n") +
         printer.body(graph, all, "  ");
}

}  // namespace taper::detail

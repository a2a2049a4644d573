#include "export/stablehlo/module.h"

#include "core/thread_state.h"
#include "export/decompose/padding.h"
#include "export/stablehlo/rules.h"
#include "primitives/create.h"
#include "primitives/index.h"

namespace taper::detail::stablehlo {
namespace {

const Rule& rule_for(const Primitive& primitive) {
  static const auto* const table = [] {
    auto* rows = new Rules(kMaxPrimitives, Rule{});
    for (const auto family : {elementwise_rules, layout_rules, reduction_rules, index_rules,
                              product_rules, control_rules}) {
      for (const Rule& rule : family()) (*rows)[rule.primitive->id()] = rule;
    }
    return rows;
  }();
  return (*table)[primitive.id()];
}

bool has_rule(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const Rule& rule = rule_for(primitive);
  return rule.emit && (!rule.applies || rule.applies(primitive, inputs, attrs));
}

ArrayType type_of(const Layout& layout) { return {concrete(layout.shape), layout.dtype}; }

}  // namespace

const exporting::ExportTarget& target() {
  static const auto* const instance =
      new exporting::ExportTarget{"StableHLO", has_rule, [](DType) { return true; }};
  return *instance;
}

Ssas emit_graph(Builder& b, const Graph& graph, const Ssas& inputs) {
  Ssas values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  for (const auto& [id, value] : graph.constants) values[id] = b.constant(value);
  const std::vector<bool> is_decisive = decisive_values(graph);
  for (const GraphNode& each : graph.nodes) {
    Node node{*each.primitive, each.attrs};
    node.is_decisive = !each.outputs.empty() && is_decisive[each.outputs[0]];
    for (const int id : each.inputs) node.inputs.push_back(values[id]);
    for (const int id : each.outputs) node.outputs.push_back(type_of(graph.values[id]));
    Ssas results = rule_for(node.primitive).emit(b, node);
    for (std::size_t i = 0; i < results.size(); ++i)
      values[each.outputs[i]] = std::move(results[i]);
  }
  Ssas outputs;
  for (const int id : graph.outputs) outputs.push_back(values[id]);
  return outputs;
}

Module emit_module(const Graph& graph, const ModuleOptions& options) {
  Builder b;
  b.precision = options.precision;
  Ssas inputs;
  std::vector<std::string> declared;
  for (const int id : graph.inputs) {
    inputs.push_back(b.argument(type_of(graph.values[id])));
    declared.push_back(text(inputs.back().name, ": ", inputs.back()));
  }
  Ssas outputs = emit_graph(b, graph, inputs);
  const bool can_fail = b.failed.has_value();
  if (can_fail && options.inherits_failure) {
    declared.push_back(text(b.failed_before.name, ": ", b.failed_before));
    b.fail_if(b.failed_before);
  } else if (b.lines.find(b.failed_before.name) != std::string::npos) {
    b.lines.insert(0, text("    ", b.failed_before.name,
                           " = stablehlo.constant dense<false> : ", b.failed_before, "\n"));
  }
  for (std::size_t i = 0; i < options.donated.size(); ++i) {
    declared[options.donated[i]] += text(" {tf.aliasing_output = ", i, " : i32}");
    if (can_fail) outputs[i] = b.select(*b.failed, inputs[options.donated[i]], outputs[i]);
  }
  if (can_fail) outputs.push_back(*b.failed);
  b.op("func.return", outputs, std::vector<ArrayType>());
  return {text("module @taper {\n  func.func public @main(", joined(declared), ") -> (",
               types_of(outputs), ") {\n", b.lines, "  }\n}\n"),
          can_fail};
}

}  // namespace taper::detail::stablehlo

namespace taper {

using namespace detail;
using namespace detail::exporting;

std::string ExportedProgram::to_stablehlo(const StableHloOptions& options) const {
  constexpr char kOp[] = "export.to_stablehlo";
  if (options.max_iterations < 0) fail<ValueError>(kOp, "needs max_iterations of at least 0");
  const ScopedValue unwatched(thread_state().mode, nullptr);
  SizeBindings sizes;
  const Program::Case& chosen = case_for(*program_, options.sizes, sizes, kOp);
  // This first pass gives room to the gradients of loops, and leaves the rest for after padding.
  ExportTarget lenient = stablehlo::target();
  lenient.max_iterations = options.max_iterations;
  lenient.has = [](const Primitive&, Inputs, const Attrs& attrs) {
    return !attrs.is<prim::BoundAttrs>() || !attrs.as<prim::BoundAttrs>().largest;
  };
  Graph graph = standalone(*program_, chosen, lenient, sizes).graph;
  for (const int id : std::vector(graph.outputs)) {
    for (const Size& size : Shape(graph.values[id].shape)) {
      if (!size.is_symbolic()) continue;
      graph.outputs.push_back(graph.add_value(contiguous_layout({{}, int64})));
      graph.nodes.push_back({&prim::kSizeValue, prim::SizeAttrs{size}, {}, {graph.outputs.back()}});
    }
  }
  return stablehlo::emit_module(decompose(padded(graph), stablehlo::target()), {}).text;
}

}  // namespace taper

#include "export/retrace.h"

#include "compiler/transforms/rules.h"
#include "core/size_expression.h"
#include "primitives/check.h"

namespace taper::detail::exporting {

Size SymbolCopies::operator()(const Size& size) {
  return map_symbols(size, [&](Symbol& symbol) {
    if (const Size* known = copies_.find(symbol.id)) return *known;
    Size copy;
    if (symbol.replacement) {
      copy = (*this)(*symbol.replacement);
    } else {
      copy = symbol.bound ? data_dependent_size(symbol.interval.upper)
                          : input_size(symbol.name, symbol.value.value(), INT64_MIN);
      as_atom(copy)->interval = symbol.interval;
      originals_.bind(copy, size_of(symbol));
    }
    copies_.bind(size_of(symbol), copy);
    return copy;
  });
}

Shape SymbolCopies::operator()(const Shape& shape) {
  Shape result;
  for (const Size& size : shape) result.push_back((*this)(size));
  return result;
}

GraphNode size_check(const SizeCondition& condition, std::string op, std::string reason) {
  return {&prim::kCheck,
          prim::CheckAttrs{ErrorKind::kRuntime, std::move(op), std::move(reason), condition}};
}

GraphNode guard_check(const SizeCondition& condition, std::string op) {
  return size_check(condition, std::move(op),
                    text("was exported for sizes with ", condition, ", which these break: {}"));
}

Graph retrace(const control::Types& types, SymbolCopies& copy, const control::Function& function) {
  const ScopedValue unnamed(thread_state().operator_name, nullptr);
  const ScopedValue no_ambient(thread_state().ambient_sizes, nullptr);
  rules::RuleTracer tracer;
  {
    Values inputs;
    for (const Type& type : types) {
      const Type own{copy(type.shape), type.dtype, type.device};
      inputs.push_back(tracer.input(dataless_value(contiguous_layout(own))));
    }
    tracer.outputs(function(inputs));
  }
  Trace trace = tracer.finish();
  Graph graph = std::move(trace.graph);
  for (std::size_t i = types.size(); i < trace.inputs.size(); ++i) {
    if (!trace.inputs[i].has_data()) fail("export", "a tensor that it uses is not an argument");
    graph.constants.push_back({graph.inputs[i], trace.inputs[i]});
  }
  graph.inputs.resize(types.size());
  std::vector<GraphNode> checks;
  for (const SizeCondition& guard : trace.guards) checks.push_back(guard_check(guard, "program"));
  graph.nodes.insert(graph.nodes.begin(), checks.begin(), checks.end());
  remove_dead_nodes(graph);
  return graph;
}

control::Body body_of(Graph graph, const SymbolCopies& copy) {
  control::Body body(std::move(graph));
  body.sizes = copy.originals().substitute(body.symbols);
  return body;
}

}  // namespace taper::detail::exporting

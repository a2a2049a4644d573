// One rule for each primitive that StableHLO can state directly. The others are decomposed first.
#pragma once

#include "export/stablehlo/builder.h"
#include "graph/graph.h"

namespace taper::detail::stablehlo {

/// One node of a graph without symbols or calls.
struct Node {
  const Primitive& primitive;
  const Attrs& attrs;
  Ssas inputs;
  std::vector<ArrayType> outputs;
  /// See decisive_values.
  bool is_decisive = false;

  const Ssa& x() const { return inputs[0]; }
  const ArrayType& out() const { return outputs[0]; }
};

struct Rule {
  const Primitive* primitive;
  Ssas (*emit)(Builder& b, const Node& node);
  /// Null if it applies to every use of the primitive.
  bool (*applies)(const Primitive& primitive, Inputs inputs, const Attrs& attrs) = nullptr;
};
using Rules = std::vector<Rule>;

Rules elementwise_rules();
Rules layout_rules();
Rules reduction_rules();
Rules index_rules();
Rules product_rules();
Rules control_rules();

/// For each value, whether a comparison or a rounding to a whole number depends on its last bit.
std::vector<bool> decisive_values(const Graph& graph);

Ssas emit_graph(Builder& b, const Graph& graph, const Ssas& inputs);

}  // namespace taper::detail::stablehlo

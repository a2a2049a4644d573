// A call with a derivative of its own, when the code of its rules is gone and only graphs are left.
//
//   vjp(inputs..., outputs..., a cotangent for each differentiable output) -> the `targets`'
//   cotangents jvp(inputs..., outputs..., a tangent for each differentiable input)    -> the
//   `targets`' tangents
//
// Without a jvp, forward mode transposes the vjp.
#pragma once

#include "export/retrace.h"
#include "transforms/call.h"

namespace taper::detail::exporting {

struct StoredRule {
  control::Body body;
  /// The inputs, or for a jvp the outputs, that its results are for.
  Ints targets;
};

struct StoredRules {
  /// The outputs that have a derivative.
  Ints differentiable;
  std::optional<StoredRule> vjp, jvp;
  /// Without a vjp, why there is none.
  std::string fault;
};

/// Traces the rules of a call that is one of the graph's nodes. `sizes` give the graph's symbols in
/// terms of `symbols`, and so do the rules' bodies.
StoredRules trace_rules(const Graph& graph, const GraphNode& call, const SizeBindings& sizes,
                        const std::vector<Size>& symbols);

/// The body has the symbols of the graph that the call is in.
Ref<const Callable> stored_call(std::string name, std::shared_ptr<const Graph> body,
                                StoredRules rules);

}  // namespace taper::detail::exporting

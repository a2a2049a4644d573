// A pure program over primitives, in which each value is defined once.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/primitive.h"
#include "core/symbolic.h"

namespace taper::detail {

struct Graph;

/// Positions in Graph::values.
using ValueIds = SmallVector<int, 3>;

/// One application of a primitive. It is never a `write`.
///
/// A `check` without inputs is a deferred check on sizes. `specialize` decides it, so no kernel
/// ever sees one.
struct GraphNode {
  const Primitive* primitive = nullptr;
  Attrs attrs;
  ValueIds inputs, outputs;
  /// The graphs that it runs. Only a `call`'s can be inlined: a loop or a branch has its own in its
  /// attributes too, and keeps their symbols to itself.
  std::vector<std::shared_ptr<const Graph>> bodies;
  /// How many of a call's last inputs its body captured, and how many of its last outputs got out
  /// of the body other than as results. A fused kernel applies only if both are zero.
  int captured = 0, leaked = 0;
  /// Whether it ran under no_grad, where a tape outside the graph does not record it.
  bool no_grad = false;
  /// The operator that the user called, if known.
  const char* origin = nullptr;

  /// For a `call`, its one body, which has an input and an output for each of the node's. Else
  /// null.
  const Graph* call_body() const;
};

struct Graph {
  /// A value with data that never changes. Literals are among these.
  struct Constant {
    int id;
    Value value;
  };

  /// Every value's layout, with the strides that eager gives. The offset of a view of an input
  /// assumes the offset listed for that input.
  std::vector<Layout> values;
  std::vector<int> inputs;
  std::vector<Constant> constants;
  /// In an order in which they can run. Those with an effect must keep their order.
  std::vector<GraphNode> nodes;
  /// An output may be an input, a constant, a view of either, or another output again.
  std::vector<int> outputs;

  int add_value(Layout layout);
  int add_input(Layout layout);
  int add_constant(Value value);
};

bool is_symbolic(const Layout& layout);
Layout substitute(const Layout& layout, const SizeBindings& sizes);

bool is_size_check(const GraphNode& node);
bool is_bind_size(const GraphNode& node);
/// Whether its output is a view of its input, or may be one for some sizes.
bool is_view(const Graph& graph, const GraphNode& node);
/// Whether a node of the graph, or of a call in it, passes the test.
bool any_node(const Graph& graph, bool (*test)(const GraphNode&));
/// Whether this node does, or one in its body if it is a call.
bool any_node(const GraphNode& node, bool (*test)(const GraphNode&));
/// Whether it, or anything in its bodies, must run even if nothing uses its outputs.
bool has_effect(const GraphNode& node);
/// Whether it, or anything in its bodies, raises for some elements of its operands. It is one of
/// the graph's nodes.
bool can_fail(const Graph& graph, const GraphNode& node);
/// Whether no size is symbolic and there is no `bind_size`, as build_executable needs.
bool is_static(const Graph& graph);

/// Binds each symbol that is a size or a stride of an input to what the real input has there.
void bind_input_sizes(const Layout& listed, const Layout& real, SizeBindings& sizes);

/// Runs the graph through `bind`, so that transforms and modes see it. Symbols that `sizes` does
/// not bind are read off the inputs. Draws follow the randomness of enclosing vmaps. On return
/// `sizes` also has those that `bind_size` made.
Values replay(const Graph& graph, Inputs inputs, SizeBindings& sizes);
Values replay(const Graph& graph, Inputs inputs);

/// The keys of a `next_keys` node, drawn as the vmaps that are now running ask.
Value draw_again(const Attrs& attrs, std::size_t axis = 0);

/// The same program with each `call` replaced by its body, to any depth. Calls for which `keep`
/// says so stay.
Graph inline_calls(const Graph& graph, bool (*keep)(const GraphNode&) = nullptr);
/// Some nodes as a graph of their own. `values` and `constants` are by id. The ids of any other
/// values that the nodes or the outputs need are appended to `inputs`.
Graph subgraph(const std::vector<Layout>& values, const std::vector<Value>& constants,
               std::span<const GraphNode> nodes, std::vector<int>& inputs,
               std::span<const int> outputs);
/// The constants by id, with undefined values between.
std::vector<Value> constants_by_id(const Graph& graph);
/// For each value, the position of the last node that makes or reads it. Outputs come after all.
std::vector<std::size_t> last_uses(const Graph& graph);
/// For each value, whether a node takes it, other than to stop its gradient.
std::vector<bool> differentiable_uses(const Graph& graph);
/// For each value, whether it depends on one of the first `count` inputs.
std::vector<bool> varying_values(const Graph& graph, std::size_t count);
/// The outputs of these nodes whose last use is at `position` or later.
std::vector<int> used_from(std::size_t position, std::span<const GraphNode> nodes,
                           const std::vector<std::size_t>& last_uses);
/// Drops the nodes and constants that no output, no effect and nothing that can fail needs. Ids do
/// not change.
void remove_dead_nodes(Graph& graph);
/// The same program for inputs with these layouts, with every layout inferred again. It raises if a
/// deferred check on sizes fails. The graph must have no `bind_size`.
Graph specialize(const Graph& graph, const std::vector<Layout>& inputs, SizeBindings sizes = {});

/// What printing needs to know besides the graph.
struct GraphNames {
  std::string graph = "graph";
  /// Inputs that are not named here are numbered.
  std::vector<std::string> inputs;
};

/// One line for each node, as in "v2: f32[3, 4] = cos(y)".
std::string to_string(const Graph& graph, const GraphNames& names = {});
/// The name of each value in that text, by id. A 0-d constant's name is its number.
std::vector<std::string> value_names(const Graph& graph, const GraphNames& names = {});

}  // namespace taper::detail

#include "compiler/runtime/partial_writes.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/operator_name.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

// Cutting the program at an update takes about as long as copying this many elements twice.
constexpr int64_t kElementsForEachUpdate = 1 << 14;

// For each value, the node that makes it, or null.
std::vector<const GraphNode*> makers_of(const Graph& graph) {
  std::vector<const GraphNode*> makers(graph.values.size());
  for (const GraphNode& node : graph.nodes) {
    for (const int id : node.outputs) makers[id] = &node;
  }
  return makers;
}

// For each value, the positions of the nodes that read it. Output i comes at i after the last node.
using Readers = std::vector<SmallVector<std::size_t, 2>>;

Readers readers_of(const Graph& graph) {
  Readers readers(graph.values.size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int id : graph.nodes[i].inputs) readers[id].push_back(i);
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    readers[graph.outputs[i]].push_back(graph.nodes.size() + i);
  return readers;
}

bool is_candidate(const Graph& graph, const PartialWrites::Write& write, const GraphNode* maker) {
  const Layout& layout = graph.values[graph.inputs[write.input]];
  if (!layout.device.is_cpu() || numel(layout.shape).estimate() < kElementsForEachUpdate ||
      !is_dense(layout.shape, layout.strides)) {
    return false;
  }
  return maker && maker->bodies.empty() && !prim::op_of(*maker->primitive);
}

bool is_assignment_to_window(const GraphNode& node) {
  return node.primitive == &prim::kUpdateSlice && !node.attrs.as<prim::UpdateAttrs>().adds;
}

}  // namespace

// Follows one input through the graph, as if each update of a view of it were done in place. That
// is right as long as nothing reads elements that an update has overwritten.
class PartialWrites::Finder {
 public:
  Finder(const Graph& graph, const Readers& readers, const Write& write)
      : graph_(graph), readers_(readers), write_(write) {}

  bool succeeds() {
    const int input = graph_.inputs[write_.input];
    Layout layout = graph_.values[input];
    layout.offset = 0;
    const Value whole = dataless_value(std::move(layout));
    add_view(input, {whole, 0, false});
    pending_.insert(graph_.nodes.size() + write_.output);
    // Following a node adds only later positions.
    for (const std::size_t position : pending_) {
      if (position < graph_.nodes.size()) {
        if (!follow(position)) return false;
        continue;
      }
      const std::size_t i = position - graph_.nodes.size();
      const Alias* view = find(graph_.outputs[i]);
      const bool is_new_whole = view && is_current(*view) && view->value.is_same_view(whole);
      if (i == write_.output ? !is_new_whole : view != nullptr) return false;
    }
    const int64_t cost = 4 * updated_elements_ + kElementsForEachUpdate * std::ssize(updates);
    return !updates.empty() && cost <= whole.numel().estimate();
  }

  struct Alias {
    Value value;
    /// How many updates its elements have seen.
    std::size_t version;
    /// Whether it has every element that the last of those changed.
    bool has_change;
  };
  std::unordered_map<int, Alias> views;
  /// The nodes that update the memory, and those that only give another view of it.
  std::vector<std::size_t> updates, relabellings;

 private:
  const Alias* find(int id) const {
    const auto found = views.find(id);
    return found == views.end() ? nullptr : &found->second;
  }

  void add_view(int id, Alias view) {
    views[id] = std::move(view);
    pending_.insert(readers_[id].begin(), readers_[id].end());
  }

  bool is_current(const Alias& view) const { return view.version == updates.size(); }

  bool follow(std::size_t position) {
    const GraphNode& node = graph_.nodes[position];
    const Alias* first = node.inputs.empty() ? nullptr : find(node.inputs[0]);
    if (const std::optional<Alias> same = first ? relabelled(node, *first) : std::nullopt) {
      add_view(node.outputs[0], *same);
      relabellings.push_back(position);
      return same->value.dtype() == first->value.dtype();
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Alias* view = find(node.inputs[i]);
      // Undoing a scatter needs its indices as they were.
      if (view && (!is_current(*view) || (node.primitive == &prim::kScatter && i >= 2)))
        return false;
    }
    if (!first || (!is_assignment_to_window(node) && node.primitive != &prim::kScatter))
      return true;
    updates.push_back(position);
    updated_elements_ += numel(graph_.values[node.inputs[1]].shape).estimate();
    add_view(node.outputs[0], {first->value, updates.size(), true});
    return !may_overlap_itself(first->value.shape(), first->value.strides());
  }

  // The node's output, if it needs no work.
  std::optional<Alias> relabelled(const GraphNode& node, const Alias& first) const {
    if (is_assignment_to_window(node)) {
      // A write through a view ends by putting the updated view back where it already is.
      const Alias* part = find(node.inputs[1]);
      const Value place(
          prim::layout_through(node.attrs.as<prim::UpdateAttrs>().window, first.value.layout()),
          first.value.storage());
      const bool is_there = part && part->version == first.version + 1 && part->has_change &&
                            part->value.is_same_view(place);
      return is_there ? std::optional(Alias{first.value, part->version, true}) : std::nullopt;
    }
    if (!node.bodies.empty() || node.inputs.size() != 1 || node.outputs.size() != 1)
      return std::nullopt;
    const Value output = execute_without_data(*node.primitive, {&first.value, 1}, node.attrs)[0];
    if (output.storage() != first.value.storage()) return std::nullopt;
    return Alias{output, first.version, first.has_change && node.primitive != &prim::kSlice};
  }

  const Graph& graph_;
  const Readers& readers_;
  const Write& write_;
  /// The readers of the views.
  std::set<std::size_t> pending_;
  int64_t updated_elements_ = 0;
};

class PartialWrites::Run {
 public:
  Run(const PartialWrites& plan, Inputs inputs, SizeBindings& sizes)
      : plan_(plan), inputs_(inputs), sizes_(sizes), values_(plan.constants_) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      values_[plan.graph_.inputs[i]] = inputs[i];
      bind_input_sizes(plan.graph_.values[plan.graph_.inputs[i]], inputs[i].layout(), sizes);
    }
  }

  void run(const Part& part) {
    if (part.program) {
      const Values results = part.program->run(values_of(part.inputs), sizes_);
      for (std::size_t i = 0; i < results.size(); ++i) values_[part.outputs[i]] = results[i];
    }
    for (const int id : part.inputs) {
      if (plan_.last_uses_[id] < part.end) values_[id] = Value();
    }
    if (part.end < plan_.graph_.nodes.size()) update(plan_.graph_.nodes[part.end]);
  }

  void undo() {
    for (; !undoings_.empty(); undoings_.pop_back()) {
      const auto& [primitive, operands, attrs, version] = undoings_.back();
      apply_in_place(*primitive, operands, attrs);
      operands[0].storage()->version = version;
    }
  }

  Values values_of(std::span<const int> ids) const {
    Values values;
    for (const int id : ids) {
      const Resident& resident = plan_.residents_[id];
      if (resident.input < 0) {
        values.push_back(values_[id]);
        continue;
      }
      Layout layout = substitute(resident.layout, sizes_);
      layout.offset += inputs_[resident.input].layout().offset;
      values.push_back(Value(std::move(layout), inputs_[resident.input].storage()));
    }
    return values;
  }

 private:
  struct Undoing {
    const Primitive* primitive;
    Values operands;
    Attrs attrs;
    uint32_t version;
  };

  static void apply_in_place(const Primitive& primitive, Inputs operands, const Attrs& attrs) {
    const Donation donation(operands[0], true);
    bind(primitive, operands, attrs);
  }

  void update(const GraphNode& node) {
    const ScopedValue naming(thread_state().operator_name, node.origin);
    const Values operands = values_of(node.inputs);
    const Attrs attrs = sizes_.substitute(node.attrs);
    Undoing undoing{node.primitive, operands, attrs, operands[0].storage()->version};
    if (node.primitive == &prim::kScatter) {
      const Ints& axes = attrs.as<prim::IndexAttrs>().axes;
      const int flags = attrs.as<prim::IndexAttrs>().flags & prim::kWrapNegative;
      undoing.operands[1] = prim::gather(operands[0], Inputs(operands).subspan(2), axes, flags);
      undoing.attrs = prim::IndexAttrs{axes, flags};
    } else {
      undoing.operands[1] =
          prim::copy(prim::slice(operands[0], attrs.as<prim::UpdateAttrs>().window));
    }
    undoings_.push_back(std::move(undoing));
    apply_in_place(*node.primitive, operands, attrs);
  }

  const PartialWrites& plan_;
  Inputs inputs_;
  SizeBindings& sizes_;
  std::vector<Value> values_;
  std::vector<Undoing> undoings_;
};

Ref<const PartialWrites> PartialWrites::of(const Graph& graph, std::span<const Write> writes) {
  if (writes.empty()) return nullptr;
  const std::vector<const GraphNode*> makers = makers_of(graph);
  std::vector<Write> candidates;
  std::copy_if(writes.begin(), writes.end(), std::back_inserter(candidates),
               [&](const Write& write) {
                 return is_candidate(graph, write, makers[graph.outputs[write.output]]);
               });
  // A view's layout must be known before the part that reads it runs.
  if (candidates.empty() || any_node(graph, is_bind_size)) return nullptr;

  auto plan = make_ref<PartialWrites>();
  Graph& flat = plan->graph_;
  flat = inline_calls(graph, [](const GraphNode& call) {
    return callable_of(*call.primitive, call.attrs)->kernel() != nullptr;
  });
  remove_dead_nodes(flat);
  plan->residents_.resize(flat.values.size());
  std::vector<bool> is_relabelling(flat.nodes.size());
  std::vector<bool> is_update(flat.nodes.size());
  const Readers readers = readers_of(flat);
  bool pays = false;
  for (const Write& write : candidates) {
    Finder finder(flat, readers, write);
    if (!finder.succeeds()) continue;
    pays = true;
    for (const auto& [id, view] : finder.views)
      plan->residents_[id] = {write.input, view.value.layout()};
    for (const std::size_t position : finder.relabellings) is_relabelling[position] = true;
    for (const std::size_t position : finder.updates) is_update[position] = true;
  }
  if (!pays) return nullptr;
  plan->cut(is_relabelling, is_update);
  return plan;
}

void PartialWrites::cut(const std::vector<bool>& is_relabelling,
                        const std::vector<bool>& is_update) {
  constants_ = constants_by_id(graph_);
  last_uses_ = last_uses(graph_);
  std::vector<GraphNode> nodes;
  for (std::size_t end = 0; end <= graph_.nodes.size(); ++end) {
    if (end < graph_.nodes.size() && !is_update[end]) {
      if (!is_relabelling[end]) nodes.push_back(graph_.nodes[end]);
      continue;
    }
    Part& part = parts_.emplace_back();
    part.end = end;
    if (nodes.empty()) continue;
    part.outputs = used_from(end, nodes, last_uses_);
    part.program = make_ref<GraphProgram>(
        subgraph(graph_.values, constants_, std::exchange(nodes, {}), part.inputs, part.outputs));
  }
}

Values PartialWrites::run(Inputs inputs, SizeBindings& sizes) const {
  Run run(*this, inputs, sizes);
  try {
    for (const Part& part : parts_) run.run(part);
  } catch (...) {
    run.undo();
    throw;
  }
  Values outputs = run.values_of(graph_.outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (constants_[graph_.outputs[i]]) outputs[i] = prim::copy(outputs[i]);
  }
  return outputs;
}

}  // namespace taper::detail

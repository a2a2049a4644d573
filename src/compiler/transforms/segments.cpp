#include "compiler/transforms/segments.h"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <unordered_map>

#include "graph/modes/checkpoint.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail::rules {
namespace {

// Sets of results, by number. 0 is the empty set.
class OwnerSets {
 public:
  explicit OwnerSets(std::size_t result_count) : size_(result_count) {
    number(std::vector<bool>(size_));
  }

  int only(std::size_t result) {
    std::vector<bool> members(size_);
    members[result] = true;
    return number(std::move(members));
  }

  int both(int a, int b) {
    if (a == b || a == 0 || b == 0) return std::max(a, b);
    const auto [entry, is_new] = unions_.try_emplace(std::minmax(a, b), 0);
    if (!is_new) return entry->second;
    std::vector<bool> members = *sets_[a];
    for (std::size_t i = 0; i < size_; ++i) members[i] = members[i] || (*sets_[b])[i];
    return entry->second = number(std::move(members));
  }

 private:
  int number(std::vector<bool> members) {
    const auto [entry, is_new] = numbers_.try_emplace(std::move(members), sets_.size());
    if (is_new) sets_.push_back(&entry->first);
    return entry->second;
  }

  std::size_t size_;
  std::unordered_map<std::vector<bool>, int> numbers_;
  std::vector<const std::vector<bool>*> sets_;
  std::map<std::pair<int, int>, int> unions_;
};

bool has_own_derivative(const GraphNode& node) {
  return !node.call_body() || node.attrs.as<Callable>().has_derivative();
}

// A round and a rank. Segments run in the order of their turns, and in each round every set of
// owners has one.
using Turn = std::pair<int, int>;

class Cutter {
 public:
  Cutter(const Graph& graph, const Mask& inputs)
      : graph_(graph), ranks_(graph.nodes.size(), kAnyRank), is_replayed_(graph.nodes.size()) {
    rank_nodes(differentiable_values(graph, inputs));
  }

  bool is_replayed(std::size_t node) const { return is_replayed_[node]; }

  // A node that needs the value of a higher rank, as of a detached result, waits for the next
  // round.
  std::vector<Turn> turns() const {
    std::vector<Turn> turns;
    std::vector<Turn> made(graph_.values.size());
    Turn last_effect;
    Turn last_branch;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      const GraphNode& node = graph_.nodes[i];
      Turn turn = has_effect(node) ? last_effect : last_branch;
      for (const int id : node.inputs) turn = std::max(turn, made[id]);
      if (ranks_[i] != kAnyRank) turn = {turn.first + (turn.second > ranks_[i] ? 1 : 0), ranks_[i]};
      for (const int id : node.outputs) made[id] = turn;
      if (has_effect(node)) last_effect = turn;
      if (any_node(node, is_branch_check)) last_branch = turn;
      turns.push_back(turn);
    }
    return turns;
  }

 private:
  static constexpr int kAnyRank = INT_MAX;

  // A node without a derivative goes with its first reader, or else with its last operand.
  void rank_nodes(const std::vector<bool>& is_differentiable) {
    OwnerSets sets(graph_.outputs.size());
    std::vector<int> owners(graph_.values.size());
    std::vector<bool> is_result(graph_.values.size());
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const int id = graph_.outputs[i];
      if (!is_differentiable[id] || is_result[id]) continue;
      is_result[id] = true;
      owners[id] = sets.only(i);
    }
    std::unordered_map<int, int> rank_of_owners;
    std::vector<int> first_reader(graph_.values.size(), kAnyRank);
    int lowest = static_cast<int>(graph_.nodes.size());
    for (std::size_t i = graph_.nodes.size(); i-- > 0;) {
      const GraphNode& node = graph_.nodes[i];
      int own = 0;
      for (const int id : node.outputs) {
        if (owners[id] != 0 && own != 0 && owners[id] != own && !has_own_derivative(node))
          is_replayed_[i] = true;
        own = sets.both(own, owners[id]);
        ranks_[i] = std::min(ranks_[i], first_reader[id]);
      }
      if (is_replayed_[i]) {
        ranks_[i] = --lowest;
      } else if (own != 0) {
        const auto [entry, is_new] = rank_of_owners.try_emplace(own, lowest - 1);
        lowest -= is_new ? 1 : 0;
        ranks_[i] = entry->second;
      }
      for (const int id : node.inputs) {
        first_reader[id] = std::min(first_reader[id], ranks_[i]);
        if (is_differentiable[id] && !is_result[id]) owners[id] = sets.both(owners[id], own);
      }
    }
  }

  const Graph& graph_;
  std::vector<int> ranks_;
  std::vector<bool> is_replayed_;
};

bool is_tracers_copy(const Graph& graph, const GraphNode& node) {
  return node.primitive == &prim::kCopy && !node.origin && !node.no_grad &&
         (node.attrs || graph.values[node.outputs[0]].shape.empty());
}

// Whether a call without rules, such as a checkpoint, computes something from one of its outputs.
bool reads_own_output(const GraphNode& call, int id) {
  const int64_t position = call.outputs.index_of(id);
  if (position < 0 || has_own_derivative(call)) return false;
  const int inner = call.call_body()->outputs[position];
  return std::ranges::any_of(call.call_body()->nodes, [&](const GraphNode& node) {
    return (node.primitive != &prim::kStopGradient && node.inputs.contains(inner)) ||
           reads_own_output(node, inner);
  });
}

bool hides_a_reader_of_a_copied_result(const Graph& graph) {
  std::vector<const GraphNode*> makers(graph.values.size());
  for (const GraphNode& node : graph.nodes) {
    for (const int id : node.outputs) makers[id] = &node;
    if (!is_tracers_copy(graph, node)) continue;
    const GraphNode* maker = makers[node.inputs[0]];
    if (maker && reads_own_output(*maker, node.inputs[0])) return true;
  }
  return false;
}

// A program and a node of its own cost more than so little work does in eager.
bool is_tiny(const Graph& graph) {
  const auto is_small = [](const Layout& layout) { return numel(layout.shape) < 4096; };
  const auto is_call = [](const GraphNode& node) { return !node.bodies.empty(); };
  return graph.nodes.size() <= 2 && !any_node(graph, is_call) &&
         std::ranges::all_of(graph.values, is_small);
}

}  // namespace

std::vector<bool> differentiable_values(const Graph& graph, const Mask& inputs) {
  std::vector<bool> marked(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) marked[graph.inputs[i]] = inputs[i];
  for (const GraphNode& node : graph.nodes) {
    Mask operands;
    for (const int id : node.inputs) operands.push_back(marked[id]);
    if (node.no_grad || !node.primitive->is_differentiable() || !operands.contains(true)) continue;
    if (!has_own_derivative(node)) {
      const std::vector<bool> inner = differentiable_values(*node.call_body(), operands);
      for (std::size_t i = 0; i < node.outputs.size(); ++i)
        marked[node.outputs[i]] = inner[node.call_body()->outputs[i]];
      continue;
    }
    const Callable* callable = callable_of(*node.primitive, node.attrs);
    for (std::size_t i = 0; i + node.leaked < node.outputs.size(); ++i) {
      const int id = node.outputs[i];
      marked[id] =
          is_inexact(graph.values[id].dtype) && (!callable || callable->is_differentiable(i));
    }
  }
  return marked;
}

bool has_several_differentiable_results(const Graph& graph, const Mask& inputs) {
  const std::vector<bool> marked = differentiable_values(graph, inputs);
  return std::count_if(graph.outputs.begin(), graph.outputs.end(),
                       [&](int id) { return marked[id]; }) > 1;
}

void read_results_from_their_copies(Graph& graph) {
  if (graph.outputs.size() < 2) return;
  if (hides_a_reader_of_a_copied_result(graph)) graph = inline_calls(graph, has_own_derivative);
  // The copies, and the views that the tracer took again of them, lead to nothing but outputs.
  std::vector<bool> is_read(graph.values.size());
  std::vector<bool> is_made(graph.values.size());
  std::vector<int> copy_node(graph.values.size(), -1);
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const GraphNode& node = graph.nodes[i];
    for (const int id : node.outputs) is_made[id] = true;
    const bool is_last = node.outputs.size() == 1 && !is_read[node.outputs[0]];
    if (is_last && is_tracers_copy(graph, node)) copy_node[node.inputs[0]] = static_cast<int>(i);
    if (is_last && (node.primitive->only_rearranges() || is_tracers_copy(graph, node))) continue;
    for (const int id : node.inputs) is_read[id] = true;
  }
  std::vector<int> replaced(graph.values.size());
  std::iota(replaced.begin(), replaced.end(), 0);
  std::vector<bool> is_retaken(graph.values.size());
  std::unordered_multimap<int, std::size_t> views;
  std::vector<GraphNode> nodes;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    GraphNode node = graph.nodes[i];
    const int first = node.inputs.empty() ? -1 : node.inputs[0];
    if (first >= 0 && copy_node[first] == static_cast<int>(i) && is_made[first] && is_read[first]) {
      is_retaken[node.outputs[0]] = true;
      continue;
    }
    for (int& id : node.inputs) id = replaced[id];
    if (node.primitive->only_rearranges() && is_retaken[first]) {
      is_retaken[node.outputs[0]] = true;
      const auto [begin, end] = views.equal_range(node.inputs[0]);
      const auto same = std::find_if(begin, end, [&](const auto& entry) {
        const GraphNode& view = nodes[entry.second];
        return view.primitive == node.primitive && view.no_grad == node.no_grad &&
               known_equal(view.attrs, node.attrs);
      });
      if (same != end) {
        replaced[node.outputs[0]] = nodes[same->second].outputs[0];
        continue;
      }
    } else if (node.primitive->only_rearranges()) {
      views.emplace(node.inputs[0], nodes.size());
    }
    nodes.push_back(node);
    for (const int id : node.outputs) {
      if (copy_node[id] < 0 || !is_read[id]) continue;
      nodes.push_back(graph.nodes[copy_node[id]]);
      replaced[id] = nodes.back().outputs[0];
    }
  }
  for (int& id : graph.outputs) {
    if (is_retaken[id]) id = replaced[id];
  }
  graph.nodes = std::move(nodes);
}

Segments::Segments(Graph graph, const Mask& differentiable_inputs, const Ref<Object>& mark,
                   Inputs bound) {
  remove_dead_nodes(graph);
  read_results_from_their_copies(graph);
  known_ = constants_by_id(graph);
  inputs_.assign(graph.inputs.begin(), graph.inputs.end() - std::ssize(bound));
  outputs_ = graph.outputs;
  const std::vector<int> all_inputs = graph.inputs;
  if (is_static(graph)) {
    cut(std::move(graph), differentiable_inputs, mark);
  } else {
    // A size that depends on data could not pass from one segment to the next.
    segments_.push_back({make_ref<GraphProgram>(std::move(graph), mark),
                         all_inputs,
                         outputs_,
                         {},
                         /*is_replayed=*/true});
  }
  for (std::size_t i = 0; i < bound.size(); ++i) known_[all_inputs[inputs_.size() + i]] = bound[i];
}

void Segments::cut(Graph graph, const Mask& differentiable_inputs, const Ref<Object>& mark) {
  std::vector<Layout> layouts;
  for (const int id : graph.inputs) layouts.push_back(graph.values[id]);
  graph = specialize(graph, layouts);

  const Cutter cutter(graph, differentiable_inputs);
  const std::vector<Turn> turns = cutter.turns();
  std::vector<std::size_t> order(turns.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return turns[a] < turns[b]; });
  std::vector<GraphNode> sorted;
  sorted.reserve(order.size());
  for (const std::size_t i : order) sorted.push_back(std::move(graph.nodes[i]));
  graph.nodes = std::move(sorted);

  const std::vector<std::size_t> last = last_uses(graph);
  bool is_replayed = false;
  for (std::size_t begin = 0, end = 1; end <= order.size(); ++end) {
    is_replayed = is_replayed || cutter.is_replayed(order[end - 1]);
    if (end < order.size() && turns[order[end]] == turns[order[begin]]) continue;
    const auto nodes = std::span(graph.nodes).subspan(begin, end - begin);
    Segment segment{.outputs = used_from(end, nodes, last),
                    .is_replayed = std::exchange(is_replayed, false)};
    segment.program = make_ref<GraphProgram>(
        subgraph(graph.values, known_, nodes, segment.inputs, segment.outputs), mark);
    segment.is_replayed = segment.is_replayed || is_tiny(segment.program->graph());
    for (const int id : segment.inputs) {
      if (last[id] < end) segment.last_uses.push_back(id);
    }
    segments_.push_back(std::move(segment));
    begin = end;
  }
}

Values Segments::apply(Inputs inputs, SizeBindings& sizes) const {
  std::vector<Value> values = known_;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[inputs_[i]] = inputs[i];
  for (const Segment& segment : segments_) {
    Values operands;
    for (const int id : segment.inputs) operands.push_back(values[id]);
    for (const int id : segment.last_uses) values[id] = Value();
    Values results = segment.is_replayed
                         ? replay_with_checkpoints(segment.program->graph(), operands, sizes)
                         : segment.program->apply(operands, sizes);
    for (std::size_t i = 0; i < results.size(); ++i)
      values[segment.outputs[i]] = std::move(results[i]);
  }
  Values outputs;
  for (const int id : outputs_) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace taper::detail::rules

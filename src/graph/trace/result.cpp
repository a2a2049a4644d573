#include <algorithm>
#include <atomic>

#include "dispatch/backend.h"
#include "dispatch/deferral.h"
#include "graph/trace/tracer.h"
#include "primitives/layout.h"
#include "transforms/call.h"

namespace taper::detail {

void Tracer::output(const Value& value) {
  const ScopedValue recording(thread_state().recording_floor, 0);
  if (const int root = root_of(value); root >= 0) {
    if (roots_[root].history >= 0) restore_history(root);
    give_own_memory(root);
  }
  graph_.outputs.push_back(id_of(value));
}

bool Tracer::can_freeze(const Root& root) const {
  const Value& whole = root.whole;
  return !is_device_ && root.is_hidden && !is_live(root) &&
         whole.device().type != DeviceType::kXla && whole.has_data() &&
         !whole.storage()->exported && whole.layout().offset.is(0) && whole.is_contiguous();
}

std::vector<GraphNode> Tracer::nodes_since(std::size_t first) const {
  std::vector<GraphNode> nodes;
  for (std::size_t i = first; i < graph_.nodes.size(); ++i) {
    const GraphNode& node = graph_.nodes[i];
    if (node.primitive != &kCall) {
      nodes.push_back(node);
      continue;
    }
    const std::size_t operands = node.inputs.size() - node.outputs.size();
    for (std::size_t j = 0; j < node.outputs.size(); ++j) {
      nodes.push_back({&prim::kStopGradient, {}, {node.inputs[operands + j]}, {node.outputs[j]}});
    }
  }
  return nodes;
}

// This waits until the end, when it is known which of a body's values are used after it.
void Tracer::nest_calls() {
  if (call_starts_.empty()) return;
  const std::vector<std::size_t> last_use = last_uses(graph_);
  std::vector<GraphNode> flat = std::exchange(graph_.nodes, {});
  const std::vector<Value> constants = constants_by_id(graph_);
  std::vector<std::size_t> nested_position;
  for (std::size_t i = 0; i < flat.size(); ++i) {
    nested_position.push_back(graph_.nodes.size());
    GraphNode& node = flat[i];
    if (node.primitive == &kCall) {
      const std::size_t start = nested_position[call_starts_.at(i)];
      const std::span<const GraphNode> body = std::span(graph_.nodes).subspan(start);
      const std::size_t operands = node.inputs.size() - node.outputs.size();
      std::vector<int> inputs(node.inputs.begin(), node.inputs.begin() + operands);
      std::vector<int> outputs(node.inputs.begin() + operands, node.inputs.end());
      for (const int id : used_from(i + 1, body, last_use)) {
        outputs.push_back(id);
        node.outputs.push_back(id);
        ++node.leaked;
      }
      node.bodies = {
          std::make_shared<Graph>(subgraph(graph_.values, constants, body, inputs, outputs))};
      node.captured = static_cast<int>(inputs.size() - operands);
      node.inputs = {inputs.begin(), inputs.end()};
      graph_.nodes.resize(start);
    }
    graph_.nodes.push_back(std::move(node));
  }
}

void Tracer::freeze_private_inputs(Trace& trace) {
  std::vector<bool> is_returned(graph_.values.size());
  for (const int id : graph_.outputs) is_returned[bases_[id]] = true;
  std::vector<int> inputs;
  std::vector<GraphNode> copies;
  for (const int index : input_roots_) {
    Root& root = roots_[index];
    const int id = graph_.inputs[root.input];
    if (!can_freeze(root)) {
      root.input = static_cast<int>(inputs.size());
      inputs.push_back(id);
      trace.inputs.push_back(root.whole);
      continue;
    }
    root.input = -1;
    const Value& constant = root.whole;
    if (!is_returned[id]) {
      graph_.constants.push_back({id, constant});
      continue;
    }
    graph_.constants.push_back({add_value(constant.layout()), constant});
    copies.push_back({&prim::kCopy, {}, {graph_.constants.back().id}, {id}});
  }
  graph_.inputs = std::move(inputs);
  nest_calls();
  graph_.nodes.insert(graph_.nodes.begin(), copies.begin(), copies.end());
}

Trace Tracer::finish() {
  Trace trace{.result_count = graph_.outputs.size(), .guards = std::move(guards_), .mark = mark_};
  const ScopedValue unrecorded(thread_state().recording_floor, 0);
  for (Value& value : std::exchange(symbolic_, {})) {
    if (value.impl()->use_count() > 1) trace.symbolic.push_back(std::move(value));
  }
  std::vector<int> written;
  std::vector<int> escaped;
  for (int index = 0; index < std::ssize(roots_); ++index) {
    const Root& root = roots_[index];
    if (root.is_written && !can_freeze(root)) {
      written.push_back(index);
    } else if (root.input < 0 && is_live(root)) {
      escaped.push_back(index);
    }
  }
  for (const int index : written) {
    if (roots_[index].history >= 0 && !roots_[index].keeps_history) restore_history(index);
    // Storing one input must not change what is stored in the next.
    const int base = bases_[roots_[index].id];
    if (std::binary_search(graph_.inputs.begin(), graph_.inputs.end(), base))
      give_own_memory(index);
    graph_.outputs.push_back(roots_[index].id);
  }
  for (const int index : escaped) {
    give_own_memory(index);
    graph_.outputs.push_back(roots_[index].id);
    trace.escaped.push_back(roots_[index].whole);
  }
  freeze_private_inputs(trace);
  for (const int index : written) {
    trace.written.push_back(
        {roots_[index].input, roots_[index].keeps_history, roots_[index].is_detached});
  }
  trace.graph = std::exchange(graph_, {});
  bases_.clear();
  roots_.clear();
  detached_histories_.clear();
  input_roots_.clear();
  hidden_roots_.clear();
  input_index_ = {};
  indexed_inputs_ = 0;
  literals_.clear();
  call_starts_.clear();
  symbolic_.clear();
  guards_.clear();
  mark_ = make_ref<Mark>(no_storage_);
  return trace;
}

void Trace::fill_escaped(Inputs outputs, const SizeBindings& sizes) const {
  const Inputs filled = outputs.last(escaped.size());
  for (std::size_t i = 0; i < escaped.size(); ++i) {
    Value elements = filled[i].innermost();
    // Under vmap there is one for each example, and so nothing to give.
    if (elements.rank() != escaped[i].rank()) continue;
    Storage& storage = *escaped[i].storage();
    const Layout wanted = substitute(escaped[i].layout(), sizes);
    if (!Value(wanted, elements.storage()).is_same_view(elements)) {
      elements = prim::copy(elements, stride_order(escaped[i].shape(), escaped[i].strides()));
    }
    if (elements.device().defers()) backend_for(elements.device()).flush(elements.device());
    prepare_for_write(elements);
    storage.nbytes = elements.storage()->nbytes;
    storage.owner = elements.storage();
    // Another thread takes this to mean that the rest is there.
    std::atomic_ref(storage.data).store(elements.storage()->data, std::memory_order_release);
  }
  for (const Value& value : symbolic) value.impl()->layout = substitute(value.layout(), sizes);
}

Values Trace::commit(Inputs outputs, const SizeBindings& sizes) const {
  for (std::size_t i = 0; i < written.size(); ++i) {
    const Value& target = inputs[written[i].input];
    // The write was counted when it was traced, before anything that saved its result.
    const ScopedValue uncounted(target.storage()->version, target.storage()->version);
    prim::write(Value(substitute(target.layout(), sizes), target.storage()),
                outputs[result_count + i].innermost());
  }
  fill_escaped(outputs, sizes);
  return {outputs.begin(), outputs.begin() + static_cast<std::ptrdiff_t>(result_count)};
}

void Trace::drop_escaped() {
  graph.outputs.resize(result_count + written.size());
  escaped.clear();
  symbolic.clear();
}

}  // namespace taper::detail

#include "compiler/transforms/joint_graph.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "primitives/check.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"

namespace taper::detail::rules {
namespace {

// For each value, the one whose memory it is a view of, or itself.
std::vector<int> bases_of(const Graph& graph) {
  std::vector<int> bases(graph.values.size());
  std::iota(bases.begin(), bases.end(), 0);
  for (const GraphNode& node : graph.nodes) {
    if (is_view(graph, node)) bases[node.outputs[0]] = bases[node.inputs[0]];
    if (!node.call_body()) continue;
    const Graph& body = *node.call_body();
    const std::vector<int> inner = bases_of(body);
    std::unordered_map<int, int> outer;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      outer[body.inputs[i]] = bases[node.inputs[i]];
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const int id = node.outputs[i];
      bases[id] = outer.try_emplace(inner[body.outputs[i]], id).first->second;
    }
  }
  return bases;
}

// Cheaper to work out again inside backward's fused loops than to store and load.
bool is_cheap(const GraphNode& node) {
  const Primitive* primitive = node.primitive;
  return node.bodies.empty() && (node.inputs.empty() || prim::op_of(*primitive) ||
                                 primitive == &prim::kCopy || primitive == &prim::kReshape);
}

bool reads_from_memory(const GraphNode& node) {
  return !node.primitive->reduction() && node.primitive != &prim::kCheck;
}

int64_t bytes_of(const Layout& layout) {
  return numel(layout.shape).estimate() * itemsize(layout.dtype);
}

Values traced_cotangents(const TapedRun& run, RuleTracer& tracer, Inputs examples) {
  Values like;
  for (std::size_t i = 0; i < run.outputs.size(); ++i) {
    const Value& output = run.outputs[i];
    const bool given = examples.empty() ? run.differentiable[i] : static_cast<bool>(examples[i]);
    const bool has_layout = given && !examples.empty() && !is_symbolic(output.layout());
    like.push_back(has_layout ? examples[i]
                   : given    ? dataless_value(contiguous_layout(output.type()))
                              : Value());
  }
  return tracer.inputs(like);
}

}  // namespace

TapedRun::TapedRun(const GraphProgram& program, Values inputs, const Mask& needs,
                   SizeBindings& sizes)
    : TapedRun([&](Inputs given) { return unfused(program, given, sizes); }, std::move(inputs),
               needs) {}

TapedRun::TapedRun(const std::function<Values(Inputs)>& function, Values inputs, const Mask& needs)
    : needs(needs) {
  ReverseScope scope;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (needs[i]) inputs[i] = scope.input(inputs[i]);
  }
  for (const Value& output : function(inputs)) {
    outputs.push_back(scope.output(output));
    differentiable.push_back(outputs.back().level() < without_closed_wrappers(output).level());
  }
  pullback = scope.take_pullback();
}

Values TapedRun::pull(Inputs cotangents) const { return spread(pullback(cotangents, true), needs); }

JointGraph::JointGraph(const GraphProgram& program, Inputs inputs, const Mask& needs,
                       Inputs cotangents, const Mask& wanted, SizeBindings& sizes)
    : program_(program), needs_(needs), input_count_(inputs.size()) {
  RuleTracer tracer;
  {
    const TapedRun run(program, tracer.inputs(inputs), needs, sizes);
    tracer.outputs(run.outputs);
    differentiable_ = run.differentiable;
    first_backward_id_ = tracer.value_count();
    const Values traced = traced_cotangents(run, tracer, cotangents);
    cotangent_ids_.resize(defined_only(traced).size());
    std::iota(cotangent_ids_.begin(), cotangent_ids_.end(), first_backward_id_);
    Values pulled = run.pull(traced);
    for (std::size_t i = 0; i < pulled.size(); ++i) {
      if (!wanted[i]) pulled[i] = Value();
    }
    reached_ = tracer.outputs(pulled);
  }
  trace_ = tracer.finish(program);
  remove_dead_nodes(graph_);
  while (split_ < graph_.nodes.size() && is_forward(graph_.nodes[split_])) ++split_;
}

// A check has no outputs, and one that reads nothing of backward may run with either half.
bool JointGraph::is_forward(const GraphNode& node) const {
  const ValueIds& ids = node.outputs.empty() ? node.inputs : node.outputs;
  return std::all_of(ids.begin(), ids.end(), [&](int id) { return id < first_backward_id_; });
}

std::vector<bool> JointGraph::read_by_backward() const {
  std::vector<bool> read(graph_.values.size());
  for (const int id : gradients()) read[id] = true;
  for (const GraphNode& node : backward()) {
    for (const int id : node.inputs) read[id] = true;
  }
  // The shape [n, 0] that bind_size gives is where backward finds a size that depends on data.
  for (const GraphNode& node : forward()) {
    if (!any_node(node, is_bind_size)) continue;
    for (const int id : node.outputs) {
      const Shape& shape = graph_.values[id].shape;
      read[id] = read[id] || (shape.size() == 2 && shape[0].is_symbolic() && shape[1].is(0));
    }
  }
  return read;
}

// Forward stores what costly nodes read and write anyway, and the outputs that backward reads.
std::vector<bool> JointGraph::worth_saving(const std::vector<int>& bases) const {
  std::vector<bool> saved(graph_.values.size());
  for (const int id : inputs()) saved[id] = true;
  for (const GraphNode& node : forward()) {
    if (is_view(graph_, node) || is_cheap(node)) continue;
    for (const int id : node.outputs) saved[id] = true;
    if (!reads_from_memory(node)) continue;
    for (const int id : node.inputs) saved[bases[id]] = true;
  }
  std::vector<bool> is_returned(graph_.values.size());
  for (const int id : outputs()) is_returned[bases[id]] = true;
  const std::vector<bool> read = read_by_backward();
  for (int id = 0; id < first_backward_id_; ++id) {
    if (read[id] && is_returned[bases[id]]) saved[bases[id]] = true;
  }
  for (const Graph::Constant& constant : graph_.constants) saved[constant.id] = false;
  return saved;
}

std::vector<GraphNode> JointGraph::rematerialised(const std::vector<bool>& saved,
                                                  const std::vector<int>& copy_of,
                                                  std::vector<bool>& needed) const {
  needed = read_by_backward();
  const auto is_missing = [&](int id) { return needed[id] && !saved[id]; };
  std::vector<GraphNode> nodes;
  for (std::size_t i = split_; i-- > 0;) {
    const GraphNode& original = graph_.nodes[i];
    if (std::none_of(original.outputs.begin(), original.outputs.end(), is_missing)) continue;
    GraphNode& node = nodes.emplace_back(original);
    for (int& id : node.inputs) {
      if (copy_of[id] >= 0 && !is_view(graph_, original)) id = copy_of[id];
      needed[id] = true;
    }
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

// The values that would be rematerialised from the caller's memory form connected components. Each
// either gets copies of what it reads there, or has its own results saved as eager does, whichever
// takes fewer bytes.
std::vector<int> JointGraph::protect_from_writes(const std::vector<int>& bases,
                                                 std::vector<bool>& saved) const {
  const std::size_t count = graph_.values.size();
  std::vector<bool> is_exposed(count);
  for (const int id : graph_.inputs) is_exposed[id] = true;
  for (const int id : outputs()) is_exposed[bases[id]] = true;
  std::vector<bool> needed;
  std::vector<bool> is_source(count);
  std::vector<int> parents(count, -1);
  const auto component = [&](int id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  for (const GraphNode& node : rematerialised(saved, std::vector<int>(count, -1), needed)) {
    if (is_view(graph_, node)) continue;
    const int made = node.outputs[0];
    for (const int id : node.inputs) {
      const bool reads_exposed = is_exposed[bases[id]] && saved[bases[id]];
      if (reads_exposed && !is_source[id]) parents[id] = id;
      is_source[id] = is_source[id] || reads_exposed;
      const int from = reads_exposed ? id : bases[id];
      if (parents[from] < 0) continue;
      if (parents[made] < 0) parents[made] = made;
      parents[component(from)] = component(made);
    }
  }
  std::vector<bool> is_result(count);
  const std::vector<bool> read = read_by_backward();
  for (int id = 0; id < first_backward_id_; ++id) {
    const int base = bases[id];
    if (read[id] && parents[base] >= 0 && !is_source[base]) is_result[base] = true;
  }
  // What saving a component's results costs, less what copying its sources does.
  std::vector<int64_t> excess(count);
  for (int id = 0; id < first_backward_id_; ++id) {
    if (!is_result[id] && !is_source[id]) continue;
    excess[component(id)] += bytes_of(graph_.values[id]) * (is_result[id] ? 1 : -1);
  }
  std::vector<int> copied;
  for (int id = 0; id < first_backward_id_; ++id) {
    if (is_source[id] && excess[component(id)] > 0) copied.push_back(id);
    if (is_result[id] && excess[component(id)] <= 0) saved[id] = true;
  }
  return copied;
}

Residuals JointGraph::choose_residuals() const {
  const std::vector<int> base_of = bases_of(graph_);
  std::vector<bool> saved = worth_saving(base_of);
  Residuals residuals{.copied = protect_from_writes(base_of, saved)};
  // The copies have no ids yet. A cotangent's is as good, because it is no residual either.
  std::vector<int> copy_of(saved.size(), -1);
  for (const int id : residuals.copied) copy_of[id] = first_backward_id_;
  residuals.saved = needed_among(saved, copy_of);
  return residuals;
}

Residuals JointGraph::choose_step_residuals(std::size_t varying) const {
  std::vector<bool> saved = worth_saving(bases_of(graph_));
  // Residuals whose sizes depend on data could not be stacked.
  const std::vector<bool> varies =
      varying_values(graph_, any_node(graph_, is_bind_size) ? 0 : varying);
  for (const GraphNode& node : forward()) {
    const std::optional<Op> op = prim::op_of(*node.primitive);
    const bool is_slow = (op >= Op::kExp && op <= Op::kErfc) || op == Op::kPow || op == Op::kAtan2;
    for (const int id : node.outputs) saved[id] = (saved[id] || is_slow) && varies[id];
  }
  return {.saved = needed_among(saved, std::vector<int>(saved.size(), -1))};
}

std::vector<int> JointGraph::needed_among(const std::vector<bool>& saved,
                                          const std::vector<int>& copy_of) const {
  std::vector<bool> needed;
  rematerialised(saved, copy_of, needed);
  std::vector<int> ids;
  for (int id = 0; id < first_backward_id_; ++id) {
    if (needed[id] && saved[id]) ids.push_back(id);
  }
  return ids;
}

// What a rule captured from outside stays an input, so that it is read on each run. Such inputs
// move behind the `given` ones.
ProgramRef JointGraph::part(std::span<const GraphNode> nodes, std::vector<int> given,
                            std::span<const int> outputs) const {
  const std::size_t count = given.size();
  Graph part = subgraph(graph_.values, constants_by_id(graph_), nodes, given, outputs);
  Values bound;
  for (const int id : std::span(given).subspan(count)) {
    const auto found = std::find(graph_.inputs.begin(), graph_.inputs.end(), id);
    if (found == graph_.inputs.end() || !can_run_on(trace_.inputs[found - graph_.inputs.begin()])) {
      fail("compile", "a rule needs a value that was not saved");
    }
    bound.push_back(trace_.inputs[found - graph_.inputs.begin()]);
  }
  return make_ref<GraphProgram>(std::move(part), program_.mark(), std::move(bound));
}

void JointGraph::make_forward(const Residuals& residuals, Derived& derived) {
  std::vector<int> taped(inputs().begin(), inputs().end());
  taped.insert(taped.end(), outputs().begin(), outputs().end());
  std::unordered_map<int, std::size_t> positions;
  for (std::size_t i = 0; i < taped.size(); ++i) positions.try_emplace(taped[i], i);
  derived.is_residual.resize(taped.size());
  for (const int id : residuals.saved) {
    if (const auto found = positions.find(id); found != positions.end()) {
      derived.is_residual[found->second] = true;
    } else {
      taped.push_back(id);
    }
  }
  std::vector<GraphNode> nodes(forward().begin(), forward().end());
  for (const int id : residuals.copied) {
    const Value source = dataless_value(graph_.values[id]);
    const Values copy = execute_without_data(prim::kCopy, {&source, 1}, kNoAttrs);
    taped.push_back(graph_.add_value(copy[0].layout()));
    nodes.push_back({&prim::kCopy, {}, {id}, {taped.back()}});
  }
  derived.is_residual.resize(taped.size(), true);
  derived.copy_count = residuals.copied.size();
  derived.result_count = differentiable_.size();
  derived.program =
      part(nodes, {inputs().begin(), inputs().end()}, std::span(taped).subspan(input_count_));
  const Graph& graph = derived.program->graph();
  const std::vector<bool> has_history = differentiable_values(graph, needs_);
  derived.marked = differentiable_;
  for (const int id : std::span(graph.outputs).subspan(derived.result_count)) {
    derived.marked.push_back(has_history[id]);
  }
}

void JointGraph::make_backward(const Derived& forward, Derived& derived) const {
  std::vector<int> taped(inputs().begin(), inputs().end());
  taped.insert(taped.end(), outputs().begin(), outputs().end());
  std::vector<bool> saved(graph_.values.size());
  for (std::size_t i = 0; i < taped.size(); ++i) {
    if (i < input_count_ || forward.is_residual[i]) saved[taped[i]] = true;
  }
  std::vector<bool> is_copy(graph_.values.size());
  for (const int id : outputs().last(forward.copy_count)) is_copy[id] = true;
  std::vector<int> copy_of(graph_.values.size(), -1);
  for (const GraphNode& node : this->forward()) {
    if (node.primitive == &prim::kCopy && is_copy[node.outputs[0]])
      copy_of[node.inputs[0]] = node.outputs[0];
  }
  std::vector<bool> needed;
  std::vector<GraphNode> nodes = rematerialised(saved, copy_of, needed);
  nodes.insert(nodes.end(), backward().begin(), backward().end());
  std::vector<int> given;
  for (std::size_t i = 0; i < taped.size(); ++i) {
    if (!needed[taped[i]] || (i >= input_count_ && !forward.is_residual[i])) continue;
    needed[taped[i]] = false;
    given.push_back(taped[i]);
    derived.positions.push_back(i);
  }
  given.insert(given.end(), cotangent_ids_.begin(), cotangent_ids_.end());
  derived.program = part(nodes, std::move(given), gradients());
  derived.marked = reached_;
}

}  // namespace taper::detail::rules

#include "compiler/runtime/graph_program.h"

#include <algorithm>
#include <atomic>

#include "core/thread_state.h"
#include "dispatch/bools.h"
#include "primitives/check.h"

namespace taper::detail {
namespace {

constexpr int64_t kWorthPlanning = 1 << 16;

// What a program and its plan take for each node.
constexpr int64_t kBytesPerNode = 2 << 10;

int64_t node_count(const Graph& graph) {
  int64_t count = std::ssize(graph.nodes);
  for (const GraphNode& node : graph.nodes) {
    for (const auto& body : node.bodies) count += node_count(*body);
  }
  return count;
}

bool ends_a_stage(const GraphNode& node) { return is_bind_size(node) || is_branch_check(node); }

bool has_layout(const Value& value, const Layout& layout) {
  return value.dtype() == layout.dtype && known_equal(value.shape(), layout.shape) &&
         known_equal(value.strides(), layout.strides);
}

}  // namespace

void collect_attribute_symbols(const Graph& graph, std::vector<Size>& symbols) {
  for (const GraphNode& node : graph.nodes) {
    collect_symbols(node.attrs, symbols);
    if (node.call_body()) collect_attribute_symbols(*node.call_body(), symbols);
  }
}

bool is_branch_check(const GraphNode& node) {
  return node.primitive == &prim::kCheck && node.attrs.as<prim::CheckAttrs>().op == kBranchCheck;
}

struct GraphProgram::Stage {
  Stage(Graph nodes, std::vector<int> from, std::vector<int> to)
      : graph(std::move(nodes)),
        inputs(std::move(from)),
        outputs(std::move(to)),
        has_static_sizes(is_static(graph)) {
    collect_attribute_symbols(graph, symbols);
    for (const int id : graph.inputs) {
      for (const Size& size : graph.values[id].shape) depends_on_data |= size.is_data_dependent();
    }
    for (const Size& symbol : symbols) depends_on_data |= symbol.is_data_dependent();
    is_bookkeeping = std::all_of(graph.nodes.begin(), graph.nodes.end(), [](const GraphNode& node) {
      return is_bind_size(node) || is_size_check(node);
    });
  }
  ~Stage() {
    if (const Executable* executable = usual_plan.load()) executable->release();
  }

  bool has_usual_layouts(Inputs operands) const {
    for (std::size_t i = 0; has_static_sizes && i < operands.size(); ++i) {
      if (!has_layout(operands[i], graph.values[graph.inputs[i]])) return false;
    }
    return has_static_sizes;
  }

  const Executable& plan_for_usual_layouts() {
    const Executable* plan = usual_plan.load(std::memory_order_acquire);
    if (plan) return *plan;
    const Ref<Executable> built = build_executable(graph);
    if (!usual_plan.compare_exchange_strong(plan, built.get())) return *plan;
    built->retain();
    return *built;
  }

  // Null if it is not worth planning. Sizes that depend on data may never come again, so small
  // work waits until they have.
  Ref<const Executable> plan_for(Inputs operands, SizeBindings& sizes) {
    if (is_bookkeeping) return nullptr;
    if (has_usual_layouts(operands)) return Ref<const Executable>::share(&plan_for_usual_layouts());
    CacheKey key;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      bind_input_sizes(graph.values[graph.inputs[i]], operands[i].layout(), sizes);
      append_layout(operands[i].layout(), key);
    }
    for (const Size& symbol : symbols) key.push_back(sizes.substitute(symbol).concrete());
    const Ref<Object> found = plans.find(key);
    if (const auto* plan = dynamic_cast<const Executable*>(found.get())) {
      return Ref<const Executable>::share(plan);
    }
    if (!found && !plans.has_room()) return nullptr;
    const auto is_large = [](const Value& operand) { return operand.numel() >= kWorthPlanning; };
    if (depends_on_data && !found && std::none_of(operands.begin(), operands.end(), is_large)) {
      plans.insert(key, make_ref<Object>(), 0);
      return nullptr;
    }
    std::vector<Layout> layouts;
    for (const Value& operand : operands) layouts.push_back(operand.layout());
    Ref<Executable> plan = build_executable(specialize(graph, layouts, sizes));
    plans.insert(key, plan, plan->held_bytes());
    return plan;
  }

  Values run(Inputs operands, SizeBindings& sizes, std::string* report) {
    Ref<const Executable> plan;
    try {
      plan = plan_for(operands, sizes);
    } catch (const Error&) {
      // Only the graph knows which error comes first, and which operator a kernel stands for.
      run_unfused(operands, sizes);
      throw;
    }
    if (report) *report += plan ? plan->explain(&operands) : "unfused " + to_string(graph);
    try {
      if (plan) return plan->run(operands);
    } catch (const Error& error) {
      // Likewise, and a check that failed only through the plan's rounding then passes.
      if (error.op() == kBranchCheck || error.kind() == ErrorKind::kOutOfMemory) throw;
    }
    return run_unfused(operands, sizes);
  }

  Values run_unfused(Inputs operands, SizeBindings& sizes) const {
    const ScopedValue unwatched(thread_state().mode, nullptr);
    return detail::replay(graph, operands, sizes);
  }

  const Graph graph;
  /// Ids in `whole_`. `last_uses` are the inputs that no later stage needs.
  std::vector<int> inputs, outputs, last_uses;
  std::vector<Size> symbols;
  bool has_static_sizes, depends_on_data = false, is_bookkeeping = false;
  std::atomic<const Executable*> usual_plan = nullptr;
  ObjectCache plans;
};

GraphProgram::GraphProgram(Graph graph, Ref<Object> mark, Values bound)
    : graph_(std::move(graph)), mark_(std::move(mark)), bound_(std::move(bound)) {
  remove_dead_nodes(graph_);
  for (const Layout& layout : graph_.values) {
    const DeviceType device = layout.device.type;
    is_executable_ &= device != DeviceType::kLazy && device != DeviceType::kMeta;
    if (device == DeviceType::kXla) program_device_ = layout.device;
  }
}

GraphProgram::~GraphProgram() = default;

int64_t GraphProgram::estimated_bytes() const { return node_count(graph_) * kBytesPerNode; }

void GraphProgram::cut_into_stages() const {
  if (!any_node(graph_, ends_a_stage)) {
    stages_.push_back(std::make_unique<Stage>(graph_, graph_.inputs, graph_.outputs));
    return;
  }
  whole_ = inline_calls(
      graph_, [](const GraphNode& call) { return !any_node(*call.call_body(), ends_a_stage); });
  const std::span<const GraphNode> nodes = whole_.nodes;
  const std::vector<Value> constants = constants_by_id(whole_);
  const std::vector<std::size_t> last = last_uses(whole_);
  for (std::size_t begin = 0, end = 1; end <= nodes.size(); ++end) {
    if (end < nodes.size() && !ends_a_stage(nodes[end - 1]) && !is_bind_size(nodes[end])) continue;
    const auto part = nodes.subspan(begin, end - begin);
    std::vector<int> inputs;
    std::vector<int> outputs = used_from(end, part, last);
    Graph graph = subgraph(whole_.values, constants, part, inputs, outputs);
    stages_.push_back(std::make_unique<Stage>(std::move(graph), inputs, std::move(outputs)));
    for (const int id : inputs) {
      if (last[id] < end) stages_.back()->last_uses.push_back(id);
    }
    begin = end;
  }
  whole_.nodes = {};
}

Values GraphProgram::run_stages(Inputs inputs, SizeBindings& sizes, std::string* report) const {
  std::call_once(is_cut_, [this] { cut_into_stages(); });
  if (whole_.values.empty()) return stages_[0]->run(inputs, sizes, report);
  std::vector<Value> values = constants_by_id(whole_);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    values[whole_.inputs[i]] = inputs[i];
    bind_input_sizes(whole_.values[whole_.inputs[i]], inputs[i].layout(), sizes);
  }
  for (const auto& stage : stages_) {
    Values operands;
    for (const int id : stage->inputs) operands.push_back(values[id]);
    for (const int id : stage->last_uses) values[id] = Value();
    Values results = stage->run(operands, sizes, report);
    for (std::size_t i = 0; i < results.size(); ++i) values[stage->outputs[i]] = results[i];
  }
  Values outputs;
  for (const int id : whole_.outputs) outputs.push_back(values[id]);
  return outputs;
}

void GraphProgram::prepare() const {
  std::call_once(is_cut_, [this] { cut_into_stages(); });
  for (const auto& stage : stages_) {
    if (is_executable_ && !program_device_ && stage->has_static_sizes)
      stage->plan_for_usual_layouts();
  }
}

Values GraphProgram::with_bound(Inputs inputs) const {
  Values all(inputs.begin(), inputs.end());
  all.append(bound_);
  return all;
}

Values GraphProgram::run(Inputs inputs, SizeBindings& sizes) const {
  if (!is_executable_) return replay(inputs, sizes);
  if (program_device_) [[unlikely]] {
    return dynamic_cast<ProgramBackend&>(backend_for(*program_device_))
        .run_program(*this, with_bound(inputs), sizes);
  }
  if (std::any_of(inputs.begin(), inputs.end(), may_hold_any_byte)) [[unlikely]] {
    Values checked = with_bound(inputs);
    for (Value& value : checked) value = with_zeros_and_ones(value);
    return run_stages(checked, sizes, nullptr);
  }
  if (bound_.empty()) return run_stages(inputs, sizes, nullptr);
  return run_stages(with_bound(inputs), sizes, nullptr);
}

Values GraphProgram::replay(Inputs inputs, SizeBindings& sizes) const {
  return detail::replay(graph_, with_bound(inputs), sizes);
}

Values GraphProgram::apply(Inputs inputs, SizeBindings& sizes) const {
  Values open;
  const Value* highest = nullptr;
  bool has_data = true;
  for (const Value& input : inputs) {
    const Value& value = without_closed_wrappers(input);
    if (value.level() > (highest ? highest->level() : 0)) highest = &value;
    has_data = has_data && can_run_on(value.innermost()) && !is_symbolic(value.layout());
    open.push_back(value);
  }
  if (thread_state().mode || !has_data || !is_executable_) return replay(open, sizes);
  if (!highest) return run(open, sizes);
  return apply_under(*highest->wrapper()->interpreter, *this, open, sizes);
}

Values GraphProgram::apply(Inputs inputs) const {
  SizeBindings sizes;
  return apply(inputs, sizes);
}

std::string GraphProgram::explain(Inputs inputs, SizeBindings sizes) const {
  if (!is_executable_) return "unfused " + to_string(graph_);
  if (program_device_) return text("for ", *program_device_, ": ", graph_);
  std::string report;
  try {
    run_stages(with_bound(inputs), sizes, &report);
  } catch (const Error&) {
    // These inputs take another branch or fail a check, so there are no times.
    report.clear();
    for (const auto& stage : stages_) {
      report += stage->has_static_sizes ? stage->plan_for_usual_layouts().explain()
                                        : "planned for each size: " + to_string(stage->graph);
    }
  }
  return report;
}

}  // namespace taper::detail

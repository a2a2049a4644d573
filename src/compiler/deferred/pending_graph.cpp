#include "compiler/deferred/pending_graph.h"

#include <algorithm>
#include <thread>
#include <unordered_set>

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail {
namespace {

// Eager would have freed these inputs.
constexpr int64_t kMaxAbandonedBytes = 64 << 20;
// A program's working memory is at most the sum of its results. The second bound lets chains of
// very large tensors fuse too.
constexpr int64_t kMaxResultBytes = 256 << 20;
constexpr int64_t kMaxLargeResults = 16;

// The compiler makes much of `x ** 2` and of a known branch, and needs to see a literal beside a
// 16-bit float.
bool stays_in_the_program(const Primitive& primitive, Inputs inputs, std::size_t literal) {
  if (primitive.higher_order()) return literal == 0;
  const auto is_16_bit = [](const Value& input) { return is_half(input.dtype()); };
  if (std::any_of(inputs.begin(), inputs.end(), is_16_bit)) return true;
  const Scalar number = Scalar::load(inputs[literal].bytes(), inputs[literal].dtype());
  return prim::op_of(primitive) == Op::kPow && literal == 1 &&
         (number.equals(2) || number.equals(3) || number.equals(0.5) || number.equals(-1));
}

// Small enough that sums of many do not overflow.
int64_t bytes_of(const Storage& storage) {
  return std::min(storage.nbytes.estimate(), int64_t{1} << 40);
}

int64_t computed(const Size& size) {
  if (const std::optional<int64_t> value = present_value(size)) return *value;
  fail("lazy", "the size ", size,
       " has no value, because an operator that it depends on raised an ", "error");
}

void set_bound_sizes(const Graph& graph, const SizeBindings& sizes) {
  for (const GraphNode& node : graph.nodes) {
    if (!is_bind_size(node)) continue;
    const Size& symbol = graph.values[node.outputs[0]].shape[0];
    if (sizes.covers(symbol)) set_symbol_value(symbol, sizes.substitute(symbol).concrete());
  }
}

}  // namespace

Value on_host(const Value& value) {
  Layout layout = value.layout();
  for (Size& size : layout.shape) size = computed(size);
  for (Size& stride : layout.strides) stride = computed(stride);
  layout.offset = computed(layout.offset);
  layout.device = Device();
  return {std::move(layout), value.storage()};
}

PendingGraph::Lock::Lock(PendingGraph& graph) : graph_(graph) {
  if (!graph.calls_back_) graph.mutex_.lock();
  // Blocking would take the mutex without the language's lock, between the halves of another's
  // `+=`.
  while (graph.calls_back_ && !graph.mutex_.try_lock()) {
    const LongWork waiting;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  if (!graph.outermost_lock_) graph.outermost_lock_ = this;
}

PendingGraph::Lock::~Lock() {
  if (graph_.outermost_lock_ == this) graph_.outermost_lock_ = nullptr;
  graph_.mutex_.unlock();
}

PendingGraph::PendingGraph(StructureCache* programs, std::size_t max_nodes)
    : programs_(programs), max_nodes_(max_nodes) {
  is_device_ = true;
}

void PendingGraph::begin_long_work() {
  if (!calls_back_ && !outermost_lock_->long_work_) outermost_lock_->long_work_.emplace();
}

Values PendingGraph::add(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  Values operands(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (inputs[i].is_literal() && !stays_in_the_program(primitive, inputs, i))
      operands[i] = Value(inputs[i].layout(), inputs[i].storage());
  }
  Values outputs;
  if (&primitive == &prim::kWrite) {
    add_write(operands[0], operands[1]);
  } else if (&primitive == &prim::kFull && attrs.as<prim::FullAttrs>().value.to_bool()) {
    outputs.push_back(add_full(attrs));
  } else {
    outputs = process(primitive, operands, attrs);
  }
  note_results(operands, outputs);
  note_inputs();
  return outputs;
}

void PendingGraph::add_write(const Value& target, const Value& source) {
  const int root = root_of(target);
  const int before = root < 0 ? -1 : roots_[root].id;
  // The new elements need a graph value of their own, which salvage can replace with `before`.
  const Value operands[] = {target, process(prim::kStopGradient, {&source, 1}, kNoAttrs)[0]};
  process(prim::kWrite, operands, kNoAttrs);
  if (roots_[root].id != before) recorded_.overwritten.emplace(roots_[root].id, before);
}

Value PendingGraph::add_full(const Attrs& attrs) {
  const auto& full = attrs.as<prim::FullAttrs>();
  const auto& [shape, dtype, device] = full.type;
  check_shape(shape, "full");
  const Value number = literal(full.value, dtype);
  const Value input(contiguous_layout({{}, dtype, device}), number.storage());
  const Values repeated = process(prim::kBroadcast, {&input, 1}, prim::ShapeAttrs{shape});
  return process(prim::kCopy, repeated, prim::AxesAttrs{range(0, shape.ssize())})[0];
}

void PendingGraph::note_results(Inputs inputs, Inputs outputs) {
  for (const Value& output : outputs) {
    if (!inputs.empty() && output.storage() == inputs[0].storage()) {
      if (is_symbolic(output.layout()) || is_symbolic(inputs[0].layout()))
        recorded_.symbolic_views.emplace_back(output, id_of(output));
      continue;
    }
    recorded_.result_bytes += bytes_of(*output.storage());
    recorded_.largest_result = std::max(recorded_.largest_result, bytes_of(*output.storage()));
  }
}

void PendingGraph::note_inputs() {
  const auto storage_of = [&](int root) { return roots_[root].whole.storage().get(); };
  for (; recorded_.counted_inputs < input_roots_.size(); ++recorded_.counted_inputs)
    recorded_.new_input_bytes += bytes_of(*storage_of(input_roots_[recorded_.counted_inputs]));
  // Looking at every input must cost little beside the work on them.
  if (recorded_.new_input_bytes < kMaxAbandonedBytes / 4) return;
  recorded_.new_input_bytes = recorded_.abandoned_bytes = 0;
  std::unordered_map<const Storage*, int> held;
  for (const int root : input_roots_) ++held[storage_of(root)];
  for (const auto& [storage, count] : held) {
    if (storage->use_count() == count) recorded_.abandoned_bytes += bytes_of(*storage);
  }
}

bool PendingGraph::holds_abandoned_inputs() const {
  return recorded_.abandoned_bytes >= kMaxAbandonedBytes;
}

bool PendingGraph::is_full() const {
  return graph_.nodes.size() >= max_nodes_ || holds_abandoned_inputs() ||
         recorded_.result_bytes >=
             std::max(kMaxResultBytes, kMaxLargeResults * recorded_.largest_result);
}

void PendingGraph::flush() {
  if (graph_.values.empty() && graph_.nodes.empty()) return;
  begin_long_work();
  const ScopedValue unwatched(thread_state().mode, nullptr);
  before_finish();
  Recorded recorded = std::exchange(recorded_, {});
  // The tracer holds a value with symbolic sizes too.
  std::erase_if(recorded.symbolic_views, [](const auto& view) {
    return view.first.impl()->use_count() == (is_symbolic(view.first.layout()) ? 2 : 1);
  });
  Trace trace = finish();
  // Salvage needs these nodes too. The program does without them.
  std::vector<int>& outputs = trace.graph.outputs;
  const std::size_t output_count = outputs.size();
  for (const auto& [after, before] : recorded.overwritten) outputs.push_back(before);
  for (const auto& [view, id] : recorded.symbolic_views) outputs.push_back(id);
  remove_dead_nodes(trace.graph);
  outputs.resize(output_count);
  if (!trace.graph.nodes.empty() || !outputs.empty()) run_trace(trace, recorded);
  outermost_lock_->spent_inputs_.push_back(std::move(trace.inputs));
  flushed();
}

Values PendingGraph::run_graph(const Graph& graph, Inputs inputs, SizeBindings& sizes) {
  const Structure structure(graph);
  const Ref<const StructureCache::Entry> entry = programs_->find_or_build(structure, graph);
  SizeBindings own;
  for (std::size_t i = 0; i < entry->symbols.size(); ++i) {
    if (const auto value = present_value(structure.symbols[i])) own.bind(entry->symbols[i], *value);
  }
  Values outputs = entry->program->run(inputs, own);
  for (std::size_t i = 0; i < entry->symbols.size(); ++i)
    sizes.bind(structure.symbols[i], own.substitute(entry->symbols[i]));
  return outputs;
}

Salvage PendingGraph::salvage_on_host(const Trace& trace, const Graph& graph, Inputs inputs,
                                      const Recorded& recorded) {
  SizeBindings sizes;
  for (const Size& symbol : Structure(trace.graph).symbols) {
    if (const auto value = present_value(symbol)) sizes.bind(symbol, *value);
  }
  Salvage result = salvage(graph, inputs, recorded.overwritten, sizes);
  set_bound_sizes(graph, sizes);
  return result;
}

void PendingGraph::run_trace(Trace& trace, Recorded& recorded) {
  for (Value& input : trace.inputs) input = on_host(input);
  Salvage result;
  try {
    SizeBindings sizes;
    result.outputs = run_graph(trace.graph, trace.inputs, sizes);
    set_bound_sizes(trace.graph, sizes);
  } catch (const Error&) {
    result = salvage_on_host(trace, on_host(trace.graph), trace.inputs, recorded);
    note_losses(trace, result, recorded);
  }
  // The versions were counted when the writes were added, and other threads may be counting more.
  for (std::size_t i = 0; i < trace.written.size(); ++i) {
    const Value operands[] = {trace.inputs[trace.written[i].input], result.outputs[i]};
    if (operands[1] && !operands[0].is_same_view(operands[1]))
      execute(prim::kWrite, operands, kNoAttrs);
  }
  Values elements;
  std::size_t output = trace.written.size();
  for (const Value& value : std::exchange(trace.escaped, {})) {
    if (const Value& computed = result.outputs[output++]) {
      trace.escaped.push_back(on_host(value));
      elements.push_back(computed);
    }
  }
  // Sizes stay symbolic, so that the next graph is the same whatever their values.
  trace.symbolic.clear();
  trace.fill_escaped(elements);
}

void PendingGraph::note_losses(const Trace& trace, const Salvage& result,
                               const Recorded& recorded) {
  std::unordered_set<const Object*> visible;
  for (std::size_t i = 0, output = trace.written.size(); i < trace.escaped.size(); ++i, ++output) {
    if (result.outputs[output]) continue;
    const Ref<Failure>& cause = result.causes[trace.graph.outputs[output]];
    trace.escaped[i].storage()->annotation = cause;
    visible.insert(cause.get());
  }
  for (const auto& [view, id] : recorded.symbolic_views) {
    if (!result.causes[id]) continue;
    view.impl()->storage = make_ref<Storage>(0);
    view.storage()->annotation = result.causes[id];
  }
  for (const Ref<Failure>& failure : result.failures) {
    failure->is_urgent |= !visible.contains(failure.get());
    failures_.push_back(failure);
  }
}

void PendingGraph::report(bool urgent_only) {
  Ref<Failure> first;
  std::erase_if(failures_, [&](const Ref<Failure>& failure) {
    if (failure->is_reported) return true;
    if (urgent_only && !failure->is_urgent) return false;
    if (!first) first = failure;
    return true;
  });
  if (!first) return;
  first->is_reported = true;
  std::rethrow_exception(first->error);
}

}  // namespace taper::detail

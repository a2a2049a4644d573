#include "compiler/frontend/compiled_call.h"

#include <algorithm>
#include <unordered_set>

#include "core/generator_state.h"
#include "dispatch/bools.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "tensor/read_only.h"

namespace taper::detail {

void DrawUndo::before_draw(const Attrs& draw) {
  const Ref<const GeneratorState>& generator = draw.as<prim::KeyAttrs>().generator;
  offsets_.push_back({generator, generator->advance(0)});
}

void DrawUndo::undo() {
  for (; !offsets_.empty(); offsets_.pop_back()) {
    const auto& [state, offset] = offsets_.back();
    __atomic_store_n(&state->offset, offset, __ATOMIC_RELAXED);
  }
}

Graph without_branch_checks(Graph graph) {
  std::erase_if(graph.nodes, is_branch_check);
  for (GraphNode& node : graph.nodes) {
    if (!any_node(node, is_branch_check)) continue;
    for (auto& body : node.bodies) body = std::make_shared<Graph>(without_branch_checks(*body));
  }
  return graph;
}

CompiledCall::CompiledCall(Guards guards, Outputs outputs, Effects effects,
                           std::vector<ProgramInput> inputs, Graph graph, const Trace& trace,
                           bool is_differentiable)
    : guards_(std::move(guards)),
      outputs_(std::move(outputs)),
      effects_(std::move(effects)),
      inputs_(std::move(inputs)),
      is_differentiable_(is_differentiable),
      program_(make_ref<GraphProgram>(std::move(graph), trace.mark)) {
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (inputs_[i].draw) draws_.push_back(i);
  }
  std::vector<PartialWrites::Write> writes;
  for (const Trace::Written& write : trace.written) {
    if (inputs_[write.input].lifted >= 0)
      writes.push_back({write.input, trace.result_count + written_.size()});
    written_.push_back(write.input);
  }
  // A write to one of several inputs on the same memory is a write to the others too.
  if (guards_.overlaps().empty() && !is_differentiable_)
    partial_writes_ = PartialWrites::of(program_->graph(), writes);
}

Values CompiledCall::compute(const GraphProgram& program, const CallTensors& lifted,
                             SizeBindings& sizes, Way way) const {
  effects_.set_leaves(lifted, true);
  Values values;
  bool is_plain = !is_differentiable_;
  bool has_data = true;
  for (const ProgramInput& input : inputs_) {
    if (input.lifted >= 0) {
      values.push_back(value_of(lifted[input.lifted]));
    } else if (input.draw) {
      values.push_back(draw_again(sizes.substitute(*input.draw)));
    } else {
      values.push_back(input.memory);
    }
    is_plain = is_plain && !is_transformed(values.back());
    has_data = has_data && can_run_on(values.back().innermost());
  }
  if (is_plain) {
    for (Value& value : values) {
      if (!value.is_plain()) value = Value(value.innermost());
    }
    if (way == Way::kUnfused || !has_data) return program.replay(values, sizes);
    // Inside a transform, a write may have to leave the old elements as they are.
    const bool is_in_place =
        way == Way::kInPlace && partial_writes_ && !thread_state().transform &&
        std::none_of(values.begin(), values.end(), may_hold_any_byte) &&
        std::ranges::none_of(written_, [&](int input) { return is_read_only(values[input]); });
    return is_in_place ? partial_writes_->run(values, sizes) : program.run(values, sizes);
  }
  // Backward may need the elements that are about to be overwritten.
  std::unordered_set<const Storage*> overwritten;
  for (const int input : written_) overwritten.insert(values[input].innermost().storage().get());
  for (Value& value : values) {
    if (overwritten.contains(value.innermost().storage().get())) value = prim::copy(value);
  }
  // The graph says where grad is off. The function may have turned it on again.
  int64_t& floor = thread_state().recording_floor;
  const ScopedValue recording(floor, guards_.settings().grad_enabled ? floor : 0);
  return program.apply(values, sizes);
}

CallResults CompiledCall::commit(const CallTensors& lifted, Inputs outputs,
                                 const SizeBindings& sizes) const {
  effects_.write(lifted, outputs);
  const Outputs::Made made = outputs_.make(lifted, outputs, sizes, guards_.settings().grad_enabled);
  effects_.assign(lifted, made);
  return outputs_.results(made, sizes);
}

CompiledCall::Outcome CompiledCall::run(std::span<const Tensor> arguments,
                                        CallResults& results) const {
  CallTensors lifted;
  SizeBindings sizes;
  if (!guards_.hold(arguments, lifted, sizes)) return Outcome::kGuardFailed;
  if (effects_.empty()) return run_guarded(lifted, sizes, results);
  const Effects::Claim claim(effects_, lifted);
  if (claim.is_late()) {
    CallTensors now;
    const auto is_same = [](const Tensor& a, const Tensor& b) { return a.is_same(b); };
    if (!guards_.hold(arguments, now, sizes) ||
        !std::equal(now.begin(), now.end(), lifted.begin(), is_same)) {
      return Outcome::kGuardFailed;
    }
  }
  return run_guarded(lifted, sizes, results);
}

CompiledCall::Outcome CompiledCall::run_guarded(const CallTensors& lifted, SizeBindings& sizes,
                                                CallResults& results) const {
  DrawUndo draws;
  for (const int input : draws_) draws.before_draw(*inputs_[input].draw);
  // Alone in its device's graph, a call is one executable, whatever came before it.
  const std::optional<Device>& device = program_->program_device();
  if (device) backend_for(*device).flush(*device);
  Values outputs;
  try {
    outputs = compute(*program_, lifted, sizes, Way::kInPlace);
  } catch (const Error& error) {
    effects_.set_leaves(lifted, false);
    return error.op() == kBranchCheck ? Outcome::kGuardFailed : Outcome::kRaised;
  }
  draws.keep();
  results = commit(lifted, outputs, sizes);
  if (device) outputs.clear(), backend_for(*device).flush(*device);
  return Outcome::kDone;
}

std::optional<Values> CompiledCall::dry_run(std::span<const Tensor> arguments) const {
  CallTensors lifted;
  SizeBindings sizes;
  if (!guards_.hold(arguments, lifted, sizes)) return std::nullopt;
  DrawUndo draws;
  for (const int input : draws_) draws.before_draw(*inputs_[input].draw);
  std::optional<Values> outputs;
  try {
    outputs = compute(*program_, lifted, sizes, Way::kFused);
  } catch (const Error&) {
    outputs.reset();
  }
  effects_.set_leaves(lifted, false);
  return outputs;
}

CallResults CompiledCall::run_trace(const Trace& trace, const CallTensors& lifted,
                                    const std::function<void(Inputs)>& inspect) const {
  SizeBindings sizes;
  for (std::size_t i = 0; i < lifted.size(); ++i) {
    bind_input_sizes(guards_.inputs()[i].layout, value_of(lifted[i]).layout(), sizes);
  }
  const auto whole = make_ref<GraphProgram>(without_branch_checks(trace.graph), trace.mark);
  const Values outputs = compute(*whole, lifted, sizes, Way::kUnfused);
  trace.fill_escaped(outputs, sizes);
  inspect(Inputs(outputs).first(outputs.size() - trace.escaped.size()));
  return commit(lifted, outputs, sizes);
}

std::string CompiledCall::explain() const {
  const Graph& graph = program_->graph();
  SizeBindings sizes;
  Values examples;
  for (const int id : graph.inputs) {
    const Layout& listed = graph.values[id];
    for (const Size& size : listed.shape) {
      if (symbol_id(size) >= 0) sizes.bind(size, *present_value(size));
    }
    const Layout layout = substitute(listed, sizes);
    Size reach = layout.offset + 1;
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      reach += Size::max(Size::max(layout.shape[axis] - 1, 0) * layout.strides[axis], 0);
    }
    // Zero is an index into anything, and one is safe to divide by.
    const Value memory =
        prim::full({{reach}, layout.dtype, layout.device}, is_inexact(layout.dtype));
    examples.push_back(Value(layout, memory.storage()));
  }
  std::string report;
  for (const SizeCondition& guard : guards_.sizes()) report += text("size guard: ", guard, "\n");
  return report + program_->explain(examples, sizes);
}

}  // namespace taper::detail

// Reverse mode of a GraphProgram: a forward program that keeps residuals, and a backward one.
//
// The residuals are differentiable outputs of the program's node on the tape. So a recorded
// backward runs from them too, and a second pass sends their cotangents back through that node.
#include "compiler/transforms/joint_graph.h"
#include "core/thread_state.h"
#include "transforms/call.h"

namespace taper::detail::rules {
namespace {

class ProgramPullback final : public Callable {
 public:
  ProgramPullback(Ref<const Derived> forward, const Mask& needs, Tape& tape)
      : forward_(std::move(forward)), needs_(needs), tape_(tape) {}

  std::string describe() const override { return "CompiledFunction"; }
  Values body(Inputs inputs) const override { return forward_->program->apply(inputs); }
  bool has_vjp() const override { return true; }
  bool undefined_is_unused() const override { return true; }
  bool is_differentiable(std::size_t i) const override { return forward_->marked[i]; }
  bool reads_output(std::size_t i) const override {
    return forward_->is_residual[needs_.size() + i];
  }

  Values vjp(const Site& site, Inputs cotangents) const override {
    const Ref<const Derived> backward = derive_backward(site, cotangents);
    if (!backward->program) return from_inputs(site, cotangents);
    const bool is_recorded = tape_.is_open() && tape_.is_recording();
    Values operands;
    for (const std::size_t position : backward->positions) {
      const Value value =
          position < needs_.size() ? site.input(position) : site.output(position - needs_.size());
      operands.push_back(!is_recorded && tape_.owns(value) ? value.wrapper()->inner : value);
    }
    operands.append(defined_only(cotangents));
    return spread(backward->program->apply(operands), backward->marked);
  }

 private:
  Ref<const Derived> derive_backward(const Site& site, Inputs cotangents) const {
    const GraphProgram& program = *forward_->program;
    Mask wanted;
    for (std::size_t i = 0; i < needs_.size(); ++i) wanted.push_back(site.needs(i));
    // Inside a trace, a cotangent's sizes may be symbols.
    Values examples(cotangents.begin(), cotangents.end());
    for (std::size_t i = 0; i < examples.size(); ++i) {
      if (examples[i] && is_symbolic(examples[i].layout()))
        examples[i] = dataless_value(contiguous_layout(site.output_type(i)));
    }
    return derive(program, kPullbackRule, wanted, {examples}, [&](Derived& result) {
      const Graph& graph = program.graph();
      Values inputs;
      for (const int id : std::span(graph.inputs).first(needs_.size()))
        inputs.push_back(dataless_value(graph.values[id]));
      JointGraph(program, inputs, needs_, examples, wanted, result.sizes)
          .make_backward(*forward_, result);
    });
  }

  // For a custom rule that a graph cannot hold.
  Values from_inputs(const Site& site, Inputs cotangents) const {
    Values inputs;
    for (std::size_t i = 0; i < site.input_count(); ++i) inputs.push_back(site.input(i));
    SizeBindings sizes;
    const ScopedValue ambient(thread_state().ambient_sizes, &sizes);
    return TapedRun(*forward_->program, inputs, needs_, sizes).pull(cotangents);
  }

  Ref<const Derived> forward_;
  Mask needs_;
  Tape& tape_;
};

bool is_on_a_tape(const Value& value) {
  return !value.is_plain() && (as_recorded(value) || is_on_a_tape(value.wrapper()->inner));
}

Ref<const Segments> segments_of(const GraphProgram& program, Inputs inputs, const Mask& taped,
                                SizeBindings& sizes) {
  RuleTracer tracer;
  tracer.outputs(unfused(program, tracer.inputs(inputs), sizes));
  Trace trace = tracer.finish(program);
  return make_ref<Segments>(std::move(trace.graph), taped, program.mark(),
                            Inputs(trace.inputs).subspan(inputs.size()));
}

}  // namespace

Values apply_reverse(Tape& tape, const GraphProgram& program, Inputs inputs, SizeBindings& sizes) {
  Values inner;
  const Mask needs = unwrap(tape, inputs, inner);
  if (!tape.is_recording()) return program.apply(inner, sizes);
  const bool may_divide = !thread_state().is_indivisible && program.graph().outputs.size() > 1;
  Mask key = needs;
  for (std::size_t i = 0; may_divide && i < inputs.size(); ++i)
    key.push_back(is_on_a_tape(inputs[i]));
  const auto derived = derive(program, kReverseRule, key, {inner}, [&](Derived& result) {
    const Mask taped = key.sub(needs.size());
    if (may_divide && has_several_differentiable_results(program.graph(), taped)) {
      result.segments = segments_of(program, inner, taped, result.sizes);
      return;
    }
    JointGraph joint(program, inner, needs, {}, needs, result.sizes);
    joint.make_forward(joint.choose_residuals(), result);
  });
  if (!derived->program && !derived->segments) return unfused(program, inputs, sizes);
  const ScopedValue whole(thread_state().is_indivisible, true);
  if (derived->segments) {
    SizeBindings found;
    Values outputs = derived->segments->apply(inputs, found);
    sizes.bind_through(derived->sizes, found);
    return outputs;
  }
  Values outputs = run_derived(*derived, inner, sizes);
  const Attrs attrs = make_ref<ProgramPullback>(derived, needs, tape);
  tape.record(kCall, inputs, inner, outputs, attrs);
  return outputs.sub(0, derived->result_count);
}

}  // namespace taper::detail::rules

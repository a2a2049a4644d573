// Reverse mode of a GraphProgram: a forward program that keeps residuals, and a backward one.
#include <algorithm>

#include "compiler/program_rules.h"
#include "primitives/check.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "transforms/call.h"
#include "transforms/engine.h"

namespace taper::detail::rules {
namespace {

// What a rule captured from outside stays an input, so that it is read on each run. Such inputs
// move behind the `given` ones.
Program part_of(const Trace& trace, std::span<const GraphNode> nodes, std::vector<int> given,
                std::span<const int> outputs, const GraphProgram& original) {
  const Graph& graph = trace.graph;
  const std::size_t count = given.size();
  Graph part = subgraph(graph.values, constants_by_id(graph), nodes, given, outputs);
  Values bound;
  for (const int id : std::span(given).subspan(count)) {
    const auto found = std::find(graph.inputs.begin(), graph.inputs.end(), id);
    if (found == graph.inputs.end() || !trace.inputs[found - graph.inputs.begin()].has_data()) {
      fail("compile", "a rule needs a value that was not saved");
    }
    bound.push_back(trace.inputs[found - graph.inputs.begin()]);
  }
  return make_ref<GraphProgram>(std::move(part), original.mark(), std::move(bound));
}

// The program's outputs, replayed under a tape of their own, and the way back from them.
struct TapedRun {
  TapedRun(const GraphProgram& program, Values inputs, const Mask& needs, SizeBindings& sizes)
      : needs(needs) {
    ReverseScope scope;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (needs[i]) inputs[i] = scope.input(inputs[i]);
    }
    for (const Value& output : program.replay(inputs, sizes)) {
      outputs.push_back(scope.output(output));
      differentiable.push_back(outputs.back().level() < without_closed_wrappers(output).level());
    }
    pullback = scope.take_pullback();
  }

  Values pull(Inputs cotangents) const { return spread(pullback(cotangents, true), needs); }

  // The cotangents' stand-ins. `examples` say which are defined, and give static layouts.
  Values traced_cotangents(RuleTracer& tracer, Inputs examples) const {
    Values like;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool given = examples.empty() ? differentiable[i] : static_cast<bool>(examples[i]);
      const bool has_layout = given && !examples.empty() && !is_symbolic(outputs[i].layout());
      like.push_back(has_layout ? examples[i]
                     : given    ? dataless_value(contiguous_layout(outputs[i].type()))
                                : Value());
    }
    return tracer.inputs(like);
  }

  const Mask& needs;
  Values outputs;
  Mask differentiable;
  Pullback pullback;
};

// Forward and backward in one graph. For the same inputs, the forward part is always the same.
struct JointGraph {
  JointGraph(const GraphProgram& program, Inputs inputs, const Mask& needs, Inputs cotangents,
             SizeBindings& sizes) {
    RuleTracer tracer;
    {
      const TapedRun run(program, tracer.inputs(inputs), needs, sizes);
      tracer.outputs(run.outputs);
      differentiable = run.differentiable;
      first_backward_id = tracer.value_count();
      const Values traced = run.traced_cotangents(tracer, cotangents);
      for (std::size_t i = 0; i < defined_only(traced).size(); ++i) {
        cotangent_ids.push_back(first_backward_id + static_cast<int>(i));
      }
      reached = tracer.outputs(run.pull(traced));
    }
    trace = tracer.finish(program);
    remove_dead_nodes(trace.graph);
    const std::vector<GraphNode>& nodes = trace.graph.nodes;
    while (split < nodes.size() && is_forward(nodes[split])) ++split;
  }

  // A check has no outputs, and one that reads nothing of backward may run with either half.
  bool is_forward(const GraphNode& node) const {
    const auto is_early = [&](int id) { return id < first_backward_id; };
    const ValueIds& ids = node.outputs.empty() ? node.inputs : node.outputs;
    return std::all_of(ids.begin(), ids.end(), is_early);
  }
  std::span<const GraphNode> forward() const { return std::span(trace.graph.nodes).first(split); }
  std::span<const int> outputs() const {
    return std::span(trace.graph.outputs).first(differentiable.size());
  }
  std::span<const int> gradients() const {
    return std::span(trace.graph.outputs).subspan(differentiable.size());
  }

  // The nodes of backward, after those of forward that it runs again. It stops at values that are
  // `saved`, and appends to `residuals` the ones that it meets.
  std::vector<GraphNode> backward(const std::vector<bool>& saved,
                                  std::vector<int>& residuals) const {
    const Graph& graph = trace.graph;
    std::vector<bool> needed(graph.values.size());
    for (const int id : gradients()) needed[id] = true;
    std::vector<GraphNode> nodes;
    for (std::size_t i = graph.nodes.size(); i-- > 0;) {
      const GraphNode& node = graph.nodes[i];
      const auto is_wanted = [&](int id) { return needed[id] && !saved[id]; };
      if (i < split && is_bind_size(node)) needed[node.outputs[0]] = true;
      if (i < split && std::none_of(node.outputs.begin(), node.outputs.end(), is_wanted)) continue;
      for (const int id : node.inputs) needed[id] = true;
      nodes.push_back(node);
    }
    for (int id = 0; id < first_backward_id; ++id) {
      if (needed[id] && saved[id]) residuals.push_back(id);
    }
    return {nodes.rbegin(), nodes.rend()};
  }

  // Forward stores what costly nodes read and write anyway. The rest is cheaper to work out again
  // inside backward's fused loops than to store and load.
  std::vector<bool> worth_saving(std::size_t input_count) const {
    const Graph& graph = trace.graph;
    std::vector<bool> saved(graph.values.size());
    std::vector<int> viewed(graph.values.size(), -1);
    for (const int id : std::span(graph.inputs).first(input_count)) saved[id] = true;
    for (const GraphNode& node : forward()) {
      const Primitive* primitive = node.primitive;
      if (is_view_primitive(*primitive)) {
        const int input = node.inputs[0];
        viewed[node.outputs[0]] = viewed[input] < 0 ? input : viewed[input];
      } else if (!node.inputs.empty() && !prim::op_of(*primitive) && primitive != &prim::kCopy) {
        for (const int id : node.outputs) saved[id] = true;
        if (!reads_from_memory(node)) continue;
        for (const int id : node.inputs) saved[viewed[id] < 0 ? id : viewed[id]] = true;
      }
    }
    for (const Graph::Constant& constant : graph.constants) saved[constant.id] = false;
    // An output that backward reads is saved in eager too, so writing to it is an error there also.
    for (const GraphNode& node : std::span(graph.nodes).subspan(split)) {
      for (const int id : node.inputs) {
        if (std::find(outputs().begin(), outputs().end(), id) != outputs().end()) saved[id] = true;
      }
    }
    return saved;
  }

  static bool is_view_primitive(const Primitive& primitive) {
    return &primitive == &prim::kReshape || &primitive == &prim::kPermute ||
           &primitive == &prim::kBroadcast || &primitive == &prim::kSlice ||
           &primitive == &prim::kStopGradient;
  }
  static bool reads_from_memory(const GraphNode& node) {
    const Primitive* primitive = node.primitive;
    return primitive != &prim::kSum && primitive != &prim::kMax && primitive != &prim::kMin &&
           primitive != &prim::kCheck;
  }

  Trace trace;
  std::size_t split = 0;
  int first_backward_id = 0;
  std::vector<int> cotangent_ids;
  Mask differentiable, reached;
};

// The node that a program leaves on a tape. Its outputs are the program's, and then residuals.
class ProgramPullback final : public Callable {
 public:
  ProgramPullback(Program program, Ref<const Derived> forward, Inputs inputs, const Mask& needs,
                  Tape& tape)
      : program_(std::move(program)), forward_(std::move(forward)), needs_(needs), tape_(tape) {
    for (const Value& input : inputs) examples_.push_back(Value(input.layout(), nullptr));
  }

  std::string describe() const override { return "CompiledFunction"; }
  Values body(Inputs inputs) const override { return forward_->program->apply(inputs); }
  bool has_vjp() const override { return true; }
  bool is_differentiable(std::size_t i) const override {
    return i < forward_->marked.size() && forward_->marked[i];
  }
  bool reads_output(std::size_t i) const override {
    const std::vector<int>& positions = forward_->positions;
    return std::count(positions.begin(), positions.end(), examples_.size() + i) > 0;
  }

  Values vjp(const Site& site, Inputs all_cotangents) const override {
    const Inputs cotangents = all_cotangents.first(forward_->marked.size());
    // Residuals have no history on this tape, so a recorded backward starts from the inputs.
    const bool is_recorded = tape_.is_open() && tape_.is_recording();
    const bool is_watched = thread_state().mode != nullptr;
    const Ref<const Derived> backward =
        is_recorded || is_watched ? nullptr : from_residuals(cotangents);
    if (!backward || !backward->program) return from_inputs(site, cotangents);
    Values operands;
    for (const std::size_t position : forward_->positions) {
      operands.push_back(position < examples_.size() ? site.input(position)
                                                     : site.output(position - examples_.size()));
    }
    operands.append(defined_only(cotangents));
    return spread(backward->program->apply(operands), backward->marked);
  }

 private:
  Ref<const Derived> from_residuals(Inputs cotangents) const {
    return derive(*program_, kPullbackRule, needs_, {examples_, cotangents}, [&](Derived& result) {
      const JointGraph joint(*program_, examples_, needs_, cotangents, result.sizes);
      std::vector<bool> saved(joint.trace.graph.values.size());
      for (const int id : forward_->residuals) saved.at(id) = true;
      std::vector<int> given = forward_->residuals;
      given.insert(given.end(), joint.cotangent_ids.begin(), joint.cotangent_ids.end());
      const std::vector<GraphNode> nodes = joint.backward(saved, result.residuals);
      result.program = part_of(joint.trace, nodes, given, joint.gradients(), *program_);
      result.marked = joint.reached;
    });
  }

  Values from_inputs(const Site& site, Inputs cotangents) const {
    Values inputs;
    for (std::size_t i = 0; i < site.input_count(); ++i) inputs.push_back(site.input(i));
    const auto trace_rule = [&](Derived& result) {
      RuleTracer tracer;
      {
        const TapedRun run(*program_, tracer.inputs(inputs), needs_, result.sizes);
        result.marked = tracer.outputs(run.pull(run.traced_cotangents(tracer, cotangents)));
      }
      const std::size_t given = inputs.size() + defined_only(cotangents).size();
      result.program = program_of(tracer.finish(*program_), given, *program_);
    };
    if (!thread_state().mode) {
      const auto derived =
          derive(*program_, kRecomputeRule, needs_, {inputs, cotangents}, trace_rule);
      if (derived->program) {
        inputs.append(defined_only(cotangents));
        return spread(derived->program->apply(inputs), derived->marked);
      }
    }
    SizeBindings sizes;
    const ScopedValue ambient(ambient_sizes, &sizes);
    return TapedRun(*program_, inputs, needs_, sizes).pull(cotangents);
  }

  Program program_;
  Ref<const Derived> forward_;
  Values examples_;
  Mask needs_;
  Tape& tape_;
};

}  // namespace

Values apply_reverse(Tape& tape, const GraphProgram& program, Inputs inputs, SizeBindings& sizes) {
  Values inner;
  const Mask needs = unwrap(tape, inputs, inner);
  if (!tape.is_recording()) return program.apply(inner, sizes);
  const auto derived = derive(program, kReverseRule, needs, {inner}, [&](Derived& result) {
    const JointGraph joint(program, inner, needs, {}, result.sizes);
    joint.backward(joint.worth_saving(inner.size()), result.residuals);
    const auto first_input = joint.trace.graph.inputs.begin();
    const std::vector<int> given(first_input, first_input + inner.ssize());
    std::vector<int> taped = given;
    taped.insert(taped.end(), joint.outputs().begin(), joint.outputs().end());
    const auto first_residual = std::ssize(taped);
    for (const int id : result.residuals) {
      const auto found =
          std::find(taped.begin(), taped.begin() + first_residual, id) - taped.begin();
      result.positions.push_back(static_cast<int>(found < first_residual ? found : taped.size()));
      if (found == first_residual) taped.push_back(id);
    }
    const std::span<const int> outputs = std::span(taped).subspan(given.size());
    result.program = part_of(joint.trace, joint.forward(), given, outputs, program);
    result.marked = joint.differentiable;
  });
  if (!derived->program) return program.replay(inputs, sizes);
  Values outputs = run_derived(*derived, inner, sizes);
  const Attrs attrs{
      .payload = make_ref<ProgramPullback>(Program::share(&program), derived, inner, needs, tape)};
  tape.record(kCall, inputs, inner, outputs, attrs);
  return outputs.sub(0, derived->marked.size());
}

}  // namespace taper::detail::rules

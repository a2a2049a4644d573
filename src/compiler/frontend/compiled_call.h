// One traced call of a compiled function: its guards, its pure program, its outputs and its
// effects.
#pragma once

#include "compiler/frontend/effects.h"
#include "compiler/runtime/graph_program.h"
#include "compiler/runtime/partial_writes.h"
#include "core/generator_state.h"
#include "graph/trace/tracer.h"

namespace taper::detail {

/// Where an input of the program comes from: a lifted input, a draw of random keys, or memory that
/// no tensor names.
struct ProgramInput {
  int lifted = -1;
  std::optional<Attrs> draw = {};
  Value memory = {};
};

class CompiledCall final : public Object {
 public:
  /// The last is a trace's, if symbols or proxies stood for some of the numbers.
  enum class Outcome : uint8_t { kDone, kGuardFailed, kRaised, kRaisedWithProxies };

  /// With `is_differentiable`, some output has a history on the eager tape.
  CompiledCall(Guards guards, Outputs outputs, Effects effects, std::vector<ProgramInput> inputs,
               Graph graph, const Trace& trace, bool is_differentiable);

  const Guards& guards() const { return guards_; }
  const Outputs& outputs() const { return outputs_; }
  const Effects& effects() const { return effects_; }
  std::span<const ProgramInput> inputs() const { return inputs_; }
  bool is_differentiable() const { return is_differentiable_; }

  /// Checks the guards, runs the program and carries out the effects. Unless that is all done,
  /// nothing has changed.
  Outcome run(std::span<const Tensor> arguments, CallResults& results) const;
  /// The program's outputs, with nothing changed. Nothing, if run() would not be done.
  std::optional<Values> dry_run(std::span<const Tensor> arguments) const;
  /// Runs the trace itself, unfused, on its own lifted inputs, and so also fills the tensors that
  /// escaped from it. `inspect` sees the outputs before the effects.
  CallResults run_trace(const Trace& trace, const CallTensors& lifted,
                        const std::function<void(Inputs)>& inspect) const;
  /// Carries out the effects, and makes the results.
  CallResults commit(const CallTensors& lifted, Inputs outputs, const SizeBindings& sizes) const;
  /// The program's kernels, timed on made-up inputs.
  std::string explain() const;

 private:
  /// How plain values go through a program.
  enum class Way : uint8_t { kUnfused, kFused, kInPlace };

  Outcome run_guarded(const CallTensors& lifted, SizeBindings& sizes, CallResults& results) const;
  /// Changes nothing but the generators and the leaves. Only kInPlace also does the partial writes.
  Values compute(const GraphProgram& program, const CallTensors& lifted, SizeBindings& sizes,
                 Way way) const;

  Guards guards_;
  Outputs outputs_;
  Effects effects_;
  std::vector<ProgramInput> inputs_;
  /// Positions in `inputs_`.
  std::vector<int> written_, draws_;
  bool is_differentiable_;
  Ref<const GraphProgram> program_;
  /// The same, if it changes only small parts of some large inputs.
  Ref<const PartialWrites> partial_writes_;
};

/// Puts generators back where they were, unless told to keep the draws.
class DrawUndo {
 public:
  DrawUndo() = default;
  DrawUndo(const DrawUndo&) = delete;
  DrawUndo& operator=(const DrawUndo&) = delete;
  ~DrawUndo() { undo(); }

  void before_draw(const Attrs& draw);
  void undo();
  void keep() { offsets_.clear(); }

 private:
  SmallVector<std::pair<Ref<const GeneratorState>, uint64_t>, 1> offsets_;
};

/// The graph without the checks that it takes the branches of its trace.
Graph without_branch_checks(Graph graph);

}  // namespace taper::detail

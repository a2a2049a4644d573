// What the transforms of a GraphProgram share. Each rule is traced for the layouts that it meets,
// and cached. If a custom rule does something that a graph cannot hold, such as reading a value,
// the program runs one primitive at a time under that transform instead.
#pragma once

#include <functional>

#include "compiler/runtime/graph_program.h"
#include "compiler/transforms/segments.h"
#include "core/thread_state.h"
#include "graph/trace/tracer.h"
#include "tensor/impl.h"

namespace taper::detail {

class Tape;

namespace rules {

using ProgramRef = Ref<const GraphProgram>;

enum Rule : int64_t { kBatchRule, kForwardRule, kReverseRule, kPullbackRule };

struct Derived final : Object {
  /// Null if the rule cannot be traced.
  ProgramRef program;
  /// The results that are mapped, or have a derivative.
  Mask marked;
  /// The symbols that the program needs or finds, by the original's names for them.
  SizeBindings sizes;

  // The rest is for reverse mode. A position counts a forward program's inputs and then its
  // outputs.
  /// In place of a forward program, if there are several differentiable results.
  Ref<const Segments> segments;
  /// A forward program's outputs are the results, then residuals, of which the last are copies.
  std::size_t result_count = 0, copy_count = 0;
  std::vector<bool> is_residual;
  /// Where a backward program's first operands are. The cotangents follow them.
  std::vector<std::size_t> positions;
};

/// Traces a rule as if no transform or mode were running.
class RuleTracer final : public Tracer {
 public:
  Values inputs(Inputs examples);
  /// Marks the defined values as results, and says which those are.
  Mask outputs(Inputs values);
  int value_count() const { return static_cast<int>(graph_.values.size()); }
  Trace finish();
  /// Also raises if the rule used a tensor of the trace that gave `original`.
  Trace finish(const GraphProgram& original);

 private:
  ThreadState& state_ = thread_state();
  ScopedValue<Interpreter*> transform_{state_.transform, nullptr};
  ScopedValue<Interpreter*> dual_level_{state_.dual_level, nullptr};
  ScopedValue<SavedValueHooks*> hooks_{state_.saved_value_hooks, nullptr};
  ScopedValue<int64_t> floor_{state_.recording_floor, 0};
  ScopedValue<TensorObserver*> tensors_{thread_state().tensor_observer, nullptr};
  ScopedValue<GradObserver*> grads_{thread_state().grad_observer, nullptr};
  ScopedValue<Mode*> mode_{state_.mode, nullptr};
  TraceScope scope_{*this};
};

/// Runs a program one primitive at a time, with its checkpoints.
Values unfused(const GraphProgram& program, Inputs inputs, SizeBindings& sizes);
/// The trace as a program of its first `given` inputs. What the rule captured is bound to the rest.
ProgramRef program_of(Trace trace, std::size_t given, const GraphProgram& original);
/// The cached rule for operands laid out like these. `trace_rule` makes it the first time.
Ref<const Derived> derive(const GraphProgram& program, Rule rule, const Mask& mask,
                          std::initializer_list<Inputs> operands,
                          const std::function<void(Derived&)>& trace_rule);
/// Runs a derived program, and tells the caller the sizes that it found.
Values run_derived(const Derived& derived, Inputs inputs, SizeBindings& sizes);

/// Appends the inputs without the interpreter's wrappers to `inner`, and says which had one.
Mask unwrap(const Interpreter& interpreter, Inputs inputs, Values& inner);
Values defined_only(Inputs values);
/// The inverse of defined_only.
Values spread(Inputs values, const Mask& mask);

Values apply_reverse(Tape& tape, const GraphProgram& program, Inputs inputs, SizeBindings& sizes);

}  // namespace rules
}  // namespace taper::detail

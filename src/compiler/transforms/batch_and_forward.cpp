// vmap and jvp of a GraphProgram, as programs again. reverse.cpp has reverse mode.
#include "compiler/transforms/rules.h"
#include "transforms/batch.h"
#include "transforms/forward.h"

namespace taper::detail {
namespace {

using namespace rules;

Values apply_batched(const Interpreter& batcher, const GraphProgram& program, Inputs inputs,
                     SizeBindings& sizes) {
  Values inner;
  const Mask mapped = unwrap(batcher, inputs, inner);
  const int64_t first = mapped.index_of(true);
  const auto derived = derive(program, kBatchRule, mapped, {inner}, [&](Derived& result) {
    RuleTracer tracer;
    Values values = tracer.inputs(inner);
    {
      const BatchScope scope(inner[first].size(0), Randomness::kError);
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (mapped[i]) values[i] = scope.input(values[i]);
      }
      values = unfused(program, values, result.sizes);
      for (Value& value : values) {
        result.marked.push_back(scope.is_mapped(value));
        value = result.marked.back() ? scope.output(value) : scope.unmapped(value);
      }
    }
    tracer.outputs(std::exchange(values, {}));
    result.program = program_of(tracer.finish(program), inner.size(), program);
  });
  if (!derived->program) return unfused(program, inputs, sizes);
  Values outputs = run_derived(*derived, inner, sizes);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (derived->marked[i]) outputs[i] = inputs[first].wrapper()->rewrap(outputs[i]);
  }
  return outputs;
}

Values apply_forward(Forward& forward, const GraphProgram& program, Inputs inputs,
                     SizeBindings& sizes) {
  Values primals;
  Values tangents;
  const Mask owned = unwrap(forward, inputs, primals);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    tangents.push_back(forward.tangent(inputs[i]));
    // A forward_ad level notes its tangents at each node of the tape beneath it.
    if (is_dual_level(forward) && as_recorded(primals[i])) return unfused(program, inputs, sizes);
  }
  const auto derived = derive(program, kForwardRule, {}, {primals, tangents}, [&](Derived& result) {
    RuleTracer tracer;
    Values values = tracer.inputs(primals);
    Values pushed = tracer.inputs(tangents);
    {
      ForwardScope scope;
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (owned[i]) values[i] = scope.input(values[i], pushed[i]);
      }
      values = unfused(program, values, result.sizes);
      pushed.clear();
      for (Value& value : values) {
        pushed.push_back(scope.tangent(value));
        value = Value(scope.primal(value));
      }
    }
    tracer.outputs(std::exchange(values, {}));
    result.marked = tracer.outputs(std::exchange(pushed, {}));
    const std::size_t given = primals.size() + defined_only(tangents).size();
    result.program = program_of(tracer.finish(program), given, program);
  });
  if (!derived->program) return unfused(program, inputs, sizes);
  primals.append(defined_only(tangents));
  const Values results = run_derived(*derived, primals, sizes);
  Values outputs = results.sub(0, derived->marked.size());
  const Values pushed = spread(results.sub(outputs.size()), derived->marked);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = forward.dual(outputs[i], pushed[i]);
  return outputs;
}

}  // namespace

Values apply_under(Interpreter& interpreter, const GraphProgram& program, Inputs inputs,
                   SizeBindings& sizes) {
  switch (interpreter.kind()) {
    case Interpreter::Kind::kBatch: return apply_batched(interpreter, program, inputs, sizes);
    case Interpreter::Kind::kForward:
      if (auto* forward = dynamic_cast<Forward*>(&interpreter))
        return apply_forward(*forward, program, inputs, sizes);
      return unfused(program, inputs, sizes);  // Taylor mode.
    default: return apply_reverse(static_cast<Tape&>(interpreter), program, inputs, sizes);
  }
}

}  // namespace taper::detail

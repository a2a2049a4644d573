#include "compiler/transforms/rules.h"

#include "core/thread_state.h"
#include "graph/modes/checkpoint.h"
#include "primitives/random.h"

namespace taper::detail::rules {

Values RuleTracer::inputs(Inputs examples) {
  Values proxies;
  for (const Value& example : examples) {
    proxies.push_back(example ? input(dataless_value(example.layout())) : Value());
  }
  return proxies;
}

Mask RuleTracer::outputs(Inputs values) {
  Mask defined;
  for (const Value& value : values) {
    defined.push_back(static_cast<bool>(value));
    if (value) output(value.innermost());
  }
  return defined;
}

Trace RuleTracer::finish(const GraphProgram& original) {
  for (const int root : input_roots_) {
    if (original.mark() && roots_[root].whole.storage()->annotation == original.mark()) {
      throw StaleCapture(ErrorKind::kRuntime, "compile",
                         "a custom derivative uses a tensor of the compiled function that is not "
                         "among its arguments. Pass that tensor as an argument");
    }
  }
  return finish();
}

Trace RuleTracer::finish() {
  Trace trace = Tracer::finish();
  const auto draws = [](const GraphNode& node) { return node.primitive == &prim::kNextKeys; };
  if (!trace.written.empty() || any_node(trace.graph, draws)) {
    fail("compile", "a custom rule draws random numbers or writes to a tensor");
  }
  trace.drop_escaped();
  return trace;
}

Values unfused(const GraphProgram& program, Inputs inputs, SizeBindings& sizes) {
  const bool has_bound_inputs = inputs.size() < program.graph().inputs.size();
  return has_bound_inputs ? program.replay(inputs, sizes)
                          : replay_with_checkpoints(program.graph(), inputs, sizes);
}

ProgramRef program_of(Trace trace, std::size_t given, const GraphProgram& original) {
  const Values bound(trace.inputs.begin() + static_cast<std::ptrdiff_t>(given), trace.inputs.end());
  return make_ref<GraphProgram>(std::move(trace.graph), original.mark(), bound);
}

Values defined_only(Inputs values) {
  Values defined;
  for (const Value& value : values) {
    if (value) defined.push_back(value);
  }
  return defined;
}

Values spread(Inputs values, const Mask& mask) {
  Values all;
  std::size_t next = 0;
  for (const bool present : mask) all.push_back(present ? values[next++] : Value());
  return all;
}

Ref<const Derived> derive(const GraphProgram& program, Rule rule, const Mask& mask,
                          std::initializer_list<Inputs> operands,
                          const std::function<void(Derived&)>& trace_rule) {
  CacheKey key{rule};
  key.append(mask);
  for (const Inputs values : operands) {
    for (const Value& value : values) {
      key.push_back(static_cast<bool>(value));
      if (value) append_layout(value.layout(), key);
    }
  }
  if (const Ref<Object> found = program.derived().find(key)) {
    return Ref<const Derived>::share(static_cast<const Derived*>(found.get()));
  }
  auto derived = make_ref<Derived>();
  // Without a program the caller replays, which a pullback is too late to do.
  if (rule != kPullbackRule && !program.derived().has_room()) return derived;
  try {
    const ScopedValue ambient(thread_state().ambient_sizes, &derived->sizes);
    trace_rule(*derived);
  } catch (const StaleCapture&) {
    throw;
  } catch (const std::exception&) {
    // If the error is the user's, running the rule for real raises it again.
    derived->program = nullptr;
  }
  program.derived().insert(key, derived, program.estimated_bytes());
  return derived;
}

Values run_derived(const Derived& derived, Inputs inputs, SizeBindings& sizes) {
  SizeBindings found;
  Values outputs = derived.program->apply(inputs, found);
  sizes.bind_through(derived.sizes, found);
  return outputs;
}

Mask unwrap(const Interpreter& interpreter, Inputs inputs, Values& inner) {
  Mask owned;
  for (const Value& input : inputs) {
    owned.push_back(interpreter.owns(input));
    inner.push_back(owned.back() ? input.wrapper()->inner : input);
  }
  return owned;
}

}  // namespace taper::detail::rules

// Loops and branches: primitives whose bodies are graphs.
//
//   scan(state..., xs..., captured..., [count])  ->  state..., ys...
//       for t < length:  state, ys[t] = body(state, xs[t], captured)
//   while_loop(state..., captured...)            ->  state...
//       while state[0]:  state = body(state, captured)
//   cond(index, captured...)                     ->  results...
//       results = bodies[index](captured)
//
// A body is pure, and gets all that it reads as inputs, random keys included. Outputs are
// contiguous and share no memory.
//
// Reading order: primitives.cpp, then the rules (batch, forward, reverse), then kernels.cpp.
// body_tracer.h and operators.cpp lead here from the user's functions.
#pragma once

#include <functional>

#include "compiler/runtime/graph_program.h"

namespace taper::detail::control {

using Types = std::vector<Type>;
using Function = std::function<Values(Inputs)>;

struct Body {
  explicit Body(Graph graph) : Body(make_ref<GraphProgram>(std::move(graph))) {}
  /// Each of its symbols stands for itself.
  explicit Body(Ref<const GraphProgram> traced);
  Body(Ref<const GraphProgram> program, Shape symbols, Shape sizes)
      : program(std::move(program)), symbols(std::move(symbols)), sizes(std::move(sizes)) {}

  const Graph& graph() const { return program->graph(); }
  SizeBindings bindings() const;
  /// Runs it one primitive at a time, so that transforms and modes see it.
  Values replay(Inputs inputs) const;
  Types input_types() const;
  Types output_types() const;

  Ref<const GraphProgram> program;
  /// The symbols that the graph takes from outside, and what they now stand for.
  Shape symbols, sizes;
};

/// The attributes of all three primitives.
struct ControlAttrs {
  std::vector<Body> bodies;
  /// How many operands are the state, and how many are scanned.
  int64_t carried = 0, scanned = 0;
  /// The rest is for scan.
  Size length = 0;
  bool reverse = false;
  /// Whether reverse mode keeps only each step's state, and computes the rest again.
  bool rematerialise = false;
  /// Whether the last operand, which the body does not get, counts the steps to take. It is
  /// `length` except under vmap, where examples may take fewer. Steps from it on keep the state and
  /// give zeros.
  bool counted = false;
  /// One that the bodies use, if that is not only the CPU.
  Device device = {};

  void fields(FieldVisitor& visit);
  std::string describe() const;
};

extern const Primitive& kScan;
extern const Primitive& kWhileLoop;
extern const Primitive& kCond;

/// A graph whose last inputs are `captured`.
struct TracedBody {
  Graph graph;
  Values captured;
};

Types types_of(Inputs values);
/// Traces a function that gets every traced or transformed value through its arguments.
TracedBody trace_body(const Types& arguments, const Function& function);

/// The operands of a scan or a while_loop, and its attributes apart from the body.
struct Loop {
  Loop(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  explicit Loop(const Primitive& primitive) : primitive(&primitive) {}

  bool is_scan() const { return primitive == &kScan; }
  /// The state, the xs and the captured.
  Values operands() const;
  /// What the body gets of those.
  Types body_types() const;
  /// Binds the primitive. What is the same at every step of a scan is computed once, before it.
  Values run(TracedBody body) const;
  Values run(const Function& body) const { return run(trace_body(body_types(), body)); }
  /// The same scan over some of its positions.
  Loop narrowed(const Size& first, const Size& length) const;

  const Primitive* primitive;
  Values state, xs, captured;
  Size length = 0;
  bool reverse = false, rematerialise = false;
  Value count;
};

/// `index` is a 0-d int64 that is in range. Each branch takes `operands`, and then its captured.
Values bind_cond(const Value& index, Inputs operands, std::vector<TracedBody> branches);

/// Takes out of a loop's body the work that depends only on its inputs from `first` on. The result
/// computes, from those, values that the body then takes as further inputs.
Graph hoist_invariants(Graph& body, std::size_t first);

}  // namespace taper::detail::control

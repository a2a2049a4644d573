// vmap of loops and branches.
//
// Where examples disagree about a branch or a step, it runs for the whole batch if any takes it.
// Those that do not take it get the operands of the first that does, without their derivatives:
//
//   x' = where(takes, x, stop_gradient(x[first]));  result = where(takes, body(x'), otherwise)
//
// So no index is out of range, no inner loop is endless and no gradient is NaN, unless it is for an
// example that does take it.
#include "transforms/batch.h"

#include "control/rules.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"

namespace taper::detail::control {
namespace {

// One vmap, from outside it.
struct Batching {
  Batching(Interpreter& batcher, Inputs inputs) : mapped(unwrap(batcher, inputs, inner)) {
    const int64_t first = mapped.index_of(true);
    example = inputs[first];
    size = inner[first].size(0);
  }

  Value wrap(const Value& batch) const { return example.wrapper()->rewrap(batch); }
  Value repeated(const Value& x) const { return prim::broadcast(x, prepend(size, x.shape())); }
  Values wrap_marked(Values values, const Mask& marked) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (marked[i]) values[i] = wrap(values[i]);
    }
    return values;
  }

  Values replay(const Body& body, Inputs inputs, const Mask& from, Mask& marked) const {
    const BatchScope scope(size, Randomness::kError);
    Values values(inputs.begin(), inputs.end());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (from[i]) values[i] = scope.input(values[i]);
    }
    values = body.replay(values);
    marked.resize(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      marked[i] = marked[i] || scope.is_mapped(values[i]);
      values[i] = marked[i] ? scope.output(values[i]) : scope.unmapped(values[i]);
    }
    return values;
  }

  /// For a batch of which some example `takes` the body. Every result is mapped.
  Values replay_masked(const Value& takes, const Body& body, Inputs inputs,
                       const Mask& from) const {
    const Value first = prim::reduce(prim::kArgMax, prim::convert(takes, int32), {0});
    Values safe(inputs.begin(), inputs.end());
    for (std::size_t i = 0; i < safe.size(); ++i) {
      if (!from[i]) continue;
      const Value index = prim::transfer(first, safe[i].device());
      const Value donor = prim::take_along(prim::stop_gradient(safe[i]),
                                           prim::reshape(index, Shape(safe[i].rank(), 1)), 0);
      safe[i] = choose(takes, safe[i], donor);
    }
    Mask all(body.graph().outputs.size(), true);
    return replay(body, safe, from, all);
  }

  Value choose(const Value& takes, const Value& a, const Value& b) const {
    const Value column = prim::reshape(takes, prepend(size, Shape(a.rank() - 1, 1)));
    return prim::where(prim::transfer(column, a.device()), a, b);
  }

  static Value any(const Value& takes) {
    return takes.size(0).is(0) ? prim::full({{}, bool_, takes.device()}, false)
                               : prim::reduce(prim::kMax, takes, {0});
  }

  Values inner;
  const Mask mapped;
  Value example;
  Size size;
};

Values zeros_of(const Types& types, const Size& size) {
  Values zeros;
  for (const Type& type : types)
    zeros.push_back(prim::zeros({prepend(size, type.shape), type.dtype, type.device}));
  return zeros;
}

Values batch_cond(const Batching& batching, const ControlAttrs& cond) {
  const Value& index = batching.inner[0];
  const Mask from = batching.mapped.sub(1);
  Values operands = batching.inner.sub(1);
  if (!batching.mapped[0]) {
    Mask marked;
    const auto mapped = [&](const Body& body, Inputs inputs, Mask& results) {
      return batching.replay(body, inputs, from, results);
    };
    std::vector<TracedBody> branches = transform_branches(cond, types_of(operands), marked, mapped);
    return batching.wrap_marked(bind_cond(index, operands, std::move(branches)), marked);
  }
  const Types types = cond.bodies[0].output_types();
  Values results = batching.size.is(0) ? zeros_of(types, 0) : Values();
  operands.push_back({});
  for (std::size_t k = 0; k < cond.bodies.size() && !batching.size.is(0); ++k) {
    const Value takes = operands.back() = prim::eq(index, static_cast<double>(k));
    const auto skip = [&](Inputs) { return zeros_of(types, batching.size); };
    const auto run = [&](Inputs inputs) {
      return batching.replay_masked(inputs.back(), cond.bodies[k], inputs.first(from.size()), from);
    };
    const Types arguments = types_of(operands);
    Values own = bind_cond(prim::convert(Batching::any(takes), int64), operands,
                           {trace_body(arguments, skip), trace_body(arguments, run)});
    for (std::size_t i = 0; i < results.size(); ++i)
      own[i] = batching.choose(takes, own[i], results[i]);
    results = std::move(own);
  }
  return batching.wrap_marked(results, Mask(results.size(), true));
}

// The loop goes on while any example does.
Values batch_masked_while(const Batching& batching, Loop loop, const Body& body) {
  const std::size_t carried = loop.state.size();
  Mask from = batching.mapped;
  for (std::size_t i = 0; i < carried; ++i) {
    if (!std::exchange(from[i], true)) loop.state[i] = batching.repeated(loop.state[i]);
  }
  if (batching.size.is(0)) return batching.wrap_marked(loop.state, from);
  loop.state.insert_at(0, Batching::any(loop.state[0]));
  const Values results = loop.run([&](Inputs inputs) {
    const Value& takes = inputs[1];
    Values next = batching.replay_masked(takes, body, inputs.subspan(1), from);
    for (std::size_t i = 0; i < carried; ++i)
      next[i] = batching.choose(takes, next[i], inputs[1 + i]);
    next.insert_at(0, Batching::any(next[0]));
    return next;
  });
  return batching.wrap_marked(results.sub(1), from);
}

// A plain scan, in which each step is a branch.
Values with_count_in_body(Loop loop, const Body& body) {
  const std::size_t position = loop.state.size() + loop.xs.size();
  loop.xs.push_back(prim::iota(loop.length, loop.count.device()));
  loop.captured.push_back(std::exchange(loop.count, {}));
  return loop.run([&](Inputs inputs) {
    Values given(inputs.begin(), inputs.end() - 1);
    given.erase_at(position);
    return step_if(prim::lt(inputs[position], inputs.back()), body, given, loop.state.size());
  });
}

}  // namespace

Values under_batch(Interpreter& batcher, const Primitive& primitive, Inputs inputs,
                   const Attrs& attrs) {
  const auto& control = attrs.as<ControlAttrs>();
  const Batching batching(batcher, inputs);
  if (&primitive == &kCond) return batch_cond(batching, control);
  const Body& body = control.bodies[0];
  if (control.counted && batching.mapped.back())
    return with_count_in_body(Loop(primitive, inputs, attrs), body);
  Loop loop(primitive, batching.inner, attrs);
  const std::size_t carried = loop.state.size();
  for (std::size_t i = 0; i < loop.xs.size(); ++i) {
    if (batching.mapped[carried + i]) loop.xs[i] = prim::move_axis(loop.xs[i], 0, 1);
  }
  // A part of the state is mapped if any step makes it so.
  Mask from = batching.mapped;
  for (;;) {
    if (!loop.is_scan() && from[0])
      return batch_masked_while(batching, Loop(primitive, batching.inner, attrs), body);
    Mask marked = from.sub(0, carried);
    TracedBody traced = trace_body(loop.body_types(), [&](Inputs given) {
      return batching.replay(body, given, from, marked);
    });
    if (marked.sub(0, carried) == from.sub(0, carried)) {
      Values results = loop.run(std::move(traced));
      for (std::size_t i = carried; i < results.size(); ++i) {
        if (marked[i]) results[i] = prim::move_axis(results[i], 1, 0);
      }
      return batching.wrap_marked(results, marked);
    }
    for (std::size_t i = 0; i < carried; ++i) {
      if (marked[i] && !std::exchange(from[i], true))
        loop.state[i] = batching.repeated(loop.state[i]);
    }
  }
}

}  // namespace taper::detail::control

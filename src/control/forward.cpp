// Forward mode of loops and branches: the same construct, on values and their tangents together.
//
// If a step gives a tangent to a part of the state that starts without one, the first step is taken
// before the loop. A tangent of zeros would do as well, except that it gives NaN where the slope is
// infinite, as that of sqrt is for a body that starts at rest.
#include "transforms/forward.h"

#include <algorithm>

#include "compiler/transforms/joint_graph.h"
#include "control/rules.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"
#include "transforms/taylor.h"

namespace taper::detail::control {
namespace {

struct Duals {
  Duals() = default;
  Duals(const Forward& forward, Inputs values) {
    for (const Value& value : values) {
      primals.push_back(forward.primal(value));
      tangents.push_back(forward.tangent(value));
    }
  }

  /// The primals, and then the tangents that exist.
  Values packed() const {
    Values all = primals;
    all.append(defined_only(tangents));
    return all;
  }
  /// Appends as many pairs as `marked` has from the front of `packed`, and returns the rest.
  Inputs unpack(Inputs packed, const Mask& marked) {
    primals.append(packed.first(marked.size()));
    tangents.append(spread(packed.subspan(marked.size()), marked));
    return packed.subspan(marked.size() + std::count(marked.begin(), marked.end(), true));
  }
  Mask mask() const {
    Mask defined;
    for (const Value& tangent : tangents) defined.push_back(static_cast<bool>(tangent));
    return defined;
  }
  Values wrapped(Forward& forward) const {
    Values values;
    for (std::size_t i = 0; i < primals.size(); ++i)
      values.push_back(forward.dual(primals[i], tangents[i]));
    return values;
  }

  Values primals, tangents;
};

Duals push(const Function& function, const Duals& inputs) {
  ForwardScope scope;
  Values values;
  for (std::size_t i = 0; i < inputs.primals.size(); ++i)
    values.push_back(scope.input(inputs.primals[i], inputs.tangents[i]));
  Duals outputs;
  for (const Value& output : function(values)) {
    outputs.primals.push_back(scope.primal(output));
    outputs.tangents.push_back(scope.tangent(output));
  }
  return outputs;
}

// Packs some of the pairs, with zeros for the tangents that are marked and missing.
Values packed_part(const Duals& duals, std::size_t first, std::size_t last, Mask& marked) {
  Values all = duals.primals.sub(first, last);
  all.append(marked_or_zeros(duals.tangents.sub(first, last), types_of(all), marked));
  return all;
}

Values forward_cond(Forward& forward, Inputs inputs, const ControlAttrs& cond) {
  const Duals given(forward, inputs.subspan(1));
  const Values operands = given.packed();
  const auto pushed = [&](const Body& body, Inputs packed, Mask& marked) {
    Duals arguments;
    arguments.unpack(packed, given.mask());
    const Duals results = push([&](Inputs values) { return body.replay(values); }, arguments);
    return packed_part(results, 0, results.primals.size(), marked);
  };
  Mask marked;
  std::vector<TracedBody> branches = transform_branches(cond, types_of(operands), marked, pushed);
  Duals results;
  results.unpack(bind_cond(inputs[0], operands, std::move(branches)), marked);
  return results.wrapped(forward);
}

// Gives zeros to the parts of the state that are marked and have no tangent.
void fill_tangents(Forward& forward, Values& state, const Mask& marked) {
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (marked[i] && !forward.owns(state[i]))
      state[i] = forward.dual(state[i], prim::zeros(state[i].type()));
  }
}

Values forward_loop(Forward& forward, Loop loop, const Body& body);

// `had` marks the state's tangents at first. They stay, so that this happens only a few times.
Values after_first_step(Forward& forward, const Loop& loop, const Body& body, const Mask& had) {
  const std::size_t carried = loop.state.size();
  Loop first = loop;
  Loop rest = loop.is_scan() ? loop.narrowed(loop.reverse ? 0 : 1, loop.length - 1) : loop;
  for (Value& x : first.xs) x = prim::select(x, 0, loop.reverse ? loop.length - 1 : Size(0));
  const Values stepped = loop.is_scan() ? body.replay(first.operands())
                                        : step_if(loop.state[0], body, loop.operands(), carried);
  rest.state = stepped.sub(0, carried);
  fill_tangents(forward, rest.state, had);
  Values results = forward_loop(forward, std::move(rest), body);
  for (std::size_t i = carried; i < results.size(); ++i) {
    Values parts{prim::unsqueeze(stepped[i], 0), results[i]};
    if (loop.reverse) std::swap(parts[0], parts[1]);
    results[i] = prim::contiguous(prim::concat(parts, 0));
  }
  return results;
}

Values forward_loop(Forward& forward, Loop loop, const Body& body) {
  const Duals state(forward, loop.state), xs(forward, loop.xs), captured(forward, loop.captured);
  const std::size_t carried = loop.state.size();
  Loop both = loop;
  both.state = state.packed(), both.xs = xs.packed(), both.captured = captured.packed();
  Mask in_state = state.mask();
  Mask in_ys;
  TracedBody traced = trace_body(both.body_types(), [&](Inputs packed) {
    Duals arguments;
    for (const Duals* part : {&state, &xs, &captured})
      packed = arguments.unpack(packed, part->mask());
    const Duals results = push([&](Inputs values) { return body.replay(values); }, arguments);
    Values outputs = packed_part(results, 0, carried, in_state);
    outputs.append(packed_part(results, carried, results.primals.size(), in_ys));
    return outputs;
  });
  if (in_state == state.mask()) {
    const Values outputs = both.run(std::move(traced));
    Duals results;
    results.unpack(results.unpack(outputs, in_state), in_ys);
    return results.wrapped(forward);
  }
  if (!loop.is_scan() || (!loop.count && loop.length.lower() >= 1))
    return after_first_step(forward, loop, body, state.mask());
  fill_tangents(forward, loop.state, in_state);
  return forward_loop(forward, std::move(loop), body);
}

// A backward pass inside a forward_ad level takes its tangents from the nodes of the tape beneath,
// so there the construct must be one node, whose rules need only its inputs.
Values as_one_node(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const Function body = [&primitive, attrs](Inputs given) { return bind(primitive, given, attrs); };
  const auto inputs_at = [](const Site& site) {
    Values values;
    for (std::size_t i = 0; i < site.input_count(); ++i) values.push_back(site.input(i));
    return values;
  };
  const auto jvp = [=](const Site& site, Inputs tangents) {
    Duals given;
    given.primals = inputs_at(site);
    given.tangents.append(tangents);
    return push(body, given).tangents;
  };
  const auto vjp = [=](const Site& site, Inputs cotangents) {
    Mask needs;
    for (std::size_t i = 0; i < site.input_count(); ++i) needs.push_back(site.needs(i));
    return rules::TapedRun(body, inputs_at(site), needs).pull(cotangents);
  };
  return call({.name = primitive.name(), .body = body, .jvp = jvp, .vjp = vjp, .reads_outputs = 0},
              inputs);
}

}  // namespace

Values under_forward(Interpreter& interpreter, const Primitive& primitive, Inputs inputs,
                     const Attrs& attrs) {
  if (auto* taylor = dynamic_cast<Taylor*>(&interpreter))
    return under_taylor(*taylor, primitive, inputs, attrs);
  // The forward Laplacian has one rule for all three.
  if (!dynamic_cast<Forward*>(&interpreter)) return interpreter.process(primitive, inputs, attrs);
  auto& forward = static_cast<Forward&>(interpreter);
  const auto is_taped = [&](const Value& input) { return as_recorded(forward.primal(input)); };
  if (is_dual_level(forward) && std::ranges::any_of(inputs, is_taped))
    return as_one_node(primitive, inputs, attrs);
  const auto& control = attrs.as<ControlAttrs>();
  if (&primitive == &kCond) return forward_cond(forward, inputs, control);
  return forward_loop(forward, Loop(primitive, inputs, attrs), control.bodies[0]);
}

}  // namespace taper::detail::control

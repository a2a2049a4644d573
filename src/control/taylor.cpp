// Taylor mode of loops and branches: the same construct, on values and their terms together.
//
// A value that varies is packed as its primal and all of its terms. As in forward mode, a first
// step that makes more of the state vary is taken before the loop, which spares it 0 times an
// infinity.
#include "transforms/taylor.h"

#include "control/rules.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "primitives/window.h"

namespace taper::detail::control {
namespace {

using JetSpan = std::span<const Jet>;

Mask varying(JetSpan jets) {
  Mask marked;
  for (const Jet& jet : jets) marked.push_back(!jet.terms.empty());
  return marked;
}

// Marks those that vary. Others that are marked get zeros.
Values pack(JetSpan jets, int64_t order, Mask& marked) {
  Values packed;
  marked.resize(jets.size());
  for (std::size_t i = 0; i < jets.size(); ++i) {
    Values terms = jets[i].terms;
    marked[i] = marked[i] || !terms.empty();
    terms.resize(marked[i] ? order : 0);
    packed.push_back(jets[i].primal);
    for (const Value& term : terms)
      packed.push_back(term ? term : prim::zeros(jets[i].primal.type()));
  }
  return packed;
}

// Appends as many jets as `marked` has from the front of `packed`, and returns the rest.
Inputs unpack(Inputs packed, int64_t order, const Mask& marked, Jets& jets) {
  for (const bool varies : marked) {
    const Inputs terms = packed.subspan(1, varies ? order : 0);
    jets.push_back({packed[0], {terms.begin(), terms.end()}});
    packed = packed.subspan(1 + terms.size());
  }
  return packed;
}

Jets expand(const Function& function, const Jets& inputs, int64_t order) {
  const TaylorScope scope(order);
  Values values;
  for (const Jet& input : inputs) values.push_back(scope.input(input));
  Jets outputs;
  for (const Value& output : function(values)) outputs.push_back(scope.output(output));
  return outputs;
}

Jets expand_body(const Body& body, Inputs packed, int64_t order, const Mask& marked) {
  Jets inputs;
  unpack(packed, order, marked, inputs);
  return expand([&](Inputs values) { return body.replay(values); }, inputs, order);
}

Jets taylor_cond(const Jets& inputs, int64_t order, const ControlAttrs& cond) {
  Mask given, marked;
  const Values operands = pack(JetSpan(inputs).subspan(1), order, given);
  const auto branch = [&](const Body& body, Inputs packed, Mask& results) {
    return pack(expand_body(body, packed, order, given), order, results);
  };
  std::vector<TracedBody> branches = transform_branches(cond, types_of(operands), marked, branch);
  Jets outputs;
  unpack(bind_cond(inputs[0].primal, operands, std::move(branches)), order, marked, outputs);
  return outputs;
}

Jets taylor_loop(const Primitive& primitive, Jets inputs, int64_t order, const Attrs& attrs);

Jets after_first_step(const Loop& shape, Jets inputs, int64_t order, const Attrs& attrs) {
  ControlAttrs control = attrs.as<ControlAttrs>();
  const auto carried = static_cast<std::size_t>(control.carried);
  const auto step = [&](Inputs values) {
    Loop loop(*shape.primitive, values, attrs);
    if (!loop.is_scan()) return step_if(loop.state[0], control.bodies[0], values, carried);
    for (Value& x : loop.xs) x = prim::select(x, 0, loop.reverse ? loop.length - 1 : Size(0));
    return control.bodies[0].replay(loop.operands());
  };
  const Jets stepped = expand(step, inputs, order);
  for (std::size_t i = 0; i < carried; ++i) {
    const bool varied = !inputs[i].terms.empty();
    inputs[i] = stepped[i];
    if (varied) inputs[i].terms.resize(order);
  }
  if (!shape.is_scan()) return taylor_loop(*shape.primitive, std::move(inputs), order, attrs);
  control.length -= 1;
  for (Jet& x : std::span(inputs).subspan(carried, control.scanned)) {
    const Size first = control.reverse ? 0 : 1;
    x.primal = prim::narrow(x.primal, 0, first, control.length);
    for (Value& term : x.terms) term = term ? prim::narrow(term, 0, first, control.length) : term;
  }
  Jets outputs = taylor_loop(*shape.primitive, std::move(inputs), order, control);
  const auto join = [&](Inputs values) {
    Values parts{prim::unsqueeze(values[0], 0), values[1]};
    if (control.reverse) std::swap(parts[0], parts[1]);
    return Values{prim::contiguous(prim::concat(parts, 0))};
  };
  for (std::size_t i = carried; i < outputs.size(); ++i)
    outputs[i] = expand(join, {stepped[i], outputs[i]}, order)[0];
  return outputs;
}

Jets taylor_loop(const Primitive& primitive, Jets inputs, int64_t order, const Attrs& attrs) {
  const auto& control = attrs.as<ControlAttrs>();
  const auto carried = static_cast<std::size_t>(control.carried);
  Values primals;
  for (const Jet& input : inputs) primals.push_back(input.primal);
  Loop loop(primitive, primals, attrs);
  const JetSpan operands = JetSpan(inputs).first(loop.operands().size());
  Mask in_state, in_xs, in_captured, in_ys;
  loop.state = pack(operands.first(carried), order, in_state);
  loop.xs = pack(operands.subspan(carried, control.scanned), order, in_xs);
  loop.captured = pack(operands.subspan(carried + control.scanned), order, in_captured);
  const Mask at_first = in_state;
  TracedBody traced = trace_body(loop.body_types(), [&](Inputs packed) {
    const Jets results = expand_body(control.bodies[0], packed, order, varying(operands));
    Values outputs = pack(JetSpan(results).first(carried), order, in_state);
    outputs.append(pack(JetSpan(results).subspan(carried), order, in_ys));
    return outputs;
  });
  if (in_state == at_first) {
    const Values packed = loop.run(std::move(traced));
    Jets outputs;
    unpack(unpack(packed, order, in_state, outputs), order, in_ys, outputs);
    return outputs;
  }
  if (!loop.is_scan() || (!loop.count && loop.length.lower() >= 1))
    return after_first_step(loop, std::move(inputs), order, attrs);
  for (std::size_t i = 0; i < carried; ++i) inputs[i].terms.resize(in_state[i] ? order : 0);
  return taylor_loop(primitive, std::move(inputs), order, attrs);
}

}  // namespace

Values under_taylor(Taylor& taylor, const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const auto rule = [&primitive, attrs](const Jets& jets, int64_t order) {
    return &primitive == &kCond ? taylor_cond(jets, order, attrs.as<ControlAttrs>())
                                : taylor_loop(primitive, jets, order, attrs);
  };
  return taylor.apply(rule, inputs);
}

}  // namespace taper::detail::control

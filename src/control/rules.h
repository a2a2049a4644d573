// What the rules of loops and branches share. Each rule traces the bodies under its transform, and
// binds the primitive again on the unwrapped operands.
#pragma once

#include "compiler/transforms/rules.h"
#include "control/control.h"

namespace taper::detail {
class Taylor;
}

namespace taper::detail::control {

using rules::defined_only;
using rules::spread;
using rules::unwrap;

Values under_batch(Interpreter& batcher, const Primitive& primitive, Inputs inputs,
                   const Attrs& attrs);
Values under_forward(Interpreter& forward, const Primitive& primitive, Inputs inputs,
                     const Attrs& attrs);
Values under_taylor(Taylor& taylor, const Primitive& primitive, Inputs inputs, const Attrs& attrs);
Values under_tape(Tape& tape, const Primitive& primitive, Inputs inputs, const Attrs& attrs);

/// A transform of a body. It marks the results that it finds mapped, or to have a derivative. Those
/// that are marked already it must give in that form too.
using Transformed = std::function<Values(const Body& body, Inputs inputs, Mask& marked)>;
/// Transforms each branch, so that all give the same results.
std::vector<TracedBody> transform_branches(const ControlAttrs& cond, const Types& arguments,
                                           Mask& marked, const Transformed& transformed);
/// `values` without the undefined ones, after marking the others and filling the marked with zeros.
Values marked_or_zeros(Inputs values, const Types& types, Mask& marked);

/// One step of a loop if `holds`, and otherwise its state and zeros.
Values step_if(const Value& holds, const Body& body, Inputs inputs, std::size_t carried);

/// As Loop::run for a scan, whose last `count` results are summed over the steps and not stacked.
Values run_with_sums(Loop scan, TracedBody body, std::size_t count);

void run_loop(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs);
void run_cond(Inputs inputs, const Attrs& attrs, Inputs outputs);

}  // namespace taper::detail::control

#include "xla/stepwise.h"

#include <algorithm>

#include "control/control.h"
#include "core/thread_state.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "primitives/window.h"

namespace taper::detail::xla {
namespace {

using control::ControlAttrs;

Values take_branch(Inputs inputs, const ControlAttrs& cond) {
  const int64_t index = *read(inputs[0], "cond").data<int64_t>();
  if (index < 0 || index >= std::ssize(cond.bodies))
    fail<IndexError>("switch", "needs an index from 0 to ", cond.bodies.size() - 1, ", got ",
                     index);
  return cond.bodies[index].replay(inputs.subspan(1));
}

Values take_steps(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const auto& control = attrs.as<ControlAttrs>();
  const control::Loop loop(primitive, inputs, attrs);
  int64_t length = loop.length.concrete();
  if (loop.count) length = std::min(length, *read(loop.count, "scan").data<int64_t>());
  Values results = loop.state;
  for (const Value& stacked : execute_without_data(primitive, inputs, attrs).sub(control.carried))
    results.push_back(prim::full(stacked.type(), 0));
  for (int64_t step = 0;
       loop.is_scan() ? step < length : *read(results[0], "while_loop").data<bool>(); ++step) {
    const int64_t position = loop.reverse ? length - 1 - step : step;
    Values operands = results.sub(0, control.carried);
    for (const Value& x : loop.xs) operands.push_back(prim::select(x, 0, position));
    operands.append(loop.captured);
    const Values next = control.bodies[0].replay(operands);
    for (int64_t i = 0; i < next.ssize(); ++i) {
      if (i < control.carried) results[i] = next[i];
      if (i >= control.carried) prim::write(prim::select(results[i], 0, position), next[i]);
    }
    backend_for(control.device).flush(control.device);
    poll_interrupt();
  }
  return results;
}

}  // namespace

Values run_stepwise(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const ScopedValue unwatched(thread_state().mode, nullptr);
  const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
  Values results = &primitive == &control::kCond ? take_branch(inputs, attrs.as<ControlAttrs>())
                                                 : take_steps(primitive, inputs, attrs);
  for (Value& result : results) result = prim::copy(result, range(0, result.rank()));
  return results;
}

}  // namespace taper::detail::xla

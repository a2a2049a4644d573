// The loop of a layer over time.
#pragma once

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "ops/common.h"
#include "taper/control/control_flow.h"

namespace taper::detail {

/// As scan along the first dimension, for a step that gives one output or an undefined one.
template <class State, class Step>
std::pair<State, Tensor> scan_sequence(const Step& step, State state, const Tensors& xs,
                                       bool reverse = false) {
  // In eager, fewer steps cost less than tracing one does.
  constexpr int64_t kMinScannedSteps = 48;
  const Size length = xs[0].size(0);
  const bool is_short = !is_watched() && !length.is_symbolic() && length < kMinScannedSteps;
  // Under autocast the first step may change the state's dtype.
  const bool is_cast = thread_state().autocast[static_cast<int>(xs[0].device().type)].enabled;
  const int64_t unrolled = is_short ? length.concrete() : (is_cast && length > 0 ? 1 : 0);
  const auto part = [&](const Tensor& x) {
    return narrow(x, 0, reverse ? 0 : unrolled, length - unrolled);
  };
  if (unrolled == 0) return scan(step, state, xs, {.reverse = reverse});
  Tensors outputs;
  for (int64_t turn = 0; turn < unrolled; ++turn) {
    const Size position = reverse ? length - 1 - turn : Size(turn);
    auto [next, output] =
        step(state, tree_map([&](const Tensor& x) { return x.select(0, position); }, xs));
    state = std::move(next);
    if (output.defined()) outputs.push_back(unsqueeze(output, 0));
  }
  if (!is_short) {
    auto [last, rest] = scan(step, state, tree_map(part, xs), {.reverse = reverse});
    state = std::move(last);
    if (rest.defined()) outputs.push_back(rest);
  }
  if (reverse) std::reverse(outputs.begin(), outputs.end());
  return {std::move(state), outputs.empty() ? Tensor() : cat(outputs)};
}

}  // namespace taper::detail

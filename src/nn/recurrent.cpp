#include "taper/ops/nn/recurrent.h"

#include <algorithm>
#include <numeric>

#include "nn/sequence.h"
#include "taper/ops/nn/activations.h"
#include "taper/ops/nn/dropout.h"
#include "taper/ops/nn/linear.h"

namespace taper {

using namespace detail;

namespace {

constexpr const char* kOp = "recurrent";

void require_shape(const Tensor& tensor, const Shape& shape, const char* role) {
  if (tensor.defined() && require_equal(tensor.shape(), shape, kOp)) return;
  fail(kOp, "needs ", role, " of shape ", shape, ", got ",
       tensor.defined() ? to_string(tensor.shape()) : "none");
}

// Without this, a state or a bias of size 1 would broadcast.
void check_layer(Recurrence kind, const Size& features, const Size& batch,
                 const RecurrentState& state, const RecurrentWeights& weights) {
  const bool is_lstm = kind == Recurrence::kLstm;
  if (!is_lstm && (weights.projection.defined() || state.cell.defined())) {
    fail<ValueError>(kOp, "only an LSTM has a cell state or a projection");
  }
  const int64_t gates = is_lstm ? 4 : (kind == Recurrence::kGru ? 3 : 1);
  const Size size = weights.hidden.size(0) / gates;
  const Size width = weights.projection.defined() ? weights.projection.size(0) : size;
  require_shape(weights.hidden, {gates * size, width}, "a hidden weight");
  if (weights.input.dim() == 2 && !require_equal(features, weights.input.size(1), kOp)) {
    fail(kOp, "needs an input with ", weights.input.size(1), " features, got ", features);
  }
  require_shape(weights.input, {gates * size, features}, "an input weight");
  for (const Tensor& bias : {weights.input_bias, weights.hidden_bias}) {
    if (bias.defined()) require_shape(bias, {gates * size}, "a bias");
  }
  require_shape(state.hidden, {batch, width}, "each hidden state");
  if (is_lstm) require_shape(state.cell, {batch, size}, "each cell state");
}

// The part of the gates that does not depend on the state, for any number of steps at once.
Tensor input_gates(Recurrence kind, const Tensor& x, const RecurrentWeights& weights) {
  Tensor bias = weights.input_bias;
  // A GRU's reset gate scales its hidden bias, which therefore cannot be added here.
  if (kind != Recurrence::kGru && weights.hidden_bias.defined()) {
    bias = bias.defined() ? bias + weights.hidden_bias : weights.hidden_bias;
  }
  return linear(x, weights.input, bias);
}

RecurrentState gru_step(const Tensor& given, const Tensor& hidden,
                        const RecurrentWeights& weights) {
  const Size size = hidden.size(1);
  const Tensor own = linear(hidden, weights.hidden, weights.hidden_bias);
  const Tensor gates = sigmoid(narrow(given, 1, 0, 2 * size) + narrow(own, 1, 0, 2 * size));
  const Tensor candidate = tanh(narrow(given, 1, 2 * size, size) +
                                narrow(gates, 1, 0, size) * narrow(own, 1, 2 * size, size));
  return {candidate + narrow(gates, 1, size, size) * (hidden - candidate)};
}

RecurrentState step(Recurrence kind, const Tensor& given, const RecurrentState& state,
                    const RecurrentWeights& weights) {
  if (kind == Recurrence::kGru) return gru_step(given, state.hidden, weights);
  const Tensor sums = given + linear(state.hidden, weights.hidden);
  if (kind != Recurrence::kLstm) return {kind == Recurrence::kTanh ? tanh(sums) : relu(sums)};
  const Size size = state.cell.size(1);
  // One pass over all four gates is cheaper than three strided ones.
  const Tensor gates = sigmoid(sums);
  const Tensor cell = narrow(gates, 1, size, size) * state.cell +
                      narrow(gates, 1, 0, size) * tanh(narrow(sums, 1, 2 * size, size));
  const Tensor hidden = narrow(gates, 1, 3 * size, size) * tanh(cell);
  return {weights.projection.defined() ? linear(hidden, weights.projection) : hidden, cell};
}

RecurrentState rows(const RecurrentState& state, const Size& start, const Size& end) {
  const auto part = [&](const Tensor& x) {
    return x.defined() ? narrow(x, 0, start, end - start) : x;
  };
  return {part(state.hidden), part(state.cell)};
}

RecurrentState joined(const std::vector<RecurrentState>& states,
                      Tensor (*join)(const Tensors&, int64_t)) {
  Tensors hidden;
  Tensors cells;
  for (const RecurrentState& state : states) {
    hidden.push_back(state.hidden);
    if (state.cell.defined()) cells.push_back(state.cell);
  }
  return {join(hidden, 0), cells.empty() ? Tensor() : join(cells, 0)};
}

// Replaces each run's input gates by its outputs, and returns the final state. A run is the steps
// that have one batch size. Packed sequences leave the batch as they end or, in reverse, join it as
// they begin.
RecurrentState sweep(Recurrence kind, Tensors& runs, const RecurrentState& initial,
                     const RecurrentWeights& weights, bool reverse, bool is_packed) {
  const auto advance = [&](const RecurrentState& state, const Tensors& gates) {
    const RecurrentState next = step(kind, gates[0], state, weights);
    return std::pair(next, next.hidden);
  };
  RecurrentState state = is_packed && reverse ? rows(initial, 0, runs.back().size(1)) : initial;
  std::vector<RecurrentState> ended;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    poll_interrupt();
    Tensor& current = runs[reverse ? runs.size() - 1 - i : i];
    const Size before = state.hidden.size(0);
    const Size now = current.size(1);
    if (is_packed && now < before) {
      ended.push_back(rows(state, now, before));
      state = rows(state, 0, now);
    } else if (is_packed && now > before) {
      state = joined({state, rows(initial, before, now)}, cat);
    }
    std::tie(state, current) = scan_sequence(advance, state, {current}, reverse);
  }
  if (ended.empty()) return state;
  ended.push_back(state);
  std::reverse(ended.begin(), ended.end());
  return joined(ended, cat);
}

Tensors runs_of(const Tensor& packed, const Ints& batch_sizes) {
  Tensors runs;
  int64_t row = 0;
  for (const int64_t* first = batch_sizes.begin(); first != batch_sizes.end();) {
    const int64_t batch = *first;
    const int64_t* const last = std::upper_bound(first, batch_sizes.end(), batch, std::greater<>());
    const int64_t steps = last - std::exchange(first, last);
    runs.push_back(reshape(narrow(packed, 0, row, steps * batch), {steps, batch, packed.size(1)}));
    row += steps * batch;
  }
  return runs;
}

void check_input(const Tensor& x, const RecurrentOptions& options) {
  const Ints& sizes = options.batch_sizes;
  if (x.dim() != (sizes.empty() ? 3 : 2)) {
    fail(kOp, "needs ", sizes.empty() ? "a 3-d input" : "2-d packed data", ", got the shape ",
         x.shape());
  }
  if (sizes.empty() && x.size(options.batch_first ? 1 : 0) == 0)
    fail(kOp, "needs at least one step, got the shape ", x.shape());
  if (!sizes.empty() &&
      (sizes.back() < 1 || !std::is_sorted(sizes.begin(), sizes.end(), std::greater<>()))) {
    fail<ValueError>(kOp, "needs batch sizes that are positive and never rise, got ", sizes);
  }
  const int64_t rows = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (!sizes.empty() && !require_equal(x.size(0), rows, kOp))
    fail(kOp, "needs batch sizes that add up to the ", x.size(0), " rows of data, got ", sizes);
}

}  // namespace

RecurrentState recurrent_cell(Recurrence kind, const Tensor& x, const RecurrentState& state,
                              const RecurrentWeights& weights) {
  if (x.dim() != 2) fail(kOp, "needs an input of shape [batch, features], got ", x.shape());
  check_layer(kind, x.size(1), x.size(0), state, weights);
  return step(kind, input_gates(kind, x, weights), state, weights);
}

RecurrentResult recurrent(Recurrence kind, const Tensor& x, const RecurrentState& initial,
                          const std::vector<RecurrentWeights>& weights,
                          const RecurrentOptions& options) {
  check_input(x, options);
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t count = std::ssize(weights);
  if (count == 0 || count % directions != 0) {
    fail<ValueError>(kOp, "needs weights for each layer in ", directions, " directions, got ",
                     count, " sets");
  }
  for (const Tensor& state : {initial.hidden, initial.cell}) {
    if (!state.defined() || (state.dim() == 3 && state.size(0) == count)) continue;
    fail(kOp, "needs an initial state of shape [", count, ", batch, size], got ", state.shape());
  }
  const bool is_packed = !options.batch_sizes.empty();
  const int64_t time = options.batch_first ? 1 : 0;
  const Size batch = is_packed ? options.batch_sizes[0] : x.size(1 - time);
  Tensor sequence = x;
  std::vector<RecurrentState> finals;
  for (int64_t first = 0; first < count; first += directions) {
    if (first > 0 && options.dropout != 0) sequence = dropout(sequence, options.dropout);
    Tensors outputs;
    for (int64_t i = first; i < first + directions; ++i) {
      const RecurrentState state{initial.hidden[i],
                                 initial.cell.defined() ? initial.cell[i] : Tensor()};
      check_layer(kind, sequence.size(-1), batch, state, weights[i]);
      const Tensor gates = input_gates(kind, sequence, weights[i]);
      Tensors runs =
          is_packed ? runs_of(gates, options.batch_sizes) : Tensors{transpose(gates, 0, time)};
      finals.push_back(sweep(kind, runs, state, weights[i], i > first, is_packed));
      for (Tensor& run : runs) run = is_packed ? run.flatten(0, 1) : transpose(run, 0, time);
      outputs.push_back(runs.size() > 1 ? cat(runs) : runs[0].contiguous());
    }
    sequence = directions == 1 ? outputs[0] : cat(outputs, -1);
  }
  const RecurrentState last = joined(finals, stack);
  return {sequence, last.hidden, last.cell};
}

}  // namespace taper

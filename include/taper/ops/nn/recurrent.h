// Recurrent networks: Elman's, GRU and LSTM.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The kind of step. A GRU's gates are ordered reset, update, new; an LSTM's input, forget, cell,
/// output.
enum class Recurrence : uint8_t { kTanh, kRelu, kGru, kLstm };

/// The parameters of one layer in one direction. Only an LSTM may have a projection.
struct RecurrentWeights {
  Tensor input, hidden, input_bias = {}, hidden_bias = {}, projection = {};
};

/// What passes from step to step. Only an LSTM has a cell.
struct RecurrentState {
  Tensor hidden, cell = {};
};

/// How `recurrent` runs its layers.
struct RecurrentOptions {
  bool bidirectional = false;
  bool batch_first = false;
  /// The probability of dropout between layers.
  double dropout = 0;
  /// For packed sequences: how many of them, longest first, are still running at each step.
  Ints batch_sizes = {};
};

/// The last layer's hidden state at each step, and every layer's final state.
struct RecurrentResult {
  Tensor output, hidden, cell;
};

/// One step, on an input of shape [batch, features] and a state of shape [batch, size].
RecurrentState recurrent_cell(Recurrence kind, const Tensor& x, const RecurrentState& state,
                              const RecurrentWeights& weights);
/// Runs layers over [steps, batch, features], or over packed [rows, features]. The weights and the
/// first dimension of the initial state have an entry for each layer and direction, layers
/// outermost.
RecurrentResult recurrent(Recurrence kind, const Tensor& x, const RecurrentState& initial,
                          const std::vector<RecurrentWeights>& weights,
                          const RecurrentOptions& options = {});

}  // namespace taper

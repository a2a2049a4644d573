#include "taper/ops/nn/recurrent.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using List = const Tensors&;
using detail::fail;

RecurrentState state_from(Recurrence kind, List hx) {
  const std::size_t count = kind == Recurrence::kLstm ? 2 : 1;
  if (hx.size() != count) fail("recurrent", "needs ", count, " state tensors, got ", hx.size());
  return {hx[0], count == 2 ? hx[1] : Tensor()};
}

// Each layer and direction has two weights, perhaps two biases, and perhaps a projection.
std::vector<RecurrentWeights> weights_from(List flat, bool has_biases, int64_t layers,
                                           bool bidirectional) {
  const int64_t total = std::ssize(flat);
  const int64_t count = layers > 0 && layers <= total ? layers * (bidirectional ? 2 : 1) : 0;
  const int64_t least = has_biases ? 4 : 2;
  if (count == 0 || (total != count * least && total != count * (least + 1))) {
    fail("recurrent", "needs ", least, " parameters for each direction of ", layers,
         " layers, got ", total);
  }
  std::vector<RecurrentWeights> weights;
  for (int64_t i = 0; i < total; i += total / count) {
    weights.push_back({flat[i], flat[i + 1], has_biases ? flat[i + 2] : Tensor(),
                       has_biases ? flat[i + 3] : Tensor(),
                       total > count * least ? flat[i + least] : Tensor()});
  }
  return weights;
}

Tensors run(Recurrence kind, X x, List hx, List flat, bool has_biases, int64_t layers,
            const RecurrentOptions& options) {
  const auto [output, hidden, cell] =
      recurrent(kind, x, state_from(kind, hx),
                weights_from(flat, has_biases, layers, options.bidirectional), options);
  return cell.defined() ? Tensors{output, hidden, cell} : Tensors{output, hidden};
}

template <Recurrence kKind>
void define(const char* name, const char* cell_name) {
  def(
      name, "input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first",
      [](X x, List hx, List flat, bool has_biases, int64_t layers, double dropout, bool train,
         bool bidirectional, bool batch_first) {
        return run(kKind, x, hx, flat, has_biases, layers,
                   {bidirectional, batch_first, train ? dropout : 0});
      },
      kNoMethod);
  def(name, "data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional",
      [](X x, const Ints& batch_sizes, List hx, List flat, bool has_biases, int64_t layers,
         double dropout, bool train, bool bidirectional) {
        return run(kKind, x, hx, flat, has_biases, layers,
                   {bidirectional, false, train ? dropout : 0, batch_sizes});
      });
  def(
      cell_name, "input, hx, w_ih, w_hh, b_ih=None, b_hh=None",
      [](X x, List hx, X w_ih, X w_hh, X b_ih, X b_hh) {
        const RecurrentState state =
            recurrent_cell(kKind, x, state_from(kKind, hx), {w_ih, w_hh, b_ih, b_hh});
        if constexpr (kKind == Recurrence::kLstm) {
          return state;
        } else {
          return state.hidden;
        }
      },
      kNoMethod);
}

const Bindings bindings([] {
  /// Runs the layers of an Elman network with tanh, given the weights.
  define<Recurrence::kTanh>("rnn_tanh", "rnn_tanh_cell");
  /// Runs the layers of an Elman network with relu, given the weights.
  define<Recurrence::kRelu>("rnn_relu", "rnn_relu_cell");
  /// Runs the layers of a GRU, given the weights.
  define<Recurrence::kGru>("gru", "gru_cell");
  /// Runs the layers of an LSTM, given the weights.
  define<Recurrence::kLstm>("lstm", "lstm_cell");
});

}  // namespace
}  // namespace taper::python

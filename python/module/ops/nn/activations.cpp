#include "taper/ops/nn/activations.h"

#include "binding/bind.h"
#include "taper/ops/nn/dropout.h"
#include "taper/ops/nn/softmax.h"

namespace taper::python {
namespace {

using X = const Tensor&;

// Without a dimension, it is the one that holds channels in inputs of that rank.
template <Tensor (*kFunction)(X, int64_t, std::optional<DType>)>
Tensor over_channels(X x, std::optional<int64_t> dim, int64_t /*stacklevel*/,
                     std::optional<DType> dtype) {
  return kFunction(x, dim.value_or(x.dim() <= 1 || x.dim() == 3 ? 0 : 1), dtype);
}

const Bindings bindings([] {
  def("softmax special.softmax", "input, dim, dtype=None", taper::softmax);
  def("log_softmax special.log_softmax", "input, dim, dtype=None", taper::log_softmax);
  def("logsumexp special.logsumexp", "input, dim, keepdim=False", taper::logsumexp);
  const char* const optional_dim = "input, dim=None, _stacklevel=3, dtype=None";
  def("nn.functional.softmax", optional_dim, over_channels<taper::softmax>);
  def("nn.functional.softmin", optional_dim, over_channels<taper::softmin>);
  def("nn.functional.log_softmax", optional_dim, over_channels<taper::log_softmax>);

  const char* const plain = "input, inplace=False";
  def("relu", "input", taper::relu, kInPlace);
  def("nn.functional.relu", plain, taper::relu, kInPlace);
  def("nn.functional.relu6", plain, taper::relu6);
  def("nn.functional.leaky_relu", "input, negative_slope=0.01, inplace=False", taper::leaky_relu,
      kInPlace);
  def("prelu nn.functional.prelu", "input, weight", taper::prelu);
  def("nn.functional.elu", "input, alpha=1.0, inplace=False", taper::elu, kInPlace);
  def("celu nn.functional.celu", "input, alpha=1.0, inplace=False", taper::celu,
      kInPlace | kNoMethod);
  def("selu nn.functional.selu", plain, taper::selu, kInPlace | kNoMethod);
  def("nn.functional.gelu", "input, approximate='none'", taper::gelu);
  def("nn.functional.silu", plain, taper::silu);
  def("nn.functional.mish", plain, taper::mish);
  def("nn.functional.glu", "input, dim=-1", taper::glu);
  def("nn.functional.logsigmoid", "input", taper::logsigmoid);
  def("nn.functional.softplus", "input, beta=1.0, threshold=20.0", taper::softplus);
  def("nn.functional.softsign", "input", taper::softsign);
  def("nn.functional.tanhshrink", "input", taper::tanhshrink);
  def("nn.functional.softshrink", "input, lambd=0.5", taper::softshrink);
  def("hardshrink nn.functional.hardshrink", "input, lambd=0.5", taper::hardshrink);
  def("nn.functional.hardtanh", "input, min_val=-1.0, max_val=1.0, inplace=False", taper::hardtanh,
      kInPlace);
  def("nn.functional.hardsigmoid", plain, taper::hardsigmoid);
  def("nn.functional.hardswish", plain, taper::hardswish);
  def("threshold nn.functional.threshold", "input, threshold, value, inplace=False",
      taper::threshold, kInPlace | kNoMethod);

  const char* const training = "input, p=0.5, training=True, inplace=False";
  const char* const not_training = "input, p=0.5, training=False, inplace=False";
  def("nn.functional.dropout", training, taper::dropout);
  def("nn.functional.dropout1d", training, taper::dropout1d);
  def("nn.functional.dropout2d", training, taper::dropout2d);
  def("nn.functional.dropout3d", training, taper::dropout3d);
  def("nn.functional.alpha_dropout", not_training, taper::alpha_dropout);
  def("nn.functional.feature_alpha_dropout", not_training, taper::feature_alpha_dropout);
  def("dropout", "input, p, train", taper::dropout, kInPlace | kNoMethod);
  def("feature_dropout", "input, p, train", taper::feature_dropout, kInPlace | kNoMethod);
  def("alpha_dropout", "input, p, train", taper::alpha_dropout, kInPlace | kNoMethod);
  def("feature_alpha_dropout", "input, p, train", taper::feature_alpha_dropout,
      kInPlace | kNoMethod);
  def("rrelu nn.functional.rrelu", "input, lower=1/8, upper=1/3, training=False, inplace=False",
      taper::rrelu, kInPlace | kNoMethod);
  // PyTorch documents `eps` as having no effect.
  def("nn.functional.gumbel_softmax", "logits, tau=1.0, hard=False, eps=1e-10, dim=-1",
      [](X logits, const Operand& tau, bool hard, double, int64_t dim) {
        return gumbel_softmax(logits, tau, hard, dim);
      });
});

}  // namespace
}  // namespace taper::python

#include "taper/ops/nn/normalization.h"

#include "binding/bind.h"
#include "taper/ops/nn/linear.h"

namespace taper::python {
namespace {

using X = const Tensor&;

// The top-level forms put the weights first, and end with a hint that only cuDNN would read.
template <Tensor (*kNorm)(X, X, X, X, X, bool, const Operand&, double)>
Tensor weights_first(X x, X weight, X bias, X mean, X var, bool training, const Operand& momentum,
                     double eps, bool) {
  return kNorm(x, mean, var, weight, bias, training, momentum, eps);
}

const Bindings bindings([] {
  def("nn.functional.linear", "input, weight, bias=None", taper::linear);
  def("bilinear nn.functional.bilinear", "input1, input2, weight, bias=None", taper::bilinear);
  def("layer_norm nn.functional.layer_norm",
      "input, normalized_shape, weight=None, bias=None, eps=1e-05", taper::layer_norm, kNoMethod);
  def("rms_norm nn.functional.rms_norm", "input, normalized_shape, weight=None, eps=None",
      taper::rms_norm, kNoMethod);
  def("group_norm nn.functional.group_norm", "input, num_groups, weight=None, bias=None, eps=1e-05",
      taper::group_norm, kNoMethod);
  def("nn.functional.batch_norm",
      "input, running_mean?, running_var?, weight=None, bias=None, training=False, momentum=0.1, "
      "eps=1e-05",
      taper::batch_norm);
  def("nn.functional.instance_norm",
      "input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, "
      "momentum=0.1, eps=1e-05",
      taper::instance_norm);
  def("batch_norm",
      "input, weight?, bias?, running_mean?, running_var?, training, momentum, eps, cudnn_enabled",
      weights_first<taper::batch_norm>, kNoMethod);
  def("instance_norm",
      "input, weight?, bias?, running_mean?, running_var?, use_input_stats, momentum, eps, "
      "cudnn_enabled",
      weights_first<taper::instance_norm>, kNoMethod);
  def("nn.functional.local_response_norm", "input, size, alpha=0.0001, beta=0.75, k=1.0",
      taper::local_response_norm);
});

}  // namespace
}  // namespace taper::python

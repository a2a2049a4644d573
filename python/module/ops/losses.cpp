#include "taper/ops/losses.h"

#include "bind.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Flag = std::optional<bool>;
using Text = const std::string&;

// size_average and reduce are the older way to say the reduction, and win if either is given.
std::string chosen(Flag average, Flag reduce, Text reduction) {
  if (!average && !reduce) return reduction;
  if (!reduce.value_or(true)) return "none";
  return average.value_or(true) ? "mean" : "sum";
}

// Binds a loss whose reduction comes between `Before` and `After`, with the older flags before it.
template <class... Before>
struct WithFlags {
  template <auto kLoss, class... After>
  static Tensor call(Before... before, Flag average, Flag reduce, Text reduction, After... after) {
    return kLoss(before..., chosen(average, reduce, reduction), after...);
  }
};

#define FLAGS "size_average=None, reduce=None, reduction='mean'"

const Bindings bindings([] {
  using Pair = WithFlags<X, X>;
  using Weighted = WithFlags<X, X, X>;
  def("nn.functional.mse_loss", "input, target, " FLAGS ", weight=None", &Pair::call<mse_loss, X>);
  def("nn.functional.l1_loss", "input, target, " FLAGS ", weight=None", &Pair::call<l1_loss, X>);
  def("nn.functional.smooth_l1_loss", "input, target, " FLAGS ", beta=1.0",
      &Pair::call<smooth_l1_loss, double>);
  def("nn.functional.huber_loss", "input, target, reduction='mean', delta=1.0, weight=None",
      huber_loss);
  def("nn.functional.poisson_nll_loss",
      "input, target, log_input=True, full=False, size_average=None, eps=1e-08, reduce=None, "
      "reduction='mean'",
      [](X x, X target, bool log_input, bool full, Flag average, double eps, Flag reduce,
         Text reduction) {
        return poisson_nll_loss(x, target, log_input, full, eps,
                                chosen(average, reduce, reduction));
      });
  def("nn.functional.gaussian_nll_loss",
      "input, target, var, full=False, eps=1e-06, reduction='mean'", gaussian_nll_loss);
  def("nn.functional.nll_loss",
      "input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, "
      "reduction='mean'",
      [](X x, X target, X weight, Flag average, int64_t ignored, Flag reduce, Text reduction) {
        return nll_loss(x, target, weight, ignored, chosen(average, reduce, reduction));
      });
  def("nn.functional.cross_entropy",
      "input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, "
      "reduction='mean', label_smoothing=0.0",
      [](X x, X target, X weight, Flag average, int64_t ignored, Flag reduce, Text reduction,
         double smoothing) {
        return cross_entropy(x, target, weight, ignored, chosen(average, reduce, reduction),
                             smoothing);
      });
  def("nn.functional.binary_cross_entropy", "input, target, weight=None, " FLAGS,
      &Weighted::call<binary_cross_entropy>);
  def("nn.functional.binary_cross_entropy_with_logits",
      "input, target, weight=None, " FLAGS ", pos_weight=None",
      &Weighted::call<binary_cross_entropy_with_logits, X>);
  def("nn.functional.multilabel_soft_margin_loss", "input, target, weight=None, " FLAGS,
      &Weighted::call<multilabel_soft_margin_loss>);
  def("nn.functional.kl_div", "input, target, " FLAGS ", log_target=False",
      &Pair::call<kl_div, bool>);
});

}  // namespace
}  // namespace taper::python

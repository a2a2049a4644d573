#include "taper/ops/nn/losses.h"

#include "binding/bind.h"
#include "taper/ops/nn/margin_losses.h"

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

Tensor triplet_by_callable(X anchor, X positive, X negative, PyObject* function, double margin,
                           bool swap, Text reduction) {
  const auto distance = [function](X a, X b) {
    if (function == Py_None) return pairwise_distance(a, b);
    const Owned first(to_python(a)), second(to_python(b));
    const Owned result(PyObject_CallFunctionObjArgs(function, first.get(), second.get(), nullptr));
    return from_python<Tensor>(result.get(), "distance_function");
  };
  return triplet_margin_with_distance_loss(anchor, positive, negative, distance, margin, swap,
                                           reduction);
}

// The lengths are tensors or sequences of integers.
Tensor ctc_of_any_lengths(X log_probs, X targets, PyObject* input_lengths, PyObject* target_lengths,
                          int64_t blank, Text reduction, bool zero_infinity) {
  const auto lengths = [](PyObject* given) {
    return is_tensor(given) ? tensor_of(given) : tensor_from_data(given, {});
  };
  return ctc_loss(log_probs, targets, lengths(input_lengths), lengths(target_lengths), blank,
                  reduction, zero_infinity);
}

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
  def("nn.functional.ctc_loss",
      "log_probs, targets, input_lengths, target_lengths, blank=0, reduction='mean', "
      "zero_infinity=False",
      ctc_of_any_lengths);

  def("nn.functional.normalize", "input, p=2.0, dim?=1, eps=1e-12", normalize);
  def("cosine_similarity nn.functional.cosine_similarity", "x1, x2, dim=1, eps=1e-08",
      cosine_similarity);
  def("pairwise_distance nn.functional.pairwise_distance",
      "x1, x2, p=2.0, eps=1e-06, keepdim=False", pairwise_distance);
  using Ranked = WithFlags<X, X, X, double>;
  def("nn.functional.soft_margin_loss", "input, target, " FLAGS, &Pair::call<soft_margin_loss>);
  def("nn.functional.margin_ranking_loss", "input1, input2, target, margin=0.0, " FLAGS,
      &Ranked::call<margin_ranking_loss>);
  def("nn.functional.cosine_embedding_loss", "input1, input2, target, margin=0.0, " FLAGS,
      &Ranked::call<cosine_embedding_loss>);
  def("nn.functional.hinge_embedding_loss", "input, target, margin=1.0, " FLAGS,
      &WithFlags<X, X, double>::call<hinge_embedding_loss>);
  def("nn.functional.multi_margin_loss", "input, target, p=1, margin=1.0, weight=None, " FLAGS,
      &WithFlags<X, X, int64_t, double, X>::call<multi_margin_loss>);
  def("nn.functional.multilabel_margin_loss", "input, target, " FLAGS,
      &Pair::call<multilabel_margin_loss>);
  def("nn.functional.triplet_margin_loss",
      "anchor, positive, negative, margin=1.0, p=2.0, eps=1e-06, swap=False, " FLAGS,
      &WithFlags<X, X, X, double, double, double, bool>::call<triplet_margin_loss>);
  def("nn.functional.triplet_margin_with_distance_loss",
      "anchor, positive, negative, *, distance_function=None, margin=1.0, swap=False, "
      "reduction='mean'",
      triplet_by_callable);
});

}  // namespace
}  // namespace taper::python

#include "taper/ops/nn/losses.h"

#include <cmath>
#include <numbers>

#include "core/operator_name.h"
#include "ops/nn/loss.h"
#include "ops/reduce/rescaling.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/variants.h"
#include "taper/ops/nn/activations.h"
#include "taper/ops/nn/softmax.h"

namespace taper {

using namespace detail;

Loss::Loss(const char* op, const std::string& reduction, std::initializer_list<Tensor> operands)
    : op(op), reduction_(reduction) {
  if (reduction != "mean" && reduction != "sum" && reduction != "none") {
    fail<ValueError>(op, "needs reduction to be 'mean', 'sum' or 'none', got '", reduction, "'");
  }
  for (const Tensor& operand : operands)
    dtype_ = promote_types(dtype_, autocast_float32(operand).dtype());
  dtype_ = inexact(dtype_);
}

Tensor Loss::run(const char* op, const std::string& reduction,
                 std::initializer_list<Tensor> operands,
                 const std::function<Tensor(const Loss&)>& body) {
  const Loss loss(op, reduction, operands);
  const Value& like = value_of(*operands.begin());
  const bool is_fused_mean = loss.is_mean() && can_start_fusion(like);
  const Tensor result = run_operator(op, like, [&] { return body(loss); });
  // A fused mean cannot look whether its sum has overflowed.
  if (!is_fused_mean || is_known_true(value_of(isfinite(result)))) return result;
  return body(loss);
}

Tensor Loss::weighted(const Tensor& losses, const Tensor& weight) const {
  if (!weight.defined()) return losses;
  if (!is_expandable_to(weight.shape(), losses.shape(), op)) {
    fail(op, "needs a weight that broadcasts to ", losses.shape(), ", got shape ", weight.shape());
  }
  return losses * weight.to(losses.dtype());
}

void Loss::check_same_shape(const Tensor& x, const Tensor& target) const {
  if (!require_equal(x.shape(), target.shape(), op)) {
    fail<ValueError>(op, "needs a target of the input's shape ", x.shape(), ", got ",
                     target.shape());
  }
}

Tensor Loss::result(const Tensor& losses, const Tensor& weights) const {
  const DType dtype = is_complex(losses.dtype()) ? dtype_ : to_real(dtype_);
  if (!is_mean()) return (reduction_ == "sum" ? sum(losses) : losses).to(dtype);
  return (weights.defined() ? sum(losses) / sum(expand(weights, losses.shape())) : mean(losses))
      .to(dtype);
}

namespace {

constexpr double kLog2Pi = 1.8378770664093454836;

Tensor huber(const Tensor& error, double delta) {
  const auto slope = [delta](const Value& at) {
    return value_of(clamp_to_numbers(wrap(at), -delta, delta, false));
  };
  const auto body = [slope](Inputs in) {
    const Value clipped = slope(in[0]);
    return clipped * (in[0] - clipped * 0.5);
  };
  const auto partial = [slope](std::size_t, const Site& site, const Value& t) {
    return t * slope(site.input(0));
  };
  return apply_pointwise({"huber_loss", body, partial}, {value_of(error)});
}

Tensor logistic_losses(const Tensor& logits, const Tensor& target) {
  const auto body = [](Inputs in) {
    const Value zero = prim::constant(0, in[0]);
    const Value slope = prim::where(prim::lt(in[0], zero), -in[1], 1 - in[1]);
    const Value tail = prim::apply(Op::kLogSigmoid, prim::apply(Op::kAbs, in[0]));
    // An infinite logit on the right side costs nothing.
    return prim::masked(prim::ne(slope, 0), slope * in[0]) - tail;
  };
  const auto partial = [](std::size_t i, const Site& site, const Value& t) {
    const Value logit = site.input(0), label = site.input(1);
    if (i == 1) return t * -logit;
    // sigmoid(x) - y cancels where both are near 1, and (1 - y) - sigmoid(-x) does not.
    const Value nearest = prim::where(prim::lt(prim::constant(0.5, label), label),
                                      prim::constant(1, label), prim::constant(0, label));
    const Value sign = nearest * -2 + 1;
    return t * (prim::logistic(logit * sign) * sign + (nearest - label));
  };
  return apply_pointwise({"logistic_loss", body, partial}, {value_of(logits), value_of(target)});
}

Value floored(const Value& x, double floor) {
  return prim::apply(Op::kMaximum, x, prim::constant(floor, x));
}
Value log_of_yes(const Value& p) { return floored(prim::log(p), -100); }
Value log_of_no(const Value& p) { return floored(prim::apply(Op::kLog1p, -p), -100); }

int64_t class_dim(const Tensor& x, const char* op) {
  if (x.dim() == 0)
    fail<ValueError>(op, "needs an input of shape [C] or [N, C, ...], got a 0-d tensor");
  return x.dim() == 1 ? 0 : 1;
}

// The weights of the classes, with the input's rank.
Tensor class_weights(const Loss& loss, const Tensor& x, const Tensor& weight) {
  const int64_t dim = class_dim(x, loss.op);
  if (!require_equal(weight.shape(), Shape{x.size(dim)}, loss.op)) {
    fail(loss.op, "needs one weight for each of the ", x.size(dim), " classes, got shape ",
         weight.shape());
  }
  Shape shape(x.dim(), 1);
  shape[dim] = x.size(dim);
  return reshape(loss.widen(weight), shape);
}

Tensor loss_of_classes(const Loss& loss, const Tensor& log_probs, const Tensor& target,
                       const Tensor& weight, int64_t ignore_index, double smoothing) {
  const int64_t dim = class_dim(log_probs, loss.op);
  Shape shape = log_probs.shape();
  shape.erase_at(dim);
  if (target.dtype() != int64 && target.dtype() != uint8)
    fail(loss.op, "needs int64 classes as the target, got ", target.dtype());
  const bool lone = log_probs.dim() == 1 && target.dim() == 1 && target.size(0).is(1);
  if (!lone && !require_equal(target.shape(), shape, loss.op)) {
    const bool wrong_batch =
        dim == 1 && target.dim() == shape.ssize() && !known_equal(target.size(0), shape[0]);
    raise(wrong_batch ? ErrorKind::kValue : ErrorKind::kRuntime, loss.op,
          {"needs a target of shape ", shape, " for an input of shape ", log_probs.shape(),
           ", got ", target.shape()});
  }
  const Tensor classes = (lone ? reshape(target, {}) : target).to(int64);
  const Tensor counted = ne(classes, ignore_index);
  const Value index = prim::unsqueeze(value_of(where(counted, classes, 0)), dim);
  const auto pick = [&](const Tensor& from, int flags) {
    return wrap(prim::squeeze(prim::take_along(value_of(from), index, dim, flags), dim));
  };
  Tensor gains = pick(log_probs, prim::kUniqueIndices);
  Tensor weights = counted;
  const Tensor per_class = weight.defined() ? class_weights(loss, log_probs, weight) : Tensor();
  if (weight.defined()) {
    weights = where(counted, pick(per_class, 0), 0);
    gains = gains * weights;
  }
  if (smoothing > 0)
    gains = gains * (1 - smoothing) + mean(loss.weighted(log_probs, per_class), dim) * smoothing;
  return loss.result(where(counted, -gains, 0), weights);
}

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                const Tensor& weight) {
  return Loss::run("mse_loss", reduction, {x, target}, [&](const Loss& loss) {
    return loss.result(
        loss.weighted(square(widened_float(loss.widen(x), loss.op) - loss.widen(target)), weight),
        weight);
  });
}

Tensor l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
               const Tensor& weight) {
  return Loss::run("l1_loss", reduction, {x, target}, [&](const Loss& loss) {
    return loss.result(loss.weighted(abs(loss.widen(x) - loss.widen(target)), weight), weight);
  });
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                      double beta) {
  const OperatorName naming("smooth_l1_loss");
  if (!(beta >= 0)) fail("smooth_l1_loss", "needs beta to be at least 0, got ", beta);
  if (beta == 0) return l1_loss(x, target, reduction);
  return Loss::run("smooth_l1_loss", reduction, {x, target}, [&](const Loss& loss) {
    const Tensor losses = huber(loss.widen(x) - loss.widen(target), beta);
    return loss.result(beta == 1 ? losses : losses / beta);
  });
}

Tensor huber_loss(const Tensor& x, const Tensor& target, const std::string& reduction, double delta,
                  const Tensor& weight) {
  const OperatorName naming("huber_loss");
  if (!(delta > 0)) fail("huber_loss", "needs a positive delta, got ", delta);
  return Loss::run("huber_loss", reduction, {x, target}, [&](const Loss& loss) {
    return loss.result(loss.weighted(huber(loss.widen(x) - loss.widen(target), delta), weight));
  });
}

Tensor poisson_nll_loss(const Tensor& x, const Tensor& target, bool log_input, bool full,
                        double eps, const std::string& reduction) {
  return Loss::run("poisson_nll_loss", reduction, {x, target}, [&](const Loss& loss) {
    const Tensor rate = loss.widen(x), count = loss.widen(target);
    const Tensor losses = log_input ? exp(rate) - count * rate : rate - count * log(rate + eps);
    if (!full) return loss.result(losses);
    const Tensor small = le(count, 1);
    const Tensor n = where(small, 1, count);
    // With Stirling's term the large parts cancel, which leaves n (r - 1 - log(r)) for r = rate /
    // n.
    const Tensor log_n = log(n);
    const Tensor guess = where(small, 1, rate);
    const Tensor excess = log_input ? expm1(guess - log_n) : (guess - n + eps) / n;
    const Tensor is_near = ~small & lt(abs(excess), 0.5);
    const Tensor near = where(is_near, excess, 0);
    const Tensor deviance = where(is_near, n * (near - log1p(near)) - (log_input ? 0 : eps),
                                  losses + where(small, 0, n * (log_n - 1)));
    return loss.result(deviance + where(small, 0, (log_n + kLog2Pi) / 2));
  });
}

Tensor gaussian_nll_loss(const Tensor& x, const Tensor& target, const Operand& variance, bool full,
                         double eps, const std::string& reduction) {
  return Loss::run(
      "gaussian_nll_loss", reduction, {x, target, variance.is_tensor() ? variance.tensor() : x},
      [&](const Loss& loss) {
        const Tensor error = loss.widen(x) - loss.widen(target);
        Tensor spread = as_tensor(variance, error.dtype(), x.device());
        if (variance.is_tensor()) {
          if (spread.dim() == x.dim() - 1) spread = unsqueeze(spread, -1);
          if (spread.dim() != x.dim() || !is_expandable_to(spread.shape(), x.shape(), loss.op)) {
            fail<ValueError>(loss.op, "needs a var of the input's shape ", x.shape(),
                             ", or one that lacks or broadcasts a dimension, got ",
                             variance.tensor().shape());
          }
        }
        prim::check(value_of(~lt(spread, 0)), ErrorKind::kValue, loss.op,
                    "needs a var of at least 0, got {}", value_of(spread.detach()));
        // The floor only steadies the value: a variance below it still gets a gradient.
        spread = where(lt(spread, eps), spread - spread.detach() + eps, spread);
        const Tensor doubled = log(spread) + square(error / sqrt(spread));
        return loss.result((full ? doubled + kLog2Pi : doubled) * 0.5);
      });
}

Tensor nll_loss(const Tensor& log_probs, const Tensor& target, const Tensor& weight,
                int64_t ignore_index, const std::string& reduction) {
  return Loss::run("nll_loss", reduction, {log_probs}, [&](const Loss& loss) {
    return loss_of_classes(loss, widened_float(log_probs, loss.op), target, weight, ignore_index,
                           0);
  });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight,
                     int64_t ignore_index, const std::string& reduction, double label_smoothing) {
  const OperatorName naming("cross_entropy");
  const bool soft = is_floating_point(target.dtype()) && target.dim() == logits.dim();
  return Loss::run(
      "cross_entropy", reduction, {logits, soft ? target : logits}, [&](const Loss& loss) {
        if (!(label_smoothing >= 0 && label_smoothing <= 1))
          fail(loss.op, "needs label_smoothing in [0, 1], got ", label_smoothing);
        const int64_t dim = class_dim(logits, loss.op);
        const Tensor log_probs = log_softmax(loss.widen(widened_float(logits, loss.op)), dim);
        if (!soft)
          return loss_of_classes(loss, log_probs, target, weight, ignore_index, label_smoothing);
        loss.check_same_shape(logits, target);
        if (ignore_index >= 0)
          fail(loss.op, "cannot ignore the class ", ignore_index,
               " when the target holds probabilities");
        Tensor probs = loss.widen(target);
        if (label_smoothing > 0)
          probs = probs * (1 - label_smoothing) +
                  as_tensor(label_smoothing, probs.dtype(), probs.device()) / logits.size(dim);
        if (weight.defined()) probs = probs * class_weights(loss, logits, weight);
        // A class that is masked out with -inf and has probability 0 adds nothing.
        return loss.result(
            -sum(probs * where(eq(probs, 0) & isneginf(log_probs), 0, log_probs), dim));
      });
}

Tensor binary_cross_entropy(const Tensor& probs, const Tensor& target, const Tensor& weight,
                            const std::string& reduction) {
  return Loss::run("binary_cross_entropy", reduction, {probs, target}, [&](const Loss& loss) {
    loss.check_same_shape(probs, target);
    const Tensor p = loss.widen(probs), y = loss.widen(target);
    for (const Tensor* operand : {&p, &y}) {
      prim::check(value_of(ge(*operand, 0) & le(*operand, 1)), ErrorKind::kRuntime, loss.op,
                  text("needs ", operand == &p ? "an input" : "a target", " in [0, 1], got {}"),
                  value_of(operand->detach()));
    }
    const auto body = [](Inputs in) {
      return (in[1] - 1) * log_of_no(in[0]) - in[1] * log_of_yes(in[0]);
    };
    const auto partial = [](std::size_t i, const Site& site, const Value& t) {
      const Value at = site.input(0);
      if (i == 1) return t * (log_of_no(at) - log_of_yes(at));
      // Only at the ends is the slope bounded, by PyTorch's bound.
      const Value spread = at * (1 - at), label = site.input(1);
      const double smallest = at.dtype() == float64 ? 0x1p-1022 : 0x1p-126;
      return t * ((at - label) / prim::where(prim::eq(spread, 0), prim::constant(1e-12, at),
                                             floored(spread, smallest)));
    };
    return loss.result(loss.weighted(
        apply_pointwise({loss.op, body, partial}, {value_of(p), value_of(y)}), weight));
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const Tensor& weight, const std::string& reduction,
                                        const Tensor& pos_weight) {
  return Loss::run(
      "binary_cross_entropy_with_logits", reduction, {logits, target}, [&](const Loss& loss) {
        loss.check_same_shape(logits, target);
        const Tensor x = loss.widen(logits), y = loss.widen(target);
        const Tensor losses =
            pos_weight.defined()
                ? (y - 1) * logsigmoid(-x) - loss.weighted(y, pos_weight) * logsigmoid(x)
                : logistic_losses(x, y);
        return loss.result(loss.weighted(losses, weight));
      });
}

Tensor multilabel_soft_margin_loss(const Tensor& logits, const Tensor& target, const Tensor& weight,
                                   const std::string& reduction) {
  return Loss::run(
      "multilabel_soft_margin_loss", reduction, {logits, target}, [&](const Loss& loss) {
        return loss.result(mean(
            loss.weighted(logistic_losses(loss.widen(logits), loss.widen(target)), weight), -1));
      });
}

Tensor kl_div(const Tensor& log_probs, const Tensor& target, const std::string& reduction,
              bool log_target) {
  const OperatorName naming("kl_div");
  const bool by_batch = reduction == "batchmean";
  return Loss::run(
      "kl_div", by_batch ? "sum" : reduction, {log_probs, target}, [&](const Loss& loss) {
        const Tensor x = loss.widen(log_probs), y = loss.widen(target);
        // Where the target's probability is 0 the term is 0, whatever the input.
        const Tensor absent = eq(y, log_target ? -kInfinity : 0.0);
        const Tensor losses = log_target ? exp(y) * where(absent, 0, y - x)
                                         : xlogy(y, y) - y * where(absent & isinf(x), 0, x);
        return loss.result(by_batch && x.dim() > 0 ? losses / x.size(0) : losses);
      });
}

}  // namespace taper

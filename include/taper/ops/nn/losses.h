// Losses. `reduction` is "mean", "sum" or "none", and an undefined weight means none.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// (x - target)^2. With a weight, "mean" is the weighted mean.
Tensor mse_loss(const Tensor& x, const Tensor& target, const std::string& reduction = "mean",
                const Tensor& weight = {});
/// |x - target|. With a weight, "mean" is the weighted mean.
Tensor l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction = "mean",
               const Tensor& weight = {});
/// Quadratic where the error is below `beta`, and of slope 1 beyond.
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction = "mean",
                      double beta = 1);
/// Quadratic where the error is below `delta`, and of slope `delta` beyond.
Tensor huber_loss(const Tensor& x, const Tensor& target, const std::string& reduction = "mean",
                  double delta = 1, const Tensor& weight = {});
/// The negative log-likelihood under Poisson distributions. `full` adds Stirling's term.
Tensor poisson_nll_loss(const Tensor& x, const Tensor& target, bool log_input = true,
                        bool full = false, double eps = 1e-8,
                        const std::string& reduction = "mean");
/// The negative log-likelihood under normal distributions. `full` adds the constant.
Tensor gaussian_nll_loss(const Tensor& x, const Tensor& target, const Operand& variance,
                         bool full = false, double eps = 1e-6,
                         const std::string& reduction = "mean");

/// Minus the log-probability of each target class, for an input of shape [C] or [N, C, ...].
Tensor nll_loss(const Tensor& log_probs, const Tensor& target, const Tensor& weight = {},
                int64_t ignore_index = -100, const std::string& reduction = "mean");
/// nll_loss of the log_softmax. The target holds classes, or probabilities in the input's shape.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight = {},
                     int64_t ignore_index = -100, const std::string& reduction = "mean",
                     double label_smoothing = 0);
/// The cross entropy of probabilities, with each logarithm kept above -100.
Tensor binary_cross_entropy(const Tensor& probs, const Tensor& target, const Tensor& weight = {},
                            const std::string& reduction = "mean");
/// The cross entropy of sigmoid(logits). `pos_weight` scales the positive term.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const Tensor& weight = {},
                                        const std::string& reduction = "mean",
                                        const Tensor& pos_weight = {});
/// The cross entropy of sigmoid(logits), averaged over the last dimension first.
Tensor multilabel_soft_margin_loss(const Tensor& logits, const Tensor& target,
                                   const Tensor& weight = {},
                                   const std::string& reduction = "mean");
/// target * (log(target) - log_probs). "batchmean" divides the sum by the first size.
Tensor kl_div(const Tensor& log_probs, const Tensor& target, const std::string& reduction = "mean",
              bool log_target = false);

/// Connectionist temporal classification, for log-probabilities of shape [T, N, C] or [T, C].
/// The targets are padded rows, or one concatenation. `zero_infinity` drops impossible ones.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank = 0,
                const std::string& reduction = "mean", bool zero_infinity = false);

}  // namespace taper

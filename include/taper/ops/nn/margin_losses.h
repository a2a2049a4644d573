// Similarities of vectors, and the losses that ask for a margin. `reduction` is as in losses.h.
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper {

/// x / max(|x|, eps), with the p-norm over `dims`.
Tensor normalize(const Tensor& x, double p = 2, const Dims& dims = 1, double eps = 1e-12);
/// The dot product along `dim` of the two, each normalised.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8);
/// The p-norm of a - b + eps over the last dimension.
Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p = 2, double eps = 1e-6,
                         bool keepdim = false);

/// log(1 + exp(-target * x)).
Tensor soft_margin_loss(const Tensor& x, const Tensor& target,
                        const std::string& reduction = "mean");
/// max(0, margin - target * (a - b)).
Tensor margin_ranking_loss(const Tensor& a, const Tensor& b, const Tensor& target,
                           double margin = 0, const std::string& reduction = "mean");
/// x where the target is 1, and max(0, margin - x) where it is -1.
Tensor hinge_embedding_loss(const Tensor& x, const Tensor& target, double margin = 1,
                            const std::string& reduction = "mean");
/// 1 - cos(a, b) where the target is 1, and max(0, cos(a, b) - margin) where it is -1.
Tensor cosine_embedding_loss(const Tensor& a, const Tensor& b, const Tensor& target,
                             double margin = 0, const std::string& reduction = "mean");
/// The sum of max(0, margin - x[target] + x[i])^p over the other classes, divided by their total.
Tensor multi_margin_loss(const Tensor& x, const Tensor& target, int64_t p = 1, double margin = 1,
                         const Tensor& weight = {}, const std::string& reduction = "mean");
/// As multi_margin_loss, for each class that a row of the target lists before its first -1.
Tensor multilabel_margin_loss(const Tensor& x, const Tensor& target,
                              const std::string& reduction = "mean");
/// max(0, margin + d(anchor, positive) - d(anchor, negative)), where d is pairwise_distance.
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           double margin = 1, double p = 2, double eps = 1e-6, bool swap = false,
                           const std::string& reduction = "mean");
/// As triplet_margin_loss, for any distance. `swap` takes the nearer of the two to the negative.
Tensor triplet_margin_with_distance_loss(
    const Tensor& anchor, const Tensor& positive, const Tensor& negative,
    const std::function<Tensor(const Tensor&, const Tensor&)>& distance, double margin = 1,
    bool swap = false, const std::string& reduction = "mean");

}  // namespace taper

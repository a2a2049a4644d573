// Extremes, sorting, ranks and searching. NaN comes after every number.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The smallest and the largest elements.
struct Extremes {
  Tensor min, max;
};

/// The largest element. Ties share the gradient.
Tensor max(const Tensor& x);
/// The first largest element along a dimension, which alone gets the gradient.
Selected max(const Tensor& x, int64_t dim, bool keepdim = false);
/// The smallest element. Ties share the gradient.
Tensor min(const Tensor& x);
/// The first smallest element along a dimension, which alone gets the gradient.
Selected min(const Tensor& x, int64_t dim, bool keepdim = false);
/// amin and amax.
Extremes aminmax(const Tensor& x, const Dims& dims = {}, bool keepdim = false);

/// The elements in order. Equal ones keep theirs.
Selected sort(const Tensor& x, int64_t dim = -1, bool descending = false);
/// The positions that sort() gives.
Tensor argsort(const Tensor& x, int64_t dim = -1, bool descending = false);
/// The values that sort() gives along the first dimension.
Tensor msort(const Tensor& x);
/// The k largest or smallest elements, the most extreme first.
Selected topk(const Tensor& x, const Size& k, int64_t dim = -1, bool largest = true);
/// The k-th smallest element, counting from 1.
Selected kthvalue(const Tensor& x, const Size& k, int64_t dim = -1, bool keepdim = false);
/// The middle element, or the lower of two, or NaN if any is. Ties share the gradient.
Tensor median(const Tensor& x);
/// The middle element along a dimension, or the lower of two, or the first NaN.
Selected median(const Tensor& x, int64_t dim, bool keepdim = false);
/// The median of the elements that are not NaN.
Tensor nanmedian(const Tensor& x);
/// The median along a dimension of the elements that are not NaN.
Selected nanmedian(const Tensor& x, int64_t dim, bool keepdim = false);
/// The smallest of the most frequent elements, and where it last is.
Selected mode(const Tensor& x, int64_t dim = -1, bool keepdim = false);
/// Quantiles, by "linear", "lower", "higher", "midpoint" or "nearest". A 1-d `q` adds a first
/// dimension.
Tensor quantile(const Tensor& x, const Operand& q, std::optional<int64_t> dim = {},
                bool keepdim = false, const std::string& interpolation = "linear");
/// As quantile, of the elements that are not NaN.
Tensor nanquantile(const Tensor& x, const Operand& q, std::optional<int64_t> dim = {},
                   bool keepdim = false, const std::string& interpolation = "linear");

/// Where each value would go in the last dimension of `sorted`, or of `sorted` in `sorter`'s order.
Tensor searchsorted(const Tensor& sorted, const Operand& values, bool right = false,
                    const Tensor& sorter = {});
/// searchsorted in one rising vector of boundaries.
Tensor bucketize(const Operand& x, const Tensor& boundaries, bool right = false);
/// Whether each element is among the candidates or, with `invert`, is not.
Tensor isin(const Operand& elements, const Operand& candidates, bool invert = false);

/// Distinct elements, which of them each original element is, and how many each stands for.
struct Distinct {
  Tensor values, inverse, counts;
};

/// Which members of Distinct to compute, besides the values. The others are left undefined.
struct DistinctParts {
  /// Whether to compute `inverse`.
  bool inverse = true;
  /// Whether to compute `counts`.
  bool counts = true;
};

/// The distinct elements, or slices along a dimension, in rising order.
Distinct unique(const Tensor& x, std::optional<int64_t> dim = {}, const DistinctParts& parts = {});
/// The first element, or slice along a dimension, of each run of equal ones.
Distinct unique_consecutive(const Tensor& x, std::optional<int64_t> dim = {},
                            const DistinctParts& parts = {});

}  // namespace taper

// Counting the elements that fall in bins. A bin holds its lower edge, and the last its upper too.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// What each bin holds, and the edges of the bins along each dimension.
struct Histogram {
  Tensor totals;
  Tensors edges;
};

/// Counts in equal bins from `min` to `max` or, if those are equal, over the elements' range.
Tensor histc(const Tensor& x, const Size& bins = 100, double min = 0, double max = 0);
/// Counts or weighs all elements in the bins between rising edges. A density integrates to 1.
Histogram histogram(const Tensor& x, const Tensor& edges, const Tensor& weight = {},
                    bool density = false);
/// As above, in equal bins over a (lower, upper) range, which is by default that of the elements.
Histogram histogram(const Tensor& x, const Size& bins = 100, const std::vector<double>& range = {},
                    const Tensor& weight = {}, bool density = false);
/// As histogram, of the points whose coordinates are the last dimension.
Histogram histogramdd(const Tensor& points, const Tensors& edges, const Tensor& weight = {},
                      bool density = false);
/// As above, in equal bins. `ranges` is empty, or has a (lower, upper) pair for each coordinate.
Histogram histogramdd(const Tensor& points, const Shape& bins,
                      const std::vector<double>& ranges = {}, const Tensor& weight = {},
                      bool density = false);
/// How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, const Size& min_length = 0);

}  // namespace taper

// Looking up rows of a table.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// How rows are looked up.
struct EmbeddingOptions {
  /// A row that gets no gradient, and that a bag leaves out.
  std::optional<int64_t> padding_idx = {};
  /// Rows that are used are first scaled down, in place, to at most this norm.
  std::optional<double> max_norm = {};
  double norm_type = 2;
  /// Whether a row's gradient is divided by how often it is used.
  bool scale_grad_by_freq = false;
};

/// How the rows of a bag become one.
struct EmbeddingBagOptions {
  /// "sum", "mean" or "max". An empty bag gives zeros.
  std::string mode = "mean";
  /// A factor for each index, for a sum.
  Tensor per_sample_weights = {};
  /// Whether the last offset ends the last bag, rather than starting it.
  bool include_last_offset = false;
};

/// The row of `weight` for each index.
Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});
/// One row for each bag of indices. A bag is a row of a matrix, or starts at an offset into a
/// vector.
Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets = {},
                     const EmbeddingBagOptions& bag = {}, const EmbeddingOptions& options = {});
/// Adds a dimension with a 1 at each index and 0 elsewhere. -1 means as many classes as are needed.
Tensor one_hot(const Tensor& indices, const Size& classes = -1);

}  // namespace taper

// Lookups whose gradient has only the rows that they read.
//
// backward() leaves such a gradient sparse if the table is a leaf without hooks, and no transform
// or dense use reaches it. Tensor::grad() turns it into a dense one, and sparse::grad does not.
#pragma once

#include "taper/ops/nn/embedding.h"
#include "taper/sparse/tensor.h"

namespace taper::sparse {

/// taper::embedding, with a sparse gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});
/// taper::embedding_bag, with a sparse gradient.
Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets = {},
                     const EmbeddingBagOptions& bag = {}, const EmbeddingOptions& options = {});

/// A tensor's gradient, if that is sparse.
std::optional<SparseTensor> grad(const Tensor& leaf);
/// Replaces a tensor's gradient by a sparse one.
void set_grad(const Tensor& leaf, const SparseTensor& gradient);

}  // namespace taper::sparse

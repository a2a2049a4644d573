// Attention.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The optional arguments of scaled_dot_product_attention.
struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. It is added to the scores or, if bool, says which count.
  Tensor attn_mask = {};
  /// The probability of dropping each weight.
  double dropout_p = 0;
  /// Whether query i sees only the keys up to i.
  bool is_causal = false;
  /// The scores' factor: by default one over the root of a key's length.
  std::optional<double> scale = {};
  /// Whether groups of query heads, in dimension -3, share a head of the keys and of the values.
  bool enable_gqa = false;
};

/// softmax(scale * query key^T + mask) value. A query that sees no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace taper

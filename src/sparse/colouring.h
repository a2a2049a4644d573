// How to get a sparse matrix J from a few products with it.
//
// Columns of one colour are added up by one product J v, and rows of one colour by one w^T J. The
// colours are chosen so that each entry is alone in one element of one product.
#pragma once

#include "sparse/pattern.h"

namespace taper::detail {

struct Colouring {
  /// For each column or row, its colour, or -1 if no product needs it.
  std::vector<int32_t> colours;
  int32_t count = 0;
};

struct Compression {
  Colouring columns, rows;
  /// Where each entry is, once the products are joined end to end with those of columns first.
  std::vector<int64_t> positions = {};
};

/// By columns, by rows, or by both if a few long rows or columns make that cheaper.
Compression compress(const Pattern& pattern);
/// By columns, for a symmetric matrix, of which an entry may be read from its mirror image.
Compression compress_symmetric(const Pattern& pattern);

}  // namespace taper::detail

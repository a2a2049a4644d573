// The parser of Einstein notation.
#pragma once

#include <string_view>
#include <vector>

#include "taper/core/small_vector.h"

namespace taper::detail {

/// Labels below this are the letters A to Z and a to z. The rest are the dimensions of an ellipsis.
inline constexpr int64_t kLetterLabels = 52;

/// A label for each dimension of each operand, and of the result, where none repeats.
struct EinsumEquation {
  std::vector<Ints> operands;
  Ints result;
  /// All labels are below this.
  int64_t label_count = kLetterLabels;
};

/// Raises unless the equation is well formed and fits operands of these ranks.
EinsumEquation parse_einsum(std::string_view equation, const Ints& ranks);
/// The letter, or "..." for a dimension of an ellipsis.
std::string einsum_label_name(int64_t label);

}  // namespace taper::detail

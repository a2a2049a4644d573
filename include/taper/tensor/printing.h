// Tensors as text. to_string(tensor) is declared with Tensor.
#pragma once

#include <iosfwd>

#include "taper/tensor/tensor.h"

namespace taper {

/// How tensors are printed.
struct PrintOptions {
  /// Digits after the point.
  int64_t precision = 4;
  /// A tensor with more elements than this is summarised.
  int64_t threshold = 1000;
  /// How many positions a summary shows at each end of a dimension.
  int64_t edgeitems = 3;
  /// Characters to a line.
  int64_t linewidth = 80;
  /// Whether to use exponents. By default, where the magnitudes call for them.
  std::optional<bool> sci_mode = {};
};

/// The options in force.
PrintOptions get_printoptions();
/// Sets the options, for all threads.
void set_printoptions(const PrintOptions& options);

/// As to_string(tensor), with another word than "tensor" in front.
std::string to_string(const Tensor& tensor, const std::string& name);
/// Writes to_string(tensor).
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace taper

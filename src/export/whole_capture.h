// A function as a graph that says all that a call of it does.
#pragma once

#include "compiler/frontend/captured_parts.h"

namespace taper::detail::exporting {

/// The graph's outputs are the results, each a copy of its own, and then the new elements for each
/// of the call's writes. The function has no other effect.
struct WholeCapture : CapturedParts {
  WholeCapture(const char* op, const std::function<Tensors(const Tensors&)>& function,
               const Tensors& examples, const CaptureOptions& options);

  /// It is an argument or a captured tensor.
  const Source& source_of(int lifted) const { return call->guards().inputs()[lifted].source; }

  std::size_t result_count;
};

}  // namespace taper::detail::exporting

// Results of a Function that are views of its inputs or of its other results.
//
// The `call` is pure, so it copies them. Afterwards the caller's tensors become views again, by the
// steps that the forward took.
#pragma once

#include <optional>

#include "tensor/impl.h"

namespace taper::detail {

struct ReturnedView {
  /// The position of what it views, among the inputs or else the outputs.
  std::size_t source = 0;
  bool is_of_input = false;
  /// Whether the steps lead from the source's base, and not from the source.
  bool is_from_base = false;
  Ref<const ViewStep> steps;
};

/// The outputs, and after them each base that the forward made and did not return, if the outputs
/// that view it must overlap.
Tensors with_overlapped_bases(const Tensors& outputs, const Tensors& inputs);

/// How output `o` of a forward views one of `inputs` or `outputs`, if it does. `originals` are the
/// caller's tensors, for which the inputs may stand.
std::optional<ReturnedView> find_view(std::size_t o, const Tensors& outputs, const Tensors& inputs,
                                      const Tensors& originals);

/// The view of `source` that the caller gets, with the derivative of `result`.
Tensor rebuild_view(const ReturnedView& view, const Tensor& source, Value result,
                    const std::string& function);

}  // namespace taper::detail

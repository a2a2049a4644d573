#pragma once

#include "taper/tensor/tensor.h"

namespace taper::python {

/// The last step of a `*_like` factory: applies the memory format, if named, and requires_grad.
Tensor finish_in_format(const Tensor& made, const Options& options, const std::string& format);
/// `resize_`, after which the elements lie in memory in the named order.
Tensor resize_in_format(const Tensor& x, const Shape& shape, const std::string& format);

}  // namespace taper::python

// The in-place and `out=` forms of any operator.
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper {

/// Python's `x.op_(...)`: overwrites `x` with `function(x)`, as in
/// `apply_(x, [](const Tensor& t) { return clamp(t, 0, 1); })`. Gradients see the old elements.
const Tensor& apply_(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

/// Python's `out=`: overwrites `out` with a result of its shape, whose dtype can be cast to its
/// own.
const Tensor& store_(const Tensor& out, Tensor result);

}  // namespace taper

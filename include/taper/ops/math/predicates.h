// Tests on elements, and logic on their results.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Where an element, or either of its parts, is NaN.
Tensor isnan(const Tensor& x);
/// Where an element, or either of its parts, is infinite.
Tensor isinf(const Tensor& x);
/// Where an element is neither infinite nor NaN.
Tensor isfinite(const Tensor& x);
/// Where an element is +inf.
Tensor isposinf(const Tensor& x);
/// Where an element is -inf.
Tensor isneginf(const Tensor& x);
/// Where the imaginary part is zero.
Tensor isreal(const Tensor& x);
/// Where the sign bit is set, as it is in -0.0.
Tensor signbit(const Tensor& x);

/// Where an element is zero.
Tensor logical_not(const Tensor& x);
/// Where both are nonzero.
Tensor logical_and(const Tensor& a, const Tensor& b);
/// Where either is nonzero.
Tensor logical_or(const Tensor& a, const Tensor& b);
/// Where exactly one is nonzero.
Tensor logical_xor(const Tensor& a, const Tensor& b);

/// Where |a - b| <= atol + rtol |b|. An infinity is close only to itself.
Tensor isclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);
/// Whether isclose holds everywhere.
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);
/// Whether both have the same shape and equal elements.
bool equal(const Tensor& a, const Tensor& b);

}  // namespace taper

#pragma once

#include <gtest/gtest.h>

#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/tensor/printing.h"

namespace taper {

inline Tensor doubles(const NestedNumbers& numbers) { return tensor(numbers, {.dtype = float64}); }

inline testing::AssertionResult close(const Tensor& got, const Tensor& want) {
  const bool same = got.shape() == want.shape() &&
                    (got.numel() == 0 || (got - want).abs().amax().item<double>() < 1e-9);
  return testing::AssertionResult(same) << "got " << got << ", wanted " << want;
}

}  // namespace taper

// Functions, as source, that generated kernels call.
#pragma once

#include <string>

#include "taper/core/dtype.h"

namespace taper::detail::codegen {

/// Every kernel starts with this.
extern const char* const kCommonLibrary;
/// Complex arithmetic, under the primitives' names with a suffix: mul_complex64, exp_complex64, ...
std::string complex_library(DType dtype);

}  // namespace taper::detail::codegen

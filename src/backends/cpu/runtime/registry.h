// How CPU kernels become known. Each file of kernels ends with one KernelRegistration.
#pragma once

#include <span>

#include "dispatch/backend.h"

namespace taper::detail::cpu {

struct NamedKernel {
  /// A primitive's name, or the tag of a fused `call`.
  const char* name;
  Kernel kernel;
};

struct KernelRegistration {
  KernelRegistration(std::initializer_list<NamedKernel> kernels);
  /// One kernel for all the primitives of Op.
  explicit KernelRegistration(Kernel elementwise);
};

/// A shape or strides as plain integers, which they always are in a kernel.
inline std::span<const int64_t> plain(const Shape& shape) {
  return {reinterpret_cast<const int64_t*>(shape.data()), shape.size()};
}

}  // namespace taper::detail::cpu

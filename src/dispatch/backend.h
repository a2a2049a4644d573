// What a device provides. A backend has kernels, and no shape, derivative or batching code.
#pragma once

#include <string_view>

#include "core/primitive.h"

namespace taper::detail {

/// The work for a kernel: fill the outputs, whose layouts the shape rule chose. Inputs may have any
/// strides. No size is symbolic. A kernel whose outputs all have no elements is not called.
struct KernelCall {
  Inputs inputs;
  const Attrs& attrs;
  Inputs outputs;
  /// Null for a fused kernel.
  const Primitive* primitive = nullptr;
};

using Kernel = void (*)(const KernelCall&);

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Ref<Storage> allocate(int64_t bytes, Device device) = 0;
  /// Runs a primitive's kernel. `transfer` goes to the backend of whichever side is not the CPU.
  virtual void run(const KernelCall& call) = 0;
  /// The kernel that a `call` may name in place of its body, or null.
  virtual Kernel fused_kernel(std::string_view /*tag*/) { return nullptr; }
  virtual bool has_float64(Device /*device*/) { return true; }
  /// Applies a primitive: by default the shape rule, then allocate, then run. A device that defers
  /// its work overrides this.
  virtual Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  /// Starts whatever work it has deferred.
  virtual void flush(Device /*device*/) {}
};

/// Raises if the device is not available.
Backend& backend_for(Device device);
/// Returns the backend that was there before, if any.
Backend* install_backend(DeviceType type, Backend* backend);

}  // namespace taper::detail

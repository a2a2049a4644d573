// Compiled kernels, kept in memory and, as the driver's binaries, on disk.
#pragma once

#include <unordered_map>

#include "backends/gpu/opencl/api.h"

namespace taper::detail::opencl {

/// It is not safe to use from several threads at once.
class KernelCache {
 public:
  KernelCache(Handle context, Handle device);

  /// The function `run` of a generated source. It lives as long as the process.
  Handle kernel(const std::string& source);

  int64_t compiled = 0, loaded = 0;

 private:
  Handle compile(const std::string& source) const;
  /// Null if the driver refuses it.
  Handle load(const std::string& binary) const;

  Handle context_, device_;
  std::string options_;
  /// What a binary depends on, apart from the source.
  std::string identity_;
  std::unordered_map<std::string, Handle> kernels_;
};

}  // namespace taper::detail::opencl

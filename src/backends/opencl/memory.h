// A pool of device buffers. The queue runs in order, so a buffer may be handed out again while work
// that uses it is still waiting.
#pragma once

#include <map>
#include <mutex>

#include "backends/opencl/api.h"
#include "core/storage.h"
#include "taper/backends/xpu.h"

namespace taper::detail::opencl {

class MemoryPool {
 public:
  MemoryPool(Handle context, Handle device);

  /// The storage's data is the buffer's handle.
  Ref<Storage> allocate(int64_t bytes);
  void release_unused();
  xpu::Memory usage();

 private:
  class Loan;

  void release_unused_locked();

  Handle context_;
  int64_t largest_;
  std::mutex mutex_;
  std::multimap<int64_t, Handle> unused_;
  xpu::Memory usage_;
};

}  // namespace taper::detail::opencl

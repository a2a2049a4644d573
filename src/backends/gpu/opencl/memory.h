// A pool of device buffers. The queue runs in order, so a buffer may be handed out again while work
// that uses it is still waiting.
#pragma once

#include <map>
#include <mutex>

#include "backends/gpu/opencl/api.h"
#include "core/storage.h"
#include "taper/backends/xpu.h"

namespace taper::detail::opencl {

class MemoryPool {
 public:
  MemoryPool(Handle context, Handle device, Handle queue);

  /// The storage's data is the buffer's handle.
  Ref<Storage> allocate(int64_t bytes);
  void release_unused();
  xpu::Memory usage();

  /// Returns the status of `request()`. A driver may commit a buffer's memory only at its first
  /// use, so any request can find none. It is then made once more, after the unused buffers have
  /// gone.
  template <class Request>
  Status with_room(const Request& request) {
    const Status status = request();
    if (!is_out_of_memory(status)) return status;
    make_room();
    return request();
  }

 private:
  class Loan;

  void make_room();
  /// Null if there is no room.
  Handle take(int64_t size);

  Handle context_, queue_;
  int64_t largest_;
  std::mutex mutex_;
  std::multimap<int64_t, Handle> unused_;
  xpu::Memory usage_;
};

}  // namespace taper::detail::opencl

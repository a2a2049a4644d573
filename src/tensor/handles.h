// Follows Tensor handles by their addresses.
//
// A C++ function that captures a tensor by reference reads whatever that handle holds when it runs.
// A compiled one must too, so its trace notes the handles that it copies or uses, and each call
// reads them again. A handle's destructor says when that is no longer possible.
#pragma once

#include <atomic>

#include "taper/tensor/tensor.h"

namespace taper::detail {

class WatchedHandle final : public Object {
 public:
  explicit WatchedHandle(const Tensor& handle);
  ~WatchedHandle() override;

  /// Null once the handle has been destroyed.
  const Tensor* get() const { return handle_.load(std::memory_order_acquire); }

 private:
  friend void handle_destroyed(const Tensor& handle) noexcept;

  std::atomic<const Tensor*> handle_;
};

/// While one exists, copies of handles are reported to their thread's TensorObserver.
struct HandleWatch {
  HandleWatch() { __atomic_fetch_add(&handle_watchers, 1, __ATOMIC_RELAXED); }
  HandleWatch(const HandleWatch&) = delete;
  HandleWatch& operator=(const HandleWatch&) = delete;
  ~HandleWatch() { __atomic_fetch_sub(&handle_watchers, 1, __ATOMIC_RELAXED); }
};

}  // namespace taper::detail

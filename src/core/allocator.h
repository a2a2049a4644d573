// Host memory for tensors. Freed blocks are kept, up to a bound, to spare the page faults.
#pragma once

#include <cstddef>

namespace taper::detail {

/// Raises OutOfMemoryError. Blocks above 256 bytes are aligned to 64 bytes, the others to 16.
void* host_allocate(std::size_t bytes);
void host_free(void* block, std::size_t bytes) noexcept;
/// Returns the kept blocks to the system.
void empty_host_cache() noexcept;

struct HostMemory {
  /// Bytes in live blocks, the most there have been, and bytes kept for reuse. Blocks of up to 256
  /// bytes are not counted.
  std::size_t in_use = 0, peak = 0, cached = 0;
  std::size_t allocations = 0;
};
HostMemory host_memory();
void reset_peak_host_memory();

/// Uninitialised working memory for a kernel.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes) : bytes_(bytes), block_(host_allocate(bytes)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { host_free(block_, bytes_); }

  template <class T>
  T* as() const {
    return static_cast<T*>(block_);
  }

 private:
  std::size_t bytes_;
  void* block_;
};

}  // namespace taper::detail

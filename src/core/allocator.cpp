#include "core/allocator.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>

#include "core/real_time.h"
#include "core/sanitizer.h"
#include "taper/core/error.h"
#include "taper/core/pool.h"

namespace taper::detail {
namespace {

constexpr std::size_t kSmallest = kAddressSanitizer ? 1 : 16;
constexpr std::size_t kMaxPooled = 256;
constexpr std::size_t kMinMapped = std::size_t{1} << 18;
constexpr std::size_t kHugePage = std::size_t{1} << 21;
constexpr std::size_t kLargest = std::size_t{1} << 46;
constexpr int kClassesPerDoubling = 8;
// Recycled blocks would hide a use after free.
constexpr bool kCaching = !kAddressSanitizer;

// Live and kept blocks together stay within a quarter more than the peak of the live ones, plus
// this much. So the cache adds little to a program's peak memory.
constexpr std::size_t kSlack = std::size_t{16} << 20;
constexpr std::size_t kMaxCache = std::size_t{2} << 30;

struct SizeClass {
  int index;
  std::size_t bytes;
};

SizeClass size_class(std::size_t bytes) {
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 4;
  const std::size_t steps = ((bytes - 1) >> shift) + 1;
  return {shift * kClassesPerDoubling + static_cast<int>(steps), steps << shift};
}

void* system_allocate(std::size_t bytes) {
  void* block = nullptr;
  if (bytes < kMinMapped || !kCaching) {
    return posix_memalign(&block, 64, bytes) == 0 ? block : nullptr;
  }
  const std::size_t padding = bytes >= kHugePage ? kHugePage : 0;
  block =
      mmap(nullptr, bytes + padding, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  if (padding == 0) return block;
  const std::size_t lead = -reinterpret_cast<uintptr_t>(block) % kHugePage;
  char* aligned = static_cast<char*>(block) + lead;
  if (lead > 0) munmap(block, lead);
  munmap(aligned + bytes, padding - lead);
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return aligned;
}

void system_free(void* block, std::size_t bytes) {
  if (bytes < kMinMapped || !kCaching) return std::free(block);
  munmap(block, bytes);
}

// A kept block is on two lists: that of its size class, and that of all blocks by age.
struct Kept {
  struct Links {
    Kept* newer;
    Kept* older;
  };
  Links links[2];
  SizeClass size;
};

class Cache {
 public:
  void* allocate(std::size_t bytes) {
    const SizeClass size = size_class(bytes);
    const std::lock_guard lock(mutex);
    void* block = classes_[size.index].newest;
    if (block) {
      remove(static_cast<Kept*>(block));
    } else {
      const std::size_t live = counts.in_use + size.bytes;
      const std::size_t peak = std::max(counts.peak, live);
      shrink_to(peak + peak / 4 + kSlack - live);
      block = system_allocate(size.bytes);
      if (!block) {
        shrink_to(0);
        block = system_allocate(size.bytes);
      }
      if (!block) return nullptr;
    }
    poison(static_cast<char*>(block) + bytes, size.bytes - bytes);
    ++counts.allocations;
    counts.in_use += size.bytes;
    counts.peak = std::max(counts.peak, counts.in_use);
    return block;
  }

  void free(void* block, std::size_t bytes) {
    unpoison(block, sizeof(Kept));
    auto* kept = static_cast<Kept*>(block);
    kept->size = size_class(bytes);
    const std::lock_guard lock(mutex);
    counts.in_use -= kept->size.bytes;
    counts.cached += kept->size.bytes;
    for (int which = 0; which < 2; ++which) {
      List& list = list_of(kept, which);
      kept->links[which] = {nullptr, list.newest};
      (list.newest ? list.newest->links[which].newer : list.oldest) = kept;
      list.newest = kept;
    }
    shrink_to(kCaching ? kMaxCache : 0);
  }

  void shrink_to(std::size_t bytes) {
    while (counts.cached > bytes) {
      Kept* oldest = all_.oldest;
      remove(oldest);
      system_free(oldest, oldest->size.bytes);
    }
  }

  std::mutex mutex;
  HostMemory counts;

 private:
  struct List {
    Kept* newest = nullptr;
    Kept* oldest = nullptr;
  };

  List& list_of(const Kept* kept, int which) { return which ? all_ : classes_[kept->size.index]; }

  void remove(Kept* kept) {
    for (int which = 0; which < 2; ++which) {
      List& list = list_of(kept, which);
      const Kept::Links links = kept->links[which];
      (links.newer ? links.newer->links[which].older : list.newest) = links.older;
      (links.older ? links.older->links[which].newer : list.oldest) = links.newer;
    }
    counts.cached -= kept->size.bytes;
  }

  List classes_[48 * kClassesPerDoubling];
  List all_;
};

constinit Cache cache;

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

void return_to_cache(void* block, std::size_t bytes) noexcept { cache.free(block, bytes); }

}  // namespace

void* host_allocate(std::size_t bytes) {
  if (bytes <= kMaxPooled) return pool_allocate(std::max(bytes, kSmallest));
  void* block = real_time_memory ? real_time_memory->take(bytes, return_to_cache) : nullptr;
  if (!block && bytes <= kLargest) block = cache.allocate(bytes);
  if (!block) fail<OutOfMemoryError>("allocate", "out of memory: cannot get ", bytes, " bytes");
  return block;
}

void host_free(void* block, std::size_t bytes) noexcept {
  if (bytes <= kMaxPooled) return pool_free(block, std::max(bytes, kSmallest));
  if (real_time_memory) return real_time_memory->keep(block, bytes, return_to_cache);
  cache.free(block, bytes);
}

void empty_host_cache() noexcept {
  const std::lock_guard lock(cache.mutex);
  cache.shrink_to(0);
}

HostMemory host_memory() {
  const std::lock_guard lock(cache.mutex);
  return cache.counts;
}

void reset_peak_host_memory() {
  const std::lock_guard lock(cache.mutex);
  cache.counts.peak = cache.counts.in_use;
}

}  // namespace taper::detail

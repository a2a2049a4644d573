#include "core/real_time.h"

#include <new>

#include "core/sanitizer.h"

namespace taper::detail {

constinit thread_local RealTimeMemory* real_time_memory = nullptr;

RealTimeMemory::~RealTimeMemory() {
  while (const Kept* block = kept_) {
    const Kept kept = *block;
    kept.release(std::exchange(kept_, kept.next), kept.bytes);
  }
  for (ThreadState::FreeList& list : state_.free_lists) {
    while (list.head) ::operator delete(std::exchange(list.head, *static_cast<void**>(list.head)));
  }
}

void* RealTimeMemory::take(std::size_t bytes, Release release) {
  for (Kept** link = &kept_; *link; link = &(*link)->next) {
    if ((*link)->bytes == bytes && (*link)->release == release)
      return std::exchange(*link, (*link)->next);
  }
  return nullptr;
}

void RealTimeMemory::keep(void* block, std::size_t bytes, Release release) {
  static_assert(sizeof(Kept) <= kMinBlockBytes);
  unpoison(block, bytes);
  kept_ = new (block) Kept{kept_, bytes, release};
}

}  // namespace taper::detail

#include "core/thread_state.h"

#include <pthread.h>

#include <new>

#include "core/real_time.h"
#include "core/sanitizer.h"

namespace taper::detail {

constinit thread_local ThreadState* current_thread_state = nullptr;
HostHooks host_hooks;

namespace {

constexpr std::size_t kGranule = 32;
// Recycled blocks would hide a use after free.
constexpr std::size_t kMaxPooled = kAddressSanitizer ? 0 : 1024;
constexpr int64_t kMaxFreeListLength = 2048;

void*& next_block(void* block) { return *static_cast<void**>(block); }

void return_to_system(void* block, std::size_t) noexcept { ::operator delete(block); }

// Only AddressSanitizer sends smaller blocks here.
bool is_kept_in_real_time(std::size_t bytes) {
  return real_time_memory && bytes >= RealTimeMemory::kMinBlockBytes;
}

[[gnu::noinline]] void* allocate_unpooled(std::size_t bytes) {
  void* kept =
      is_kept_in_real_time(bytes) ? real_time_memory->take(bytes, return_to_system) : nullptr;
  return kept ? kept : ::operator new(bytes);
}

[[gnu::noinline]] void free_unpooled(void* block, std::size_t bytes) {
  if (is_kept_in_real_time(bytes)) return real_time_memory->keep(block, bytes, return_to_system);
  ::operator delete(block);
}

void destroy_thread_state(void* erased) {
  auto* state = static_cast<ThreadState*>(erased);
  for (auto& list : state->free_lists) {
    while (list.head) ::operator delete(std::exchange(list.head, next_block(list.head)));
  }
  delete state;
  current_thread_state = nullptr;
}

}  // namespace

ThreadState& create_thread_state() {
  // A key's destructor runs after those of thread_local objects, which may still free tensors.
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, destroy_thread_state);
    return created;
  }();
  current_thread_state = new ThreadState;
  pthread_setspecific(key, current_thread_state);
  return *current_thread_state;
}

void* pool_allocate(std::size_t bytes) {
  if (bytes > kMaxPooled) return allocate_unpooled(bytes);
  const std::size_t granules = (bytes + kGranule - 1) / kGranule;
  auto& list = thread_state().free_lists[granules];
  if (!list.head) return ::operator new(granules* kGranule);
  --list.length;
  return std::exchange(list.head, next_block(list.head));
}

void pool_free(void* block, std::size_t bytes) noexcept {
  if (bytes > kMaxPooled) return free_unpooled(block, bytes);
  auto& list = thread_state().free_lists[(bytes + kGranule - 1) / kGranule];
  if (list.length >= kMaxFreeListLength && !real_time_memory) return ::operator delete(block);
  ++list.length;
  next_block(block) = std::exchange(list.head, block);
}

void Object::release() const noexcept {
  // The last owner needs no atomic write: nobody else can be looking.
  if (use_count() == 1 || __atomic_sub_fetch(&references_, 1, __ATOMIC_ACQ_REL) == 0) destroy();
}

void ChainedObject::destroy() const noexcept {
  ThreadState& state = thread_state();
  next_to_free_ = std::exchange(state.to_free, this);
  if (state.freeing) return;
  state.freeing = true;
  while (state.to_free) delete std::exchange(state.to_free, state.to_free->next_to_free_);
  state.freeing = false;
}

}  // namespace taper::detail

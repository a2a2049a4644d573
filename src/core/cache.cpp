#include "core/cache.h"

#include <pthread.h>

#include <mutex>

namespace taper::detail {
namespace {

constexpr std::size_t kMinEntries = 32;
constexpr int64_t kMaxBytes = 128 << 20;
constexpr int64_t kEntryBytes = 16 << 10;
// An object is out of use after this many lookups for each object in the cache.
constexpr int64_t kIdleRounds = 16;

// All caches share it, so that a fork can wait for them all. No object is made or freed under it:
// that may call into Python, or take the allocator's lock.
constinit std::mutex mutex;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

std::string_view bytes_of(ObjectCache::Key key) {
  return {reinterpret_cast<const char*>(key.data()), key.size_bytes()};
}

}  // namespace

void append_layout(const Layout& layout, CacheKey& key) {
  key.push_back(layout.shape.ssize() << 24 | static_cast<int>(layout.dtype) << 16 |
                static_cast<int>(layout.device.type) << 8 | layout.device.index);
  for (const Size& size : layout.shape) key.push_back(size.concrete());
  for (const Size& stride : layout.strides) key.push_back(stride.concrete());
}

Ref<Object> ObjectCache::find(Key key) {
  const std::lock_guard lock(mutex);
  ++lookups_;
  if (entries_.empty() || bytes_of(entries_.front().key) != bytes_of(key)) {
    const auto place = places_.find(bytes_of(key));
    if (place == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, place->second);
  }
  entries_.front().last_use = lookups_;
  return entries_.front().object;
}

Ref<Object> ObjectCache::latest() const {
  const std::lock_guard lock(mutex);
  return entries_.empty() ? nullptr : entries_.front().object;
}

bool ObjectCache::is_full() const { return entries_.size() >= kMinEntries && bytes_ >= kMaxBytes; }

bool ObjectCache::has_room() const {
  const std::lock_guard lock(mutex);
  return !is_full() || lookups_ - entries_.back().last_use > kIdleRounds * std::ssize(entries_);
}

void ObjectCache::insert(Key key, Ref<Object> object, int64_t bytes) {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex);
  const auto drop = [&](std::list<Entry>::iterator entry) {
    bytes_ -= entry->bytes;
    places_.erase(bytes_of(entry->key));
    dropped.splice(dropped.end(), entries_, entry);
  };
  if (const auto old = places_.find(bytes_of(key)); old != places_.end()) drop(old->second);
  while (is_full()) drop(std::prev(entries_.end()));
  bytes += kEntryBytes + static_cast<int64_t>(key.size_bytes());
  entries_.push_front({{key.begin(), key.end()}, std::move(object), bytes, lookups_});
  places_.emplace(bytes_of(entries_.front().key), entries_.begin());
  bytes_ += bytes;
}

void ObjectCache::clear() {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex);
  places_.clear();
  dropped.swap(entries_);
  bytes_ = 0;
}

}  // namespace taper::detail

// The cache for everything that is built from a key: programs, plans, regions and shapes.
#pragma once

#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/value.h"

namespace taper::detail {

/// The sizes must be plain. The offset is left out.
void append_layout(const Layout& layout, CacheKey& key);

/// Objects by key. It keeps 32 whatever they take, and more up to 128 MiB. The least recently used
/// make room. Any number of threads may use it, and a forked child may go on with it.
class ObjectCache {
 public:
  using Key = std::span<const int64_t>;

  /// Null if there is none.
  Ref<Object> find(Key key);
  /// The most recently used, or null.
  Ref<Object> latest() const;
  /// False if a new object would push out one that is still in use. Keys that come in turns would
  /// then always miss, so it is cheaper to do without the new one.
  bool has_room() const;
  /// `bytes` is an estimate of what the object holds.
  void insert(Key key, Ref<Object> object, int64_t bytes);
  void clear();

 private:
  struct Entry {
    std::vector<int64_t> key;
    Ref<Object> object;
    int64_t bytes, last_use;
  };

  bool is_full() const;

  /// The most recently used first.
  std::list<Entry> entries_;
  /// By the bytes of the entries' own keys.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> places_;
  int64_t bytes_ = 0, lookups_ = 0;
};

/// A cache of one kind of object.
template <class T>
class Cache : public ObjectCache {
 public:
  Ref<T> find(Key key) { return typed(ObjectCache::find(key)); }
  Ref<T> latest() const { return typed(ObjectCache::latest()); }

 private:
  static Ref<T> typed(const Ref<Object>& object) {
    return Ref<T>::share(static_cast<T*>(object.get()));
  }
};

}  // namespace taper::detail

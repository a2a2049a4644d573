// Intrusive reference counting.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "taper/core/pool.h"

namespace taper::detail {

class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
  static void operator delete(void* block, std::size_t bytes) { pool_free(block, bytes); }

  void retain() const noexcept { __atomic_fetch_add(&references_, 1, __ATOMIC_RELAXED); }
  void release() const noexcept;
  int32_t use_count() const noexcept { return __atomic_load_n(&references_, __ATOMIC_ACQUIRE); }

 protected:
  virtual void destroy() const noexcept { delete this; }

 private:
  mutable int32_t references_ = 1;
};

/// An object that can head a long chain of others. Chains are freed by a loop, not by recursion.
class ChainedObject : public Object {
 protected:
  void destroy() const noexcept override;

 private:
  mutable const ChainedObject* next_to_free_ = nullptr;
};

/// An owning pointer to an Object. Copying and destroying it work on an incomplete type.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(std::nullptr_t) {}
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  template <class U>
  requires std::is_convertible_v<U*, T*> Ref(Ref<U> other)
  noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_) object_->release();
  }

  /// Takes over the one reference that a new object starts with.
  static Ref adopt(T* object) noexcept {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref share(T* object) noexcept {
    if (object) object->retain();
    return adopt(object);
  }

  T* get() const noexcept { return static_cast<T*>(const_cast<Object*>(object_)); }
  T* operator->() const noexcept { return get(); }
  T& operator*() const noexcept { return *get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  bool operator==(const Ref& other) const noexcept = default;

 private:
  template <class U>
  friend class Ref;
  const Object* object_ = nullptr;
};

template <class T, class... Arguments>
Ref<T> make_ref(Arguments&&... arguments) {
  return Ref<T>::adopt(new T(std::forward<Arguments>(arguments)...));
}

}  // namespace taper::detail

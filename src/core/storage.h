#pragma once

#include <cstdint>

#include "core/allocator.h"
#include "core/sanitizer.h"
#include "taper/core/ref.h"
#include "taper/core/size.h"

namespace taper::detail {

/// The bytes behind some values. Fake, traced and lazy values have a storage too, without data, so
/// that aliasing and writes mean the same for them.
class Storage final : public Object {
 public:
  /// A storage without data.
  explicit Storage(Size nbytes) : nbytes(std::move(nbytes)) {}
  /// Memory that `owner` keeps alive. On a device other than the CPU, `data` is its handle.
  Storage(void* data, int64_t nbytes, Ref<Object> owner)
      : data(data), nbytes(nbytes), owner(std::move(owner)) {}
  ~Storage() override {
    if (host_bytes_ >= 0) host_free(data, host_bytes_);
  }

  /// Gives a storage without data uninitialised host memory.
  void allocate_on_host(int64_t bytes) {
    const bool fits = bytes <= int64_t{sizeof(inline_)} && !kAddressSanitizer;
    data = fits ? inline_ : host_allocate(bytes);
    if (data != inline_) host_bytes_ = bytes;
  }

  void* data = nullptr;
  Size nbytes;
  Ref<Object> owner;
  /// Belongs to the fake mode, capture or lazy device that made this storage.
  Ref<Object> annotation;
  /// Counts writes, so that backward can tell that a saved value has changed.
  uint32_t version = 0;
  /// Whether code outside taper can reach the bytes, as after `numpy()`.
  bool exported = false;
  /// See Donation in dispatch/dispatch.h.
  bool donated = false;

 private:
  int64_t host_bytes_ = -1;
  alignas(16) unsigned char inline_[64];
};

}  // namespace taper::detail

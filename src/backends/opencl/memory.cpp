#include "backends/opencl/memory.h"

#include <algorithm>
#include <bit>

#include "taper/core/error.h"

namespace taper::detail::opencl {
namespace {

// Four sizes for each power of two, so at most a fifth of a buffer is wasted.
int64_t size_class(int64_t bytes) {
  const auto step =
      static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(bytes, 1024)) / 4);
  return std::max((bytes + step - 1) / step, int64_t{1}) * step;
}

}  // namespace

class MemoryPool::Loan final : public Object {
 public:
  Loan(MemoryPool& pool, int64_t size, Handle buffer) : pool_(pool), size_(size), buffer_(buffer) {}
  ~Loan() override {
    const std::lock_guard lock(pool_.mutex_);
    pool_.unused_.emplace(size_, buffer_);
    pool_.usage_.allocated -= size_;
  }

 private:
  MemoryPool& pool_;
  int64_t size_;
  Handle buffer_;
};

MemoryPool::MemoryPool(Handle context, Handle device)
    : context_(context),
      largest_(static_cast<int64_t>(device_number(device, kDeviceMaxAllocation))) {
  usage_.total = static_cast<int64_t>(device_number(device, kDeviceMemory));
}

Ref<Storage> MemoryPool::allocate(int64_t bytes) {
  if (bytes > largest_)
    fail<OutOfMemoryError>("xpu", "a tensor needs ", bytes,
                           " bytes, and the device allows at most ", largest_, " in one");
  const int64_t size = std::min(size_class(bytes), largest_);
  const std::lock_guard lock(mutex_);
  Handle buffer = nullptr;
  if (const auto found = unused_.find(size); found != unused_.end()) {
    buffer = unused_.extract(found).mapped();
  } else {
    // Drivers commit memory lazily, so they may not say in time that there is none.
    const auto create = [&] {
      return usage_.reserved + size > usage_.total
                 ? nullptr
                 : cl().CreateBuffer(context_, kMemReadWrite, size, nullptr, nullptr);
    };
    buffer = create();
    if (!buffer) {
      release_unused_locked();
      buffer = create();
    }
    if (!buffer) {
      fail<OutOfMemoryError>("xpu", "a tensor needs ", bytes, " bytes, and ", usage_.allocated,
                             " of the device's ", usage_.total, " are in use");
    }
    usage_.reserved += size;
  }
  usage_.peak = std::max(usage_.peak, usage_.allocated += size);
  return make_ref<Storage>(buffer, bytes, make_ref<Loan>(*this, size, buffer));
}

void MemoryPool::release_unused_locked() {
  for (const auto& [size, buffer] : unused_) {
    cl().ReleaseMemObject(buffer);
    usage_.reserved -= size;
  }
  unused_.clear();
}

void MemoryPool::release_unused() {
  const std::lock_guard lock(mutex_);
  release_unused_locked();
}

xpu::Memory MemoryPool::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace taper::detail::opencl

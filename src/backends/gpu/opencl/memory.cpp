#include "backends/gpu/opencl/memory.h"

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

MemoryPool::MemoryPool(Handle context, Handle device, Handle queue)
    : context_(context),
      queue_(queue),
      largest_(static_cast<int64_t>(device_number(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE))) {
  usage_.total = static_cast<int64_t>(device_number(device, CL_DEVICE_GLOBAL_MEM_SIZE));
}

Ref<Storage> MemoryPool::allocate(int64_t bytes) {
  if (bytes > largest_)
    fail<OutOfMemoryError>("xpu", "a tensor needs ", bytes,
                           " bytes, and the device allows at most ", largest_, " in one");
  const int64_t size = std::min(size_class(bytes), largest_);
  Handle buffer = take(size);
  if (!buffer) {
    make_room();
    buffer = take(size);
  }
  if (!buffer) {
    const xpu::Memory now = usage();
    fail<OutOfMemoryError>("xpu", "a tensor needs ", bytes, " bytes, and ", now.allocated,
                           " of the device's ", now.total, " are in use");
  }
  return make_ref<Storage>(buffer, bytes, make_ref<Loan>(*this, size, buffer));
}

Handle MemoryPool::take(int64_t size) {
  const std::lock_guard lock(mutex_);
  Handle buffer = nullptr;
  if (const auto found = unused_.find(size); found != unused_.end()) {
    buffer = unused_.extract(found).mapped();
  } else {
    // Drivers commit memory lazily, so they may not say in time that there is none.
    if (usage_.reserved + size > usage_.total) return nullptr;
    buffer = cl().CreateBuffer(context_, CL_MEM_READ_WRITE, size, nullptr, nullptr);
    if (!buffer) return nullptr;
    usage_.reserved += size;
  }
  usage_.peak = std::max(usage_.peak, usage_.allocated += size);
  return buffer;
}

void MemoryPool::release_unused() {
  const std::lock_guard lock(mutex_);
  for (const auto& [size, buffer] : unused_) {
    cl().ReleaseMemObject(buffer);
    usage_.reserved -= size;
  }
  unused_.clear();
}

// A released buffer keeps its memory until the work that uses it is done.
void MemoryPool::make_room() {
  release_unused();
  require(cl().Finish(queue_), "finish its work");
}

xpu::Memory MemoryPool::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace taper::detail::opencl

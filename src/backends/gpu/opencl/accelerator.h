// One OpenCL device, with its queue, memory and kernels. Several threads may use it at once.
#pragma once

#include "backends/gpu/codegen/queue.h"
#include "backends/gpu/opencl/kernel_cache.h"
#include "backends/gpu/opencl/memory.h"

namespace taper::detail::opencl {

class Accelerator final : public codegen::Queue {
 public:
  /// The devices of all platforms, GPUs first.
  static const std::vector<Handle>& all();
  /// Opens the device on first use. Raises, and says what to install, if there is none.
  static Accelerator& of(Device device);

  void launch(const codegen::Launch& launch) override;
  int code_of(const codegen::Failure& failure) override;
  Value temporary(const Ints& shape, DType dtype) override;
  bool has_float64() const override { return has_float64_; }

  /// Raises if the device cannot compute in this dtype.
  void require_dtype(DType dtype) const;
  /// Both values are dense, with the same strides. The host's may change once this returns.
  void upload(const Value& target, const Value& host);
  /// Likewise. It synchronises.
  void download(const Value& host, const Value& source);
  /// Waits for all queued work, and raises the first failure that a kernel found.
  void synchronize();
  void count_round_trip(const char* primitive);
  xpu::Statistics statistics();

  MemoryPool& memory() { return memory_; }
  const std::string& name() const { return name_; }

 private:
  Accelerator(Handle id, Device device);
  Handle buffer_from(const void* data, size_t bytes);
  /// For a failure of queued work, which cannot be tried again.
  void require_progress(Status status, const char* action);

  Device device_;
  std::string name_;
  bool has_float64_;
  Handle context_, queue_, failure_record_ = nullptr;
  MemoryPool memory_;

  std::mutex mutex_;
  KernelCache kernels_;
  std::map<codegen::Failure, int> codes_;
  bool may_have_failed_ = false;
  xpu::Statistics statistics_;
};

}  // namespace taper::detail::opencl

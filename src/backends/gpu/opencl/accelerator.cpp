#include "backends/gpu/opencl/accelerator.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <functional>

#include "core/thread_state.h"

namespace taper::detail::opencl {
namespace {

// The host waits this often, so that it cannot queue work without bound.
constexpr int64_t kLaunchesBetweenWaits = 4096;
// Up to this many bytes travel inside a command, as a kernel's arguments do.
constexpr size_t kInlineBytes = 16;

std::array<std::atomic<Accelerator*>, 256> opened;
// The driver's threads and handles do not survive a fork.
std::atomic<bool> is_forked = false;

// Old drivers, such as Mesa's Clover, list devices that cannot run the kernels.
bool is_usable(Handle id) {
  const bool has_int64 =
      device_text(id, CL_DEVICE_PROFILE) == "FULL_PROFILE" ||
      device_text(id, CL_DEVICE_EXTENSIONS).find("cles_khr_int64") != std::string::npos;
  return has_int64 && device_text(id, CL_DEVICE_OPENCL_C_VERSION) >= "OpenCL C 1.2" &&
         device_number(id, CL_DEVICE_COMPILER_AVAILABLE) != 0 &&
         device_number(id, CL_DEVICE_ENDIAN_LITTLE) != 0 &&
         device_number(id, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= codegen::kGroupSize;
}

std::vector<Handle> find_devices() {
  constexpr uint32_t kMaxFound = 64;
  std::vector<Handle> devices;
  if (!try_load_api()) return devices;
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  Handle platforms[kMaxFound];
  uint32_t platform_count = 0;
  if (cl().GetPlatformIDs(kMaxFound, platforms, &platform_count) != 0) return devices;
  for (uint32_t i = 0; i < std::min(platform_count, kMaxFound); ++i) {
    Handle found[kMaxFound];
    uint32_t count = 0;
    if (cl().GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, kMaxFound, found, &count) == 0)
      devices.insert(devices.end(), found, found + std::min(count, kMaxFound));
  }
  std::erase_if(devices, std::not_fn(is_usable));
  std::stable_partition(devices.begin(), devices.end(), [](Handle id) {
    return (device_number(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
  });
  return devices;
}

Handle create_context(Handle id) {
  Status status = 0;
  Handle context = cl().CreateContext(nullptr, 1, &id, nullptr, nullptr, &status);
  require(status, "open the device");
  return context;
}

Handle create_queue(Handle context, Handle id) {
  Status status = 0;
  Handle queue = cl().CreateCommandQueue(context, id, 0, &status);
  require(status, "create a queue");
  return queue;
}

bool is_float64_allowed() {
  const char* setting = std::getenv("TAPER_XPU_FLOAT64");
  return !setting || std::string_view(setting) != "0";
}

size_t byte_count(const Value& value) { return value.numel().concrete() * itemsize(value.dtype()); }
size_t byte_offset(const Value& value) {
  return value.layout().offset.concrete() * itemsize(value.dtype());
}

[[noreturn]] void raise_failure(const codegen::Failure& failure,
                                const codegen::FailureRecord& record) {
  std::string reason = failure.reason;
  for (const Scalar& detail : {Scalar::load(record.detail, failure.detail), Scalar(record.limit)}) {
    if (const size_t hole = reason.find("{}"); hole != std::string::npos)
      reason.replace(hole, 2, to_string(detail));
  }
  raise(failure.kind, failure.op,
        {reason, " (found by an earlier ", failure.op, " on the device)"});
}

}  // namespace

const std::vector<Handle>& Accelerator::all() {
  static const std::vector<Handle> devices = find_devices();
  return devices;
}

Accelerator& Accelerator::of(Device device) {
  if (is_forked)
    fail("xpu",
         "a process that was forked after OpenCL started cannot use it. Spawn the process instead");
  if (Accelerator* accelerator = opened[device.index]) return *accelerator;
  if (all().empty()) {
    fail("xpu", "found no OpenCL ", try_load_api() ? "1.2 device" : "library",
         ". Install a loader (on Debian, ocl-icd-libopencl1) and the ",
         "driver of your GPU, or pocl-opencl-icd to run on the CPU");
  }
  if (device.index >= all().size())
    fail("xpu", "there is no ", device, ": the last device is xpu:", all().size() - 1);
  static std::mutex opening;
  const std::lock_guard lock(opening);
  if (!opened[device.index]) opened[device.index] = new Accelerator(all()[device.index], device);
  return *opened[device.index];
}

Accelerator::Accelerator(Handle id, Device device)
    : device_(device),
      name_(device_text(id, CL_DEVICE_NAME)),
      has_float64_(device_number(id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0 && is_float64_allowed()),
      context_(create_context(id)),
      queue_(create_queue(context_, id)),
      memory_(context_, id, queue_),
      kernels_(context_, id) {
  const codegen::FailureRecord none{};
  failure_record_ = buffer_from(&none, sizeof(none));
}

Handle Accelerator::buffer_from(const void* data, size_t bytes) {
  Handle buffer = nullptr;
  const auto create = [&] {
    Status status = 0;
    buffer =
        cl().CreateBuffer(context_, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, data, &status);
    return status;
  };
  require(memory_.with_room(create), "copy from the host");
  return buffer;
}

void Accelerator::require_progress(Status status, const char* action) {
  if (is_out_of_memory(status)) memory_.release_unused();
  require(status, action);
}

void Accelerator::require_dtype(DType dtype) const {
  if (to_real(dtype) == float64 && !has_float64_) {
    fail<TypeError>("xpu", "this needs ", dtype, ", which ", device_, " (", name_,
                    ") does not have. Use float32, or the CPU");
  }
}

void Accelerator::launch(const codegen::Launch& launch) {
  if (launch.uses_float64) require_dtype(float64);
  const std::lock_guard lock(mutex_);
  const int64_t known = kernels_.compiled + kernels_.loaded;
  Handle kernel = kernels_.kernel(launch.source);
  uint32_t next = 0;
  const auto pass = [&](const void* data, size_t bytes) {
    require(cl().SetKernelArg(kernel, next++, bytes, data), "pass an argument");
  };
  pass(&failure_record_, sizeof(Handle));
  for (const Storage* storage : launch.buffers) pass(&storage->data, sizeof(Handle));
  const size_t bytes = launch.numbers.size() * sizeof(int64_t);
  Handle numbers = launch.numbers_in_buffer ? buffer_from(launch.numbers.data(), bytes) : nullptr;
  numbers ? pass(&numbers, sizeof(Handle)) : pass(launch.numbers.data(), bytes);
  const size_t group = codegen::kGroupSize;
  const size_t items = launch.groups * group;
  const Status status = memory_.with_room([&] {
    return cl().EnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &items, &group, 0, nullptr,
                                     nullptr);
  });
  if (numbers) cl().ReleaseMemObject(numbers);
  require(status, "start a kernel");
  may_have_failed_ = may_have_failed_ || launch.may_fail;
  // A driver may finish compiling during a kernel's first run, and must not be doing so at exit.
  const bool is_new = kernels_.compiled + kernels_.loaded != known;
  require_progress(++statistics_.launches % kLaunchesBetweenWaits == 0 || is_new
                       ? cl().Finish(queue_)
                       : cl().Flush(queue_),
                   "run a kernel");
}

int Accelerator::code_of(const codegen::Failure& failure) {
  const std::lock_guard lock(mutex_);
  return codes_.try_emplace(failure, static_cast<int>(codes_.size()) + 1).first->second;
}

Value Accelerator::temporary(const Ints& shape, DType dtype) {
  Layout layout = contiguous_layout({to_shape(shape), dtype, device_});
  const int64_t bytes = storage_bytes(layout).concrete();
  return {std::move(layout), memory_.allocate(bytes)};
}

void Accelerator::upload(const Value& target, const Value& host) {
  const size_t bytes = byte_count(host);
  if (bytes == 0) return;
  if (bytes <= kInlineBytes && std::has_single_bit(bytes) && byte_offset(target) % bytes == 0) {
    const auto fill = [&] {
      return cl().EnqueueFillBuffer(queue_, target.storage()->data, host.bytes(), bytes,
                                    byte_offset(target), bytes, 0, nullptr, nullptr);
    };
    return require(memory_.with_room(fill), "copy from the host");
  }
  // A blocking write would wait for all earlier work.
  Handle staged = buffer_from(host.bytes(), bytes);
  const Status status = memory_.with_room([&] {
    return cl().EnqueueCopyBuffer(queue_, staged, target.storage()->data, 0, byte_offset(target),
                                  bytes, 0, nullptr, nullptr);
  });
  cl().ReleaseMemObject(staged);
  require(status, "copy from the host");
  const std::lock_guard lock(mutex_);
  ++statistics_.uploads;
  statistics_.uploaded_bytes += static_cast<int64_t>(bytes);
}

void Accelerator::download(const Value& host, const Value& source) {
  const size_t bytes = byte_count(host);
  if (bytes == 0) return;
  synchronize();
  const auto read = [&] {
    return cl().EnqueueReadBuffer(queue_, source.storage()->data, 1, byte_offset(source), bytes,
                                  host.bytes(), 0, nullptr, nullptr);
  };
  require(memory_.with_room(read), "copy to the host");
  const std::lock_guard lock(mutex_);
  ++statistics_.downloads;
  statistics_.downloaded_bytes += static_cast<int64_t>(bytes);
}

void Accelerator::synchronize() {
  const LongWork long_work;
  require_progress(cl().Finish(queue_), "finish its work");
  const std::lock_guard lock(mutex_);
  if (!std::exchange(may_have_failed_, false)) return;
  codegen::FailureRecord record{};
  require(cl().EnqueueReadBuffer(queue_, failure_record_, 1, 0, sizeof(record), &record, 0, nullptr,
                                 nullptr),
          "read its status");
  if (record.code == 0) return;
  const int32_t none = 0;
  require(cl().EnqueueFillBuffer(queue_, failure_record_, &none, sizeof(none), 0, sizeof(none), 0,
                                 nullptr, nullptr),
          "clear its status");
  for (const auto& [failure, code] : codes_) {
    if (code == record.code) raise_failure(failure, record);
  }
}

void Accelerator::count_round_trip(const char* primitive) {
  const std::lock_guard lock(mutex_);
  ++statistics_.round_trips[primitive];
}

xpu::Statistics Accelerator::statistics() {
  const std::lock_guard lock(mutex_);
  statistics_.kernels_compiled = kernels_.compiled;
  statistics_.kernels_loaded = kernels_.loaded;
  return statistics_;
}

}  // namespace taper::detail::opencl

// The "xpu" devices: whatever OpenCL offers, GPUs first. Move a tensor there with `to("xpu")`.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace taper::xpu {

/// The index of a device, by default the current one.
using Which = std::optional<int64_t>;

/// Bytes of device memory.
struct Memory {
  /// In tensors now, and at the most so far.
  int64_t allocated = 0, peak = 0;
  /// In tensors, or kept for new ones.
  int64_t reserved = 0;
  /// What the device has.
  int64_t total = 0;
};

/// What a device has done since the process began.
struct Statistics {
  /// Copies from the host. A scalar or a random key travels inside a command, and is not one.
  int64_t uploads = 0, uploaded_bytes = 0;
  /// Copies to the host. Each waits for the device.
  int64_t downloads = 0, downloaded_bytes = 0;
  /// Kernels started.
  int64_t launches = 0;
  /// Kernels compiled from source, and those found on disk instead.
  int64_t kernels_compiled = 0, kernels_loaded = 0;
  /// How often each primitive without a device kernel ran on the CPU.
  std::map<std::string, int64_t> round_trips;
};

/// Whether there is a device. It never throws, even without OpenCL.
bool is_available();
/// How many devices there are.
int64_t device_count();
/// The device that "xpu" without an index names, 0 at first.
int64_t current_device();
/// Sets that device, for all threads.
void set_device(int64_t index);
/// The name that its driver gives it.
std::string get_device_name(Which device = {});
/// Whether it has float64 and complex128.
bool has_float64(Which device = {});
/// Waits for its queued work, and throws if that found a fault, such as an index out of range.
void synchronize(Which device = {});
/// Gives the memory that no tensor uses back to the driver.
void empty_cache(Which device = {});
/// How much of its memory is in use.
Memory memory(Which device = {});
/// Its counters.
Statistics statistics(Which device = {});

}  // namespace taper::xpu

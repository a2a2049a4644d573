// The "xla" devices: the GPUs, TPUs or CPU of a PJRT client. Operators on them build a graph, which
// becomes StableHLO when a value is needed. See docs/xla.md.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "taper/core/dtype.h"
#include "taper/core/error.h"

namespace taper::xla {

/// What the devices need of a PJRT client. The Python package installs one that uses jaxlib's.
/// Any thread may call it.
class Executor {
 public:
  /// An array on a device, and a compiled module. Each is freed with its last reference.
  using Buffer = std::shared_ptr<void>;
  /// See Buffer.
  using Executable = std::shared_ptr<void>;

  virtual ~Executor() = default;

  /// How many devices there are. If it has none, it may raise an error that says why.
  virtual int device_count() = 0;
  /// As in "cpu", "cuda" or "tpu".
  virtual std::string platform() = 0;
  /// An array with these row-major elements, which never change. It may keep them.
  virtual Buffer upload(std::shared_ptr<void> elements, const Ints& shape, DType dtype,
                        int device) = 0;
  /// Waits for an array, and copies its elements in row-major order.
  virtual void download(const Buffer& buffer, void* elements) = 0;
  /// Compiles the text of a StableHLO module.
  virtual Executable compile(const std::string& module, int device) = 0;
  /// Starts a module's `main`, and need not wait for it.
  virtual std::vector<Buffer> launch(const Executable& executable,
                                     const std::vector<Buffer>& arguments) = 0;
  /// Returns once the launch that gave this array has ended.
  virtual void wait(const Buffer& buffer) = 0;
};

/// Installs the executor. Call it once, before the first xla tensor is made.
void set_executor(std::unique_ptr<Executor> executor);

/// How many devices there are, or 0 without an executor.
int device_count();
/// Whether there is one.
inline bool is_available() { return device_count() > 0; }
/// As in "cpu", "cuda" or "tpu".
std::string platform();

/// Starts the pending work of every device, and does not wait for it. Call it once in each step of
/// a loop, so that the steps' graphs are equal and share one executable.
void mark_step();
/// The same, and then waits for the work and raises any fault in it.
void synchronize();
/// How many modules have been compiled, for all devices.
int64_t compile_count();

/// How many bits a product of float32 may lose, as XLA names it.
enum class Precision : uint8_t { kHighest, kHigh, kDefault };
/// Sets that for the work that is asked for from now on. It starts as kHighest, which loses none.
void set_matmul_precision(Precision precision);

/// What a device has done since the process began.
struct Statistics {
  /// Copies of tensors. Numbers and tensors of up to 16 bytes travel with a launch instead.
  int64_t uploads = 0, uploaded_bytes = 0, downloads = 0, downloaded_bytes = 0;
  /// Runs of a module, and the buffers that those were given to overwrite.
  int64_t launches = 0, donations = 0;
  /// How often each primitive ran on the CPU. "recovery" counts the graphs that did after a fault.
  std::map<std::string, int64_t> round_trips;
};
/// The counters of one device.
Statistics statistics(int device = 0);

}  // namespace taper::xla

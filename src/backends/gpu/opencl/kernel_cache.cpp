#include "backends/gpu/opencl/kernel_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "backends/gpu/codegen/queue.h"

namespace taper::detail::opencl {
namespace {

// The names that backends/gpu/codegen/queue.h asks for. Without contraction, a fused region rounds
// as its operations do one by one.
constexpr const char* kDialect = R"(
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define GROUP_ID ((long)get_group_id(0))
#define LOCAL_ID ((int)get_local_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define PAIR(type, x, y) ((type)(x, y))
#define AS(type, x) as_##type(x)
#define EXCHANGE atomic_xchg
#define COMPARE_EXCHANGE atomic_cmpxchg
FUNCTION float from_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
FUNCTION ushort to_float16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}
)";

// FNV-1a, which is the same in every build, as 20 digits.
std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  const std::string digits = std::to_string(hash);
  return std::string(20 - digits.size(), '0') + digits;
}

// Empty if nothing is to be kept.
std::string cache_folder() {
  if (const char* folder = std::getenv("TAPER_CACHE_DIR"))
    return *folder ? text(folder, "/kernels") : "";
  if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder && *folder)
    return text(folder, "/taper/kernels");
  const char* home = std::getenv("HOME");
  return home ? text(home, "/.cache/taper/kernels") : "";
}

// A file holds the key, the binary's digest and the binary, so a clash or damage is only a miss.
class CacheEntry {
 public:
  explicit CacheEntry(std::string key)
      : key_(std::move(key)), folder_(cache_folder()), path_(text(folder_, "/", digest(key_))) {}

  bool is_enabled() const { return !folder_.empty(); }
  /// Empty if there is none.
  std::string read() const {
    std::string bytes;
    if (std::FILE* file = is_enabled() ? std::fopen(path_.c_str(), "rb") : nullptr) {
      char block[1 << 14];
      while (const std::size_t count = std::fread(block, 1, sizeof(block), file))
        bytes.append(block, count);
      std::fclose(file);
    }
    const std::string binary =
        bytes.substr(std::min(bytes.size(), key_.size() + digest("").size()));
    return bytes.starts_with(key_ + digest(binary)) ? binary : "";
  }
  /// Other processes see the whole file or none. A folder that cannot be written is no error.
  void write(const std::string& binary) const {
    for (std::size_t slash = 0; (slash = path_.find('/', slash + 1)) != std::string::npos;)
      mkdir(path_.substr(0, slash).c_str(), 0700);
    std::string partial = path_ + ".XXXXXX";
    const int file = mkstemp(partial.data());
    if (file < 0) return;
    const std::string bytes = key_ + digest(binary) + binary;
    const bool written = ::write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
    if (close(file) != 0 || !written || std::rename(partial.c_str(), path_.c_str()) != 0)
      unlink(partial.c_str());
  }

 private:
  std::string key_, folder_, path_;
};

std::string binary_of(Handle program) {
  size_t size = 0;
  cl().GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr);
  std::string binary(size, '\0');
  char* data = binary.data();
  return cl().GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(data), &data, nullptr) == 0
             ? binary
             : "";
}

}  // namespace

KernelCache::KernelCache(Handle context, Handle device)
    : context_(context),
      device_(device),
      options_(text(
          "-w -DGROUP_SIZE=", codegen::kGroupSize,
          device_number(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
              ? " -cl-fp32-correctly-rounded-divide-sqrt"
              : "")),
      identity_(text(device_text(device, CL_DEVICE_NAME), "\n",
                     device_text(device, CL_DEVICE_VERSION), "\n",
                     device_text(device, CL_DRIVER_VERSION), "\n", options_, kDialect)) {}

Handle KernelCache::kernel(const std::string& source) {
  if (const auto found = kernels_.find(source); found != kernels_.end()) return found->second;
  const CacheEntry entry(identity_ + source);
  Handle program = load(entry.read());
  if (program) {
    ++loaded;
  } else {
    program = compile(source);
    ++compiled;
    if (entry.is_enabled()) entry.write(binary_of(program));
  }
  Status status = 0;
  Handle kernel = cl().CreateKernel(program, "run", &status);
  cl().ReleaseProgram(program);
  require(status, "create a kernel");
  return kernels_[source] = kernel;
}

Handle KernelCache::compile(const std::string& source) const {
  const char* parts[] = {kDialect, source.c_str()};
  Status status = 0;
  Handle program = cl().CreateProgramWithSource(context_, 2, parts, nullptr, &status);
  require(status, "create a program");
  if (cl().BuildProgram(program, 1, &device_, options_.c_str(), nullptr, nullptr) == 0)
    return program;
  size_t size = 0;
  cl().GetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  cl().GetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  cl().ReleaseProgram(program);
  fail("xpu", "the driver could not compile a kernel:\n", log.c_str(), "\n",
       source.substr(source.rfind("KERNEL")));
}

Handle KernelCache::load(const std::string& binary) const {
  if (binary.empty()) return nullptr;
  const size_t size = binary.size();
  const char* data = binary.data();
  Handle program =
      cl().CreateProgramWithBinary(context_, 1, &device_, &size, &data, nullptr, nullptr);
  if (!program || cl().BuildProgram(program, 1, &device_, options_.c_str(), nullptr, nullptr) == 0)
    return program;
  cl().ReleaseProgram(program);
  return nullptr;
}

}  // namespace taper::detail::opencl

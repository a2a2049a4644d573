#include "taper/core/device.h"

#include <charconv>

#include "core/current_device.h"
#include "taper/core/error.h"

namespace taper {
namespace {
constexpr const char* kNames[detail::kDeviceTypeCount] = {"cpu", "meta", "lazy", "xpu", "xla"};
constexpr int kKinds = detail::kDeviceTypeCount;
}  // namespace

Device::Device(const std::string& name) {
  const std::size_t colon = name.find(':');
  int kind = 0;
  while (kind < kKinds && name.compare(0, colon, kNames[kind]) != 0) ++kind;
  bool valid = kind < kKinds;
  if (valid && colon != std::string::npos) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + colon + 1, end, index);
    valid = parsed.ec == std::errc() && parsed.ptr == end;
  }
  type = static_cast<DeviceType>(valid ? kind : 0);
  if (type == DeviceType::kXpu && colon == std::string::npos) index = detail::current_xpu;
  if (!valid || (index != 0 && type < DeviceType::kXpu)) {
    detail::fail(
        "device", "got '", name, "', and needs cpu, meta, lazy, xpu, xpu:N, xla or xla:N",
        name.starts_with("cuda") ? ". GPUs are reached as xla, or through OpenCL as xpu" : "");
  }
}

std::string to_string(Device device) {
  const std::string name = kNames[static_cast<int>(device.type)];
  return device.type >= DeviceType::kXpu ? detail::text(name, ":", int{device.index}) : name;
}

}  // namespace taper

// Where a tensor's elements live.
#pragma once

#include <cstdint>
#include <string>

namespace taper {

/// The kinds of device. Meta tensors have no elements. Lazy and xla ones compute theirs on demand.
enum class DeviceType : uint8_t { kCpu, kMeta, kLazy, kXpu, kXla };
namespace detail {
inline constexpr int kDeviceTypeCount = static_cast<int>(DeviceType::kXla) + 1;
}

/// A kind of device and, where there can be several, which one.
struct Device {
  DeviceType type = DeviceType::kCpu;
  uint8_t index = 0;

  constexpr Device() = default;
  constexpr Device(DeviceType type, uint8_t index = 0) : type(type), index(index) {}
  /// Parses "cpu", "meta", "lazy", "xpu", "xpu:1", "xla" or "xla:1".
  Device(const std::string& name);
  Device(const char* name) : Device(std::string(name)) {}

  /// Whether it is the CPU.
  constexpr bool is_cpu() const { return type == DeviceType::kCpu; }
  /// Whether operators on it only build a graph, which runs when a value is needed.
  constexpr bool defers() const { return type == DeviceType::kLazy || type == DeviceType::kXla; }
  /// Whether both name one device.
  constexpr bool operator==(const Device&) const = default;
};

/// The name that Device's constructor parses.
std::string to_string(Device device);

}  // namespace taper

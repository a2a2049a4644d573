#include "loop_ir/target.h"

namespace taper::detail {
namespace {

constinit Target targets[4];

}  // namespace

const Target& target_of(Device device) { return targets[static_cast<int>(device.type)]; }

void install_target(DeviceType device, const Target& target) {
  targets[static_cast<int>(device)] = target;
}

}  // namespace taper::detail

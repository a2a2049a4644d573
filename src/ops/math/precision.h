// For operators that work in more precision than their input has.
#pragma once

#include "dispatch/backend.h"

namespace taper::detail {

/// float64, or float32 on a device that lacks it.
inline DType widest_float(Device device) {
  return device.type != DeviceType::kXpu || backend_for(device).has_float64(device) ? float64
                                                                                    : float32;
}

/// Where to work out a sequence of this type in floating point. float32 would miscount integers.
inline Device counting_device(const Type& type) {
  return is_inexact(type.dtype) || widest_float(type.device) == float64 ? type.device : Device();
}

}  // namespace taper::detail

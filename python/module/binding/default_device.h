#pragma once

#include <optional>

#include "taper/core/device.h"

namespace taper::python {

/// What `set_default_device` chose on this thread.
extern thread_local std::optional<Device> default_device;

}  // namespace taper::python

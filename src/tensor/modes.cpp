#include "taper/tensor/modes.h"

#include "core/thread_state.h"
#include "tensor/access.h"

namespace taper {

using detail::thread_state;

namespace {

detail::AutocastState& autocast_state(DeviceType device) {
  return thread_state().autocast[static_cast<int>(device)];
}

bool is_cast(const Tensor& tensor) {
  return tensor.defined() && is_autocast_enabled(tensor.device()) &&
         is_floating_point(tensor.dtype()) && tensor.dtype() != float64;
}

}  // namespace

GradMode::GradMode(bool enabled)
    : previous_(std::exchange(thread_state().recording_floor, enabled ? 0 : detail::kNoLevel)) {}
GradMode::~GradMode() { thread_state().recording_floor = previous_; }

InferenceMode::InferenceMode(bool enabled)
    : grad_mode_(!enabled), previous_(std::exchange(thread_state().inference, enabled)) {}
InferenceMode::~InferenceMode() { thread_state().inference = previous_; }

DetectAnomaly::DetectAnomaly(bool enabled)
    : previous_(std::exchange(thread_state().detect_anomaly, enabled)) {}
DetectAnomaly::~DetectAnomaly() { thread_state().detect_anomaly = previous_; }

Autocast::Autocast(Device device, DType dtype, bool enabled)
    : device_(device.type),
      previous_dtype_(get_autocast_dtype(device)),
      previous_enabled_(is_autocast_enabled(device)) {
  if (enabled && !is_half(dtype))
    detail::fail<ValueError>("autocast", "needs bfloat16 or float16, got ", dtype);
  autocast_state(device_) = {enabled, enabled ? dtype : previous_dtype_};
}
Autocast::~Autocast() { autocast_state(device_) = {previous_enabled_, previous_dtype_}; }

bool is_grad_enabled() { return thread_state().recording_floor != detail::kNoLevel; }
bool is_inference_mode_enabled() { return thread_state().inference; }
bool is_anomaly_enabled() { return thread_state().detect_anomaly; }
bool is_autocast_enabled(Device device) { return autocast_state(device.type).enabled; }
DType get_autocast_dtype(Device device) { return autocast_state(device.type).dtype; }

Tensor detail::autocast_lower(const Tensor& tensor) {
  return is_cast(tensor) ? tensor.to(get_autocast_dtype(tensor.device())) : tensor;
}

Tensor detail::autocast_float32(const Tensor& tensor) {
  return is_cast(tensor) ? tensor.to(float32) : tensor;
}

}  // namespace taper

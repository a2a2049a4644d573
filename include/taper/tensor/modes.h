// Settings of the calling thread that hold until the end of a scope.
#pragma once

#include "taper/core/device.h"
#include "taper/core/dtype.h"

namespace taper {

namespace detail {
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};
}  // namespace detail

/// Turns recording for backward on or off. Forward mode is not affected.
class GradMode : detail::Pinned {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();

 private:
  int64_t previous_;
};

/// Python's `with no_grad():`.
struct NoGrad : GradMode {
  NoGrad() : GradMode(false) {}
};

/// As NoGrad, and marks the tensors made in its scope.
class InferenceMode : detail::Pinned {
 public:
  explicit InferenceMode(bool enabled = true);
  ~InferenceMode();

 private:
  GradMode grad_mode_;
  bool previous_;
};

/// Makes backward raise, naming the forward operator, as soon as a gradient holds a NaN.
class DetectAnomaly : detail::Pinned {
 public:
  explicit DetectAnomaly(bool enabled = true);
  ~DetectAnomaly();

 private:
  bool previous_;
};

/// Runs products and convolutions on a kind of device in `dtype`, and losses in float32.
class Autocast : detail::Pinned {
 public:
  explicit Autocast(Device device, DType dtype = bfloat16, bool enabled = true);
  ~Autocast();

 private:
  DeviceType device_;
  DType previous_dtype_;
  bool previous_enabled_;
};

/// Whether operators are being recorded for backward.
bool is_grad_enabled();
/// Whether an InferenceMode is in force.
bool is_inference_mode_enabled();
/// Whether a DetectAnomaly is in force.
bool is_anomaly_enabled();
/// Whether an Autocast is in force for this kind of device.
bool is_autocast_enabled(Device device = {});
/// The low-precision dtype of the Autocast for this kind of device.
DType get_autocast_dtype(Device device = {});

}  // namespace taper

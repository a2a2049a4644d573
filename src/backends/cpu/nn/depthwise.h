// Convolutions that mix no channels, such as depthwise ones and average pools. Each lane of a
// vector takes a plane of its own, so that strides and short lines cost nothing.
#pragma once

#include <vector>

#include "backends/cpu/gemm/axes.h"

namespace taper::detail::cpu {

/// A GEMM over spatial axes alone, and where it starts in each operand.
struct SpatialGemm {
  GemmAxes axes;
  int64_t offsets[3] = {};
};

/// An operand's plane, and the contiguous copy of it that the GEMMs see. The copy has `slots`
/// elements, which are zero except for those that `region` reaches from `first_slot`.
struct Plane {
  void* data;
  /// Has the operand's strides in `a`, and the copy's in `out`.
  GemmAxes region;
  int64_t first_slot, slots;
};

struct PlaneWork {
  DType dtype;
  /// The loops from plane to plane: one for the lanes, which is not summed, and the others.
  GemmAxis lane;
  GemmAxes others;
  Plane planes[3];
  /// No two write the same element.
  std::vector<SpatialGemm> products;
};

/// For float32 and float64.
void convolve_planes(const PlaneWork& work);

}  // namespace taper::detail::cpu

// Reading images, volumes and signals between their samples. They are [batch, channels, space...].
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// How interpolate() resizes. Give either sizes or factors: one, or one for each spatial dimension.
struct InterpolateOptions {
  Shape size = {};
  std::vector<double> scale_factor = {};
  /// "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "lanczos" or "area".
  std::string mode = "nearest";
  /// Whether the centres of the corner samples stay in place, rather than their outer edges.
  std::optional<bool> align_corners = {};
  /// Whether the factors give only the sizes, whose ratios then place the samples.
  bool recompute_scale_factor = false;
  /// Whether the filter widens when it shrinks the input, so that every sample counts.
  bool antialias = false;
};

/// Resizes the spatial dimensions.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);
/// Reads x at points whose coordinates, last dimension first, span it from -1 to 1. `mode` is
/// "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or "reflection".
Tensor grid_sample(const Tensor& x, const Tensor& grid, const std::string& mode = "bilinear",
                   const std::string& padding_mode = "zeros", bool align_corners = false);
/// The grid with which grid_sample() applies a batch of affine maps, for a result of this shape.
Tensor affine_grid(const Tensor& maps, const Shape& shape, bool align_corners = false);

}  // namespace taper

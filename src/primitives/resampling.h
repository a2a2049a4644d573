// What the composites that resample share with their fused kernels.
#pragma once

#include "core/primitive.h"

namespace taper::detail::prim {

/// Keys' cubic with the slope `a` at 1, for distances up to 1 and from 1 to 2.
template <class T>
T near_cubic(const T& d, double a) {
  return ((a + 2) * d - (a + 3)) * d * d + 1;
}
template <class T>
T far_cubic(const T& d, double a) {
  return (((d - 5) * d + 8) * d - 4) * a;
}
inline constexpr double kCubicSlope = -0.75;

/// kArea is the mean of an adaptive pool's window.
enum class Filter : uint8_t { kLinear, kCubic, kArea };
enum class GridPadding : uint8_t { kZeros, kBorder, kReflection };

/// The attributes of the kernel "resize".
struct Resizing {
  Filter filter;
  /// Counted from the end.
  int64_t axis;
  int64_t size;
  bool aligns_corners = false;
  /// 0 if the ratio of the sizes places the samples.
  double factor = 0;

  Attrs to_attrs() const {
    return {
        .ints = {axis, size, aligns_corners}, .scalar = factor, .option = static_cast<int>(filter)};
  }
  static Resizing from_attrs(const Attrs& attrs) {
    return {static_cast<Filter>(attrs.option), attrs.ints[0], attrs.ints[1], attrs.ints[2] != 0,
            attrs.scalar.to_double()};
  }
  static void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) {
    Shape shape = inputs[0].shape();
    shape[shape.ssize() + attrs.ints[0]] = attrs.ints[1];
    outputs.add(std::move(shape), inputs[0].dtype(), inputs[0].device());
  }
};

}  // namespace taper::detail::prim

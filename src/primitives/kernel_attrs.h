// What composites share with their fused kernels: attributes, and the formulas that both use.
#pragma once

#include "primitives/attrs.h"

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

  void fields(FieldVisitor& visit) {
    static constexpr const char* kFilters[] = {"linear", "cubic", "area"};
    visit.choice("filter", filter, kFilters), visit("axis", axis), visit("size", size);
    visit("aligns_corners", aligns_corners), visit("factor", factor);
  }
};

struct GridSampleAttrs {
  GridPadding padding;
  bool aligns_corners;
  void fields(FieldVisitor& visit) {
    static constexpr const char* kPaddings[] = {"zeros", "border", "reflection"};
    visit.choice("padding", padding, kPaddings), visit("aligns_corners", aligns_corners);
  }
};

/// Each has one item for each pooled axis.
struct MaxPoolAttrs {
  Ints kernel, stride, padding, dilation, counts;
  void fields(FieldVisitor& visit) {
    visit("kernel", kernel), visit("stride", stride), visit("padding", padding);
    visit("dilation", dilation), visit("counts", counts);
  }
};

struct NormalizeAttrs {
  double eps;
  void fields(FieldVisitor& visit) { visit("eps", eps); }
};

struct GeluAttrs {
  bool by_tanh;
  void fields(FieldVisitor& visit) { visit("by_tanh", by_tanh); }
};

struct DistanceAttrs {
  /// The order of the norm.
  double p;
  void fields(FieldVisitor& visit) { visit("p", p); }
};

struct AttentionAttrs {
  double scale;
  bool is_causal;
  void fields(FieldVisitor& visit) { visit("scale", scale), visit("is_causal", is_causal); }
};

}  // namespace taper::detail::prim

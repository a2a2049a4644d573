// The attributes that several families of primitives share.
#pragma once

#include "core/attrs.h"

namespace taper::detail::prim {

struct ShapeAttrs {
  Shape shape;
  void fields(FieldVisitor& visit) { visit("shape", shape); }
};

struct SizeAttrs {
  Size size;
  Device device = {};
  void fields(FieldVisitor& visit) { visit("size", size), visit("device", device); }
};

struct AxisAttrs {
  int64_t axis;
  void fields(FieldVisitor& visit) { visit("axis", axis); }
};

struct AxesAttrs {
  Ints axes;
  void fields(FieldVisitor& visit) { visit("axes", axes); }
};

struct DTypeAttrs {
  DType dtype;
  void fields(FieldVisitor& visit) { visit("dtype", dtype); }
};

struct DeviceAttrs {
  Device device;
  void fields(FieldVisitor& visit) { visit("device", device); }
};

/// The same attributes, with their axes moved past a new first axis.
template <class T>
T with_shifted_axes(const Attrs& attrs) {
  T shifted = attrs.as<T>();
  if constexpr (requires { shifted.axis; }) {
    ++shifted.axis;
  } else {
    for (int64_t& axis : shifted.axes) ++axis;
  }
  return shifted;
}

}  // namespace taper::detail::prim

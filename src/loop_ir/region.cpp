#include "loop_ir/region.h"

namespace taper::detail {

bool View::varies_along(int64_t axis) const {
  for (const Walk& term : terms) {
    if (term.view_axis == axis) return true;
  }
  return false;
}

Ints View::strides(const Ints& buffer_strides) const {
  Ints result(shape.size(), 0);
  for (const Walk& term : terms)
    result[term.view_axis] += term.step * buffer_strides[term.base_axis];
  return result;
}

int64_t View::offset(const Ints& buffer_strides) const {
  int64_t result = 0;
  for (std::size_t axis = 0; axis < start.size(); ++axis)
    result += start[axis] * buffer_strides[axis];
  return result;
}

RegionCompiler& region_compiler(DeviceType device) {
  static RegionCompiler compilers[4];
  return compilers[static_cast<int>(device)];
}

}  // namespace taper::detail

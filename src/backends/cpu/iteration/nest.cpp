#include "backends/cpu/iteration/nest.h"

#include <algorithm>
#include <cstdlib>

namespace taper::detail::cpu {

Axes make_axes(std::span<const Strided> operands) {
  Axes axes;
  const auto shape = operands[0].shape;
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    Axis axis{shape[shape.size() - back]};
    if (axis.size == 1) continue;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      const Strided& view = operands[k];
      if (back > view.shape.size() || view.shape[view.shape.size() - back] == 1) continue;
      axis.stride[k] = view.strides[view.shape.size() - back] * itemsize(view.dtype);
    }
    axes.push_back(axis);
  }
  return axes;
}

void sort_axes(Axes& axes, int operand) {
  const auto rank = [&](const Axis& axis) {
    return static_cast<uint64_t>(std::abs(axis.stride[operand]) - 1);
  };
  for (std::size_t i = 1; i < axes.size(); ++i) {
    for (std::size_t j = i; j > 0 && rank(axes[j]) < rank(axes[j - 1]); --j) {
      std::swap(axes[j], axes[j - 1]);
    }
  }
}

void merge_axes(Axes& axes) {
  std::size_t count = 0;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    bool continues = count > 0;
    for (int k = 0; continues && k < kMaxOperands; ++k) {
      continues = axis.stride[k] == axes[count - 1].stride[k] * axes[count - 1].size;
    }
    if (continues) {
      axes[count - 1].size *= axis.size;
    } else {
      axes[count++] = axis;
    }
  }
  axes.resize(count);
  if (count < 2) axes.resize(2);
}

int64_t point_count(std::span<const Axis> axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

Axes tile_axes(const Axes& axes, const Ints& extents) {
  Axes grid = axes;
  for (std::size_t i = 0; i < grid.size(); ++i) {
    grid[i].size = extents[i] == grid[i].size ? 1 : ceil_div(grid[i].size, extents[i]);
    for (int64_t& stride : grid[i].stride) stride *= extents[i];
  }
  return grid;
}

Ints leading_extents(const Axes& axes, int64_t points) {
  Ints extents(axes.size(), 1);
  int64_t inside = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (inside * axes[i].size > points) {
      const int64_t steps = points / inside;
      // A multiple of 16 is a whole number of vectors.
      extents[i] = steps < 16 ? steps : steps & ~int64_t{15};
      break;
    }
    extents[i] = axes[i].size;
    inside *= axes[i].size;
  }
  return extents;
}

}  // namespace taper::detail::cpu

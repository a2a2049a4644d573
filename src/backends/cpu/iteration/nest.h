// Nests of loops over strided operands.
#pragma once

#include <span>

#include "backends/cpu/runtime/registry.h"

namespace taper::detail::cpu {

/// Strided elements in host memory. It refers to a shape and strides that it does not own.
struct Strided {
  Strided() = default;
  Strided(const Value& value) : Strided(value.bytes(), value.layout()) {}
  /// The layout's offset is not used.
  Strided(char* data, const Layout& layout)
      : Strided(data, layout.dtype, plain(layout.shape), plain(layout.strides)) {}
  Strided(char* data, DType dtype, std::span<const int64_t> shape, std::span<const int64_t> strides)
      : data(data), dtype(dtype), shape(shape), strides(strides) {}

  char* data = nullptr;
  DType dtype = float32;
  std::span<const int64_t> shape, strides;
};

inline constexpr int kMaxOperands = 4;

struct Axis {
  int64_t size = 1;
  /// In bytes, for each operand.
  int64_t stride[kMaxOperands] = {};
};

/// Innermost first.
using Axes = SmallVector<Axis, 6>;

/// The loop over the shape of operand 0, to which the others broadcast, without axes of size 1.
Axes make_axes(std::span<const Strided> operands);
/// Puts the axes in the order of one operand's strides, with those that it lacks outermost.
void sort_axes(Axes& axes, int operand);
/// Joins the neighbours that every operand walks as one axis, which keeps the order of the visits.
/// Then adds axes of size 1 until there are two.
void merge_axes(Axes& axes);
int64_t point_count(std::span<const Axis> axes);
inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
/// The loop over tiles of `extents[i]` steps along each axis i. The last ones may be cut short.
Axes tile_axes(const Axes& axes, const Ints& extents);
/// Extents for tiles of about `points` points: whole inner axes, and a part of the next.
Ints leading_extents(const Axes& axes, int64_t points);

/// Counts through a nest.
class Odometer {
 public:
  Odometer(std::span<const Axis> axes, int64_t start) : axes_(axes), position_(axes.size(), 0) {
    for (std::size_t i = 0; start != 0; start /= axes[i++].size) move(i, start % axes[i].size);
  }

  /// In bytes.
  int64_t offset(int operand) const { return offset_[operand]; }
  int64_t position(std::size_t axis) const { return position_[axis]; }
  void next() {
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (position_[i] + 1 < axes_[i].size) return move(i, 1);
      move(i, -position_[i]);
    }
  }

 private:
  void move(std::size_t axis, int64_t steps) {
    position_[axis] += steps;
    for (int k = 0; k < kMaxOperands; ++k) offset_[k] += steps * axes_[axis].stride[k];
  }

  std::span<const Axis> axes_;
  Ints position_;
  int64_t offset_[kMaxOperands] = {};
};

/// Calls `body(odometer)` at the points of the nest numbered [begin, end).
template <class Body>
void for_points(std::span<const Axis> axes, int64_t begin, int64_t end, const Body& body) {
  if (begin >= end) return;
  for (Odometer at(axes, begin);; at.next()) {
    body(at);
    if (++begin == end) return;
  }
}

/// The axes from `first` outwards.
inline std::span<const Axis> outer_axes(const Axes& axes, std::size_t first) {
  return {axes.data() + first, axes.size() - first};
}

}  // namespace taper::detail::cpu

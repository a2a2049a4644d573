// The lines of several operands along one axis, for kernels that work through a line in order.
#pragma once

#include <algorithm>

#include "backends/cpu/iteration/nest.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu {

/// Strided elements.
template <class T>
struct Line {
  T& operator[](int64_t i) const { return *reinterpret_cast<T*>(first + i * stride); }

  char* first;
  /// In bytes.
  int64_t stride, size;
};

/// Operand 0 is a kernel's output and the rest are its inputs, which broadcast along other axes.
class LineSet {
 public:
  LineSet(const KernelCall& call, std::size_t axis) {
    Values operands{call.outputs[0]};
    operands.append(call.inputs);
    for (const Strided operand : operands) {
      lines_.push_back(
          {operand.data, operand.strides[axis] * itemsize(operand.dtype), operand.shape[axis]});
    }
    const Strided out = operands[0];
    for (std::size_t i = out.shape.size(); i-- > 0;) {
      if (i == axis || out.shape[i] == 1) continue;
      axes.push_back({out.shape[i]});
      for (std::size_t k = 0; k < operands.size(); ++k) {
        const Strided operand = operands[k];
        axes.back().stride[k] =
            operand.shape[i] == 1 ? 0 : operand.strides[i] * itemsize(operand.dtype);
      }
    }
    merge_axes(axes);
  }

  template <class T>
  Line<T> line(int operand, int64_t offset) const {
    const Line<char>& base = lines_[operand];
    return {base.first + offset, base.stride, base.size};
  }
  template <class T>
  Line<T> line(int operand, const Odometer& at) const {
    return line<T>(operand, at.offset(operand));
  }
  int64_t length(int operand) const { return lines_[operand].size; }
  /// Makes every line run from its last element to its first.
  void reverse() {
    for (Line<char>& each : lines_) {
      each.first += std::max<int64_t>(each.size - 1, 0) * each.stride;
      each.stride = -each.stride;
    }
  }

  /// The nest with a point for each line. It has at least two axes.
  Axes axes;

 private:
  SmallVector<Line<char>, 3> lines_;
};

/// How many items of this cost, in simple steps, make a thread worth its while.
inline int64_t grain_for(int64_t cost) { return ceil_div(1 << 15, std::max<int64_t>(cost, 1)); }

}  // namespace taper::detail::cpu

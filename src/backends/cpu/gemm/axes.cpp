#include "backends/cpu/gemm/axes.h"

#include <algorithm>
#include <cstdlib>

namespace taper::detail::cpu {
namespace {

bool is_outside(const GemmAxis& x, const GemmAxis& y) {
  if (x.out != y.out) return std::abs(x.out) > std::abs(y.out);
  return std::abs(x.a) + std::abs(x.b) > std::abs(y.a) + std::abs(y.b);
}

}  // namespace

GemmAxes Gemm::kept() const {
  GemmAxes axes = batch;
  axes.append(rows);
  axes.append(columns);
  simplify(axes);
  return axes;
}

GemmAxes Gemm::all() const {
  GemmAxes axes = kept();
  axes.append(k_dim);
  return axes;
}

void Gemm::swap_operands() {
  std::swap(rows, columns);
  for (GemmAxes* axes : {&batch, &rows, &columns, &k_dim}) {
    for (GemmAxis& axis : *axes) std::swap(axis.a, axis.b);
  }
}

void simplify(GemmAxes& axes) {
  for (int64_t i = 1; i < axes.ssize(); ++i) {
    for (int64_t j = i; j > 0 && is_outside(axes[j], axes[j - 1]); --j) {
      std::swap(axes[j], axes[j - 1]);
    }
  }
  for (int64_t i = axes.ssize() - 1; i > 0; --i) {
    const GemmAxis inner = axes[i];
    GemmAxis& outer = axes[i - 1];
    if (outer.a == inner.a * inner.size && outer.b == inner.b * inner.size &&
        outer.out == inner.out * inner.size) {
      outer = {outer.size * inner.size, inner.a, inner.b, inner.out};
      axes.erase_at(i);
    }
  }
}

void fill_offsets(const GemmAxes& axes, Side side, int64_t first, int64_t count, int64_t* table) {
  const int64_t step = innermost(axes).*side;
  if (axes.size() <= 1) {
    for (int64_t i = 0, offset = first * step; i < count; ++i, offset += step) table[i] = offset;
    return;
  }
  const int64_t last = axes.ssize() - 1;
  Ints index(axes.size(), 0);
  int64_t offset = 0;
  for (int64_t axis = last; first > 0; first /= axes[axis--].size) {
    index[axis] = first % axes[axis].size;
    offset += index[axis] * axes[axis].*side;
  }
  while (true) {
    const int64_t run = std::min(count, axes[last].size - index[last]);
    for (int64_t i = 0; i < run; ++i, offset += step) *table++ = offset;
    if ((count -= run) == 0) return;
    int64_t axis = last;
    do {
      offset += axes[axis - 1].*side - axes[axis].size * axes[axis].*side;
      index[axis--] = 0;
    } while (++index[axis] == axes[axis].size);
  }
}

}  // namespace taper::detail::cpu

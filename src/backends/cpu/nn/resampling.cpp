// Fused kernels that read samples between the elements: resizing along an axis, and grid_sample.
#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/iteration/line_set.h"
#include "backends/cpu/iteration/strided.h"
#include "primitives/kernel_attrs.h"

namespace taper::detail::cpu {
namespace {

using prim::Filter;
using prim::GridPadding;

// For each output, the places that it reads and their weights.
template <class T>
struct Taps {
  struct Tap {
    int64_t place;
    T weight;
  };

  Taps(const prim::Resizing& resizing, int64_t from) {
    for (int64_t i = 0; i < resizing.size; ++i) {
      starts.push_back(std::ssize(taps));
      if (resizing.filter == Filter::kArea) {
        const int64_t first = i * from / resizing.size,
                      end = ceil_div((i + 1) * from, resizing.size);
        for (int64_t place = first; place < end; ++place) taps.push_back({place, 1});
      } else {
        add_around(position_of(i, resizing, from), resizing.filter == Filter::kCubic, from);
      }
    }
    starts.push_back(std::ssize(taps));
  }

  static double position_of(int64_t i, const prim::Resizing& resizing, int64_t from) {
    const auto number = [](int64_t n) { return static_cast<double>(n); };
    if (resizing.aligns_corners)
      return number(i) * number(from - 1) / number(std::max<int64_t>(resizing.size - 1, 1));
    const double centre = number(i) + 0.5;
    return (resizing.factor > 0 ? centre / resizing.factor
                                : centre * number(from) / number(resizing.size)) -
           0.5;
  }

  void add_around(double position, bool is_cubic, int64_t from) {
    if (!is_cubic) position = std::max(position, 0.0);
    const double t = position - std::floor(position);
    int64_t place = static_cast<int64_t>(std::floor(position)) - (is_cubic ? 1 : 0);
    const auto add = [&](double weight) {
      taps.push_back({std::clamp<int64_t>(place++, 0, from - 1), static_cast<T>(weight)});
    };
    if (is_cubic) add(prim::far_cubic(t + 1, prim::kCubicSlope));
    add(is_cubic ? prim::near_cubic(t, prim::kCubicSlope) : 1 - t);
    add(is_cubic ? prim::near_cubic(1 - t, prim::kCubicSlope) : t);
    if (is_cubic) add(prim::far_cubic(2 - t, prim::kCubicSlope));
  }

  std::vector<Tap> taps;
  std::vector<int64_t> starts;
};

// Every output has kCount taps.
template <int kCount, class T>
void resize_line(T* out, const T* x, const typename Taps<T>::Tap* taps, int64_t size) {
  for (int64_t i = 0; i < size; ++i, taps += kCount) {
    T total = x[taps[0].place] * taps[0].weight;
#pragma GCC unroll 4
    for (int k = 1; k < kCount; ++k) total += x[taps[k].place] * taps[k].weight;
    out[i] = total;
  }
}

// The input is contiguous, and so is [outer, from, inner].
template <class T>
void resize(const KernelCall& call) {
  constexpr int64_t kPiece = 1024;
  const auto resizing = call.attrs.as<prim::Resizing>();
  const Value& x = call.inputs[0];
  const int64_t from = x.size(resizing.axis).concrete(), size = resizing.size;
  const int64_t inner = numel(x.shape().sub(x.rank() + resizing.axis + 1)).concrete();
  const int64_t outer = x.numel().concrete() / (from * inner);
  const Taps<T> table(resizing, from);
  const bool is_area = resizing.filter == Filter::kArea;
  const T* const in = x.data<T>();
  T* const out = call.outputs[0].data<T>();
  if (inner == 1 && !is_area) {
    const auto line = resizing.filter == Filter::kCubic ? resize_line<4, T> : resize_line<2, T>;
    return parallel_for(outer, grain_for(2 * size), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        line(out + i * size, in + i * from, table.taps.data(), size);
    });
  }
  const Loop add = find_loop(Op::kAdd, x.dtype(), 0), scale = find_loop(Op::kMul, x.dtype(), 2);
  const int64_t cost = (inner + 8) * std::ssize(table.taps) / (4 * size);
  parallel_for(outer * size, grain_for(cost), [&](int64_t row, int64_t end) {
    for (int64_t plane = row / size, i = row % size; row < end;
         ++row, plane += ++i == size, i = i == size ? 0 : i) {
      const auto* const taps = &table.taps[table.starts[i]];
      const int64_t count = table.starts[i + 1] - table.starts[i];
      const T* const source = in + plane * from * inner;
      T* const total = out + row * inner;
      if (inner < 8 || !scale) {
        for (int64_t j = 0; j < inner; ++j) {
          double sum = 0;
          for (int64_t k = 0; k < count; ++k)
            sum += source[taps[k].place * inner + j] * taps[k].weight;
          total[j] = static_cast<T>(is_area ? sum / static_cast<double>(count) : sum);
        }
      } else if (is_area) {
        const auto divisor = static_cast<T>(count);
        find_column_reduction(Combine::kSum, x.dtype())(total, source + taps[0].place * inner,
                                                        inner, count, inner * sizeof(T));
        find_loop(Op::kDiv, x.dtype(), 2)(total, total, &divisor, nullptr, inner);
      } else {
        for (int64_t j = 0; j < inner; j += kPiece) {
          const int64_t n = std::min(kPiece, inner - j);
          alignas(64) T term[kPiece];
          for (int64_t k = 0; k < count; ++k) {
            scale(k == 0 ? total + j : term, source + taps[k].place * inner + j, &taps[k].weight,
                  nullptr, n);
            if (k > 0) add(total + j, total + j, term, nullptr, n);
          }
        }
      }
    }
  });
}

template <class T>
T position_in_bounds(T coordinate, int64_t length, GridPadding padding, bool aligns_corners) {
  const auto size = static_cast<T>(length);
  T position =
      aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (padding == GridPadding::kZeros) return position;
  if (padding == GridPadding::kReflection) {
    const T edge = aligns_corners ? 0 : -0.5;
    const T span = aligns_corners ? std::max<T>(size - 1, 1) : size;
    T phase = std::fmod(position - edge, 2 * span);
    phase += phase < 0 ? 2 * span : 0;
    position = (phase < span ? phase : 2 * span - phase) + edge;
  }
  return position > 0 ? std::min(position, size - 1) : 0;
}

// (x, grid), with the grid as [N, points, axes]. A block of points is located once for all
// channels.
template <class T, int kAxes>
void sample_linearly(const KernelCall& call) {
  constexpr int kCorners = 1 << kAxes;
  constexpr int64_t kBlock = 128;
  const Strided x = call.inputs[0], grid = call.inputs[1];
  const auto padding = call.attrs.as<prim::GridSampleAttrs>().padding;
  const bool aligns_corners = call.attrs.as<prim::GridSampleAttrs>().aligns_corners;
  const int64_t points = grid.shape[1], channels = x.shape[1], blocks = ceil_div(points, kBlock);
  // A corner outside the input has this offset, and reads a zero.
  constexpr int64_t kOutside = INT64_MIN;
  struct Point {
    int64_t offsets[kCorners];
    T weights[kCorners];
    bool is_inside;
  };
  const auto locate = [&](const T* coordinates) {
    Point point{{0}, {1}, true};
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t size = x.shape[axis + 2];
      const T position = position_in_bounds(coordinates[(kAxes - 1 - axis) * grid.strides[2]], size,
                                            padding, aligns_corners);
      const T below = std::floor(position);
      const int64_t place =
          below >= -1 && below < static_cast<T>(size) + 1 ? static_cast<int64_t>(below) : -2;
      point.is_inside = point.is_inside && place >= 0 && place + 1 < size;
      for (int corner = (2 << axis) - 1; corner >= 0; --corner) {
        const int side = corner >> axis, earlier = corner - (side << axis);
        const bool is_inside =
            place + side >= 0 && place + side < size && point.offsets[earlier] != kOutside;
        point.offsets[corner] =
            is_inside ? point.offsets[earlier] + (place + side) * x.strides[axis + 2] : kOutside;
        point.weights[corner] =
            point.weights[earlier] * (side == 1 ? position - below : 1 - (position - below));
      }
    }
    return point;
  };
  parallel_for(
      x.shape[0] * blocks, grain_for(std::min(points, kBlock) * (channels + 4) * kCorners),
      [&](int64_t begin, int64_t end) {
        Point located[kBlock];
        for (int64_t block = begin; block < end; ++block) {
          const int64_t example = block / blocks, first = block % blocks * kBlock;
          const int64_t count = std::min(kBlock, points - first);
          for (int64_t i = 0; i < count; ++i)
            located[i] = locate(reinterpret_cast<T*>(grid.data) + example * grid.strides[0] +
                                (first + i) * grid.strides[1]);
          for (int64_t channel = 0; channel < channels; ++channel) {
            const T* const plane =
                reinterpret_cast<T*>(x.data) + example * x.strides[0] + channel * x.strides[1];
            T* const out =
                call.outputs[0].data<T>() + (example * channels + channel) * points + first;
            for (int64_t i = 0; i < count; ++i) {
              const Point& point = located[i];
              T total = 0;
#pragma GCC unroll 8
              for (int k = 0; k < kCorners; ++k)
                total += (point.is_inside || point.offsets[k] != kOutside ? plane[point.offsets[k]]
                                                                          : 0) *
                         point.weights[k];
              out[i] = total;
            }
          }
        }
      });
}

void resize_kernel(const KernelCall& call) {
  if (!call.inputs[0].is_contiguous()) {
    const Value dense = host_value(contiguous_layout(call.inputs[0].type()));
    copy_elements(dense, call.inputs[0]);
    return resize_kernel({{&dense, 1}, call.attrs, call.outputs});
  }
  call.inputs[0].dtype() == float32 ? resize<float>(call) : resize<double>(call);
}

void grid_sample_kernel(const KernelCall& call) {
  constexpr Kernel kKernels[2][3] = {
      {sample_linearly<float, 1>, sample_linearly<float, 2>, sample_linearly<float, 3>},
      {sample_linearly<double, 1>, sample_linearly<double, 2>, sample_linearly<double, 3>}};
  kKernels[call.inputs[0].dtype() == float64][call.inputs[0].rank() - 3](call);
}

const KernelRegistration kRegistration{{"resize", resize_kernel},
                                       {"grid_sample", grid_sample_kernel}};

}  // namespace
}  // namespace taper::detail::cpu

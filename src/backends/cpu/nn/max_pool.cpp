// The search for each window's greatest element, which all max pools share, and its value alone.
#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/iteration/nest.h"
#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/kernel_attrs.h"

namespace taper::detail::cpu {
namespace {

// The offset of the plane numbered `plane` in a value whose first axes broadcast to `planes`.
int64_t plane_offset(const Value& value, std::span<const int64_t> planes, int64_t plane) {
  int64_t offset = 0;
  for (int64_t axis = std::ssize(planes) - 1; plane > 0; plane /= planes[axis--]) {
    if (!value.size(axis).is(1)) offset += plane % planes[axis] * plain(value.strides())[axis];
  }
  return offset;
}

// The windows along one axis of one plane.
struct Windows {
  Windows(const Value& table, int64_t offset)
      : data(table.data<int64_t>() + offset),
        count(plain(table.shape()).rbegin()[1]),
        taps(plain(table.shape()).back()),
        window_stride(plain(table.strides()).rbegin()[1]),
        tap_stride(plain(table.strides()).back()) {}
  int64_t position(int64_t window, int64_t tap) const {
    return data[window * window_stride + tap * tap_stride];
  }

  const int64_t* data;
  int64_t count, taps, window_stride, tap_stride;
};

// Fills one line of the output, a tap at a time. `best` and `out` hold what was found so far. It
// takes no branch on the data, which would be a guess.
template <class T>
void search_line(const T* line, int64_t step, int64_t line_index, Windows windows, T* best,
                 int64_t* out, bool is_first) {
  for (int64_t tap = 0; tap < windows.taps; ++tap) {
    for (int64_t i = 0; i < windows.count; ++i) {
      const int64_t position = windows.position(i, tap);
      const T value = line[position * step];
      const T old = is_first && tap == 0 ? value : best[i];
      const int64_t old_index = is_first && tap == 0 ? line_index + position : out[i];
      const int64_t wins = -int64_t{value > old};
      out[i] = old_index + ((line_index + position - old_index) & wins);
      best[i] = value > old ? value : old;
      if (value != value && old == old) [[unlikely]] {
        out[i] = line_index + position;
        best[i] = value;
      }
    }
  }
}

// (x, a table for each spatial axis) to row-major positions in the plane. A table has the
// positions of each window's elements, all in range, as [..., windows, taps].
template <class T>
void find_maxima(const KernelCall& call) {
  const Value& x = call.inputs[0];
  const Inputs tables = call.inputs.subspan(1);
  const int64_t rank = std::ssize(tables);
  const auto planes = plain(x.shape()).first(x.rank() - rank);
  const auto sizes = plain(x.shape()).last(rank);
  const auto strides = plain(x.strides()).last(rank);
  const int64_t width = tables.back().size(-2).concrete();
  int64_t plane_lines = 1;
  int64_t tap_lines = 1;
  for (const Value& table : tables.first(rank - 1)) {
    plane_lines *= table.size(-2).concrete();
    tap_lines *= table.size(-1).concrete();
  }
  const int64_t line_work = tap_lines * width * tables.back().size(-1).concrete();
  const int64_t lines = call.outputs[0].numel().concrete() / width;
  parallel_for(lines, ceil_div(1 << 13, line_work), [&](int64_t line, int64_t end) {
    std::vector<T> best(width);
    std::vector<Windows> windows;
    const T* plane = nullptr;
    for (; line < end; ++line) {
      if (!plane || line % plane_lines == 0) {
        plane = x.data<T>() + plane_offset(x, planes, line / plane_lines);
        windows.clear();
        for (const Value& table : tables) {
          windows.emplace_back(table, plane_offset(table, planes, line / plane_lines));
        }
      }
      for (int64_t tap_line = 0; tap_line < tap_lines; ++tap_line) {
        int64_t offset = 0;
        int64_t index = 0;
        int64_t scale = sizes[rank - 1];
        for (int64_t axis = rank - 2, window = line, tap = tap_line; axis >= 0; --axis) {
          const Windows& own = windows[axis];
          const int64_t position = own.position(window % own.count, tap % own.taps);
          offset += position * strides[axis];
          index += position * scale;
          scale *= sizes[axis];
          window /= own.count;
          tap /= own.taps;
        }
        search_line(plane + offset, strides[rank - 1], index, windows.back(), best.data(),
                    call.outputs[0].data<int64_t>() + line * width, tap_line == 0);
      }
    }
  });
}

void window_argmax(const KernelCall& call) {
  call.inputs[0].dtype() == float32 ? find_maxima<float>(call) : find_maxima<double>(call);
}

// The maxima along one axis, a tap at a time for all the windows that have it.
void slide_maxima(const Strided& out, const Strided& x, std::size_t axis, const int64_t* window) {
  const int64_t size = window[0], stride = window[1], padding = window[2], dilation = window[3];
  const int64_t count = out.shape[axis], length = x.shape[axis], bytes = itemsize(x.dtype);
  Ints shape(out.shape.begin(), out.shape.end());
  Ints strides(x.strides.begin(), x.strides.end());
  strides[axis] *= stride;
  // Taps that every window has go first, so that the first two can fill the output.
  Strided held;
  bool is_filled = false;
  for (const bool wants_whole : {true, false}) {
    for (int64_t tap = 0; tap < size; ++tap) {
      const int64_t shift = tap * dilation - padding;
      if (shift >= length) break;
      const int64_t first = shift < 0 ? ceil_div(-shift, stride) : 0;
      shape[axis] = std::min(count, ceil_div(length - shift, stride)) - first;
      if (shape[axis] <= 0 || (shape[axis] == count) != wants_whole) continue;
      const Strided to(out.data + first * out.strides[axis] * bytes, x.dtype, shape, out.strides);
      const Strided from(x.data + (first * stride + shift) * x.strides[axis] * bytes, x.dtype,
                         shape, strides);
      if (wants_whole && !held.data) {
        held = Strided(from.data, x.dtype, out.shape, strides);
        continue;
      }
      map_elements(Op::kMaximum, {{to, is_filled ? to : held, from}});
      is_filled = true;
    }
    double lowest = -HUGE_VAL;
    if (!std::exchange(is_filled, true))
      copy_elements(out,
                    held.data ? held : Strided(reinterpret_cast<char*>(&lowest), float64, {}, {}));
  }
}

// An axis at a time, in the input's layout. The contiguous axis is last, when least is left of it.
void window_max(const KernelCall& call) {
  const auto& attrs = call.attrs.as<prim::MaxPoolAttrs>();
  const Ints& counts = attrs.counts;
  const Value& out = call.outputs[0];
  const Ints order = stride_order(call.inputs[0].shape(), call.inputs[0].strides());
  Value x = call.inputs[0];
  for (int64_t i = 0; i < counts.ssize(); ++i) {
    const int64_t axis = x.rank() - counts.ssize() + i;
    Layout layout{x.type()};
    layout.shape[axis] = counts[i];
    layout.strides = dense_strides(layout.shape, order);
    const bool is_final = i + 1 == counts.ssize() && known_equal(layout.strides, out.strides());
    const Value next = is_final ? out : host_value(std::move(layout));
    const int64_t window[] = {attrs.kernel[i], attrs.stride[i], attrs.padding[i],
                              attrs.dilation[i]};
    slide_maxima(next, x, axis, window);
    x = next;
  }
  if (!x.is_same(out)) copy_elements(out, x);
}

const KernelRegistration kRegistration{{"window_argmax", window_argmax},
                                       {"window_max", window_max}};

}  // namespace
}  // namespace taper::detail::cpu

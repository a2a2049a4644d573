// argmax and argmin.
#include <algorithm>
#include <bit>
#include <cstdlib>

#include "backends/cpu/iteration/elements.h"
#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/reduce.h"

namespace taper::detail::cpu {
namespace {

constexpr int64_t kWidth = 256;

// Searches `lines.size` <= kWidth lines. Operand 0 of the axes is the input, and 1 the output.
using Search = void (*)(char* out, const char* in, DType dtype, const Axis& along,
                        const Axis& lines);

template <Combine kExtreme, class T>
bool beats(T x, T best) {
  const bool is_beyond = !(kExtreme == Combine::kMax ? x <= best : x >= best);
  return is_beyond & (best == best);
}

template <class T>
T element(const char* in, int64_t offset) {
  return *reinterpret_cast<const T*>(in + offset);
}

template <Combine kExtreme, class T>
int64_t search_line(const char* in, int64_t n, int64_t stride) {
  int64_t winner = 0;
  T best = element<T>(in, 0);
  for (int64_t i = 1; i < n; ++i) {
    const T x = element<T>(in, i * stride);
    const bool wins = beats<kExtreme>(x, best);
    winner = wins ? i : winner;
    best = wins ? x : best;
  }
  return winner;
}

// Vector loops find the block that holds the extreme, and only that block is searched.
template <Combine kExtreme, class T>
int64_t search_long_line(const T* x, int64_t n, Reduction reduce) {
  const int64_t block = n < 4096 ? 32 : 512;
  T extremes[kWidth];
  T best = x[0];
  int64_t start = 0;
  for (int64_t done = 0; done < n;) {
    const int64_t length = std::min(block, n - done);
    const int64_t count = std::min(kWidth, (n - done) / length);
    reduce(extremes, x + done, length, count, length * sizeof(T));
    const int64_t i = search_line<kExtreme, T>(reinterpret_cast<char*>(extremes), count, sizeof(T));
    if (beats<kExtreme>(extremes[i], best)) {
      best = extremes[i];
      start = done + i * length;
    }
    done += count * length;
  }
  while (x[start] != best && x[start] == x[start]) ++start;
  return start;
}

// As search_long_line, for neighbouring columns.
template <Combine kExtreme, class T>
void search_columns(int64_t* winners, const char* in, const Axis& along, int64_t width,
                    Reduction reduce) {
  const int64_t block = along.size < 512 ? 8 : (along.size < 4096 ? 16 : 128);
  const int64_t stride = along.stride[0];
  T best[kWidth], extremes[kWidth];
  reduce(best, in, width, block, stride);
  std::fill_n(winners, width, 0);
  for (int64_t row = block; row < along.size; row += block) {
    reduce(extremes, in + row * stride, width, std::min(block, along.size - row), stride);
    for (int64_t j = 0; j < width; ++j) {
      winners[j] += (row - winners[j]) & -int64_t{beats<kExtreme>(extremes[j], best[j])};
      best[j] = combine<kExtreme>(best[j], extremes[j]);
    }
  }
  for (int64_t j = 0; j < width; ++j, in += sizeof(T)) {
    winners[j] += search_line<kExtreme, T>(in + winners[j] * stride,
                                           std::min(block, along.size - winners[j]), stride);
  }
}

// The first of n <= 64 elements that is `extreme`, without a branch to mispredict.
template <class T>
int64_t position_of(T extreme, const T* x, int64_t n) {
  if (extreme != extreme) return std::find_if(x, x + n, [](T y) { return y != y; }) - x;
  uint64_t matches = 0;
  for (int64_t i = n - 1; i >= 0; --i) matches = 2 * matches + (x[i] == extreme);
  return std::countr_zero(matches);
}

template <Combine kExtreme, class T>
void search(char* out, const char* in, DType dtype, const Axis& along, const Axis& lines) {
  int64_t winners[kWidth];
  const int64_t stride = along.stride[0];
  const Reduction reduce = stride == sizeof(T) ? find_row_reduction(kExtreme, dtype) : nullptr;
  const auto line = [&](int64_t j) { return reinterpret_cast<const T*>(in + j * lines.stride[0]); };
  const bool are_columns = lines.size > 1 && lines.stride[0] == sizeof(T) && along.size >= 64;
  if (const Reduction down = are_columns ? find_column_reduction(kExtreme, dtype) : nullptr) {
    search_columns<kExtreme, T>(winners, in, along, lines.size, down);
  } else if (lines.size >= 8 && std::abs(lines.stride[0]) < std::abs(stride)) {
    T best[kWidth];
    for (int64_t j = 0; j < lines.size; ++j) best[j] = element<T>(in, j * lines.stride[0]);
    std::fill_n(winners, lines.size, 0);
    for (int64_t i = 1; i < along.size; ++i) {
      for (int64_t j = 0; j < lines.size; ++j) {
        const T x = element<T>(in, i * stride + j * lines.stride[0]);
        if (!beats<kExtreme>(x, best[j])) continue;
        best[j] = x;
        winners[j] = i;
      }
    }
  } else if (reduce && along.size <= 64) {
    T best[kWidth];
    reduce(best, in, along.size, lines.size, lines.stride[0]);
    for (int64_t j = 0; j < lines.size; ++j) winners[j] = position_of(best[j], line(j), along.size);
  } else {
    for (int64_t j = 0; j < lines.size; ++j) {
      winners[j] = reduce ? search_long_line<kExtreme>(line(j), along.size, reduce)
                          : search_line<kExtreme, T>(in + j * lines.stride[0], along.size, stride);
    }
  }
  for (int64_t j = 0; j < lines.size; ++j) {
    *reinterpret_cast<int64_t*>(out + j * lines.stride[1]) = winners[j];
  }
}

template <Combine kExtreme>
void arg_extreme_kernel(const KernelCall& call) {
  const Strided x = call.inputs[0];
  const int64_t axis = call.attrs.as<prim::ReduceAttrs>().axes[0];
  if (x.shape[axis] == 0) {
    fail<IndexError>(call.primitive->name(), "needs dimension ", axis, " to have a non-zero size");
  }
  const Axis along{x.shape[axis], {x.strides[axis] * itemsize(x.dtype)}};
  Shape kept = call.inputs[0].shape();
  kept[axis] = 1;
  const Shape strides = contiguous_strides(kept);
  char* const out = call.outputs[0].bytes();
  Axes axes = make_axes({{Strided(x.data, x.dtype, plain(kept), x.strides),
                          Strided(out, int64, plain(kept), plain(strides))}});
  sort_axes(axes, 0);
  merge_axes(axes);
  const Search run = with_element_type(x.dtype, []<class T>() -> Search {
    if constexpr (Complex<T>) {
      return nullptr;
    } else {
      return search<kExtreme, T>;
    }
  });
  const bool is_across = std::abs(axes[0].stride[0]) < std::abs(along.stride[0]);
  const int64_t most =
      is_across ? kWidth : std::clamp<int64_t>(kParallelBytes / 8 / along.size, 1, kWidth);
  Ints extents(axes.size(), 1);
  const int64_t width = extents[0] = std::min(axes[0].size, most);
  const Axes grid = tile_axes(axes, extents);
  const int64_t grain = ceil_div(kParallelBytes / 8, width * along.size);
  parallel_for(point_count(grid), grain, [&](int64_t begin, int64_t end) {
    for_points(grid, begin, end, [&](const Odometer& at) {
      Axis lines = axes[0];
      lines.size = std::min(width, lines.size - at.position(0) * width);
      run(out + at.offset(1), x.data + at.offset(0), x.dtype, along, lines);
    });
  });
}

const KernelRegistration kRegistration{
    {"argmax", arg_extreme_kernel<Combine::kMax>},
    {"argmin", arg_extreme_kernel<Combine::kMin>},
};

}  // namespace
}  // namespace taper::detail::cpu

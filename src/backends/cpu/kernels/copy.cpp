// The kernels that only move elements, or make them from nothing.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/iteration/tiles.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/check.h"
#include "primitives/create.h"
#include "primitives/window.h"

namespace taper::detail::cpu {
namespace {

constexpr int64_t kBlockBytes = 1 << 15;

// Blocks that read and write whole cache lines: they grow along the target's inner axes and the
// source's in turn.
Ints block_extents(const Axes& axes, int64_t itemsize) {
  const int64_t points = kBlockBytes / itemsize;
  // Short rows that are contiguous in both count as single elements.
  const std::size_t first = axes[0].stride[1] == itemsize && axes[0].size * itemsize < 512 ? 1 : 0;
  std::size_t nearest = first;
  for (std::size_t i = first + 1; i < axes.size(); ++i) {
    const int64_t stride = std::abs(axes[i].stride[1]);
    if (stride != 0 && stride < std::abs(axes[nearest].stride[1])) nearest = i;
  }
  if (nearest == first) return leading_extents(axes, points);
  Axes rest = axes;
  const int64_t depth =
      std::min<int64_t>(std::exchange(rest[nearest].size, 1), first == 0 ? 64 : 16);
  Ints extents = leading_extents(rest, points / depth);
  int64_t others = 1;
  for (const int64_t extent : extents) others *= extent;
  extents[nearest] = std::min(axes[nearest].size, std::max(depth, points / others / 16 * 16));
  return extents;
}

void copy_tile(char* to, const char* from, int64_t itemsize, const Axes& axes, const Ints& sizes) {
  SmallVector<CopyAxis, 8> block;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] > 1) block.push_back({sizes[i], axes[i].stride[0], axes[i].stride[1]});
  }
  copy_block(to, from, itemsize, block);
}

void fill(const Strided& out, const Scalar& scalar) {
  alignas(16) char element[16];
  scalar.store(element, out.dtype);
  copy_elements(out, Strided(element, out.dtype, {}, {}));
}

void full_kernel(const KernelCall& call) {
  fill(call.outputs[0], call.attrs.as<prim::FullAttrs>().value);
}

void size_value_kernel(const KernelCall& call) {
  fill(call.outputs[0], call.attrs.as<prim::SizeAttrs>().size.concrete());
}

void iota_kernel(const KernelCall& call) {
  int64_t* const out = call.outputs[0].data<int64_t>();
  parallel_for(call.outputs[0].numel().concrete(), kParallelBytes / 8,
               [=](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) out[i] = i;
               });
}

void copy_kernel(const KernelCall& call) { copy_elements(call.outputs[0], call.inputs[0]); }

void reshape_kernel(const KernelCall& call) {
  const Value& x = call.inputs[0];
  const Shape strides = contiguous_strides(x.shape());
  copy_elements(Strided(call.outputs[0].bytes(), x.dtype(), plain(x.shape()), plain(strides)), x);
}

// The part of a view from `begin` to `end` along the axis `cut`, with its shape kept in `shape`.
Strided section(Strided view, std::size_t cut, int64_t begin, int64_t end, Ints& shape) {
  shape = Ints(view.shape.begin(), view.shape.end());
  shape[cut] = end - begin;
  view.data += begin * view.strides[cut] * itemsize(view.dtype);
  view.shape = shape;
  return view;
}

template <class T, int kCount>
void interleave(Inputs inputs, const Value& out) {
  std::array<const T*, kCount> from;
  for (int k = 0; k < kCount; ++k) from[k] = inputs[k].data<T>();
  parallel_for(inputs[0].numel().concrete(), kParallelBytes / (kCount * sizeof(T)),
               [&](int64_t begin, int64_t end) {
                 const auto own = from;
                 T* const to = out.data<T>();
                 for (int64_t i = begin; i < end; ++i) {
                   T row[kCount];
#pragma GCC unroll 4
                   for (int k = 0; k < kCount; ++k) std::memcpy(row + k, own[k] + i, sizeof(T));
                   std::memcpy(to + i * kCount, row, sizeof(row));
                 }
               });
}

// A few contiguous inputs that each give one element of every row.
bool try_interleave(Inputs inputs, const Value& out, std::size_t axis) {
  const int64_t bytes = itemsize(out.dtype());
  const auto is_column = [&](const Value& x) { return x.shape()[axis].is(1) && x.is_contiguous(); };
  if (inputs.size() < 2 || inputs.size() > 4 || (bytes != 4 && bytes != 8) ||
      !out.strides()[axis].is(1) || !out.is_contiguous() ||
      !std::all_of(inputs.begin(), inputs.end(), is_column))
    return false;
  constexpr void (*kLoops[2][3])(Inputs, const Value&) = {
      {interleave<uint32_t, 2>, interleave<uint32_t, 3>, interleave<uint32_t, 4>},
      {interleave<uint64_t, 2>, interleave<uint64_t, 3>, interleave<uint64_t, 4>}};
  kLoops[bytes / 8][inputs.size() - 2](inputs, out);
  return true;
}

// Inputs that share the cache lines of the output take turns on sections of it.
void concat_kernel(const KernelCall& call) {
  const auto axis = static_cast<std::size_t>(call.attrs.as<prim::AxisAttrs>().axis);
  if (try_interleave(call.inputs, call.outputs[0], axis)) return;
  const Strided out = call.outputs[0];
  const auto join = [&](char* to, const auto& view_of) {
    for (const Value& input : call.inputs) {
      const Strided from = view_of(input);
      copy_elements(Strided(to, out.dtype, from.shape, out.strides), from);
      to += from.shape[axis] * out.strides[axis] * itemsize(out.dtype);
    }
  };
  std::size_t cut = axis;
  for (std::size_t i = 0; i < out.shape.size(); ++i) {
    if (out.shape[i] > 1 && out.strides[i] > out.strides[cut]) cut = i;
  }
  const int64_t slice_bytes = out.strides[cut] * itemsize(out.dtype);
  const int64_t section_bytes = kBlockBytes * std::ssize(call.inputs);
  const auto is_transposed = [&](const Value& input) { return input.strides()[cut].is(1); };
  if (cut == axis ||
      out.shape[axis] * out.strides[axis] * itemsize(out.dtype) > 512 * std::ssize(call.inputs) ||
      out.shape[cut] * slice_bytes < 8 * section_bytes ||
      out.shape[cut] < 4 * int64_t{get_num_threads()} ||
      (out.strides[cut] > 16 && std::any_of(call.inputs.begin(), call.inputs.end(), is_transposed)))
    return join(out.data, [](const Value& input) { return Strided(input); });
  const int64_t step = ceil_div(section_bytes, slice_bytes);
  parallel_for(out.shape[cut], step, [&](int64_t begin, int64_t end) {
    Ints shape;
    for (; begin < end; begin += step) {
      join(out.data + begin * slice_bytes, [&](const Value& input) {
        return section(input, cut, begin, std::min(begin + step, end), shape);
      });
    }
  });
}

std::pair<uintptr_t, uintptr_t> address_range(const Strided& view) {
  auto low = reinterpret_cast<uintptr_t>(view.data);
  uintptr_t high = low + itemsize(view.dtype);
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    const int64_t reach = (view.shape[i] - 1) * view.strides[i] * itemsize(view.dtype);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

void write_kernel(const KernelCall& call) {
  const Value& target = call.inputs[0];
  const Value& source = call.inputs[1];
  if (target.numel().is(0) || target.is_same_view(source)) return;
  const auto [target_low, target_high] = address_range(target);
  const auto [source_low, source_high] = address_range(source);
  if (target_high <= source_low || source_high <= target_low) return copy_elements(target, source);
  const Value apart = host_value(contiguous_layout(source.type()));
  copy_elements(apart, source);
  copy_elements(target, apart);
}

// Adds to a target in which several positions may be one element. The axes that cause that are
// walked one step at a time.
void add_to_repeating(const Strided& target, const Strided& source) {
  Ints by_size = range(0, std::ssize(target.shape));
  std::sort(by_size.begin(), by_size.end(), [&](int64_t a, int64_t b) {
    return std::pair(target.shape[a], a) > std::pair(target.shape[b], b);
  });
  const Shape strides(target.strides.begin(), target.strides.end());
  Shape distinct(by_size.size(), 1);
  Axes serial;
  const int64_t bytes = itemsize(target.dtype);
  for (const int64_t i : by_size) {
    distinct[i] = target.shape[i];
    if (!may_overlap_itself(distinct, strides)) continue;
    distinct[i] = 1;
    serial.push_back({target.shape[i], {target.strides[i] * bytes, source.strides[i] * bytes}});
  }
  for_points(serial, 0, point_count(serial), [&](const Odometer& at) {
    const Strided total(target.data + at.offset(0), target.dtype, plain(distinct), target.strides);
    const Strided term(source.data + at.offset(1), source.dtype, plain(distinct), source.strides);
    map_elements(Op::kAdd, {{total, total, term}});
  });
}

void update_slice_kernel(const KernelCall& call) {
  const Value& out = call.outputs[0];
  const Value& source = call.inputs[1];
  if (!out.is_same_view(call.inputs[0])) copy_elements(out, call.inputs[0]);
  if (source.numel().is(0)) return;
  const auto window_of = [&](const Value& whole) {
    return Value(prim::layout_through(call.attrs.as<prim::UpdateAttrs>().window, whole.layout()),
                 whole.storage());
  };
  const Value target = window_of(out);
  if (!call.attrs.as<prim::UpdateAttrs>().adds) return copy_elements(target, source);
  if (!may_overlap_itself(target.shape(), target.strides()))
    return map_elements(Op::kAdd, {{target, target, source}});
  if (!is_half(out.dtype())) return add_to_repeating(target, source);
  // 16-bit floats accumulate in float32.
  const auto widened = [](const Value& x) {
    const Value wide = host_value(contiguous_layout({x.shape(), float32, Device()}));
    copy_elements(wide, x);
    return wide;
  };
  const Value totals = widened(out);
  add_to_repeating(window_of(totals), widened(source));
  copy_elements(out, totals);
}

void check_kernel(const KernelCall& call) {
  const Strided operands[] = {call.inputs[0], call.inputs.back()};
  Axes axes = make_axes(operands);
  if (point_count(axes) == 0) return;
  merge_axes(axes);
  const Axis row = axes[0];
  for_points(outer_axes(axes, 1), 0, point_count(outer_axes(axes, 1)), [&](const Odometer& at) {
    const char* const holds = operands[0].data + at.offset(0);
    if (row.stride[0] == 1 && std::memchr(holds, 0, row.size) == nullptr) return;
    for (int64_t i = 0; i < row.size; ++i) {
      if (holds[i * row.stride[0]] != 0) continue;
      const char* const detail = operands[1].data + at.offset(1) + i * row.stride[1];
      call.attrs.as<prim::CheckAttrs>().raise(
          call.inputs.size() == 2 ? to_string(Scalar::load(detail, operands[1].dtype)) : "");
    }
  });
}

const KernelRegistration kRegistration{
    {"full", full_kernel},       {"empty", [](const KernelCall&) {}},
    {"iota", iota_kernel},       {"size_value", size_value_kernel},
    {"copy", copy_kernel},       {"transfer", copy_kernel},
    {"reshape", reshape_kernel}, {"concat", concat_kernel},
    {"write", write_kernel},     {"update_slice", update_slice_kernel},
    {"check", check_kernel},
};

}  // namespace

void copy_elements(char* to, const char* from, int64_t itemsize, Axes axes) {
  const int64_t points = point_count(axes);
  if (points == 0) return;
  sort_axes(axes, 0);
  merge_axes(axes);
  if (points * itemsize <= kBlockBytes) {
    Ints sizes;
    for (const Axis& axis : axes) sizes.push_back(axis.size);
    return copy_tile(to, from, itemsize, axes, sizes);
  }
  const Ints extents = block_extents(axes, itemsize);
  const Axes grid = tile_axes(axes, extents);
  parallel_for(point_count(grid), kParallelBytes / kBlockBytes, [&](int64_t begin, int64_t end) {
    Ints sizes = extents;
    for_points(grid, begin, end, [&](const Odometer& tile) {
      for (std::size_t i = 0; i < axes.size(); ++i) {
        sizes[i] = std::min(extents[i], axes[i].size - tile.position(i) * extents[i]);
      }
      copy_tile(to + tile.offset(0), from + tile.offset(1), itemsize, axes, sizes);
    });
  });
}

void copy_elements(const Strided& to, const Strided& from) {
  const Strided operands[] = {to, from};
  if (to.dtype != from.dtype) return map_elements(Op::kConvert, operands);
  copy_elements(to.data, from.data, itemsize(to.dtype), make_axes(operands));
}

}  // namespace taper::detail::cpu

// The kernels that only move elements, or make them from nothing.
#include <algorithm>
#include <cstdlib>

#include "backends/cpu/parallel.h"
#include "backends/cpu/strided.h"
#include "backends/cpu/tiles.h"
#include "primitives/check.h"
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

void fill(const View& out, const Scalar& scalar) {
  alignas(16) char element[16];
  scalar.store(element, out.dtype);
  copy_elements(out, View(element, out.dtype, {}, {}));
}

void full_kernel(const KernelCall& call) { fill(call.outputs[0], call.attrs.scalar); }

void size_value_kernel(const KernelCall& call) {
  fill(call.outputs[0], call.attrs.sizes[0].concrete());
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
  copy_elements(View(call.outputs[0].bytes(), x.dtype(), plain(x.shape()), plain(strides)), x);
}

void concat_kernel(const KernelCall& call) {
  const int64_t axis = call.attrs.ints[0];
  View part = call.outputs[0];
  for (const Value& input : call.inputs) {
    part.shape = plain(input.shape());
    copy_elements(part, input);
    part.data += part.shape[axis] * part.strides[axis] * itemsize(part.dtype);
  }
}

std::pair<uintptr_t, uintptr_t> address_range(const View& view) {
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
void add_to_repeating(const View& target, const View& source) {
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
    const View total(target.data + at.offset(0), target.dtype, plain(distinct), target.strides);
    const View term(source.data + at.offset(1), source.dtype, plain(distinct), source.strides);
    map_elements(Op::kAdd, {{total, total, term}});
  });
}

void update_slice_kernel(const KernelCall& call) {
  const Value& out = call.outputs[0];
  const Value& source = call.inputs[1];
  if (!out.is_same_view(call.inputs[0])) copy_elements(out, call.inputs[0]);
  if (source.numel().is(0)) return;
  const Value target(prim::Window::from_attrs(call.attrs).apply(out.layout()), out.storage());
  if (call.attrs.option == 0) return copy_elements(target, source);
  if (may_overlap_itself(target.shape(), target.strides())) return add_to_repeating(target, source);
  map_elements(Op::kAdd, {{target, target, source}});
}

void check_kernel(const KernelCall& call) {
  const View operands[] = {call.inputs[0], call.inputs.back()};
  Axes axes = make_axes(operands);
  if (point_count(axes) == 0) return;
  merge_axes(axes);
  const Axis row = axes[0];
  for_points(outer_axes(axes, 1), 0, point_count(outer_axes(axes, 1)), [&](const Odometer& at) {
    const char* const holds = operands[0].data + at.offset(0);
    for (int64_t i = 0; i < row.size; ++i) {
      if (holds[i * row.stride[0]] != 0) continue;
      const char* const detail = operands[1].data + at.offset(1) + i * row.stride[1];
      call.attrs.payload_as<prim::CheckMessage>().raise(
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

void copy_elements(const View& to, const View& from) {
  const View operands[] = {to, from};
  if (to.dtype != from.dtype) return map_elements(Op::kConvert, operands);
  copy_elements(to.data, from.data, itemsize(to.dtype), make_axes(operands));
}

}  // namespace taper::detail::cpu

// Gather and scatter. Both walk a nest with three operands: the indexed value, the value that has
// the loop's shape, and one index. Several indices are first merged into one.
#include "primitives/index.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/elements.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/strided.h"

namespace taper::detail::cpu {
namespace {

enum Operand { kDense, kIndexed, kIndex };

// Turns an index into an offset in bytes.
struct Lookup {
  int64_t operator()(const char* index) const {
    const int64_t i = *reinterpret_cast<const int64_t*>(index);
    return (i + (i >> 63 & size)) * stride;
  }
  int64_t size = 0, stride = 0;
};

template <class Body>
void for_rows(Axes axes, const Body& body) {
  merge_axes(axes);
  const auto outer = outer_axes(axes, 1);
  for_points(outer, 0, point_count(outer), [&](const Odometer& at) { body(at, axes[0]); });
}

void check_index(const View& index, int64_t axis, int64_t size, bool wraps, const char* op) {
  Axes axes = make_axes({&index, 1});
  for (Axis& each : axes) each.size = each.stride[0] == 0 ? 1 : each.size;
  const uint64_t shift = wraps ? size : 0;
  const uint64_t limit = shift + size;
  for_rows(std::move(axes), [&](const Odometer& at, const Axis& row) {
    const char* next = index.data + at.offset(0);
    for (int64_t left = row.size; left > 0; --left, next += row.stride[0]) {
      const int64_t i = *reinterpret_cast<const int64_t*>(next);
      if (static_cast<uint64_t>(i) + shift < limit) continue;
      fail<IndexError>(op, "index ", int64_t{i}, " is out of bounds for dimension ", axis,
                       " with size ", size);
    }
  });
}

// The checked indices as one operand, and the nest to walk.
class IndexedNest {
 public:
  IndexedNest(const View& dense, const View& indexed, Inputs indices, const Attrs& attrs,
              const char* op) {
    Ints strides(indexed.strides.begin(), indexed.strides.end());
    SmallVector<Lookup, 4> lookups;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const int64_t axis = attrs.ints[i];
      const int64_t size = indexed.shape[axis];
      check_index(indices[i], axis, size, (attrs.option & prim::kWrapNegative) != 0, op);
      lookups.push_back({size, std::exchange(strides[axis], 0) * itemsize(indexed.dtype)});
    }
    index = indices.size() == 1 ? indices[0] : merged_offsets(indices, lookups, op);
    lookup = indices.size() == 1 ? lookups[0] : Lookup{0, 1};
    axes = make_axes({{dense, View(indexed.data, indexed.dtype, indexed.shape, strides), index}});
    merge_axes(axes);
  }

  Value index;
  Lookup lookup;
  Axes axes;

 private:
  static Value merged_offsets(Inputs indices, std::span<const Lookup> lookups, const char* op) {
    Shape shape;
    for (const Value& index : indices) {
      Shape stored = index.shape();
      for (int64_t i = 0; i < index.rank(); ++i) {
        if (index.strides()[i].is(0)) stored[i] = 1;
      }
      shape = broadcast_shapes(shape, stored, op);
    }
    const Value offsets = host_value(contiguous_layout({shape, int64, Device()}));
    std::memset(offsets.bytes(), 0, offsets.numel().concrete() * sizeof(int64_t));
    for (std::size_t k = 0; k < indices.size(); ++k) {
      for_rows(make_axes({{offsets, indices[k]}}), [&](const Odometer& at, Axis row) {
        auto* const total = reinterpret_cast<int64_t*>(offsets.bytes() + at.offset(0));
        const char* const index = indices[k].bytes() + at.offset(1);
        const Lookup lookup = lookups[k];
        for (int64_t i = 0; i < row.size; ++i) total[i] += lookup(index + i * row.stride[1]);
      });
    }
    return offsets;
  }
};

// The two innermost axes of a nest.
struct Plane {
  char* dense;
  char* indexed;
  const char* index;
  Lookup lookup;
  Axis inner, outer;
  /// Combines contiguous rows, in a scatter.
  Loop row_loop;
};

// `row(dense, indexed)` may handle a contiguous row that has one index, and says whether it did.
template <class T, class Row, class Element>
void walk(const Plane plane, const Row& row, const Element& element) {
  const Axis& inner = plane.inner;
  const bool has_rows = inner.stride[kIndex] == 0 && inner.stride[kDense] == sizeof(T) &&
                        inner.stride[kIndexed] == sizeof(T) && inner.size >= 8;
  for (int64_t r = 0; r < plane.outer.size; ++r) {
    char* dense = plane.dense + r * plane.outer.stride[kDense];
    char* indexed = plane.indexed + r * plane.outer.stride[kIndexed];
    const char* index = plane.index + r * plane.outer.stride[kIndex];
    if (has_rows && row(dense, indexed + plane.lookup(index))) continue;
    for (int64_t left = inner.size; left > 0; --left) {
      element(*reinterpret_cast<T*>(dense), *reinterpret_cast<T*>(indexed + plane.lookup(index)));
      dense += inner.stride[kDense];
      indexed += inner.stride[kIndexed];
      index += inner.stride[kIndex];
    }
  }
}

template <int kBytes>
struct Bytes {
  char bytes[kBytes];
};

template <class T>
void gather_plane(const Plane& plane) {
  const std::size_t bytes = plane.inner.size * sizeof(T);
  walk<T>(
      plane, [=](char* out, const char* x) { return std::memcpy(out, x, bytes) != nullptr; },
      [](T& out, const T& x) { out = x; });
}

template <Combine kCombine, class T>
void scatter_plane(const Plane& plane) {
  const auto row = [&](const char* source, char* out) {
    if (!plane.row_loop) return false;
    plane.row_loop(out, kCombine == Combine::kAssign ? source : out, source, nullptr,
                   plane.inner.size);
    return true;
  };
  walk<T>(plane, row, [](const T& source, T& out) { out = combine<kCombine>(out, source); });
}

using PlaneKernel = void (*)(const Plane&);

PlaneKernel find_scatter(Combine combine, DType dtype, const char* op) {
  return with_element_type(dtype, [&]<class T>() -> PlaneKernel {
    if (combine == Combine::kAssign) return scatter_plane<Combine::kAssign, Bytes<sizeof(T)>>;
    if (combine == Combine::kSum) return scatter_plane<Combine::kSum, T>;
    if (combine == Combine::kProd) return scatter_plane<Combine::kProd, T>;
    if constexpr (Complex<T>) {
      fail(op, "needs a real tensor for a maximum or minimum, got ", dtype);
    } else {
      return combine == Combine::kMax ? scatter_plane<Combine::kMax, T>
                                      : scatter_plane<Combine::kMin, T>;
    }
  });
}

// Threads share the axis `split`, if it is not negative.
void run_planes(const IndexedNest& nest, int64_t split, const View& dense, const View& indexed,
                PlaneKernel kernel, Loop row_loop) {
  const auto run = [&](int64_t begin, int64_t end) {
    Axes axes = nest.axes;
    Axis& cut = axes[std::max<int64_t>(split, 0)];
    cut.size = end - begin;
    const auto outer = outer_axes(axes, 2);
    for_points(outer, 0, point_count(outer), [&](const Odometer& at) {
      const auto offset = [&](int k) { return at.offset(k) + begin * cut.stride[k]; };
      kernel({dense.data + offset(kDense), indexed.data + offset(kIndexed),
              nest.index.bytes() + offset(kIndex), nest.lookup, axes[0], axes[1], row_loop});
    });
  };
  if (split < 0) return run(0, nest.axes[0].size);
  const int64_t size = nest.axes[split].size;
  const int64_t grain = ceil_div(kParallelBytes / 4, point_count(nest.axes) / size);
  parallel_for(size, std::max<int64_t>(grain, split == 0 ? 128 : 1), run);
}

// The outermost of the allowed axes that is long enough to share evenly, or else the longest.
template <class Allowed>
int64_t choose_split(const Axes& axes, const Allowed& allowed) {
  int64_t split = -1;
  for (int64_t i = 0; i < axes.ssize(); ++i) {
    if (allowed(axes[i]) &&
        (split < 0 || axes[i].size >= std::min<int64_t>(axes[split].size, 16))) {
      split = i;
    }
  }
  return split;
}

void gather_kernel(const KernelCall& call) {
  const View out = call.outputs[0];
  const View x = call.inputs[0];
  const IndexedNest nest(out, x, call.inputs.subspan(1), call.attrs, "gather");
  const PlaneKernel kernel = with_element_type(
      x.dtype, []<class T>() -> PlaneKernel { return gather_plane<Bytes<sizeof(T)>>; });
  const int64_t split = choose_split(nest.axes, [](const Axis& axis) { return axis.size > 1; });
  run_planes(nest, split, out, x, kernel, nullptr);
}

void scatter_kernel(const KernelCall& call) {
  const Value& out = call.outputs[0];
  const Value& source = call.inputs[1];
  const Combine combine = prim::combine_of(call.attrs);
  const char* const op = call.primitive ? call.primitive->name() : "scatter";
  const PlaneKernel kernel = find_scatter(combine, out.dtype(), op);
  if (!out.is_same_view(call.inputs[0])) copy_elements(out, call.inputs[0]);
  if (source.numel().is(0)) return;
  const IndexedNest nest(source, out, call.inputs.subspan(2), call.attrs, op);
  const Loop row_loop = combine == Combine::kAssign ? find_convert(out.dtype(), out.dtype())
                        : is_half(out.dtype())      ? nullptr
                                                    : find_loop(op_of(combine), out.dtype(), 0);
  // Points that differ along an axis of the output itself never meet, so their order is free.
  const int64_t split =
      choose_split(nest.axes, [](const Axis& axis) { return axis.stride[kIndexed] != 0; });
  run_planes(nest, split, source, out, kernel, row_loop);
}

void true_positions_kernel(const KernelCall& call) {
  const View mask = call.inputs[0];
  int64_t* out = call.outputs[0].data<int64_t>();
  int64_t* const end = out + call.outputs[0].numel().concrete();
  const int64_t size = mask.shape[0];
  const int64_t stride = mask.strides[0];
  for (int64_t i = 0; i < size && out < end; ++i) {
    *out = i;
    out += mask.data[i * stride] != 0;
  }
  std::fill(out, end, 0);
}

const KernelRegistration kRegistration{
    {"gather", gather_kernel},
    {"scatter", scatter_kernel},
    {"scatter_reduce", scatter_kernel},
    {"true_positions", true_positions_kernel},
};

}  // namespace
}  // namespace taper::detail::cpu

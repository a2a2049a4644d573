// Gather and scatter. Both walk a nest with three operands: the indexed value, the value that has
// the loop's shape, and one index. Several indices are first merged into one.
#include <algorithm>
#include <cstring>

#include "backends/cpu/iteration/elements.h"
#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/index.h"

namespace taper::detail::cpu {
namespace {

enum Operand { kDense, kIndexed, kIndex };

// An indexed axis.
struct Bounds {
  [[noreturn, gnu::noinline]] void refuse(int64_t index) const {
    fail<IndexError>(op, "index ", index, " is out of bounds for dimension ", axis, " with size ",
                     size);
  }
  const char* op;
  int64_t axis, size;
};

// Turns an index into an offset in bytes. By default the index is one already.
struct Lookup {
  int64_t operator()(const char* index) const {
    return position(*reinterpret_cast<const int64_t*>(index)) * stride;
  }
  int64_t position(int64_t given) const {
    if (static_cast<uint64_t>(given) <= last) [[likely]]
      return given;
    if (given >= 0 || static_cast<uint64_t>(given + wrap) > last) bounds->refuse(given);
    return given + wrap;
  }
  int64_t stride = 1, wrap = 0;
  uint64_t last = UINT64_MAX;
  const Bounds* bounds = nullptr;
};

template <class Body>
void for_rows(Axes axes, const Body& body) {
  constexpr int64_t kPiece = 1 << 14;
  merge_axes(axes);
  if (point_count(axes) == 0) return;
  Ints extents(axes.size(), 1);
  const int64_t width = extents[0] = std::min(axes[0].size, kPiece);
  const Axes grid = tile_axes(axes, extents);
  parallel_for(point_count(grid), ceil_div(kPiece, width), [&](int64_t begin, int64_t end) {
    for_points(grid, begin, end, [&](const Odometer& at) {
      Axis row = axes[0];
      row.size = std::min(width, row.size - at.position(0) * width);
      body(at, row);
    });
  });
}

void check_index(const Strided& index, const Lookup lookup) {
  Axes axes = make_axes({&index, 1});
  for (Axis& each : axes) each.size = each.stride[0] == 0 ? 1 : each.size;
  for_rows(std::move(axes), [&](const Odometer& at, const Axis row) {
    const char* const first = index.data + at.offset(0);
    for (int64_t i = 0; i < row.size; ++i) lookup(first + i * row.stride[0]);
  });
}

// The indices as one operand, and the nest to walk. The loop must have points.
class IndexedNest {
 public:
  IndexedNest(const Strided& dense, const Strided& indexed, Inputs indices, const Attrs& attrs,
              const char* op) {
    Ints strides(indexed.strides.begin(), indexed.strides.end());
    for (const int64_t axis : attrs.as<prim::IndexAttrs>().axes)
      bounds_.push_back({op, axis, indexed.shape[axis]});
    SmallVector<Lookup, 4> lookups;
    for (const Bounds& bounds : bounds_) {
      if (bounds.size == 0) bounds.refuse(*indices[lookups.size()].data<int64_t>());
      lookups.push_back(
          {std::exchange(strides[bounds.axis], 0) * itemsize(indexed.dtype),
           (attrs.as<prim::IndexAttrs>().flags & prim::kWrapNegative) != 0 ? bounds.size : 0,
           static_cast<uint64_t>(bounds.size - 1), &bounds});
    }
    index = indices.size() == 1 ? indices[0] : merged_offsets(indices, lookups, op);
    if (indices.size() == 1) lookup = lookups[0];
    axes =
        make_axes({{dense, Strided(indexed.data, indexed.dtype, indexed.shape, strides), index}});
    merge_axes(axes);
  }
  IndexedNest(const IndexedNest&) = delete;
  IndexedNest& operator=(const IndexedNest&) = delete;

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
    for (std::size_t k = 0; k < indices.size(); ++k) {
      for_rows(make_axes({{offsets, indices[k]}}), [&, k](const Odometer& at, Axis row) {
        auto* const total = reinterpret_cast<int64_t*>(offsets.bytes() + at.offset(0));
        const char* const index = indices[k].bytes() + at.offset(1);
        const Lookup lookup = lookups[k];
        for (int64_t i = 0; i < row.size; ++i)
          total[i] = (k == 0 ? 0 : total[i]) + lookup(index + i * row.stride[1]);
      });
    }
    return offsets;
  }

  SmallVector<Bounds, 4> bounds_;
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

// With a step of 0, one element serves the whole run.
template <int kStep, class T, class Element>
[[gnu::noinline]] void walk_run(T* dense, char* indexed, const int64_t* index, int64_t n,
                                const Lookup lookup, const Element element) {
  // The reads jump about in a line that the processor cannot see coming.
  if (lookup.stride == sizeof(T) && lookup.last < std::min<uint64_t>(8 * n, 16384 / sizeof(T))) {
    for (uint64_t i = 0; i <= lookup.last * sizeof(T); i += 64) __builtin_prefetch(indexed + i);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < n; ++i)
    element(dense[i * kStep],
            *reinterpret_cast<T*>(indexed + lookup.position(index[i]) * lookup.stride));
}

// Rows of a few coordinates, which a loop of unknown length would spend its time entering.
template <class T, int kLength, class Element>
[[gnu::noinline]] void walk_short_rows(const Plane plane, const Element element) {
  const auto &step = plane.outer.stride, &gap = plane.inner.stride;
  for (int64_t r = 0; r < plane.outer.size; ++r) {
    char* const dense = plane.dense + r * step[kDense];
    char* const found =
        plane.indexed + r * step[kIndexed] + plane.lookup(plane.index + r * step[kIndex]);
#pragma GCC unroll 4
    for (int i = 0; i < kLength; ++i) {
      element(*reinterpret_cast<T*>(dense + i * gap[kDense]),
              *reinterpret_cast<T*>(found + i * gap[kIndexed]));
    }
  }
}

// `row(dense, indexed)` may handle a contiguous row that has one index, and says whether it did.
template <class T, class Row, class Element>
void for_each_point(const Plane& plane, const Row& row, const Element& element) {
  // Copies, which the stores below cannot be thought to change.
  const Axis inner = plane.inner;
  const Lookup lookup = plane.lookup;
  const int64_t n = inner.size;
  const bool is_dense = inner.stride[kDense] == sizeof(T);
  const bool has_rows =
      is_dense && inner.stride[kIndex] == 0 && inner.stride[kIndexed] == sizeof(T);
  const bool has_runs = (is_dense || inner.stride[kDense] == 0) &&
                        inner.stride[kIndex] == sizeof(int64_t) && inner.stride[kIndexed] == 0;
  const auto run = is_dense ? walk_run<1, T, Element> : walk_run<0, T, Element>;
  if constexpr (sizeof(T) == 4 || sizeof(T) == 8) {
    const bool shares_index = inner.stride[kIndex] == 0;
    if (shares_index && n == 2) return walk_short_rows<T, 2>(plane, element);
    if (shares_index && n == 3) return walk_short_rows<T, 3>(plane, element);
    if (shares_index && n == 4) return walk_short_rows<T, 4>(plane, element);
  }
  const auto at = [](char* bytes) { return reinterpret_cast<T*>(bytes); };
  for (int64_t r = 0; r < plane.outer.size; ++r) {
    char* const dense = plane.dense + r * plane.outer.stride[kDense];
    char* const indexed = plane.indexed + r * plane.outer.stride[kIndexed];
    const char* const index = plane.index + r * plane.outer.stride[kIndex];
    if (has_rows) {
      char* const found = indexed + lookup(index);
      if (n >= 8 && row(dense, found)) continue;
      for (int64_t i = 0; i < n; ++i) element(at(dense)[i], at(found)[i]);
    } else if (has_runs) {
      run(at(dense), indexed, reinterpret_cast<const int64_t*>(index), n, lookup, element);
    } else {
      for (int64_t i = 0; i < n; ++i) {
        const int64_t offset =
            i * inner.stride[kIndexed] + lookup(index + i * inner.stride[kIndex]);
        element(*at(dense + i * inner.stride[kDense]), *at(indexed + offset));
      }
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
  for_each_point<T>(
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
  for_each_point<T>(plane, row,
                    [](const T& source, T& out) { out = combine<kCombine>(out, source); });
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
void run_planes(const IndexedNest& nest, int64_t split, const Strided& dense,
                const Strided& indexed, PlaneKernel kernel, Loop row_loop) {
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
  const int64_t grain = ceil_div(kParallelBytes / 8, point_count(nest.axes) / size);
  // Rows are cut as seldom as the threads allow.
  const int64_t shortest = split == 0 ? std::max<int64_t>(128, size / get_num_threads()) : 1;
  parallel_for(size, std::max(grain, shortest), run);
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

void gather(const Strided& out, const Strided& x, Inputs indices, const Attrs& attrs,
            const char* op) {
  const IndexedNest nest(out, x, indices, attrs, op);
  const PlaneKernel kernel = with_element_type(
      x.dtype, []<class T>() -> PlaneKernel { return gather_plane<Bytes<sizeof(T)>>; });
  const int64_t split = choose_split(nest.axes, [](const Axis& axis) { return axis.size > 1; });
  run_planes(nest, split, out, x, kernel, nullptr);
}

void gather_kernel(const KernelCall& call) {
  gather(call.outputs[0], call.inputs[0], call.inputs.subspan(1), call.attrs, "gather");
}

// Combines `source` with what `out` holds. With `checks`, a bad index raises before any write.
void scatter(const Value& out, const Value& source, const KernelCall& call, Combine combine,
             bool checks) {
  const char* const op = call.primitive ? call.primitive->name() : "scatter";
  const PlaneKernel kernel = find_scatter(combine, out.dtype(), op);
  const IndexedNest nest(source, out, call.inputs.subspan(2), call.attrs, op);
  if (checks && nest.lookup.bounds) check_index(nest.index, nest.lookup);
  const Loop row_loop = combine == Combine::kAssign ? find_convert(out.dtype(), out.dtype())
                        : is_half(out.dtype())      ? nullptr
                                                    : find_loop(op_of(combine), out.dtype(), 0);
  // Points that differ along an axis of the output itself never meet, so their order is free.
  const int64_t split =
      choose_split(nest.axes, [](const Axis& axis) { return axis.stride[kIndexed] != 0; });
  run_planes(nest, split, source, out, kernel, row_loop);
}

// Accumulates 16-bit floats in float32, and rounds each result once. Of a large output, only the
// elements that the indices reach are touched.
void scatter_in_float32(const Value& out, const Value& source, const KernelCall& call,
                        Combine combine) {
  const auto blank = [](const Value& like, DType dtype) {
    return host_value(contiguous_layout({like.shape(), dtype, Device()}));
  };
  const auto converted = [&](const Value& x, DType dtype) {
    const Value result = blank(x, dtype);
    copy_elements(result, x);
    return result;
  };
  const auto reached = [&](const Value& x) {
    const Value result = blank(source, x.dtype());
    gather(result, x, call.inputs.subspan(2), call.attrs, "scatter");
    return result;
  };
  const bool is_sparse = out.numel().concrete() > 8 * source.numel().concrete();
  const Value totals = is_sparse ? blank(out, float32) : converted(out, float32);
  if (is_sparse) scatter(totals, converted(reached(out), float32), call, Combine::kAssign, false);
  scatter(totals, converted(source, float32), call, combine, false);
  if (!is_sparse) return copy_elements(out, totals);
  scatter(out, converted(reached(totals), out.dtype()), call, Combine::kAssign, false);
}

void scatter_kernel(const KernelCall& call) {
  const Value& out = call.outputs[0];
  const Value& source = call.inputs[1];
  const Combine combine = call.attrs.as<prim::IndexAttrs>().combine;
  const bool is_in_place = out.is_same_view(call.inputs[0]);
  if (!is_in_place) copy_elements(out, call.inputs[0]);
  if (source.numel().is(0)) return;
  if (is_half(out.dtype()) && (combine == Combine::kSum || combine == Combine::kProd) &&
      (call.attrs.as<prim::IndexAttrs>().flags & prim::kUniqueIndices) == 0) {
    return scatter_in_float32(out, source, call, combine);
  }
  scatter(out, source, call, combine, is_in_place);
}

// (base, source, from, to). Each thread reads all the indices, and adds to its own rows.
void add_rows_kernel(const KernelCall& call) {
  const Strided out = call.outputs[0], from = call.inputs[2], to = call.inputs[3];
  Value source = call.inputs[1];
  if (!source.strides()[1].is(1)) {
    source = host_value(contiguous_layout(source.type()));
    copy_elements(source, call.inputs[1]);
  }
  const Bounds bounds[] = {{"gather", 0, source.size(0).concrete()}, {"scatter", 0, out.shape[0]}};
  const int64_t width = out.shape[1], bytes = itemsize(out.dtype), count = from.shape[0];
  const Lookup read{source.strides()[0].concrete() * bytes, 0,
                    static_cast<uint64_t>(bounds[0].size - 1), bounds};
  const Lookup written{1, 0, static_cast<uint64_t>(bounds[1].size - 1), bounds + 1};
  const Loop add = find_loop(Op::kAdd, out.dtype, 0);
  const char* const rows = source.bytes();
  copy_elements(out, call.inputs[0]);
  const int64_t pieces = count * width * bytes < 2 * kParallelBytes ? 1 : get_num_threads();
  parallel_tasks(pieces, [&](int64_t piece) {
    const int64_t first = out.shape[0] * piece / pieces, end = out.shape[0] * (piece + 1) / pieces;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = written(to.data + i * to.strides[0] * 8);
      if (row < first || row >= end) continue;
      char* const total = out.data + row * width * bytes;
      add(total, total, rows + read(from.data + i * from.strides[0] * 8), nullptr, width);
    }
  });
}

// A multiplication adds eight bools in its top byte.
int64_t count_true(const char* flags, int64_t n) {
  uint64_t count = 0;
  for (uint64_t word; n >= 8; n -= 8, flags += 8) {
    std::memcpy(&word, flags, 8);
    count += word * 0x0101010101010101 >> 56;
  }
  return static_cast<int64_t>(count) + std::count(flags, flags + n, 1);
}

// Each piece of the mask is counted first, so that threads know where their positions go.
void true_positions_kernel(const KernelCall& call) {
  const Strided mask = call.inputs[0];
  const int64_t size = mask.shape[0], stride = mask.strides[0];
  const int64_t pieces =
      stride == 1 && size >= 2 * kParallelBytes ? piece_count(size, kParallelBytes) : 1;
  const auto edge = [&](int64_t piece) { return piece == pieces ? size : size / pieces * piece; };
  const int64_t total = call.outputs[0].numel().concrete();
  Ints starts(pieces + 1, 0);
  if (pieces > 1) {
    parallel_tasks(pieces - 1, [&](int64_t piece) {
      starts[piece + 1] = count_true(mask.data + edge(piece), edge(piece + 1) - edge(piece));
    });
  }
  for (int64_t piece = 1; piece < pieces; ++piece)
    starts[piece] = std::min(starts[piece] + starts[piece - 1], total);
  starts[pieces] = total;
  parallel_tasks(pieces, [&](int64_t piece) {
    int64_t* out = call.outputs[0].data<int64_t>() + starts[piece];
    int64_t* const end = call.outputs[0].data<int64_t>() + starts[piece + 1];
    const char* flag = mask.data + edge(piece) * stride;
    const int64_t last = edge(piece + 1), step = stride;
    for (int64_t i = edge(piece); i < last && out < end; ++i, flag += step) {
      *out = i;
      out += *flag != 0;
    }
    std::fill(out, end, 0);
  });
}

const KernelRegistration kRegistration{
    {"gather", gather_kernel},
    {"scatter", scatter_kernel},
    {"scatter_reduce", scatter_kernel},
    {"add_rows", add_rows_kernel},
    {"true_positions", true_positions_kernel},
};

}  // namespace
}  // namespace taper::detail::cpu

// Gathers and scatters. Each axis of the loop (see primitives/index.h) is one of two kinds:
//
//   indices vary along it   an axis of XLA's indices. In the operand it is collapsed if it is
//                           indexed or has size 1, and is otherwise a batching axis.
//   they do not             an axis of the slice that each index takes.
#include <algorithm>

#include "export/stablehlo/rules.h"
#include "primitives/index.h"
#include "primitives/scan.h"

namespace taper::detail::stablehlo {
namespace {

using namespace prim;

struct Indexing {
  Indexing(Builder& b, const Node& node, const Ints& loop) {
    const auto& attrs = node.attrs.as<IndexAttrs>();
    const Ssa& x = node.x();
    const std::span given = std::span(node.inputs).last(attrs.axes.size());
    Ints spread(x.rank(), 1);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const bool is_single = attrs.axes.contains(axis) || x.shape[axis] == 1;
      const auto varies = [&](const Ssa& index) { return index.shape[axis] != 1; };
      if (!std::ranges::any_of(given, varies) && !(is_single && loop[axis] != 1)) {
        sliced.push_back(axis), slice_sizes.push_back(loop[axis]);
        continue;
      }
      if (!is_single) batching.push_back(axis), index_batching.push_back(shape.ssize());
      if (is_single) collapsed.push_back(axis);
      shape.push_back(spread[axis] = loop[axis]);
      slice_sizes.push_back(1);
    }
    Ints column = shape;
    column.push_back(1);
    const DType dtype = x.count() < INT32_MAX ? int32 : int64;
    Ssas columns;
    for (std::size_t i = 0; i < given.size(); ++i) {
      const Ssa index = checked(b, given[i], x.shape[attrs.axes[i]], attrs.flags);
      columns.push_back(b.reshape(b.broadcast(b.convert(index, dtype), spread), column));
    }
    column.back() = std::ssize(columns);
    indices = columns.size() == 1 ? columns[0]
                                  : b.op("concatenate", columns, ArrayType{column, dtype},
                                         text("dimension = ", shape.ssize(), " : i64"));
    axes = attrs.axes;
  }

  static Ssa checked(Builder& b, Ssa index, int64_t size, int flags) {
    if (index.interval.lower >= 0 && index.interval.upper < size) return index;
    if ((flags & kWrapNegative) != 0) {
      index =
          b.select(b.compare(index, "LT", 0), b.map("add", {index, b.full(index, size)}), index);
    }
    b.fail_if(b.map("or", {b.compare(index, "LT", 0), b.compare(index, "GE", size)}));
    return index;
  }

  Ssa gather(Builder& b, const Ssa& x, const Ints& loop) const {
    return b.op(
        "gather", {x, indices}, x.with(loop),
        text("dimension_numbers = #stablehlo.gather<offset_dims = ", sliced,
             ", collapsed_slice_dims = ", collapsed, ", operand_batching_dims = ", batching,
             ", start_indices_batching_dims = ", index_batching, ", start_index_map = ", axes,
             ", index_vector_dim = ", shape.ssize(), ">, slice_sizes = ", array(slice_sizes)));
  }

  /// Without a combiner it assigns. XLA leaves out an update whose index is out of range.
  Ssa scatter(Builder& b, const Ssa& base, const Ssa& source, const char* combiner) const {
    const ArrayType element{{}, base.dtype};
    return b.op(
        "scatter", {base, indices, source}, base,
        text("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = ", sliced,
             ", inserted_window_dims = ", collapsed, ", input_batching_dims = ", batching,
             ", scatter_indices_batching_dims = ", index_batching,
             ", scatter_dims_to_operand_dims = ", axes, ", index_vector_dim = ", shape.ssize(),
             ">"),
        {combiner ? b.combiner(combiner, base.dtype)
                  : b.region({element, element}, [](const Ssas& s) { return Ssas{s[1]}; })});
  }

  /// XLA assigns in any order, so only the last assignment to each place may remain.
  void keep_last(Builder& b, const Ssa& base, Ints loop) {
    const ArrayType flat{{ArrayType{shape, int64}.count()}, int64};
    if (flat.count() == 1) return;
    Indexing single = *this;
    Ints places = base.shape;
    for (const int64_t axis : sliced) {
      loop[axis] = single.slice_sizes[axis] = 1;
      if (!axes.contains(axis)) places[axis] = 1;
    }
    const Ssa turn = b.reshape(b.iota(flat, 0), loop);
    const Ssa last = single.scatter(b, b.full({places, int64}, 0), turn, "maximum");
    const Ssa wins = b.reshape(b.compare(single.gather(b, last, loop), "EQ", turn), shape);
    indices = b.select(b.broadcast(wins, indices.shape, range(0, wins.rank())), indices,
                       b.full(indices, -1));
  }

  /// Of shape `shape` + [axes.size()].
  Ssa indices;
  Ints shape, axes, sliced, slice_sizes, collapsed, batching, index_batching;
};

// No index is in range of an empty operand.
Ssas fail_always(Builder& b, const Node& node) {
  b.fail_if(b.full({{}, bool_}, true));
  return {b.full(node.out(), 0)};
}

Ssas gather(Builder& b, const Node& node) {
  if (node.x().count() == 0) return fail_always(b, node);
  Ssa result = Indexing(b, node, node.out().shape).gather(b, node.x(), node.out().shape);
  result.interval = node.x().interval;
  return {result};
}

Ssas scatter(Builder& b, const Node& node) {
  const auto& attrs = node.attrs.as<IndexAttrs>();
  const Ssa &base = node.x(), &source = node.inputs[1];
  if (source.count() == 0) return {base};
  if (base.count() == 0) return fail_always(b, node);
  Indexing indexing(b, node, source.shape);
  if (attrs.combine == Combine::kAssign) {
    if ((attrs.flags & kUniqueIndices) == 0 && !source.splat)
      indexing.keep_last(b, base, source.shape);
    return {indexing.scatter(b, base, source, nullptr)};
  }
  constexpr const char* kNumbers[] = {nullptr, "add", "multiply", "maximum", "minimum"};
  constexpr const char* kBools[] = {nullptr, "or", "and", "or", "and"};
  const char* combiner = (base.dtype == bool_ ? kBools : kNumbers)[static_cast<int>(attrs.combine)];
  const DType wide = compute_dtype(base.dtype);
  const Ssa result = indexing.scatter(b, b.convert(base, wide), b.convert(source, wide), combiner);
  return {b.convert(result, base.dtype)};
}

}  // namespace

Rules index_rules() {
  return {{&kGather, gather}, {&kScatter, scatter}, {&kScatterReduce, scatter}};
}

}  // namespace taper::detail::stablehlo

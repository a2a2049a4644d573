// Layout assignment: the order of each computed array's axes in memory. An array follows its
// largest argument, unless that leaves a short inner axis:
//
//   b[n, 3] = sin(a[n, 0:3])   =>   b has the strides [1, n], and loops run along n
#include <algorithm>
#include <map>

#include "compiler/passes/array_ir.h"
#include "loop_ir/view.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// An operand gets a transposed copy if a tiled loop reads each of its elements this often.
constexpr int64_t kMinReuse = 4;

// The strides along the array's axes of the largest thing that it is computed from.
Ints guide_strides(const ArrayIr& ir, int id) {
  const Array& array = ir.arrays[id];
  Ints guide(array.shape.size(), 0);
  int64_t largest = 0;
  for (const Statement& statement : array.statements) {
    for (const View& argument : statement.arguments) {
      if (argument.buffer == id || varying_count(argument) <= largest) continue;
      largest = varying_count(argument);
      const Ints strides = argument.strides(ir.arrays[argument.buffer].strides);
      guide = Ints(array.shape.size(), 0);
      for (const AffineTerm& term : statement.out.terms)
        guide[term.base_axis] = std::abs(strides[term.view_axis]);
    }
  }
  return guide;
}

// Whether one loop over all elements would do, whatever the inner axis.
bool is_flat(const ArrayIr& ir, const Array& array, const Ints& strides) {
  if (array.statements.size() != 1 || array.statements[0].kind != Statement::Kind::kMap)
    return false;
  const std::vector<View>& arguments = array.statements[0].arguments;
  return std::all_of(arguments.begin(), arguments.end(), [&](const View& view) {
    return view.terms.empty() || view.strides(ir.arrays[view.buffer].strides) == strides;
  });
}

// A copy of what a statement reads through `view`, in the order of its output.
Array transposed_copy(const Array& source, const View& view, const Ints& out_strides, int id) {
  const Ints axes = varying_axes({&view, 1});
  const View argument = restricted(view, axes);
  const Shape shape = to_shape(argument.shape);
  Shape guide;
  for (const int64_t axis : axes) guide.push_back(out_strides[axis]);
  return {.kind = Kind::kComputed,
          .dtype = source.dtype,
          .device = source.device,
          .shape = argument.shape,
          .strides = concrete(dense_strides(shape, stride_order(shape, guide))),
          .has_layout = true,
          .statements = {{.out = whole_view(id, argument.shape), .arguments = {argument}}},
          .stands_alone = true};
}

}  // namespace

// An array follows the order of its largest argument, unless that leaves a short inner axis where
// there is a long one to vectorise along.
void choose_layouts(ArrayIr& ir) {
  for (int id = 0; id < static_cast<int>(ir.arrays.size()); ++id) {
    Array& array = ir.arrays[id];
    if (array.kind != Kind::kComputed || array.has_layout) continue;
    array.has_layout = true;
    if (array.shape.empty()) continue;
    const Shape shape = to_shape(array.shape);
    const Ints guide = guide_strides(ir, id);
    Ints order = stride_order(shape, to_shape(guide));
    int64_t inner = order.back();
    if (array.statements[0].kind == Statement::Kind::kContract && guide.contains(1))
      inner = guide.index_of(1);
    const int64_t min_run = target_of(array.device).min_run;
    const View* base = updated_view(ir, id);
    const bool overwrites = base && ir.arrays[owner_of(ir, base->buffer)].is_overwritten;
    if (array.shape[inner] < min_run && !overwrites) {
      int64_t longest = inner;
      for (const int64_t axis : order)
        longest = array.shape[axis] >= array.shape[longest] ? axis : longest;
      // A large argument is cheapest to transpose along the long axis that is nearest in it.
      for (const int64_t axis : guide.contains(0) ? Ints() : order)
        longest = array.shape[axis] >= 2 * min_run ? axis : longest;
      const bool flat = is_flat(ir, array, concrete(dense_strides(shape, order)));
      inner = !flat && array.shape[longest] >= 2 * array.shape[inner] ? longest : order.back();
    }
    order.erase_at(order.index_of(inner));
    order.push_back(inner);
    array.strides = concrete(dense_strides(shape, order));
  }
}

// Otherwise each tile would transpose its part again.
void transpose_reused_operands(ArrayIr& ir) {
  std::vector<Array>& arrays = ir.arrays;
  const int first_new = static_cast<int>(arrays.size());
  std::vector<Array> copies;
  std::multimap<int, int> copies_of;
  for (Array& array : arrays) {
    const Target& target = target_of(array.device);
    if (array.statements.size() != 1 || target.is_pointwise() ||
        array.count() < target.min_tiled_elements ||
        array.statements[0].kind != Statement::Kind::kMap)
      continue;
    const int64_t inner = array.strides.index_of(1);
    for (View& view : array.statements[0].arguments) {
      const Array& source = arrays[view.buffer];
      if (source.kind == Kind::kComputed || varying_count(view) * kMinReuse > array.count() ||
          !view.varies_along(inner) || view.strides(source.strides)[inner] == 1)
        continue;
      Array copy =
          transposed_copy(source, view, array.strides, first_new + static_cast<int>(copies.size()));
      auto [same, end] = copies_of.equal_range(view.buffer);
      same = std::find_if(same, end, [&](const auto& entry) {
        const Array& known = copies[entry.second];
        return known.strides == copy.strides &&
               known.statements[0].arguments == copy.statements[0].arguments;
      });
      if (same == end) {
        same = copies_of.emplace(view.buffer, static_cast<int>(copies.size()));
        copies.push_back(std::move(copy));
      }
      view = spread(copies[same->second].statements[0].out, varying_axes({&view, 1}), view.shape);
    }
  }
  std::move(copies.begin(), copies.end(), std::back_inserter(arrays));
  sort_new_arrays(ir, first_new);
}

}  // namespace taper::detail::passes

// An array of which only a small part is read is computed only there, and so in turn are the arrays
// that it is made from:
//
//   c[i, j] = sum_k a[i, k] b[k, j];  t = sum_i c[i, i]   =>   d[i] = sum_k a[i, k] b[k, i];  t =
//   sum_i d[i]
#include "compiler/passes/array_ir.h"

namespace taper::detail::passes {
namespace {

void narrow(Array& array, View& reader) {
  const Ints axes = varying_axes({&reader, 1});
  const View part = restricted(reader, axes);
  Statement& statement = array.statements[0];
  // The statement's loop has the array's axes, and then any that it reduces.
  View window = part;
  for (int64_t axis = array.shape.ssize(); axis < statement.out.shape.ssize(); ++axis) {
    window.start.push_back(0);
    window.add_axis(statement.out.shape[axis], axis);
  }
  for (View& argument : statement.arguments) argument = compose(argument, window);
  array.shape = part.shape;
  const View whole = whole_view(reader.buffer, array.shape);
  statement.out = spread(whole, range(0, axes.ssize()), window.shape);
  reader = spread(whole, axes, reader.shape);
}

}  // namespace

void narrow_partly_read_arrays(ArrayIr& ir) {
  const std::vector<int> uses = use_counts(ir);
  std::vector<View*> readers(uses.size());
  for (int id = static_cast<int>(uses.size()) - 1; id >= 0; --id) {
    Array& array = ir.arrays[id];
    const bool is_free =
        array.statements.size() == 1 && !array.has_layout && uses[id] == 1 && readers[id];
    if (is_free && array.count() >= target_of(array.device).min_run &&
        product(readers[id]->shape) > 0 && 4 * varying_count(*readers[id]) <= array.count())
      narrow(array, *readers[id]);
    for (Statement& statement : array.statements) {
      for (View& view : statement.arguments) readers[view.buffer] = &view;
    }
  }
}

}  // namespace taper::detail::passes

// Makes arrays, and returns views of them. An array leaves out the axes along which it would only
// repeat itself, so work on broadcast values is done once.
#pragma once

#include <unordered_map>

#include "compiler/passes/array_ir.h"
#include "loop_ir/view.h"

namespace taper::detail::passes {

class Builder {
 public:
  explicit Builder(ArrayIr& ir) : ir_(ir) {}

  ArrayIr& ir() { return ir_; }
  Array& array_of(const View& view) { return ir_.arrays[view.buffer]; }
  DType dtype_of(const View& view) { return array_of(view).dtype; }
  /// Adds an array whose layout is given, and returns the view of all of it.
  View add_fixed(Array::Kind kind, const Layout& layout, int source = -1);
  int add(Array array);

  View constant(const Value& value);
  View number(const Scalar& scalar, DType dtype, const Ints& shape);
  /// The arguments have one shape.
  View map(Op op, std::vector<View> arguments, DType result);
  View map(Op op, const View& a, const View& b) { return map(op, {a, b}, dtype_of(a)); }
  View convert(const View& view, DType dtype) { return map(Op::kConvert, {view}, dtype); }
  /// These four keep the view's rank, with size 1 along `axes`.
  View reduce(Combine combine, const View& view, const Ints& axes);
  View contract(const View& a, const View& b, const Ints& axes);
  /// As the two above, but factored where that saves work.
  View sum(const View& view, const Ints& axes);
  View sum_of_products(const View& a, const View& b, const Ints& axes);
  /// The sum of that many copies.
  View repeated(const View& view, int64_t repeats);
  /// The greatest or least of all the elements, without axes.
  View extreme(Combine combine, const View& view);
  bool is_number(const View& view, double number);
  /// If the view's array is one operation `op`, that operation's arguments through the view.
  std::vector<View> arguments_of(const View& view, Op op);
  /// If the view's array is a reshaped one that needed its own memory, the view that it was made
  /// from.
  const View* before_reshape(const View& view) const;

  /// One part of an array that is put together from several.
  struct Piece {
    /// A window onto the array.
    View window;
    View source;
    bool adds = false;
  };
  View assemble(const Ints& shape, DType dtype, const std::vector<Piece>& pieces);
  /// Looks through arrays that were put together, to the piece that a view lies in.
  View forwarded(View view);

  /// The same elements, as all of a computed array or a kernel's result with exactly these strides.
  View materialized(const View& view, const Ints& strides);
  View reshape(const View& view, const Ints& shape);
  /// The same bytes under another layout, which is in terms of the view made contiguous.
  View bitcast(const View& view, DType dtype, const Ints& shape);
  /// The view as a layout over its array's memory, which must have a layout.
  Layout layout_of(const View& view);
  /// What a view of a constant shows.
  Value elements_of(const View& view);

  /// The device that new arrays are on.
  Device device;

 private:
  /// The statement's arguments have the full shape. `reduced` are the axes that it removes.
  View compute(Statement statement, const Ints& reduced, DType dtype);
  Value evaluate(const Statement& statement, DType dtype);
  std::optional<View> simplified(Op op, const std::vector<View>& arguments, DType result);
  std::optional<View> without_negation(Op op, const View& a, const View& b);
  /// The last of an assembled array's statements that may write in the box, or null.
  const Statement* last_write(int id, const Box& box) const;

  ArrayIr& ir_;
  std::unordered_map<std::string, int> known_;
  std::unordered_map<int, View> before_reshape_;
  /// For an array whose pieces follow each other along one axis, that axis.
  std::unordered_map<int, int64_t> joined_axes_;
  int64_t folded_bytes_ = 0;
};

/// The shape with size 1 along `axes`.
Ints collapsed(Ints shape, const Ints& axes);

}  // namespace taper::detail::passes

#include "primitives/linalg/matrix.h"

#include <limits>

#include "primitives/check.h"

namespace taper::detail::prim {
namespace {

Value row_numbers(const Size& rows, Device device) { return iota_along(rows, 0, 2, device); }

}  // namespace

void require_matrices(const Value& a, Piece op) {
  if (a.rank() < 2) fail(op, "needs a matrix or a batch of matrices, got the shape ", a.shape());
  if (!is_inexact(a.dtype()) || is_half(a.dtype()))
    fail(op, "needs float32, float64 or a complex dtype, got ", a.dtype());
}

void require_square(const Value& a, Piece op) {
  require_matrices(a, op);
  if (!require_equal(a.size(-2), a.size(-1), op))
    fail(op, "needs square matrices, got the shape ", a.shape());
}

Shape batch_shape(const Value& a, const Shape& trailing) {
  Shape shape = a.shape().sub(0, a.rank() - 2);
  shape.append(trailing);
  return shape;
}

void add_matrices(OutputSpecs& outputs, const Value& like, const Size& rows, const Size& columns,
                  std::optional<DType> dtype) {
  Shape strides = contiguous_strides(batch_shape(like, {columns, rows}));
  std::swap(strides[like.rank() - 2], strides.back());
  outputs.add(batch_shape(like, {rows, columns}), std::move(strides), dtype.value_or(like.dtype()),
              like.device());
}

void add_status(OutputSpecs& outputs, const Value& like) {
  outputs.add(batch_shape(like), int32, like.device());
}

void check_status(const Value& status, std::string op, std::string reason) {
  check(eq(status, 0), ErrorKind::kLinAlg, std::move(op), std::move(reason), status);
}

double epsilon(DType dtype) {
  return to_real(dtype) == float64 ? std::numeric_limits<double>::epsilon()
                                   : std::numeric_limits<float>::epsilon();
}

Value on_diagonal(const Value& like) {
  return eq(row_numbers(like.size(-2), like.device()), iota(like.size(-1), like.device()));
}

Value identity(const Size& rows, const Size& columns, const Value& like) {
  return convert(eq(row_numbers(rows, like.device()), iota(columns, like.device())), like.dtype());
}

Value triangle(const Value& a, bool upper, bool strict) {
  Value low = row_numbers(a.size(-2), a.device());
  Value high = iota(a.size(-1), a.device());
  if (!upper) std::swap(low, high);
  return masked(strict ? lt(low, high) : le(low, high), a);
}

Value unit_lower(const Value& a) {
  const Value columns = left(a, shorter_side(a));
  return where(on_diagonal(columns), constant(1, a), triangle(columns, false));
}

Value grown(const Value& a, const Size& rows, const Size& columns) {
  return pad(pad(a, -1, 0, columns - a.size(-1)), -2, 0, rows - a.size(-2));
}

Value magnitude(const Value& x) {
  if (!is_complex(x.dtype())) return apply(Op::kAbs, x);
  const Value parts = bitcast(x, to_real(x.dtype()));
  return apply(Op::kHypot, select(parts, -1, 0), select(parts, -1, 1));
}

Value cotangent_or_zeros(const Site& site, Inputs cotangents, std::size_t i) {
  return cotangents[i] ? cotangents[i] : zeros(site.output_type(i));
}

}  // namespace taper::detail::prim

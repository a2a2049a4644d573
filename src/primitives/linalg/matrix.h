// What the primitives on matrices share. A matrix is the last two axes of a value, and all operands
// have the same leading axes. Matrix outputs are column-major, as LAPACK writes them. A `status`
// output is an int32 for each matrix: zero, or LAPACK's account of what went wrong.
#pragma once

#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"

namespace taper::detail::prim {

/// The batching rule of a primitive that treats leading axes alike.
template <class Family = Primitive>
class OnMatrices : public Family {
 public:
  using Family::Family;
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return bind(*this, all_batched(inputs, batch), attrs);
  }

 protected:
  ~OnMatrices() = default;
};

/// One whose vjp needs only the factors.
class Factorisation : public OnMatrices<> {
 public:
  using OnMatrices::OnMatrices;
  bool reads_input(std::size_t, const Mask&, const Attrs&) const override { return false; }

 protected:
  ~Factorisation() = default;
};

/// Raises unless `a` holds matrices of float32, float64 or a complex dtype.
void require_matrices(const Value& a, Piece op);
void require_square(const Value& a, Piece op);
/// The leading axes of `a`, and then `trailing`.
Shape batch_shape(const Value& a, const Shape& trailing = {});
inline Size shorter_side(const Value& a) { return Size::min(a.size(-2), a.size(-1)); }
void add_matrices(OutputSpecs& outputs, const Value& like, const Size& rows, const Size& columns,
                  std::optional<DType> dtype = {});
void add_status(OutputSpecs& outputs, const Value& like);
/// Raises LinAlgError unless the status is zero. It replaces "{}" in the reason.
void check_status(const Value& status, std::string op, std::string reason);
/// The distance from 1 to the next number, for the dtypes of matrices.
double epsilon(DType dtype);

inline Value adjoint(const Value& a) { return conj(matrix_transpose(a)); }
inline Value hermitian_part(const Value& a) { return (a + adjoint(a)) * 0.5; }
inline Value skew_part(const Value& a) { return (a - adjoint(a)) * 0.5; }
/// Whether each element is on the main diagonal.
Value on_diagonal(const Value& like);
/// One matrix, with the dtype and device of `like`.
Value identity(const Size& rows, const Size& columns, const Value& like);
/// Zeroes what is outside one triangle. With `strict`, the diagonal is outside.
Value triangle(const Value& a, bool upper, bool strict = false);
inline Value upper(const Value& a) { return triangle(a, true); }
inline Value strictly_lower(const Value& a) { return triangle(a, false, true); }
/// The part below the diagonal of the first min(rows, columns) columns, with ones on the diagonal.
Value unit_lower(const Value& a);
/// The first rows or columns.
inline Value top(const Value& a, const Size& rows) { return narrow(a, -2, 0, rows); }
inline Value left(const Value& a, const Size& columns) { return narrow(a, -1, 0, columns); }
/// Adds zeros below and to the right.
Value grown(const Value& a, const Size& rows, const Size& columns);
/// Vectors as matrices that broadcast: element j of a row scales column j.
inline Value as_row(const Value& v) { return unsqueeze(v, v.rank() - 1); }
inline Value as_column(const Value& v) { return unsqueeze(v, v.rank()); }
/// A number for each matrix, likewise.
inline Value per_matrix(const Value& x) { return as_column(as_column(x)); }
inline Value sum_elements(const Value& a) { return sum(a, {a.rank() - 2, a.rank() - 1}); }
/// |x|, which is real.
Value magnitude(const Value& x);
/// The cotangent of output `i`, or zeros if it has none.
Value cotangent_or_zeros(const Site& site, Inputs cotangents, std::size_t i);

}  // namespace taper::detail::prim

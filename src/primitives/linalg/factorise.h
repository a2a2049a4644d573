// Factorisations into triangular and unitary matrices.
#pragma once

#include "primitives/linalg/matrix.h"

namespace taper::detail::prim {

struct LuAttrs {
  /// Whether it swaps rows.
  bool pivot;
  void fields(FieldVisitor& visit) { visit("pivot", pivot); }
};

/// (a) -> L and U in one matrix, the int32 row swaps counted from 1, status.
extern const Primitive& kLu;
/// (pivots) -> for each of the rows that its SizeAttrs count, the int64 row that the swaps bring
/// there.
extern const Primitive& kRowOrder;
/// (a) -> L, status. It reads the lower triangle, or with kUpper the upper one. Its derivative is
/// along Hermitian directions.
extern const Primitive& kCholesky;
/// (a) -> LAPACK's packed L D L^T of the lower triangle, pivots, status. Takes kHermitian.
extern const Primitive& kLdl;
/// (a) -> the reduced Q and R.
extern const Primitive& kQr;
/// (a) -> R with Householder vectors below its diagonal, and their scales.
extern const Primitive& kReflectors;

Values lu(const Value& a, bool pivot = true);
/// The order as a column, for indexing the rows of matrices.
Value row_order(const Value& pivots, const Size& rows);
/// P^T a, and its inverse P a.
Value take_rows(const Value& a, const Value& order);
Value put_rows(const Value& a, const Value& order);
Values qr(const Value& a);

}  // namespace taper::detail::prim

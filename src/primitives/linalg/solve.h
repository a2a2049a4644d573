// Linear systems whose matrix is already factored. The helpers broadcast the leading axes, and
// right-hand sides that share a matrix become further columns of one system.
#pragma once

#include "primitives/linalg/matrix.h"

namespace taper::detail::prim {

inline constexpr int kUpper = 1, kUnitDiagonal = 2, kTransposed = 4, kHermitian = 8;

/// How a matrix is to be read.
struct MatrixAttrs {
  int flags;
  void fields(FieldVisitor& visit) {
    static constexpr const char* kNames[] = {"upper", "unit_diagonal", "transposed", "hermitian"};
    visit.flags(flags, kNames);
  }
};

/// (b, a): the x with a x = b. It reads one triangle of `a`. Takes kUpper and kUnitDiagonal.
extern const Primitive& kTriangularSolve;
/// (b, a, lu, pivots): the x with a x = b, or a^T x = b with kTransposed. The kernel reads only the
/// factors of `a`, and the derivative is only in `a`, so one factorisation serves every order.
extern const Primitive& kLuSolve;
/// (b, ld, pivots): the x with a x = b, from kLdl's factors of a. Takes kHermitian.
extern const Primitive& kLdlSolve;

Value triangular_solve(const Value& a, const Value& b, int flags);
/// The x with x a = b.
Value triangular_solve_right(const Value& a, const Value& b, int flags);
Value ldl_solve(const Value& ld, const Value& pivots, const Value& b, int flags);

/// Square matrices, with their LU factors.
class LinearSystem {
 public:
  explicit LinearSystem(const Value& a);

  /// Takes kTransposed.
  Value solve(const Value& b, int flags = 0) const;
  Value inverse() const;
  const Value& status() const { return factors_[2]; }

 private:
  Value a_;
  Values factors_;
};

}  // namespace taper::detail::prim

// The matrix exponential, from the device's own products: halve each matrix until its 1-norm is
// below 1, sum the Taylor series, and square the sum as often.
#include <cmath>

#include "backends/gpu/codegen/launchers.h"
#include "core/thread_state.h"
#include "dispatch/dispatch.h"
#include "primitives/linalg/matrix.h"

namespace taper::detail::codegen {

void matrix_exp(Queue& queue, const Value& out, const Value& matrices) {
  using namespace prim;
  const ScopedValue unwatched(thread_state().mode, nullptr);
  const Size& n = matrices.size(-1);
  if (n.is(1)) return codegen::copy(queue, out, exp(matrices));
  const int64_t last = matrices.rank() - 1;
  const Value norm = prim::reduce(kMax, sum(magnitude(matrices), {last - 1}, true), {last}, true);
  const Value is_finite = lt(norm, constant(INFINITY, norm));
  const Value largest =
      read(prim::reduce(kMax, masked(is_finite, norm), range(0, last + 1)), "matrix_exp");

  // Each round leaves alone the matrices that are small enough already.
  Values rounds;
  Value a = matrices;
  for (double bound = 1; bound <= Scalar::load(largest.bytes(), largest.dtype()).to_double();
       bound *= 2) {
    rounds.push_back(le(constant(bound, norm), norm));
    a = where(rounds.back(), a * 0.5, a);
  }
  const Value unit = identity(n, n, a);
  const int terms = to_real(a.dtype()) == float64 ? 20 : 12;
  Value total = unit + a / (terms - 1);
  for (int k = terms - 2; k > 0; --k) total = unit + matmul(a, total) / k;
  for (const Value& is_halved : rounds) total = where(is_halved, matmul(total, total), total);
  codegen::copy(queue, out, where(is_finite, total, constant(NAN, total)));
}

}  // namespace taper::detail::codegen

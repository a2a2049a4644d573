// Symmetric eigenvalues and singular values by Jacobi's rotations, in float64.
//
// In round r, column i is rotated with its partner, column (r - i) mod n. No two pairs meet, so a
// round is elementwise work on the matrix and a gather of it, and n rounds reach every pair. The
// vectors may have other signs than LAPACK's.
#include "primitives/linalg/spectral.h"

#include "export/decompose/rules.h"
#include "primitives/index.h"
#include "primitives/linalg/factorise.h"
#include "primitives/order.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;

constexpr int kMaxSweeps = 60;

Value total_of_rows(const Value& a) { return sum(a, {a.rank() - 2}, true); }
Value take_columns(const Value& a, const Value& columns) {
  return take_along(a, columns, a.rank() - 1);
}

// For each pair, the rotation that clears gamma in [[alpha, gamma], [gamma, beta]].
struct Rotation {
  Rotation(const Value& partner, const Value& alpha, const Value& gamma, const Value& threshold)
      : partner(partner) {
    const Value own = positions(partner, -1), gap = take_columns(alpha, partner) - alpha;
    is_needed = ne(own, partner) & lt(threshold, abs(gamma));
    const Value turn = sign_if(choose(eq(gap, 0), lt(partner, own), below(gap, 0)), gap);
    const Value tangent =
        masked(is_needed, turn * gamma * 2 / (abs(gap) + apply(Op::kHypot, gap, gamma * 2)));
    cosine = 1 / sqrt(tangent * tangent + 1);
    sine = tangent * cosine;
  }
  Value of_columns(const Value& a) const { return a * cosine - take_columns(a, partner) * sine; }

  Value partner, is_needed, cosine, sine;
};

// Rotates the columns of `a` until they are orthogonal or, for a symmetric matrix, both its sides
// until it is diagonal. Gives the result, the product of the rotations, and a status.
Values diagonalise(const Value& a, bool is_symmetric) {
  const Size& n = a.size(-1);
  const auto round = [is_symmetric](const Value& r, Inputs s, Inputs) {
    const Value& m = s[0];
    const Value count = size_value(m.size(-1), int64, Device());
    const Value partner = apply(Op::kFmod, r + count - positions(m, -1), count);
    const Value other = take_columns(m, partner);
    const Value alpha = is_symmetric ? as_row(diagonal(m)) : total_of_rows(m * m);
    const Value seen = is_symmetric ? as_row(diagonal(other)) : total_of_rows(m * other);
    // Both columns of a pair must see the same numbers. The matrix has a norm near 1.
    const Value gamma = (seen + take_columns(seen, partner)) * 0.5;
    const Value threshold =
        is_symmetric ? constant(0x1p-60, m)
                     : sqrt(alpha) * sqrt(take_columns(alpha, partner)) * 0x1p-50 + 0x1p-220;
    const Rotation rotation(partner, alpha, gamma, threshold);
    Value next = rotation.of_columns(m);
    if (is_symmetric) {
      next = rotation.of_columns(matrix_transpose(next));
      next = choose(eq(positions(m, -2), partner) & rotation.is_needed, 0, next);
    }
    return Values{next, rotation.of_columns(s[1]),
                  s[2] | reduce(kMax, rotation.is_needed, {m.rank() - 1}, true)};
  };
  const auto goes_on = [](Inputs s, Inputs) { return s[2] & below(s[3], kMaxSweeps); };
  const auto sweep = [&](Inputs s, Inputs) {
    Values next = repeat(s[0].size(-1), {s[0], s[1], filled(s[2], 0)}, {}, round);
    next.push_back(s[3] + 1);
    return next;
  };
  const Values found =
      repeat_while({a, broadcast(identity(n, n, a), batch_shape(a, {n, n})),
                    full({batch_shape(a, {1, 1}), bool_}, true), full({{}, int64}, 0)},
                   {}, goes_on, sweep);
  const Value has_failed = found[2] | per_matrix(~below(sum_elements(abs(a)), kInf));
  return {found[0], found[1], reshape(has_failed, batch_shape(a))};
}

Value scale_of(const Value& a) {
  const Value largest = reduce(kMax, abs(a), {a.rank() - 2, a.rank() - 1}, true);
  return choose(eq(largest, 0), 1, largest);
}

Values eigh(const Value& lower) {
  const Value a = triangle(lower, false) + matrix_transpose(strictly_lower(lower)),
              scale = scale_of(a);
  const Values found = diagonalise(a / scale, true);
  const Value values = as_row(diagonal(found[0])), order = argsort(values, a.rank() - 1);
  return {found[2], squeeze(take_columns(values, order) * scale, -2),
          take_columns(found[1], order)};
}

// The rotated columns are U's times the values. Their QR factors complete U where those are zero.
Values svd(const Value& a, Vectors vectors) {
  const Size &rows = a.size(-2), &columns = a.size(-1);
  if (rows < columns) {
    const Values turned = svd(matrix_transpose(a), vectors);
    if (vectors == Vectors::kNone) return turned;
    return {turned[0], turned[1], matrix_transpose(turned[3]), matrix_transpose(turned[2])};
  }
  const Value scale = scale_of(a);
  const Values found = diagonalise(a / scale, false);
  const Value lengths = sqrt(total_of_rows(found[0] * found[0]));
  const Value order = argsort(lengths, a.rank() - 1, columns, true);
  const Value values = squeeze(take_columns(lengths, order) * scale, -2);
  if (vectors == Vectors::kNone) return {found[2], values};
  const Value sorted = take_columns(found[0], order);
  const Values factors = qr(vectors == Vectors::kFull ? grown(sorted, rows, rows) : sorted);
  return {found[2], values, factors[0] * sign_if(below(as_row(diagonal(factors[1])), 0), a),
          matrix_transpose(take_columns(found[1], order))};
}

}  // namespace

Values decompose_spectral(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive != &kEigh && &primitive != &kSvd) return {};
  const Value a = convert(inputs[0], float64);
  if (shorter_side(a).is(0)) {
    Values results = execute_without_data(primitive, inputs, attrs);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = i < 2 ? constant(0, a) : identity(results[i].size(-2), results[i].size(-1), a);
    return results;
  }
  return &primitive == &kEigh ? eigh(a) : svd(a, attrs.as<SpectrumAttrs>().vectors);
}

}  // namespace taper::detail::exporting

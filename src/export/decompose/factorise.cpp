// Factorisations and solvers as loops over the columns. Step k works on the whole matrix, and masks
// choose what it changes, so that no shape depends on k. The conventions are LAPACK's.
#include "primitives/linalg/factorise.h"

#include <cmath>

#include "export/decompose/rules.h"
#include "primitives/check.h"
#include "primitives/linalg/functions.h"
#include "primitives/linalg/solve.h"
#include "primitives/scan.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;

constexpr int64_t kRows = -2, kColumns = -1;

Value is_at(const Value& a, int64_t axis, const Value& k) { return eq(positions(a, axis), k); }
Value is_after(const Value& a, int64_t axis, const Value& k) { return lt(k, positions(a, axis)); }
Value total(const Value& a, int64_t axis) { return sum(a, {a.rank() + axis}, true); }
/// Row or column k, which keeps its axis.
Value line(const Value& a, int64_t axis, const Value& k) {
  return total(masked(is_at(a, axis, k), a), axis);
}

Value swap_rows(const Value& a, const Value& k, const Value& p) {
  return choose(is_at(a, kRows, k), line(a, kRows, p),
                choose(is_at(a, kRows, p), line(a, kRows, k), a));
}

Value no_status(const Value& a) { return zeros({batch_shape(a, {1, 1}), int32}); }
Value with_fault(const Value& status, const Value& is_faulty, const Value& k) {
  return choose(eq(status, 0) & is_faulty, convert(k + 1, int32), status);
}
Value per_batch(const Value& x) { return reshape(x, batch_shape(x)); }

Value substitute(const Value& a, const Value& b, int flags) {
  const Size& n = a.size(-1);
  const bool is_upper = (flags & kUpper) != 0;
  return repeat(n, {b}, {a}, [&](const Value& i, Inputs x, Inputs matrix) {
    const Value k = is_upper ? size_value(matrix[0].size(-1) - 1, int64, Device()) - i : i;
    const Value column = line(matrix[0], kColumns, k), rows = positions(x[0], kRows);
    Value known = line(x[0], kRows, k);
    if ((flags & kUnitDiagonal) == 0) known = known / line(column, kRows, k);
    const Value rest = choose(is_upper ? lt(rows, k) : lt(k, rows), x[0] - column * known, x[0]);
    return Values{choose(eq(rows, k), known, rest)};
  })[0];
}

Values cholesky(const Value& a) {
  const Values found =
      repeat(a.size(-1), {a, no_status(a)}, {}, [](const Value& k, Inputs s, Inputs) {
        const Value raw = line(s[0], kColumns, k), pivot = line(raw, kRows, k),
                    column = raw / sqrt(pivot);
        const Value rest =
            choose(is_after(s[0], kColumns, k), s[0] - column * matrix_transpose(column), s[0]);
        return Values{choose(is_at(s[0], kColumns, k), column, rest),
                      with_fault(s[1], ~above(pivot, 0), k)};
      });
  return {triangle(found[0], false), per_batch(found[1])};
}

Values eliminate(const Value& a, bool swaps) {
  const Value no_pivots = zeros({batch_shape(a, {1, shorter_side(a)}), int32});
  const auto step = [swaps](const Value& k, Inputs s, Inputs) {
    Value m = s[0], p = k;
    if (swaps) {
      const Value sizes = choose(lt(positions(m, kRows), k), -1, abs(line(m, kColumns, k)));
      p = reduce(kArgMax, sizes, {m.rank() + kRows}, true);
      m = swap_rows(m, k, p);
    }
    const Value raw = line(m, kColumns, k), pivot = line(raw, kRows, k);
    const Value column = raw / choose(eq(pivot, 0), 1, pivot);
    const Value rest = choose(is_after(m, kColumns, k), m - column * line(m, kRows, k), m);
    return Values{choose(is_after(m, kRows, k), choose(is_at(m, kColumns, k), column, rest), m),
                  choose(is_at(s[1], kColumns, k), convert(p + 1, int32), s[1]),
                  with_fault(s[2], eq(pivot, 0), k)};
  };
  const Values found = repeat(shorter_side(a), {a, no_pivots, no_status(a)}, {}, step);
  return {found[0], squeeze(found[1], kRows), per_batch(found[2])};
}

Value order_rows(const Value& pivots, const Size& rows) {
  const Value targets = as_column(convert(pivots, int64) - 1);
  check(le(constant(0, targets), targets) & lt(targets, size_value(rows, int64, Device())),
        ErrorKind::kRuntime, "lu", "needs pivots from 1 to the number of rows");
  const Value start = broadcast(as_column(iota(rows, Device())), batch_shape(targets, {rows, 1}));
  const auto step = [](const Value& k, Inputs s, Inputs f) {
    return Values{swap_rows(s[0], k, line(f[0], kRows, k))};
  };
  return squeeze(repeat(pivots.size(-1), {start}, {targets}, step)[0], kColumns);
}

Value solve_factored(const Value& b, const Value& factors, const Value& pivots,
                     bool is_transposed) {
  const Value order = row_order(pivots, b.size(kRows)), turned = matrix_transpose(factors);
  const auto solve = [](const Value& a, const Value& right, int flags) {
    // A target's own solver pays only for a large matrix.
    if (a.size(-1).lower() < 32) return substitute(a, right, flags);
    return bind_one(kTriangularSolve, {right, a}, MatrixAttrs{flags});
  };
  if (is_transposed)
    return put_rows(solve(turned, solve(turned, b, 0), kUpper | kUnitDiagonal), order);
  return solve(factors, solve(factors, take_rows(b, order), kUnitDiagonal), kUpper);
}

// U's diagonal, with the sign of each swap. Its product is the determinant.
Value signed_diagonal(const Value& factors, const Value& pivots) {
  const Value is_swapped = ne(convert(pivots, int64), positions(pivots, -1) + 1);
  return diagonal(factors) * sign_if(is_swapped, factors);
}

Value product(const Value& x) { return reduce(kProd, x, {x.rank() - 1}); }

// det(a) a^-T. That stays accurate as `a` nears a singular matrix, so pivots of zero are moved by
// a rounding error (Stewart, "On the adjugate matrix", 1998).
Value cofactors(const Value& a) {
  const Values found = lu(a);
  const Value size = reduce(kMax, abs(a), {a.rank() - 2, a.rank() - 1}, true);
  const Value least = apply(Op::kMaximum, size * 0x1p-60, constant(1e-150, a));
  const Value factors = choose(on_diagonal(a) & lt(abs(found[0]), least), least, found[0]);
  const Value scale = per_matrix(product(signed_diagonal(factors, found[1])));
  return solve_factored(identity(a.size(-1), a.size(-1), a) * scale, factors, found[1], true);
}

// The reflector whose vector is below the diagonal in column k of `packed`, applied to `a`.
Value reflect(const Value& a, const Value& packed, const Value& scale, const Value& k) {
  const Value column = line(packed, kColumns, k);
  const Value v = choose(is_at(column, kRows, k), 1, masked(is_after(column, kRows, k), column));
  return a - scale * v * total(v * a, kRows);
}

// The scales are a row.
Values reflectors(const Value& a) {
  const auto step = [](const Value& k, Inputs s, Inputs) {
    const Value raw = line(s[0], kColumns, k), first = line(raw, kRows, k);
    const Value rest = masked(is_after(raw, kRows, k), raw), squares = total(rest * rest, kRows);
    const Value is_done = eq(squares, 0);
    const Value beta =
        choose(is_done, first, -apply(Op::kCopysign, sqrt(first * first + squares), first));
    const Value scale = choose(is_done, 0, (beta - first) / beta);
    const Value v = choose(is_after(raw, kRows, k), choose(is_done, 0, rest / (first - beta)), raw);
    const Value packed =
        choose(is_at(s[0], kColumns, k), choose(is_at(raw, kRows, k), beta, v), s[0]);
    return Values{choose(is_after(s[0], kColumns, k), reflect(packed, packed, scale, k), packed),
                  choose(is_at(s[1], kColumns, k), scale, s[1])};
  };
  return repeat(shorter_side(a), {a, zeros({batch_shape(a, {1, shorter_side(a)}), a.dtype()})}, {},
                step);
}

Values orthogonalise(const Value& a) {
  const Size count = shorter_side(a);
  const Values found = reflectors(a);
  const Value start =
      broadcast(identity(a.size(kRows), count, a), batch_shape(a, {a.size(kRows), count}));
  const auto step = [](const Value& i, Inputs q, Inputs f) {
    const Value k = size_value(f[1].size(kColumns) - 1, int64, Device()) - i;
    return Values{reflect(q[0], f[0], line(f[1], kColumns, k), k)};
  };
  return {repeat(count, {start}, found, step)[0], upper(top(found[0], count))};
}

// Taylor's series for a / 2^s, whose norm is at most 1, and then s squarings.
Value exponential(const Value& a) {
  const Value norm = reduce(kMax, total(abs(a), kRows), {a.rank() - 1}, true);
  const Value squarings =
      masked(above(norm, 1) & below(norm, kInf), apply(Op::kFloor, log(norm) / std::log(2)) + 1);
  const Value small = a * apply(Op::kPow, constant(0.5, a), squarings);
  const Value one = broadcast(identity(a.size(-1), a.size(-1), a), a.shape());
  constexpr int kTerms = 18;
  const Value series = repeat(kTerms, {one}, {small, one}, [](const Value& i, Inputs s, Inputs f) {
    return Values{f[1] + matmul(f[0], s[0]) / (kTerms - convert(i, float64))};
  })[0];
  const auto goes_on = [](Inputs s, Inputs) { return above(s[1], 0); };
  return repeat_while({series, squarings}, {}, goes_on, [&](Inputs s, Inputs) {
    return Values{choose(goes_on(s, {}), matmul(s[0], s[0]), s[0]), s[1] - 1};
  })[0];
}

}  // namespace

Values decompose_factorisation(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (inputs.empty()) return {};
  const Value& a = inputs[0];
  const int flags = attrs.is<MatrixAttrs>() ? attrs.as<MatrixAttrs>().flags : 0;
  if (&primitive == &kTriangularSolve) return {substitute(inputs[1], a, flags)};
  if (&primitive == &kCholesky) return cholesky((flags & kUpper) != 0 ? matrix_transpose(a) : a);
  if (&primitive == &kLu) return eliminate(a, attrs.as<LuAttrs>().pivot);
  if (&primitive == &kRowOrder) return {order_rows(a, attrs.as<SizeAttrs>().size)};
  if (&primitive == &kLuSolve)
    return {solve_factored(a, inputs[2], inputs[3], (flags & kTransposed) != 0)};
  // Squares and long products need the range of float64.
  const auto wide = [&] { return convert(a, float64); };
  if (&primitive == &kDet || &primitive == &kSlogdet) {
    const Values found = lu(a);
    const Value pivots = convert(signed_diagonal(found[0], found[1]), float64);
    if (&primitive == &kDet) return {product(pivots)};
    return {product(apply(Op::kSign, pivots)), sum(log(abs(pivots)), {pivots.rank() - 1})};
  }
  if (&primitive == &kCofactors && inputs.size() == 1) return {cofactors(wide())};
  if (&primitive == &kQr) return orthogonalise(wide());
  if (&primitive == &kMatrixExp) return {exponential(wide())};
  if (&primitive != &kReflectors) return {};
  const Values found = reflectors(wide());
  return {found[0], squeeze(found[1], kRows)};
}

}  // namespace taper::detail::exporting

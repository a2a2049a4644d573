#include "primitives/linalg/factorise.h"

#include "primitives/index.h"
#include "primitives/linalg/solve.h"

namespace taper::detail::prim {
namespace {

// Multiply-adds of an elimination, counted as two operations each.
Size elimination_flops(const Value& a) {
  const Size k = shorter_side(a);
  return a.numel() * k - numel(batch_shape(a)) * k * k * k / 3;
}

Value half_diagonal_triangle(const Value& a, bool upper) {
  return where(on_diagonal(a), a * 0.5, triangle(a, upper));
}

// The derivative of packed L and U in the matrix L U.
class LuSlope {
 public:
  explicit LuSlope(const Value& packed)
      : m_(packed.size(-2)),
        n_(packed.size(-1)),
        k_(shorter_side(packed)),
        l_(unit_lower(packed)),
        u_(upper(top(packed, k_))) {}

  Value push(const Value& t) const {
    if (m_ > n_) {
      const Value x = triangular_solve_right(u_, t, kUpper);
      const Value y = upper(triangular_solve(top(l_, k_), top(x, k_), kUnitDiagonal));
      return x - matmul(l_, y) + grown(matmul(y, u_), m_, n_);
    }
    const Value z = triangular_solve(l_, t, kUnitDiagonal);
    const Value s = strictly_lower(triangular_solve_right(square_u(), left(z, k_), kUpper));
    return z - matmul(s, u_) + grown(matmul(l_, s), m_, n_);
  }
  Value pull(const Value& g) const {
    if (m_ > n_) {
      const Value y = upper(matmul(top(g, k_), adjoint(u_)) - matmul(adjoint(l_), g));
      const Value x = triangular_solve(adjoint(top(l_, k_)), y, kUpper | kUnitDiagonal);
      return triangular_solve_right(adjoint(u_), g + grown(x, m_, n_), 0);
    }
    const Value s = strictly_lower(matmul(adjoint(l_), left(g, k_)) - matmul(g, adjoint(u_)));
    const Value z = triangular_solve_right(adjoint(square_u()), s, 0);
    return triangular_solve(adjoint(l_), g + grown(z, m_, n_), kUpper | kUnitDiagonal);
  }

 private:
  // Nothing is divided by the last pivot, so it may be zero. This has 1 in its place.
  Value square_u() const {
    const Value u = left(u_, k_);
    const Value last = eq(iota(k_, u.device()), size_value(k_ - 1, int64, u.device()));
    return where(last & on_diagonal(u), constant(1, u), u);
  }

  Size m_, n_, k_;
  Value l_, u_;
};

// The derivative of Q and R in the matrix Q R. Q^H dQ is `turn`, which is skew-Hermitian.
struct QrSlope {
  Value q, r;

  Values push(const Value& t) const {
    const Size k = q.size(-1);
    const Value x = triangular_solve_right(left(r, k), left(t, k), kUpper);
    const Value c = matmul(adjoint(q), x);
    const Value stretch = half_diagonal_triangle(c + adjoint(c), true);
    const Value turn = c - stretch;
    return {x - matmul(q, stretch), upper(matmul(adjoint(q), t) - matmul(turn, r))};
  }
  Value pull(const Value& q_cotangent, const Value& r_cotangent) const {
    const Value g = upper(r_cotangent);
    const Value turn = -matmul(g, adjoint(r));
    const Value stretch = half_diagonal_triangle(turn + matmul(adjoint(q), q_cotangent), true);
    const Value x = q_cotangent + matmul(q, turn - stretch - adjoint(stretch));
    const Value first = triangular_solve_right(adjoint(left(r, q.size(-1))), x, 0);
    return matmul(q, g) + grown(first, q.size(-2), r.size(-1));
  }
};

void infer_pivoted(const Value& a, OutputSpecs& outputs) {
  add_matrices(outputs, a, a.size(-2), a.size(-1));
  outputs.add(batch_shape(a, {shorter_side(a)}), int32, a.device());
  add_status(outputs, a);
}

const struct Lu final : Factorisation {
  using Factorisation::Factorisation;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    require_matrices(inputs[0], name());
    infer_pivoted(inputs[0], outputs);
  }
  static Value order(const Site& site) { return row_order(site.output(1), site.output().size(-2)); }
  Values jvp(const Site& site, Inputs tangents) const override {
    return {LuSlope(site.output()).push(take_rows(tangents[0], order(site)))};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return {put_rows(LuSlope(site.output()).pull(cotangents[0]), order(site))};
  }
  Size flops(Inputs inputs, const Attrs&, Inputs) const override {
    return elimination_flops(inputs[0]);
  }
} lu_primitive("lu");

const struct RowOrder final : OnMatrices<Constant> {
  using OnMatrices::OnMatrices;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    Shape shape = inputs[0].shape();
    shape.back() = attrs.as<SizeAttrs>().size;
    outputs.add(std::move(shape), int64, inputs[0].device());
  }
  bool can_fail(DType) const override { return true; }
} row_order_primitive("row_order");

const struct Cholesky final : Factorisation {
  using Factorisation::Factorisation;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    const Value& a = inputs[0];
    require_square(a, name());
    add_matrices(outputs, a, a.size(-1), a.size(-1));
    add_status(outputs, a);
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Value l = site.output();
    const Value x = triangular_solve_right(adjoint(l), triangular_solve(l, tangents[0], 0), kUpper);
    return {matmul(l, half_diagonal_triangle(where(on_diagonal(x), x, hermitian_part(x)), false))};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    const Value u = adjoint(site.output());
    const Value x = matmul(u, cotangents[0]);
    const Value mirrored = (triangle(x, false) + adjoint(strictly_lower(x))) * 0.5;
    return {triangular_solve_right(site.output(), triangular_solve(u, mirrored, kUpper), 0)};
  }
  Size flops(Inputs inputs, const Attrs&, Inputs) const override {
    return elimination_flops(inputs[0]) / 2;
  }
} cholesky_primitive("cholesky");

const struct Ldl final : Factorisation {
  using Factorisation::Factorisation;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    require_square(inputs[0], name());
    infer_pivoted(inputs[0], outputs);
  }
  Values jvp(const Site&, Inputs) const override {
    fail<NotImplementedError>(name(), "has no derivative. Use linalg.lu_factor or linalg.cholesky");
  }
  Values vjp(const Site& site, Inputs cotangents) const override { return jvp(site, cotangents); }
  Size flops(Inputs inputs, const Attrs&, Inputs) const override {
    return elimination_flops(inputs[0]) / 2;
  }
} ldl_primitive("ldl_factor");

const struct Qr final : Factorisation {
  using Factorisation::Factorisation;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    const Value& a = inputs[0];
    require_matrices(a, name());
    add_matrices(outputs, a, a.size(-2), shorter_side(a));
    add_matrices(outputs, a, shorter_side(a), a.size(-1));
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return QrSlope{site.output(0), site.output(1)}.push(tangents[0]);
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return {QrSlope{site.output(0), site.output(1)}.pull(cotangent_or_zeros(site, cotangents, 0),
                                                         cotangent_or_zeros(site, cotangents, 1))};
  }
  Size flops(Inputs inputs, const Attrs&, Inputs) const override {
    return elimination_flops(inputs[0]) * 4;
  }
} qr_primitive("qr");

// In the unpivoted L U of I - Q, L holds the Householder vectors and U's diagonal their scales.
const struct Reflectors final : OnMatrices<> {
  using OnMatrices::OnMatrices;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    const Value& a = inputs[0];
    require_matrices(a, name());
    add_matrices(outputs, a, a.size(-2), a.size(-1));
    outputs.add(batch_shape(a, {shorter_side(a)}), a.dtype(), a.device());
  }
  static LuSlope slope_at(const Value& q) {
    return LuSlope(lu(identity(q.size(-2), q.size(-1), q) - q, false)[0]);
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Value a = site.input(0);
    const Values factors = qr(a);
    const Values pushed = QrSlope{factors[0], factors[1]}.push(tangents[0]);
    const Value packed = slope_at(factors[0]).push(-pushed[0]);
    const auto whole = [&](const Value& part) { return grown(part, a.size(-2), a.size(-1)); };
    return {whole(strictly_lower(packed)) + whole(pushed[1]), diagonal(packed)};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    const Values factors = qr(site.input(0));
    const Value g = cotangent_or_zeros(site, cotangents, 0);
    const Size k = shorter_side(g);
    const Value vectors = strictly_lower(left(g, k));
    const Value packed =
        where(on_diagonal(vectors), as_row(cotangent_or_zeros(site, cotangents, 1)), vectors);
    return {QrSlope{factors[0], factors[1]}.pull(-slope_at(factors[0]).pull(packed), top(g, k))};
  }
  bool reads_output(std::size_t, const Mask&, const Attrs&) const override { return false; }
  Size flops(Inputs inputs, const Attrs&, Inputs) const override {
    return elimination_flops(inputs[0]) * 2;
  }
} reflectors_primitive("geqrf");

Value with_rank(const Value& x, int64_t rank) {
  return x.rank() < rank ? with_rank(unsqueeze(x, 0), rank) : x;
}

}  // namespace

const Primitive& kLu = lu_primitive;
const Primitive& kRowOrder = row_order_primitive;
const Primitive& kCholesky = cholesky_primitive;
const Primitive& kLdl = ldl_primitive;
const Primitive& kQr = qr_primitive;
const Primitive& kReflectors = reflectors_primitive;

Values lu(const Value& a, bool pivot) { return bind(kLu, {&a, 1}, LuAttrs{pivot}); }
Values qr(const Value& a) { return bind(kQr, {&a, 1}); }

Value row_order(const Value& pivots, const Size& rows) {
  return as_column(bind_one(kRowOrder, {pivots}, SizeAttrs{rows}));
}

Value take_rows(const Value& a, const Value& order) {
  const int64_t rank = std::max(a.rank(), order.rank());
  return take_along(with_rank(a, rank), with_rank(order, rank), rank - 2);
}

Value put_rows(const Value& a, const Value& order) {
  const Value index = with_rank(order, a.rank());
  return scatter(zeros(a.type()), a, {&index, 1}, {a.rank() - 2}, Combine::kAssign, kUniqueIndices);
}

}  // namespace taper::detail::prim

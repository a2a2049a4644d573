#include "primitives/linalg/spectral.h"

#include "primitives/check.h"
#include "primitives/linalg/solve.h"

namespace taper::detail::prim {
namespace {

Vectors vectors_of(const Attrs& attrs) { return attrs.as<SpectrumAttrs>().vectors; }

// The largest magnitude of each vector, as a matrix that broadcasts.
Value largest(const Value& values) {
  const Value sizes = magnitude(stop_gradient(as_row(values)));
  return reduce(sizes.size(-1).is(0) ? kSum : kMax, sizes, {sizes.rank() - 1}, true);
}

// Whether each column of a cotangent has a nonzero, as a row.
Value used_columns(const Value& g) { return reduce(kMax, ne(g, 0), {g.rank() - 2}, true); }

// Replaces by zero the divisors that are rounding error beside the values. Those between two
// columns that a cotangent leaves out (if `used` is defined) stay, since they divide only zeros.
Value without_noise(const Value& divisors, const Value& values, const Value& used) {
  const double noise = epsilon(values.dtype()) * (to_real(values.dtype()) == float64 ? 1024 : 4);
  Value lost = le(magnitude(stop_gradient(divisors)), largest(values) * noise);
  if (used) lost = lost & (used | matrix_transpose(used));
  return masked(~lost, divisors);
}

Value divide_off_diagonal(const Value& x, const Value& divisors) {
  const Value diagonal = on_diagonal(x);
  return masked(~diagonal,
                x / convert(where(diagonal, constant(1, divisors), divisors), x.dtype()));
}

// x[i, j] / (values[j] - values[i]), and zero on the diagonal.
Value over_gaps(const Value& x, const Value& values, const Value& used = {}) {
  return divide_off_diagonal(x, without_noise(as_row(values) - as_column(values), values, used));
}

// x[i, j] / (values[j] + values[i]) for a skew-Hermitian x, whose diagonal is zero if it is real.
Value over_sums(const Value& x, const Value& values, const Value& used = {}) {
  const Value sums = without_noise(as_row(values) + as_column(values), values, used);
  return is_complex(x.dtype()) ? x / convert(sums, x.dtype()) : divide_off_diagonal(x, sums);
}

// `k` is V^H times V's cotangent. The imaginary part of its diagonal is the slope in the phases.
void check_phase_is_unused(const Value& k, const char* op) {
  if (!is_complex(k.dtype())) return;
  const Value entries = diagonal(stop_gradient(k));
  const Value slope = magnitude(as_row(entries - conj(entries)));
  check(~lt((largest(entries) + 1) * 1e-2, slope), ErrorKind::kRuntime, op,
        "complex vectors are defined only up to a phase, and the loss depends on that phase");
}

Value add_to_diagonal(const Value& a, const Value& entries) {
  return entries ? a + masked(on_diagonal(a), as_row(convert(entries, a.dtype()))) : a;
}

Value scale_columns(const Value& a, const Value& scales) {
  return a * as_row(convert(scales, a.dtype()));
}

// The real part of the diagonal of a^H b.
Value column_products(const Value& a, const Value& b) {
  return sum(real(conj(a) * b), {a.rank() - 2});
}

class Spectral : public OnMatrices<> {
 public:
  using OnMatrices::OnMatrices;
  bool reads_input(std::size_t, const Mask&, const Attrs& attrs) const final {
    return vectors_of(attrs) == Vectors::kNone;
  }

 protected:
  ~Spectral() = default;
  /// The values and the vectors, which are computed now if they were not asked for.
  Values factors(const Site& site) const {
    if (vectors_of(site.attrs()) == Vectors::kNone)
      return decompose(*this, site.input(0), Vectors::kReduced);
    Values outputs;
    for (std::size_t i = 1; i < site.output_count(); ++i) outputs.push_back(site.output(i));
    return outputs;
  }
};

const struct Eigh final : Spectral {
  using Spectral::Spectral;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& a = inputs[0];
    require_square(a, name());
    add_status(outputs, a);
    outputs.add(batch_shape(a, {a.size(-1)}), to_real(a.dtype()), a.device());
    if (vectors_of(attrs) != Vectors::kNone) add_matrices(outputs, a, a.size(-1), a.size(-1));
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Values f = factors(site);
    const Value& v = f[1];
    const Value moved = matmul(hermitian_part(tangents[0]), v);
    Values pushed{Value(), column_products(v, moved)};
    if (site.output_count() > 2)
      pushed.push_back(matmul(v, over_gaps(matmul(adjoint(v), moved), f[0])));
    return pushed;
  }
  Values vjp(const Site& site, Inputs g) const override {
    const Values f = factors(site);
    const Value& v = f[1];
    if (g.size() == 2 || !g[2]) return {matmul(scale_columns(v, g[1]), adjoint(v))};
    const Value k = matmul(adjoint(v), g[2]);
    check_phase_is_unused(k, name());
    const Value inner = add_to_diagonal(over_gaps(skew_part(k), f[0], used_columns(g[2])), g[1]);
    return {matmul(matmul(v, inner), adjoint(v))};
  }
} eigh_primitive("eigh");

// One side's singular vectors. Those beyond the first k turn as little as keeps them orthogonal.
struct Side {
  Side(const Value& all, const Value& values)
      : k(values.size(-1)),
        vectors(left(all, k)),
        extra(narrow(all, -1, k, all.size(-1) - k)),
        values(as_row(convert(values, all.dtype()))) {}

  bool has_extra() const { return extra.size(-1) != 0; }
  // The part of x outside the vectors' span, given their products with x, over the values.
  Value outside(const Value& x, const Value& products) const {
    return vectors.size(-2) == k ? Value() : (x - matmul(vectors, products)) / values;
  }
  Value push(const Value& turn, const Value& moved, const Value& products) const {
    const Value t = add_defined(matmul(vectors, turn), outside(moved, products));
    return has_extra()
               ? concat(Values{t, -matmul(vectors, matmul(adjoint(t), extra))}, t.rank() - 1)
               : t;
  }
  // The cotangent of the first k, from that of all.
  Value fold(const Value& g) const {
    if (!has_extra()) return g;
    return left(g, k) - matmul(extra, matmul(adjoint(narrow(g, -1, k, extra.size(-1))), vectors));
  }

  Size k;
  Value vectors, extra, values;
};

const struct Svd final : Spectral {
  using Spectral::Spectral;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const Value& a = inputs[0];
    require_matrices(a, name());
    const Size k = shorter_side(a);
    add_status(outputs, a);
    outputs.add(batch_shape(a, {k}), to_real(a.dtype()), a.device());
    if (vectors_of(attrs) == Vectors::kNone) return;
    const bool full = vectors_of(attrs) == Vectors::kFull;
    add_matrices(outputs, a, a.size(-2), full ? a.size(-2) : k);
    add_matrices(outputs, a, full ? a.size(-1) : k, a.size(-1));
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Values f = factors(site);
    const Side u(f[1], f[0]);
    const Side v(adjoint(f[2]), f[0]);
    const Value moved = matmul(tangents[0], v.vectors);
    const Value values = column_products(u.vectors, moved);
    if (site.output_count() == 2) return {Value(), values};
    const Value p = matmul(adjoint(u.vectors), moved);
    const Value together = over_gaps(hermitian_part(p), f[0]);
    const Value apart = over_sums(skew_part(p), f[0]);
    return {Value(), values, u.push(together + apart, moved, p),
            adjoint(v.push(together - apart, matmul(adjoint(tangents[0]), u.vectors), adjoint(p)))};
  }
  Values vjp(const Site& site, Inputs g) const override {
    const Values f = factors(site);
    const Side u(f[1], f[0]);
    const Side v(adjoint(f[2]), f[0]);
    if (g.size() == 2 || (!g[2] && !g[3]))
      return {matmul(scale_columns(u.vectors, g[1]), adjoint(v.vectors))};
    const Value gu = u.fold(cotangent_or_zeros(site, g, 2));
    const Value gv = v.fold(adjoint(cotangent_or_zeros(site, g, 3)));
    const Value ku = matmul(adjoint(u.vectors), gu);
    const Value kv = matmul(adjoint(v.vectors), gv);
    check_phase_is_unused(ku + kv, name());
    const Value used = used_columns(gu) | used_columns(gv);
    const Value inner =
        over_gaps(skew_part(ku + kv), f[0], used) + over_sums(skew_part(ku - kv), f[0], used);
    const Value columns = add_defined(matmul(u.vectors, add_to_diagonal(inner, g[1])),
                                      g[2] ? u.outside(gu, ku) : Value());
    const Value rows = g[3] ? v.outside(gv, kv) : Value();
    return {add_defined(matmul(columns, adjoint(v.vectors)),
                        rows ? matmul(u.vectors, adjoint(rows)) : Value())};
  }
} svd_primitive("svd");

// It always gives the vectors: without them LAPACK might find the values in another order.
const struct Eig final : Spectral {
  using Spectral::Spectral;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    const Value& a = inputs[0];
    require_square(a, name());
    add_status(outputs, a);
    outputs.add(batch_shape(a, {a.size(-1)}), to_complex(a.dtype()), a.device());
    add_matrices(outputs, a, a.size(-1), a.size(-1), to_complex(a.dtype()));
  }
  // Removes what would change the vectors' lengths.
  static Value keeping_lengths(const Value& v, const Value& change) {
    return change - scale_columns(v, column_products(v, change));
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Value v = site.output(2);
    const Value p = LinearSystem(v).solve(matmul(convert(tangents[0], v.dtype()), v));
    return {Value(), diagonal(p), keeping_lengths(v, matmul(v, over_gaps(p, site.output(1))))};
  }
  Values vjp(const Site& site, Inputs g) const override {
    const Value v = site.output(2);
    Value inner = zeros(v.type());
    if (g[2]) {
      const Value k = matmul(adjoint(v), keeping_lengths(v, g[2]));
      check_phase_is_unused(k, name());
      inner = over_gaps(k, conj(site.output(1)), used_columns(g[2]));
    }
    const Value pulled =
        LinearSystem(adjoint(v)).solve(matmul(add_to_diagonal(inner, g[1]), adjoint(v)));
    return {convert(pulled, site.input_type(0).dtype)};
  }
} eig_primitive("eig");

}  // namespace

const Primitive& kEigh = eigh_primitive;
const Primitive& kSvd = svd_primitive;
const Primitive& kEig = eig_primitive;

Values decompose(const Primitive& primitive, const Value& a, Vectors vectors) {
  const Values outputs = bind(primitive, {&a, 1}, SpectrumAttrs{vectors});
  check_status(outputs[0], primitive.name(),
               "the algorithm did not converge: the matrix is not finite, or too ill-conditioned");
  return outputs.sub(1);
}

}  // namespace taper::detail::prim

#include "primitives/linalg/functions.h"

#include "primitives/linalg/solve.h"

namespace taper::detail::prim {
namespace {

// The vjp of these reads the inputs alone.
class OfSquare : public OnMatrices<> {
 public:
  using OnMatrices::OnMatrices;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    require_square(inputs[0], name());
    add_matrices(outputs, inputs[0], inputs[0].size(-1), inputs[0].size(-1));
  }
  bool reads_output(std::size_t, const Mask&, const Attrs&) const override { return false; }

 protected:
  ~OfSquare() = default;
};

// Those of the smallest matrices are written out, so that they and their derivatives fuse.
Value cofactors(const Value& a) {
  if (!a.size(-1).is(2) && !a.size(-1).is(3)) return bind_one(kCofactors, {a});
  const int64_t side = a.size(-1).concrete();
  Values elements;
  for (int64_t i = 0; i < side; ++i) {
    const Value row = narrow(a, -2, i, 1);
    for (int64_t j = 0; j < side; ++j) elements.push_back(narrow(row, -1, j, 1));
  }
  Values result;
  for (int64_t i = 0; i < side; ++i) {
    for (int64_t j = 0; j < side; ++j) {
      const auto after = [&](int64_t down, int64_t right) -> const Value& {
        return elements[(i + down) % side * side + (j + right) % side];
      };
      result.push_back(side == 3 ? after(1, 1) * after(2, 2) - after(1, 2) * after(2, 1)
                                 : (i == j ? after(1, 1) : -after(1, 1)));
    }
  }
  return reshape(concat(result, a.rank() - 1), a.shape());
}

const struct Det final : OfSquare {
  using OfSquare::OfSquare;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    require_square(inputs[0], name());
    outputs.add(batch_shape(inputs[0]), inputs[0].dtype(), inputs[0].device());
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return {sum_elements(cofactors(site.input(0)) * tangents[0])};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return {conj(cofactors(site.input(0))) * per_matrix(cotangents[0])};
  }
} det_primitive("det");

const struct Slogdet final : OnMatrices<> {
  using OnMatrices::OnMatrices;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    det_primitive.infer(inputs, attrs, outputs);
    outputs.add(batch_shape(inputs[0]), to_real(inputs[0].dtype()), inputs[0].device());
  }
  static Value imaginary_part(const Value& z) { return (z - conj(z)) * 0.5; }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Value change =
        sum_elements(matrix_transpose(LinearSystem(site.input(0)).inverse()) * tangents[0]);
    return {is_complex(change.dtype()) ? site.output(0) * imaginary_part(change) : Value(),
            real(change)};
  }
  Values vjp(const Site& site, Inputs g) const override {
    const DType dtype = site.input_type(0).dtype;
    const Value weight = add_defined(
        g[1] ? convert(g[1], dtype) : Value(),
        g[0] && is_complex(dtype) ? imaginary_part(conj(site.output(0)) * g[0]) : Value());
    return {weight ? adjoint(LinearSystem(site.input(0)).inverse()) * per_matrix(weight) : Value()};
  }
} slogdet_primitive("slogdet");

// The determinant's derivatives are symmetric in their directions, so this is its own transpose.
const struct Cofactors final : OfSquare {
  using OfSquare::OfSquare;
  // The change along `direction` in input i: a further direction, or in place of one.
  Value along(const Site& site, std::size_t i, const Value& direction) const {
    Values operands;
    for (std::size_t j = 0; j < site.input_count(); ++j) {
      if (j == 0 || j != i) operands.push_back(site.input(j));
    }
    operands.push_back(direction);
    return bind(*this, operands)[0];
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    Value total;
    for (std::size_t i = 0; i < tangents.size(); ++i) {
      if (tangents[i]) total = add_defined(total, along(site, i, tangents[i]));
    }
    return {total};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    Values result;
    for (std::size_t i = 0; i < site.input_count(); ++i) {
      result.push_back(site.needs(i) ? conj(along(site, i, conj(cotangents[0]))) : Value());
    }
    return result;
  }
} cofactors_primitive("cofactors");

const struct MatrixExp final : OfSquare {
  using OfSquare::OfSquare;
  // The upper right block of exp([[a, t], [0, a]]). t is scaled so that it adds no squarings.
  Value along(const Value& a, const Value& t) const {
    const Size& n = a.size(-1);
    const int64_t last = a.rank() - 1;
    const Value size = per_matrix(sum_elements(magnitude(stop_gradient(t))));
    const Value scale = convert(apply(Op::kMaximum, size, constant(1, size)), t.dtype());
    const Value block =
        concat(Values{concat(Values{a, t / scale}, last), pad(a, -1, n, 0)}, last - 1);
    return narrow(top(bind_one(*this, {block}), n), -1, n, n) * scale;
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return {along(site.input(0), tangents[0])};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return {along(adjoint(site.input(0)), cotangents[0])};
  }
} matrix_exp_primitive("matrix_exp");

}  // namespace

const Primitive& kDet = det_primitive;
const Primitive& kSlogdet = slogdet_primitive;
const Primitive& kCofactors = cofactors_primitive;
const Primitive& kMatrixExp = matrix_exp_primitive;

}  // namespace taper::detail::prim

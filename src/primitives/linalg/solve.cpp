#include "primitives/linalg/solve.h"

#include "core/size_broadcast.h"
#include "primitives/linalg/factorise.h"

namespace taper::detail::prim {
namespace {

// The operands are b and then those that describe the matrix, the first of which has its shape.
Value solve_broadcast(const Primitive& primitive, Values operands, int flags) {
  const Value b = operands[0];
  const Shape own = batch_shape(operands[1]);
  const Shape batch = broadcast_shapes(own, batch_shape(b), primitive.name());
  const int64_t rank = batch.ssize();
  const int64_t lead = rank - own.ssize();
  Ints order;
  Ints shared;
  Shape kept;
  Size columns = b.size(-1);
  for (int64_t axis = lead; axis < rank; ++axis) {
    if (!may_broadcast(own[axis - lead], batch[axis])) continue;
    for (Value& factor : std::span(operands).subspan(1)) {
      Shape expanded = factor.shape();
      expanded[axis - lead] = batch[axis];
      factor = broadcast(factor, std::move(expanded));
    }
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis < lead || (own[axis - lead].is(1) && !batch[axis].is(1))) {
      shared.push_back(axis);
      columns *= batch[axis];
    } else {
      order.push_back(axis);
      kept.push_back(batch[axis]);
    }
  }
  const auto after = [](Shape first, const Shape& rest) {
    first.append(rest);
    return first;
  };
  operands[0] = broadcast(b, after(batch, {b.size(-2), b.size(-1)}));
  if (shared.empty()) return bind(primitive, operands, MatrixAttrs{flags})[0];

  order.push_back(rank);
  order.append(shared);
  order.push_back(rank + 1);
  const Value moved = permute(operands[0], order);
  operands[0] = reshape(moved, after(kept, {b.size(-2), columns}));
  for (std::size_t i = 1; i < operands.size(); ++i) {
    operands[i] = reshape(operands[i], after(kept, operands[i].shape().sub(own.size())));
  }
  const Value x = bind(primitive, operands, MatrixAttrs{flags})[0];
  return permute(reshape(x, moved.shape()), inverse_permutation(order));
}

int flags_at(const Site& site) { return site.attrs().as<MatrixAttrs>().flags; }

class Solver : public OnMatrices<> {
 public:
  using OnMatrices::OnMatrices;

  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const final {
    const Value& b = inputs[0];
    const Value& a = inputs[1];
    require_square(a, name());
    common_device(inputs, name());
    if (a.dtype() != b.dtype())
      fail(name(), "needs operands of one dtype, got ", a.dtype(), " and ", b.dtype());
    if (!require_equal(a.size(-1), b.size(-2), name())) {
      fail(name(), "a system of size ", a.size(-1), " cannot have a right-hand side of size ",
           b.size(-2));
    }
    add_matrices(outputs, b, b.size(-2), b.size(-1));
  }
  Values jvp(const Site& site, Inputs tangents) const final {
    const Value moved =
        tangents[1] ? -matmul(change_of_matrix(site, tangents[1]), site.output()) : Value();
    const Value b = add_defined(tangents[0], moved);
    return {b ? solve(site, b, flags_at(site)) : Value()};
  }
  Values vjp(const Site& site, Inputs cotangents) const final {
    Values result(site.input_count(), Value());
    result[0] = conj(solve_transposed(site, conj(cotangents[0])));
    if (site.needs(1))
      result[1] = change_of_matrix(site, matmul(-result[0], adjoint(site.output())));
    return result;
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const final {
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      if (batch.mapped[i]) return OnMatrices::batch(inputs, batch, attrs);
    }
    return {solve_broadcast(*this, {inputs.begin(), inputs.end()}, attrs.as<MatrixAttrs>().flags)};
  }
  bool reads_input(std::size_t i, const Mask&, const Attrs&) const final { return i > 0; }
  bool reads_output(std::size_t, const Mask& needs, const Attrs&) const final { return needs[1]; }
  Size flops(Inputs inputs, const Attrs&, Inputs) const final {
    return inputs[0].numel() * inputs[0].size(-2) * (this == &kTriangularSolve ? 1 : 2);
  }

 protected:
  ~Solver() = default;
  /// How the system's matrix changes with input 1. The map is its own transpose.
  virtual Value change_of_matrix(const Site& site, const Value& change) const = 0;
  virtual Value solve_transposed(const Site& site, const Value& b) const = 0;

  Value solve(const Site& site, const Value& b, int flags) const {
    Values operands{b};
    for (std::size_t i = 1; i < site.input_count(); ++i) operands.push_back(site.input(i));
    return solve_broadcast(*this, std::move(operands), flags);
  }
};

const struct TriangularSolve final : Solver {
  using Solver::Solver;
  Value change_of_matrix(const Site& site, const Value& change) const override {
    return triangle(change, flags_at(site) & kUpper, flags_at(site) & kUnitDiagonal);
  }
  Value solve_transposed(const Site& site, const Value& b) const override {
    return triangular_solve(matrix_transpose(site.input(1)), b, flags_at(site) ^ kUpper);
  }
} triangular_solve_primitive("triangular_solve");

const struct LuSolve final : Solver {
  using Solver::Solver;
  Value change_of_matrix(const Site& site, const Value& change) const override {
    return flags_at(site) & kTransposed ? matrix_transpose(change) : change;
  }
  Value solve_transposed(const Site& site, const Value& b) const override {
    return solve(site, b, flags_at(site) ^ kTransposed);
  }
} lu_solve_primitive("lu_solve");

const struct LdlSolve final : Solver {
  using Solver::Solver;
  Value change_of_matrix(const Site&, const Value&) const override {
    fail<NotImplementedError>(name(), "has no derivative in the factors. Use linalg.solve");
  }
  Value solve_transposed(const Site& site, const Value& b) const override {
    const int flags = flags_at(site);
    return flags & kHermitian ? conj(solve(site, conj(b), flags)) : solve(site, b, flags);
  }
  bool can_fail(DType) const override { return true; }
} ldl_solve_primitive("ldl_solve");

}  // namespace

const Primitive& kTriangularSolve = triangular_solve_primitive;
const Primitive& kLuSolve = lu_solve_primitive;
const Primitive& kLdlSolve = ldl_solve_primitive;

Value triangular_solve(const Value& a, const Value& b, int flags) {
  return solve_broadcast(kTriangularSolve, {b, a}, flags);
}

Value triangular_solve_right(const Value& a, const Value& b, int flags) {
  return matrix_transpose(
      triangular_solve(matrix_transpose(a), matrix_transpose(b), flags ^ kUpper));
}

Value ldl_solve(const Value& ld, const Value& pivots, const Value& b, int flags) {
  return solve_broadcast(kLdlSolve, {b, ld, pivots}, flags);
}

LinearSystem::LinearSystem(const Value& a) : a_(a), factors_(lu(stop_gradient(a))) {}

Value LinearSystem::solve(const Value& b, int flags) const {
  return solve_broadcast(kLuSolve, {b, a_, factors_[0], factors_[1]}, flags);
}

Value LinearSystem::inverse() const { return solve(identity(a_.size(-1), a_.size(-1), a_)); }

}  // namespace taper::detail::prim

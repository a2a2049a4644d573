// Solutions of equations, differentiated by the implicit function theorem. If r(x, p) = 0, then
//
//   dx = -J^-1 (dr/dp) dp,  where J = dr/dx
//
// The solver runs on values without derivatives, and a `call` attaches that rule to its result. The
// rule is written with primitives and with this same call, so every order works.
#include <algorithm>

#include "compiler/transforms/joint_graph.h"
#include "control/checks.h"
#include "control/solvers.h"
#include "core/operator_name.h"
#include "ops/common.h"
#include "primitives/window.h"
#include "taper/ops/linalg/linalg.h"
#include "taper/tensor/modes.h"
#include "transforms/call.h"
#include "transforms/forward.h"

namespace taper::detail::flat {
namespace {

using namespace control;

constexpr int64_t kMaxDenseUnknowns = 256;

Tensors detached(Inputs values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(wrap(prim::stop_gradient(value)));
  return tensors;
}

struct Equation {
  const char* op;
  bool is_matrix_free;
  /// Of a vector of unknowns, and then the parameters.
  control::Function residual;

  VectorMap given(const Tensors& parameters) const {
    return [residual = residual, parameters](const Tensor& x) {
      Values inputs = values_of(parameters);
      inputs.insert_at(0, value_of(x));
      return wrap(residual(inputs)[0]);
    };
  }

  Value with_derivatives(const Tensor& solution, Inputs parameters) const {
    Values inputs{prim::stop_gradient(value_of(solution))};
    inputs.append(parameters);
    return call({.name = op,
                 .body = [](Inputs given) { return Values{prim::copy(given[0])}; },
                 .jvp = std::bind_front(&Equation::jvp, *this),
                 .vjp = std::bind_front(&Equation::vjp, *this),
                 .reads_inputs = ~1U},
                inputs)[0];
  }

 private:
  static Values point_at(const Site& site) {
    Values point{site.output()};
    for (std::size_t i = 1; i < site.input_count(); ++i) point.push_back(site.input(i));
    return point;
  }

  Values jvp(const Site& site, Inputs tangents) const {
    const Values point = point_at(site);
    Value change;
    {
      ForwardScope scope;
      Values duals = point;
      for (std::size_t i = 1; i < duals.size(); ++i) duals[i] = scope.input(point[i], tangents[i]);
      change = scope.tangent(residual(duals)[0]);
    }
    return {change ? solve_linearised(point, -change, false) : Value()};
  }

  Values vjp(const Site& site, Inputs cotangents) const {
    const Values point = point_at(site);
    Mask needs{false};
    for (std::size_t i = 1; i < point.size(); ++i) needs.push_back(site.needs(i));
    const Value multipliers = solve_linearised(point, -cotangents[0], true);
    return rules::TapedRun(residual, point, needs).pull({&multipliers, 1});
  }

  // A matrix-free solve is itself an equation, J v - b = 0, in the point and in b.
  Value solve_linearised(Values point, const Value& b, bool transposed) const {
    const OperatorName naming(op);
    const Autocast off(b.device(), bfloat16, false);
    const auto jacobian = [*this, transposed](const Tensors& at) {
      return linearised(given({at.begin() + 1, at.end()}), at[0], transposed);
    };
    if (!is_matrix_free)
      return value_of(linalg::solve(matrix_of(jacobian(wrap_all(point)), wrap(b)), wrap(b)));
    const Tensor found = solve_linear(op, jacobian(detached(point)), detached({&b, 1})[0]);
    const auto difference = [jacobian](Inputs inputs) {
      const Tensor product = jacobian(wrap_all(inputs.subspan(2)))(wrap(inputs[0]));
      return Values{value_of(product) - inputs[1]};
    };
    point.insert_at(0, b);
    return Equation{op, true, difference}.with_derivatives(found, point);
  }
};

// Between tensors and one vector of their real numbers.
class Packing {
 public:
  Packing(const char* op, const Tensors& tensors) : types_(types_of(values_of(tensors))) {
    for (Type& type : types_) {
      const DType real = to_real(type.dtype);
      if (real != float32 && real != float64)
        fail(op, "needs tensors of float32, float64 or a complex dtype, got ", type.dtype);
      if (real == float64) dtype = float64;
      type.shape = to_shape(concrete(type.shape));
      count += count_of(type);
    }
  }

  Tensor pack(const Tensors& tensors, DType as) const {
    Tensors parts;
    for (const Tensor& x : tensors)
      parts.push_back(reshape(is_complex(x.dtype()) ? view_as_real(x) : x, {-1}).to(as));
    return parts.size() == 1 ? parts[0] : cat(parts);
  }

  Tensors unpack(const Tensor& vector) const {
    Tensors tensors;
    int64_t first = 0;
    for (const Type& type : types_) {
      Tensor part = narrow(vector, 0, first, count_of(type)).to(to_real(type.dtype));
      if (is_complex(type.dtype))
        part = view_as_complex(reshape(part.clone(), {count_of(type) / 2, 2}));
      tensors.push_back(reshape(part, type.shape));
      first += count_of(type);
    }
    return tensors;
  }

  DType dtype = float32;
  int64_t count = 0;

 private:
  static int64_t count_of(const Type& type) {
    return numel(type.shape).concrete() * (is_complex(type.dtype) ? 2 : 1);
  }

  Types types_;
};

void check_options(const char* op, const SolveOptions& options, const Solver& solver) {
  if (options.tolerance && !(*options.tolerance > 0))
    fail<ValueError>(op, "needs a positive tolerance, got ", *options.tolerance);
  if (options.max_steps && *options.max_steps < 1)
    fail<ValueError>(op, "needs max_steps of at least 1, got ", *options.max_steps);
  if (options.max_steps && solver)
    fail<ValueError>(op, "max_steps is for the built-in solver, and cannot go with another");
}

// A rule may run again for other sizes than the function was traced with.
control::Function replaying(Graph graph) {
  return [traced = Body(std::move(graph))](Inputs inputs) {
    Body body = traced;
    if (const SizeBindings* sizes = thread_state().ambient_sizes)
      body.sizes = sizes->substitute(body.sizes);
    return body.replay(inputs);
  };
}

Tensors solve(const char* op, bool is_step, const Map& function, const Tensors& start,
              const SolveOptions& options, const Solver& solver) {
  check_options(op, options, solver);
  const Packing unknowns(op, start);
  if (unknowns.count == 0) fail<ValueError>(op, "needs a start with at least one element");
  const Tensor first = unknowns.pack(detached(values_of(start)), unknowns.dtype);
  std::optional<Packing> results;
  const auto residual_of = [&](const Tensors& x) {
    const Tensors given = function(unknowns.unpack(x[0]));
    if (is_step) {
      check_results(op, {}, types_of(values_of(given)), types_of(values_of(start)),
                    "needs a step that keeps the shapes and dtypes of the start");
    }
    if (results.emplace(op, given).count != unknowns.count)
      fail(op, "needs as many residuals as the ", unknowns.count, " unknowns, got ",
           results->count);
    const Tensor packed = results->pack(given, unknowns.dtype);
    return Tensors{is_step ? packed - x[0] : packed};
  };
  // What a residual keeps outside itself is never the solution's, so that is not looked for.
  const auto unwatched = [](const Tensors&) { return std::optional<Tensors>(); };
  UserBody body = trace_function(op, {residual_of, unwatched}, {value_of(first).type()});
  const KeyBlocks keys({&body, 1});
  Values parameters = keys.split(keys.draw(), body);
  parameters.append(body.captured);
  const Equation equation{op, options.matrix_free.value_or(unknowns.count > kMaxDenseUnknowns),
                          replaying(std::move(body.graph))};
  const VectorMap residual = equation.given(detached(parameters));
  Tensor solution;
  if (solver) {
    const auto map = [&](const Tensors& leaves) {
      const Tensor x = unknowns.pack(leaves, unknowns.dtype);
      return results->unpack(is_step ? residual(x) + x : residual(x));
    };
    const Tensors found = solver(map, unknowns.unpack(first.clone()));
    check_results(op, {}, types_of(values_of(found)), types_of(values_of(start)),
                  "needs a solver whose result has the shapes and dtypes of the start");
    solution = unknowns.pack(detached(values_of(found)), unknowns.dtype);
    check_solution(op, residual, first, solution, options);
  } else {
    const Autocast off(first.device(), bfloat16, false);
    solution = is_step ? solve_by_anderson(op, residual, first, options)
                       : solve_by_newton(op, residual, first, options, equation.is_matrix_free);
  }
  // Backward reads the solution, and the user may write to these.
  Tensors leaves = unknowns.unpack(wrap(equation.with_derivatives(solution, parameters)));
  for (Tensor& leaf : leaves) leaf = leaf.clone();
  return leaves;
}

}  // namespace

Tensors root(const Map& residual, const Tensors& start, const SolveOptions& options,
             const Solver& solver) {
  return solve("root", false, residual, start, options, solver);
}

Tensors fixed_point(const Map& step, const Tensors& start, const SolveOptions& options,
                    const Solver& solver) {
  return solve("fixed_point", true, step, start, options, solver);
}

}  // namespace taper::detail::flat

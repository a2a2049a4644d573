// Control flow over flat lists of tensors. The C++ templates and the Python package add trees.
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper {

/// How scan goes over its inputs.
struct ScanOptions {
  /// The dimension of each input to go along. An output is stacked there too, if it has that many.
  int64_t dim = 0;
  /// Whether to go from the last position to the first. Outputs keep their inputs' positions.
  bool reverse = false;
  /// The number of steps, which is needed only without inputs.
  std::optional<Size> length = {};
  /// Whether a gradient keeps about the square root of the steps, and takes the rest again.
  bool checkpoint = false;
};

/// When root and fixed_point stop, and how they solve linear systems.
struct SolveOptions {
  /// The error to accept, relative to the solution's size. By default it follows from the dtype.
  std::optional<double> tolerance = {};
  /// The most iterations: by default 100 for root, and 1000 for fixed_point.
  std::optional<int64_t> max_steps = {};
  /// Whether to do without the Jacobian as a matrix. By default, from 257 unknowns.
  std::optional<bool> matrix_free = {};
};

namespace detail::flat {

using Map = std::function<Tensors(const Tensors&)>;
/// What errors call the tensor at a position.
using Namer = std::function<std::string(std::size_t)>;

struct BodyFunction {
  Map call;
  /// For a language that can watch its code: as `call`, unless that would have effects, which a
  /// graph cannot repeat. It then gives nothing, and has changed nothing.
  std::function<std::optional<Tensors>(const Tensors&)> call_if_pure = {};
  Namer argument_name = {}, result_name = {};
};

struct LoopState {
  Tensors leaves;
  /// Marks those that the user gave as numbers. Each takes the type that a step gives it.
  std::vector<bool> is_number = {};
};

/// The step takes the state and the xs, and gives the state and the ys, as scan does.
Tensors scan(const BodyFunction& step, const LoopState& init, const Tensors& xs,
             const ScanOptions& options);
Tensors while_loop(const BodyFunction& condition, const BodyFunction& body, const LoopState& init);
/// The branches take no arguments.
Tensors cond(const Tensor& predicate, const BodyFunction& if_true, const BodyFunction& if_false);
Tensors switch_(const Tensor& index, const std::vector<BodyFunction>& branches);
/// `combine` takes the tensors of two elements.
Tensors associative_scan(const Map& combine, const Tensors& xs, int64_t dim, bool reverse);

/// Given a function and a start, finds the solution. Derivatives do not pass through it.
using Solver = std::function<Tensors(const Map&, const Tensors&)>;
Tensors root(const Map& residual, const Tensors& start, const SolveOptions& options,
             const Solver& solver = {});
Tensors fixed_point(const Map& step, const Tensors& start, const SolveOptions& options,
                    const Solver& solver = {});

}  // namespace detail::flat
}  // namespace taper

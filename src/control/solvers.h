// Iterations that solve equations in a vector of real unknowns. Each is a while_loop, so it maps
// and compiles, and none is differentiated. They raise in `op`'s name if they do not converge.
#pragma once

#include "taper/control/flat.h"

namespace taper::detail::control {

using VectorMap = std::function<Tensor(const Tensor&)>;

/// v -> J v, or v -> J.T v, for the Jacobian J of `f` at `x`.
VectorMap linearised(const VectorMap& f, const Tensor& x, bool transposed = false);
/// The matrix of a linear map of vectors like this one.
Tensor matrix_of(const VectorMap& linear, const Tensor& like);

/// The x with linear(x) = b.
Tensor solve_linear(const char* op, const VectorMap& linear, const Tensor& b);
Tensor solve_by_newton(const char* op, const VectorMap& residual, const Tensor& start,
                       const SolveOptions& options, bool is_matrix_free);
/// `residual(x)` is step(x) - x.
Tensor solve_by_anderson(const char* op, const VectorMap& residual, const Tensor& start,
                         const SolveOptions& options);
/// For a solution from elsewhere, whose own tolerance is not known.
void check_solution(const char* op, const VectorMap& residual, const Tensor& start,
                    const Tensor& solution, const SolveOptions& options);

}  // namespace taper::detail::control

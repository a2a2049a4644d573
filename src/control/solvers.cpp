#include "control/solvers.h"

#include <cfloat>
#include <cmath>

#include "ops/common.h"
#include "primitives/check.h"
#include "taper/control/control_flow.h"
#include "taper/func/transforms.h"
#include "taper/ops/linalg/linalg.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/linalg/norms.h"
#include "taper/ops/linalg/products.h"
#include "taper/ops/math/predicates.h"

namespace taper::detail::control {
namespace {

double epsilon_of(const Tensor& x) { return x.dtype() == float64 ? DBL_EPSILON : FLT_EPSILON; }
Tensor largest(const Tensor& x) { return amax(abs(x)); }
Tensor length_of(const Tensor& x) { return linalg::vector_norm(x); }
Tensor number(const Scalar& value, const Tensor& like, std::optional<DType> dtype = {}) {
  return full({}, value, {dtype.value_or(like.dtype()), like.device()});
}

void check_converged(const char* op, const Tensor& holds, const Tensor& residual,
                     const char* remedy) {
  prim::check(value_of(holds), ErrorKind::kRuntime, op,
              text("did not converge: the largest residual is {}. ", remedy),
              value_of(largest(residual)));
}

// BiCGSTAB (van der Vorst, 1992), with the lower bound on omega of Sleijpen and van der Vorst
// (1995). It ends early if it breaks down. `b` has length 1.
Tensor bicgstab(const VectorMap& linear, const Tensor& b, const Tensor& goal) {
  struct State {
    Tensor x, r, p, rho, steps, is_sound;
  };
  // With b alone, it would break down at once on a skew-symmetric matrix.
  const Tensor pattern = sin(square(arange(b.size(0), b.options()) + 1));
  const Tensor shadow = b + 0.5 * pattern / length_of(pattern);
  const Size max_steps = 4 * b.size(0) + 1000;
  const auto goes_on = [&](const State& s) {
    return s.is_sound & gt(length_of(s.r), goal) & lt(s.steps, max_steps);
  };
  const auto step = [&](const State& now) {
    const Tensor v = linear(now.p);
    const Tensor alpha = now.rho / dot(shadow, v);
    const Tensor s = now.r - alpha * v;
    const Tensor t = linear(s);
    const Tensor ratio = length_of(s) / length_of(t);
    const Tensor cosine = dot(t, s) / dot(t, t) / ratio;
    const Tensor bounded = where(lt(cosine, 0), minimum(cosine, -0.7), maximum(cosine, 0.7));
    const Tensor omega = where(gt(length_of(s), goal), bounded * ratio, 0);
    const Tensor x = now.x + alpha * now.p + omega * s;
    const Tensor r = s - omega * t;
    const Tensor rho = dot(shadow, r);
    const Tensor p = r + (rho / now.rho) * (alpha / omega) * (now.p - omega * v);
    const Tensor is_sound = isfinite(length_of(x));
    return State{where(is_sound, x, now.x), r, p, rho, now.steps + 1, is_sound};
  };
  const State first{zeros_like(b),         b, b, dot(shadow, b), number(0, b, int64),
                    number(true, b, bool_)};
  return while_loop(goes_on, step, first).x;
}

struct Approximation {
  Tensor x, residual;
};

// Starts again from the true residual, from which BiCGSTAB's own drifts, while that helps.
Approximation solve_roughly(const VectorMap& linear, const Tensor& b, double tolerance) {
  constexpr int64_t kMaxRestarts = 8;
  struct State {
    Approximation best;
    Tensor restarts_left;
  };
  const Tensor goal = tolerance * length_of(b);
  const auto goes_on = [&](const State& s) {
    return gt(length_of(s.best.residual), goal) & gt(s.restarts_left, 0);
  };
  const auto restart = [&](const State& s) {
    const Tensor size = length_of(s.best.residual);
    const Tensor x = s.best.x + size * bicgstab(linear, s.best.residual / size, 0.5 * goal / size);
    const Tensor residual = b - linear(x);
    const Tensor helps = lt(length_of(residual), 0.9 * size);
    return State{{where(helps, x, s.best.x), where(helps, residual, s.best.residual)},
                 where(helps, s.restarts_left - 1, 0)};
  };
  return while_loop(goes_on, restart, State{{zeros_like(b), b}, number(kMaxRestarts, b, int64)})
      .best;
}

// NaN where it cannot be found.
Tensor newton_step(const VectorMap& residual, const Approximation& at, bool is_matrix_free) {
  const VectorMap jacobian = linearised(residual, at.x);
  Tensor step;
  if (is_matrix_free) {
    const Approximation found = solve_roughly(jacobian, -at.residual, std::sqrt(epsilon_of(at.x)));
    step = where(lt(length_of(found.residual), 0.1 * length_of(at.residual)), found.x, NAN);
  } else {
    const Tensor matrix = matrix_of(jacobian, at.x);
    step = where(all(isfinite(matrix)), linalg::solve_ex(matrix, -at.residual).result, NAN);
  }
  return where(all(eq(at.residual, 0)), 0, step);
}

}  // namespace

VectorMap linearised(const VectorMap& f, const Tensor& x, bool transposed) {
  if (!transposed) return [=](const Tensor& v) { return std::get<1>(jvp(f, x, v)); };
  return [=](const Tensor& v) { return std::get<0>(std::get<1>(vjp(f, x))(v)); };
}

Tensor matrix_of(const VectorMap& linear, const Tensor& like) {
  return vmap(linear, {.out_dims = {1}})(eye(like.size(0), {}, like.options()));
}

Tensor solve_linear(const char* op, const VectorMap& linear, const Tensor& b) {
  const double epsilon = epsilon_of(b);
  const Approximation found = solve_roughly(linear, b, std::pow(epsilon, 0.8));
  const Tensor is_finite = isfinite(length_of(b));
  check_converged(op, ~gt(length_of(found.residual), std::cbrt(epsilon) * length_of(b)),
                  found.residual,
                  "This is the linear system of a derivative. Try matrix_free=False");
  return where(is_finite, found.x, NAN);
}

// Each step is halved until the residual shrinks. The error is about the size of the last full
// step. It goes on while that is not small beside each unknown, so that tiny solutions are accurate
// too.
Tensor solve_by_newton(const char* op, const VectorMap& residual, const Tensor& start,
                       const SolveOptions& options, bool is_matrix_free) {
  constexpr double kSufficientDecrease = 1e-4;
  struct State {
    Approximation at;
    Tensor error, steps_left;
  };
  struct Trial {
    Tensor share, residual;
  };
  const double tolerance = options.tolerance.value_or(std::sqrt(epsilon_of(start)));
  const auto iterate = [&](const State& now) {
    const Tensor step = newton_step(residual, now.at, is_matrix_free);
    const Tensor error = largest(step);
    const Tensor is_small = all(le(abs(step), tolerance * abs(now.at.x)));
    const Tensor before = length_of(now.at.residual);
    const auto is_good = [&](const Trial& trial) {
      const Tensor after = length_of(trial.residual);
      return lt(after, (1 - kSufficientDecrease * trial.share) * before) |
             (is_small & isfinite(after));
    };
    const auto may_halve = [&](const Trial& trial) {
      const Tensor moves = gt(trial.share * error, epsilon_of(start) * largest(now.at.x));
      return isfinite(error) &
             (gt(trial.share, 1) | (~is_good(trial) & moves & gt(trial.share, 1e-30)));
    };
    const auto halve = [&](const Trial& trial) {
      return Trial{trial.share / 2, residual(now.at.x + trial.share / 2 * step)};
    };
    const Trial trial = while_loop(may_halve, halve, Trial{number(2, start), now.at.residual});
    const Tensor moves = is_good(trial);
    return State{{where(moves, now.at.x + trial.share * step, now.at.x),
                  where(moves, trial.residual, now.at.residual)},
                 error,
                 where(moves & ~is_small, now.steps_left - 1, 0)};
  };
  const State last = while_loop([](const State& s) { return gt(s.steps_left, 0); }, iterate,
                                State{{start, residual(start)},
                                      number(NAN, start),
                                      number(options.max_steps.value_or(100), start, int64)});
  // Rounding in the residual may keep the steps from shrinking as far as was aimed at.
  const double accepted = options.tolerance.value_or(16 * tolerance);
  check_converged(op, le(last.error, accepted * (1 + largest(last.at.x))), last.at.residual,
                  "Try another start, or a larger tolerance or max_steps");
  return last.at.x;
}

// Anderson's method: the next point is the combination of the last few steps whose residuals cancel
// best. The rows of `dx` and `dr` are the changes of x and of its residual.
Tensor solve_by_anderson(const char* op, const VectorMap& residual, const Tensor& start,
                         const SolveOptions& options) {
  constexpr int64_t kDepth = 5;
  struct State {
    Approximation at;
    Tensor dx, dr, steps, goes_on;
  };
  const double epsilon = epsilon_of(start);
  const double tolerance = options.tolerance.value_or(std::pow(epsilon, 0.75));
  const auto is_acceptable = [&](const Approximation& at) {
    return le(largest(at.residual), tolerance * (1 + largest(at.x)));
  };
  const auto iterate = [&](const State& now) {
    const Tensor& r = now.at.residual;
    const Tensor scale = largest(r) + largest(now.dr);
    const Tensor dr = now.dr / scale;
    const Tensor gram = matmul(dr, dr.t());
    // The ridge also keeps a change that is only rounding from throwing x far away.
    const Tensor ridge = 8 * epsilon * (gram.diagonal() + sum(square(r / scale)));
    const Tensor weights =
        linalg::solve_ex(gram + ridge * eye(kDepth, {}, r.options()), matmul(dr, r / scale)).result;
    const Tensor correction = matmul(weights, now.dx + now.dr);
    const Tensor x = now.at.x + r - where(all(isfinite(correction)), correction, 0);
    const Approximation next{x, residual(x)};
    // After a bad guess it forgets the past, which makes the next step a plain one.
    const Tensor is_good = eq(largest(now.dr), 0) | lt(length_of(next.residual), 2 * length_of(r));
    const Tensor slot =
        unsqueeze(eq(arange(kDepth, now.steps.options()), remainder(now.steps, kDepth)), 1);
    const auto stored = [&](const Tensor& rows, const Tensor& row) {
      return where(is_good, where(slot, row, rows), 0);
    };
    const Approximation at{where(is_good, x, now.at.x), where(is_good, next.residual, r)};
    const Tensor is_done = le(largest(at.residual), tolerance * largest(at.x)) |
                           (is_acceptable(at) & ge(largest(next.residual), largest(r)));
    return State{at, stored(now.dx, x - now.at.x), stored(now.dr, next.residual - r), now.steps + 1,
                 ~is_done & isfinite(largest(at.residual)) &
                     lt(now.steps + 1, options.max_steps.value_or(1000))};
  };
  const Tensor none = zeros({kDepth, start.size(0)}, start.options());
  const State first{
      {start, residual(start)}, none, none, number(0, start, int64), number(true, start, bool_)};
  const Approximation last =
      while_loop([](const State& s) { return s.goes_on; }, iterate, first).at;
  check_converged(op, is_acceptable(last) & isfinite(largest(last.x)), last.residual,
                  "Try root, another start, or a larger tolerance or max_steps");
  return last.x;
}

void check_solution(const char* op, const VectorMap& residual, const Tensor& start,
                    const Tensor& solution, const SolveOptions& options) {
  const double tolerance = options.tolerance.value_or(std::pow(epsilon_of(start), 0.25));
  const Tensor left = residual(solution);
  const Tensor at_first = largest(residual(start));
  check_converged(op, le(largest(left), tolerance * (1 + where(isfinite(at_first), at_first, 0))),
                  left, "The solver's result is no solution");
}

}  // namespace taper::detail::control

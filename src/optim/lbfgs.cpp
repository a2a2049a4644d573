#include "taper/optim/lbfgs.h"

#include <algorithm>
#include <cmath>

#include "optim/line_search.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/shape/joining.h"
#include "taper/ops/shape/views.h"
#include "taper/tensor/modes.h"

namespace taper::optim {
namespace {

using detail::fail;
using detail::LinePoint;

// A step with less curvature than this would spoil the estimate of the Hessian.
constexpr double kMinCurvature = 1e-10;

Tensor as_reals(const Tensor& x) { return is_complex(x.dtype()) ? view_as_real(x) : x; }
double inner(const Tensor& a, const Tensor& b) { return (a * b).sum().item<double>(); }
double largest(const Tensor& x) { return x.numel() == 0 ? 0 : x.abs().amax().item<double>(); }

Tensor flat_gradient(const Tensors& parameters) {
  Tensors parts;
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    parts.push_back(as_reals(gradient.defined() ? gradient : zeros_like(parameter)).reshape({-1}));
  }
  return cat(parts);
}

void move_along(const Tensors& parameters, const Tensor& direction, double length) {
  Size start = 0;
  for (const Tensor& parameter : parameters) {
    const Tensor reals = as_reals(parameter);
    reals.add_(direction.narrow(0, start, reals.numel()).reshape(reals.shape()), length);
    start += reals.numel();
  }
}

void remember_last_step(LBFGSState& state, const Tensor& gradient, int64_t history_size) {
  const Tensor change = gradient - state.gradient, step = state.direction * state.length;
  const double curvature = inner(change, step);
  if (!(curvature > kMinCurvature)) return;
  state.steps.push_back(step);
  state.gradient_changes.push_back(change);
  state.inverse_curvatures.push_back(1 / curvature);
  state.scale = curvature / inner(change, change);
  while (std::ssize(state.steps) > history_size) {
    state.steps.erase(state.steps.begin());
    state.gradient_changes.erase(state.gradient_changes.begin());
    state.inverse_curvatures.erase(state.inverse_curvatures.begin());
  }
}

// Minus the gradient times the estimated inverse Hessian, by the two-loop recursion.
Tensor descent_direction(const LBFGSState& state, const Tensor& gradient) {
  const Tensor direction = -gradient;
  std::vector<double> weights(state.steps.size());
  for (std::size_t i = weights.size(); i-- > 0;) {
    weights[i] = inner(state.steps[i], direction) * state.inverse_curvatures[i];
    direction.sub_(state.gradient_changes[i], weights[i]);
  }
  direction.mul_(state.scale);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double back = inner(state.gradient_changes[i], direction) * state.inverse_curvatures[i];
    direction.add_(state.steps[i], weights[i] - back);
  }
  return direction;
}

}  // namespace

LBFGS::LBFGS(Tensors parameters, LBFGSOptions given)
    : options(given), parameters_(std::move(parameters)) {
  if (parameters_.empty()) fail<ValueError>("LBFGS", "got an empty parameter list");
  if (!(options.lr >= 0))
    fail<ValueError>("LBFGS", "invalid learning rate: got ", options.lr,
                     ", and needs a value of at least 0");
  if (options.history_size < 0)
    fail<ValueError>("LBFGS", "needs a history_size of at least 0, got ", options.history_size);
}

void LBFGS::zero_grad() const {
  for (const Tensor& parameter : parameters_) parameter.set_grad({});
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  if (state.steps.size() != state.gradient_changes.size() ||
      state.steps.size() != state.inverse_curvatures.size() ||
      (state.iterations > 0 && !(state.direction.defined() && state.gradient.defined()))) {
    fail<ValueError>("LBFGS", "the state is incomplete");
  }
  const NoGrad no_grad;
  const int64_t last_evaluation =
      state.evaluations + options.max_eval.value_or(options.max_iter * 5 / 4);
  Tensor first_loss;
  const auto evaluate = [&] {
    const Tensor loss = (GradMode(true), closure());
    if (!loss.defined()) fail<TypeError>("LBFGS", "the closure must return the loss");
    if (!first_loss.defined()) first_loss = loss;
    ++state.evaluations;
    return LinePoint{.loss = loss.item<double>(), .gradient = flat_gradient(parameters_)};
  };

  LinePoint here = evaluate();
  for (int64_t left = options.max_iter;
       left-- > 0 && !(largest(here.gradient) <= options.tolerance_grad);) {
    const bool is_first = state.iterations++ == 0;
    if (!is_first) remember_last_step(state, here.gradient, options.history_size);
    const Tensor direction = state.direction = descent_direction(state, here.gradient);
    state.gradient = here.gradient;
    state.loss = here.loss;
    state.length =
        options.lr * (is_first ? std::min(1.0, 1 / here.gradient.abs().sum().item<double>()) : 1);
    const LinePoint origin{0, here.loss, inner(here.gradient, direction), here.gradient};
    if (origin.slope > -options.tolerance_change) break;

    const double reach = largest(direction);
    if (options.strong_wolfe) {
      Tensors start;
      for (const Tensor& parameter : parameters_) start.push_back(parameter.clone());
      const auto probe = [&](double length) {
        move_along(parameters_, direction, length);
        LinePoint point = evaluate();
        for (std::size_t i = 0; i < start.size(); ++i) parameters_[i].copy_(start[i]);
        point.length = length;
        point.slope = inner(point.gradient, direction);
        return point;
      };
      here = search_strong_wolfe(probe, origin, state.length, 1e-9 / reach,
                                 last_evaluation - state.evaluations);
      state.length = here.length;
    }
    move_along(parameters_, direction, state.length);
    if (!options.strong_wolfe && left > 0) here = evaluate();
    if (state.evaluations >= last_evaluation ||
        reach * std::abs(state.length) <= options.tolerance_change ||
        std::abs(here.loss - origin.loss) < options.tolerance_change) {
      break;
    }
  }
  return first_loss;
}

}  // namespace taper::optim

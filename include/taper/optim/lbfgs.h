// Limited-memory BFGS (Nocedal and Wright, chapters 3 and 7).
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper::optim {

/// How far one call of LBFGS::step goes.
struct LBFGSOptions {
  double lr = 1;
  int64_t max_iter = 20;
  /// By default, 5/4 of `max_iter`.
  std::optional<int64_t> max_eval = {};
  double tolerance_grad = 1e-7, tolerance_change = 1e-9;
  int64_t history_size = 100;
  /// Whether to search along each direction, rather than take a step of length `lr`.
  bool strong_wolfe = false;
};

/// What LBFGS keeps between calls. Each vector has all the parameters' elements, as reals.
struct LBFGSState {
  int64_t evaluations = 0, iterations = 0;
  /// The last step was `length * direction`, from a point with this gradient and loss.
  Tensor direction, gradient;
  double length = 0, loss = 0;
  /// Recent steps, the changes of gradient over them, and one over the product of the two.
  Tensors steps, gradient_changes;
  std::vector<double> inverse_curvatures;
  /// The multiple of the identity that the estimate of the inverse Hessian starts from.
  double scale = 1;
};

/// A quasi-Newton optimiser, for losses without noise.
class LBFGS {
 public:
  explicit LBFGS(Tensors parameters, LBFGSOptions options = {});

  /// Iterates until a limit or a tolerance is met, and returns the loss at the start. `closure`
  /// clears the gradients, computes the loss, runs backward and returns the loss.
  Tensor step(const std::function<Tensor()>& closure);
  /// Clears the gradients.
  void zero_grad() const;

  LBFGSOptions options;
  LBFGSState state;

 private:
  Tensors parameters_;
};

}  // namespace taper::optim

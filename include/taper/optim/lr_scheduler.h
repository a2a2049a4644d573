// Learning rates that follow a schedule. Call `step()` once after each epoch, or each batch.
#pragma once

#include <functional>

#include "taper/optim/optimizer.h"

namespace taper::optim {

/// Keeps each group's learning rate at its first one times `factor(steps)`. The optimiser must
/// outlive it.
class LambdaLR {
 public:
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor);

  /// Moves on by `count` steps.
  void step(int64_t count = 1);
  /// How many steps it has taken.
  int64_t last_epoch() const { return steps_; }
  /// The steps taken and the first rates, as "last_epoch" and "base_lrs".
  std::map<std::string, Tensor> state_dict() const;
  /// Resumes, and sets the rates. The optimiser may be loaded before or after this, and before or
  /// after the schedule is made.
  void load_state_dict(const std::map<std::string, Tensor>& state);

 private:
  Optimizer* optimizer_;
  std::function<double(int64_t)> factor_;
  std::vector<double> first_rates_;
  int64_t steps_ = 0;
};

/// Multiplies by `gamma` every `step_size` steps.
LambdaLR StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1);
/// Falls to zero along half a cosine of `t_max` steps.
LambdaLR CosineAnnealingLR(Optimizer& optimizer, int64_t t_max);

}  // namespace taper::optim

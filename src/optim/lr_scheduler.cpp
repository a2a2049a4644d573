#include "taper/optim/lr_scheduler.h"

#include <cmath>
#include <numbers>

#include "optim/fields.h"
#include "taper/ops/factories.h"

namespace taper::optim {

using detail::fail;

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor)
    : optimizer_(&optimizer), factor_(std::move(factor)) {
  if (!factor_) fail<ValueError>("LambdaLR", "needs a function, got an empty one");
  step(0);
}

void LambdaLR::step(int64_t count) {
  if (count < 0 || count > INT64_MAX - steps_)
    fail<ValueError>("LambdaLR", "cannot move on by ", count, " steps from ", steps_);
  steps_ += count;
  const double factor = factor_(steps_);
  for (std::size_t group = 0; group < optimizer_->group_count(); ++group) {
    if (group == first_rates_.size()) first_rates_.push_back(optimizer_->lr(group));
    optimizer_->set_lr(first_rates_[group] * factor, group);
  }
}

std::map<std::string, Tensor> LambdaLR::state_dict() const {
  std::vector<double> rates = first_rates_;
  // A group that was added since the last step is still at its first rate.
  while (rates.size() < optimizer_->group_count()) rates.push_back(optimizer_->lr(rates.size()));
  return {{"last_epoch", full({}, steps_, {int64, Device()})},
          {"base_lrs", tensor(rates, {float64, Device()})}};
}

void LambdaLR::load_state_dict(const std::map<std::string, Tensor>& state) {
  const std::map<std::string, Tensor> own = state_dict();
  detail::copy_by_name(own, state);
  const auto steps = own.at("last_epoch").item<int64_t>();
  if (steps < 0) fail<ValueError>("load_state_dict", "needs a last_epoch from 0, got ", steps);
  first_rates_ = own.at("base_lrs").to_vector<double>();
  steps_ = 0;
  step(steps);
}

LambdaLR StepLR(Optimizer& optimizer, int64_t step_size, double gamma) {
  if (step_size < 1) fail<ValueError>("StepLR", "needs a step_size of at least 1, got ", step_size);
  return {optimizer, [=](int64_t steps) {
            const int64_t drops = steps / step_size;
            return std::pow(gamma, static_cast<double>(drops));
          }};
}

LambdaLR CosineAnnealingLR(Optimizer& optimizer, int64_t t_max) {
  if (t_max < 1) fail<ValueError>("CosineAnnealingLR", "needs a t_max of at least 1, got ", t_max);
  const double pace = std::numbers::pi / static_cast<double>(t_max);
  return {optimizer,
          [=](int64_t steps) { return (1 + std::cos(pace * static_cast<double>(steps))) / 2; }};
}

}  // namespace taper::optim

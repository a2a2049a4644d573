// Optimisers that step a list of parameters along their `grad()`.
#pragma once

#include <map>

#include "taper/optim/rules.h"

namespace taper::optim {

/// Groups of parameters, each with its rule. All that changes is held in tensors, so a compiled
/// function may call `step` and `zero_grad`, and follows `set_lr` and `load_state_dict`.
class Optimizer {
 public:
  Optimizer(Tensors parameters, Rule rule) {
    add_param_group(std::move(parameters), std::move(rule));
  }

  /// Adds more parameters, which must be leaves and in no other group.
  void add_param_group(Tensors parameters, Rule rule);
  /// Updates each parameter that has a gradient.
  void step();
  /// Clears the gradients.
  void zero_grad() const;
  /// How many groups it has.
  std::size_t group_count() const { return groups_.size(); }
  /// A group's learning rate.
  double lr(std::size_t group = 0) const;
  /// Sets the learning rate of one group, or of all.
  void set_lr(double lr, std::optional<std::size_t> group = {});
  /// The live state, under keys such as "state.0.exp_avg" and "param_groups.0.lr".
  std::map<std::string, Tensor> state_dict() const;
  /// Copies a state_dict in. Raises, having changed nothing, if its keys or shapes differ.
  void load_state_dict(const std::map<std::string, Tensor>& state);

 private:
  struct Group {
    Tensors parameters;
    std::vector<State> states;
    Rule rule;
    Tensor lr;
  };
  const Group& group_at(std::size_t index) const;

  std::vector<Group> groups_;
};

}  // namespace taper::optim

namespace taper::detail {

template <class Options>
struct OptimizerOf : optim::Optimizer {
  explicit OptimizerOf(Tensors parameters, Options options = {})
      : Optimizer(std::move(parameters), std::move(options)) {}
};

/// Copies each tensor to the target of its name, once all names and shapes are known to agree.
void copy_by_name(const std::map<std::string, Tensor>& targets,
                  const std::map<std::string, Tensor>& sources);

}  // namespace taper::detail

namespace taper::optim {

/// The optimisers, as in `Adam adam(parameters, {.lr = 3e-4})`:
using SGD = detail::OptimizerOf<SGDOptions>;
using Adam = detail::OptimizerOf<AdamOptions>;
using AdamW = detail::OptimizerOf<AdamWOptions>;
using RMSprop = detail::OptimizerOf<RMSpropOptions>;
using Adagrad = detail::OptimizerOf<AdagradOptions>;
using Adadelta = detail::OptimizerOf<AdadeltaOptions>;
using Adamax = detail::OptimizerOf<AdamaxOptions>;
using NAdam = detail::OptimizerOf<NAdamOptions>;
using RAdam = detail::OptimizerOf<RAdamOptions>;
using ASGD = detail::OptimizerOf<ASGDOptions>;
using Rprop = detail::OptimizerOf<RpropOptions>;

}  // namespace taper::optim

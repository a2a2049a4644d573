#include "taper/optim/optimizer.h"

#include <set>

#include "optim/fields.h"
#include "taper/ops/factories.h"
#include "taper/sparse/embedding.h"
#include "taper/tensor/modes.h"

namespace taper::optim {

using detail::fail;

void Optimizer::add_param_group(Tensors parameters, Rule rule) {
  const char* op = detail::name_of(rule);
  detail::check_rule(rule);
  if (parameters.empty()) fail<ValueError>(op, "got an empty parameter list");
  std::set<const void*> seen;
  for (const Group& group : groups_) {
    for (const Tensor& parameter : group.parameters) seen.insert(parameter._impl());
  }
  for (const Tensor& parameter : parameters) {
    if (!parameter.defined() || !parameter.is_leaf())
      fail<ValueError>(op, "a parameter is undefined or not a leaf");
    if (!seen.insert(parameter._impl()).second) fail<ValueError>(op, "a parameter is given twice");
  }
  const NoGrad no_grad;
  Operand& lr = std::visit([](auto& options) -> Operand& { return options.lr; }, rule);
  const Device device = parameters[0].device();
  if (!lr.is_tensor()) lr = full({}, lr, {device.is_cpu() ? float64 : float32, device});
  Group group{std::move(parameters), {}, rule, lr.tensor()};
  for (const Tensor& parameter : group.parameters) {
    update(parameter, {}, group.states.emplace_back(State{.counts_on_device = true}), rule);
  }
  groups_.push_back(std::move(group));
}

void Optimizer::step() {
  const NoGrad no_grad;
  for (Group& group : groups_) {
    for (std::size_t i = 0; i < group.parameters.size(); ++i) {
      const Tensor& parameter = group.parameters[i];
      if (const auto entries = sparse::grad(parameter)) {
        update_entries(parameter, *entries, group.states[i], group.rule);
      } else if (const Tensor gradient = parameter.grad(); gradient.defined()) {
        update(parameter, gradient, group.states[i], group.rule);
      }
    }
  }
}

void Optimizer::zero_grad() const {
  for (const Group& group : groups_) {
    for (const Tensor& parameter : group.parameters) parameter.set_grad({});
  }
}

const Optimizer::Group& Optimizer::group_at(std::size_t index) const {
  if (index >= groups_.size())
    fail<IndexError>("Optimizer", "there is no group ", index, " among ", groups_.size());
  return groups_[index];
}

double Optimizer::lr(std::size_t group) const { return group_at(group).lr.item<double>(); }

void Optimizer::set_lr(double lr, std::optional<std::size_t> group) {
  if (!(lr >= 0)) fail<ValueError>("set_lr", "needs a learning rate of at least 0, got ", lr);
  const NoGrad no_grad;
  for (std::size_t i = group.value_or(0); i <= group.value_or(groups_.size() - 1); ++i) {
    group_at(i).lr.copy_(lr);
  }
}

std::map<std::string, Tensor> Optimizer::state_dict() const {
  std::map<std::string, Tensor> all;
  int64_t group_index = 0, index = 0;
  for (const Group& group : groups_) {
    all[detail::text("param_groups.", group_index++, ".lr")] = group.lr;
    for (const State& state : group.states) {
      for (const auto& [name, tensor] : state.tensors)
        all[detail::text("state.", index, ".", name)] = tensor;
      ++index;
    }
  }
  return all;
}

void Optimizer::load_state_dict(const std::map<std::string, Tensor>& state) {
  detail::copy_by_name(state_dict(), state);
}

}  // namespace taper::optim

void taper::detail::copy_by_name(const std::map<std::string, Tensor>& targets,
                                 const std::map<std::string, Tensor>& sources) {
  const char* op = "load_state_dict";
  for (const auto& [name, source] : sources) {
    if (!targets.contains(name)) fail(op, "got the unexpected key \"", name, "\"");
  }
  for (const auto& [name, target] : targets) {
    const auto found = sources.find(name);
    if (found == sources.end() || !found->second.defined())
      fail(op, "the key \"", name, "\" is missing");
    if (found->second.shape() != target.shape()) {
      fail(op, "\"", name, "\" has the shape ", found->second.shape(), ", and needs ",
           target.shape());
    }
  }
  const NoGrad no_grad;
  for (const auto& [name, target] : targets) target.copy_(sources.at(name));
}

// The options of each rule by name, for checking them and for reading them from Python.
#pragma once

#include "taper/optim/rules.h"

namespace taper::detail {

class OptionVisitor {
 public:
  virtual void visit(const char* name, Operand& number) = 0;
  virtual void visit(const char* name, bool& flag) = 0;

 protected:
  ~OptionVisitor() = default;
};

void visit_fields(optim::Rule& rule, OptionVisitor& visitor);
/// As in "Adam".
const char* name_of(const optim::Rule& rule);
/// The rule of that name, with its defaults.
optim::Rule rule_named(std::string_view name);
/// Raises ValueError if an option is out of range.
void check_rule(optim::Rule rule);
/// optim::update, with a step for each element whatever its gradient.
void update_every_element(const Tensor& parameter, const Tensor& gradient, optim::State& state,
                          const optim::Rule& rule);

}  // namespace taper::detail

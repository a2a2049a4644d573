#include "optim/fields.h"

namespace taper::detail {
namespace {

// In the order of Rule's alternatives.
constexpr const char* kNames[] = {"SGD",    "Adam",  "AdamW", "RMSprop", "Adagrad", "Adadelta",
                                  "Adamax", "NAdam", "RAdam", "ASGD",    "Rprop",   "SparseAdam"};
static_assert(std::size(kNames) == std::variant_size_v<optim::Rule>);

template <class Options>
void visit_options(Options& options, OptionVisitor& visitor) {
#define TAPER_FIELD(name) \
  if constexpr (requires { options.name; }) visitor.visit(#name, options.name)
  TAPER_FIELD(lr);
  TAPER_FIELD(lr_decay);
  TAPER_FIELD(beta1);
  TAPER_FIELD(beta2);
  TAPER_FIELD(alpha);
  TAPER_FIELD(rho);
  TAPER_FIELD(eps);
  TAPER_FIELD(weight_decay);
  TAPER_FIELD(momentum);
  TAPER_FIELD(momentum_decay);
  TAPER_FIELD(dampening);
  TAPER_FIELD(initial_accumulator_value);
  TAPER_FIELD(lambd);
  TAPER_FIELD(t0);
  TAPER_FIELD(eta_minus);
  TAPER_FIELD(eta_plus);
  TAPER_FIELD(step_min);
  TAPER_FIELD(step_max);
  TAPER_FIELD(nesterov);
  TAPER_FIELD(amsgrad);
  TAPER_FIELD(centered);
  TAPER_FIELD(decoupled_weight_decay);
  TAPER_FIELD(maximize);
#undef TAPER_FIELD
}

template <std::size_t kIndex = 0>
optim::Rule find_rule(std::string_view name) {
  if constexpr (kIndex == std::size(kNames)) {
    fail<ValueError>("optim", "there is no update rule named ", name);
  } else {
    if (name == kNames[kIndex]) return std::variant_alternative_t<kIndex, optim::Rule>();
    return find_rule<kIndex + 1>(name);
  }
}

class RangeCheck final : public OptionVisitor {
 public:
  explicit RangeCheck(const char* rule) : rule_(rule) {}

  void visit(const char* field, Operand& number) override {
    const std::string_view name = field;
    if (number.is_tensor() && (!number.tensor().defined() || number.tensor().numel() != 1)) {
      fail<ValueError>(rule_, "a tensor given as ", name, " needs exactly one element");
    }
    if (is_complex(number.dtype())) fail<ValueError>(rule_, name, " must be real");
    const double value =
        (number.is_tensor() ? number.tensor().item() : number.scalar()).to_double();
    const auto require = [&](bool holds, const char* range) {
      if (!holds)
        fail<ValueError>(rule_, "invalid ", name == "lr" ? "learning rate" : field, ": got ", value,
                         ", and needs ", range);
    };
    if (name.starts_with("beta")) require(value >= 0 && value < 1, "a value in [0, 1)");
    if (name == "rho") require(value >= 0 && value <= 1, "a value in [0, 1]");
    if (name == "eta_minus") require(value > 0 && value < 1, "a value in (0, 1)");
    if (name == "eta_plus") require(value > 1, "a value above 1");
    if (name != "dampening") require(value >= 0, "a value of at least 0");
    if (name == "momentum" ? value == 0 : name == "dampening" && value != 0)
      suits_nesterov_ = false;
  }

  void visit(const char* field, bool& flag) override {
    if (flag && !suits_nesterov_ && std::string_view(field) == "nesterov") {
      fail<ValueError>(rule_, "Nesterov momentum needs a momentum above 0 and no dampening");
    }
  }

 private:
  const char* rule_;
  bool suits_nesterov_ = true;
};

}  // namespace

void visit_fields(optim::Rule& rule, OptionVisitor& visitor) {
  std::visit([&](auto& options) { visit_options(options, visitor); }, rule);
}

const char* name_of(const optim::Rule& rule) { return kNames[rule.index()]; }
optim::Rule rule_named(std::string_view name) { return find_rule(name); }

void check_rule(optim::Rule rule) {
  RangeCheck visitor(name_of(rule));
  visit_fields(rule, visitor);
}

}  // namespace taper::detail

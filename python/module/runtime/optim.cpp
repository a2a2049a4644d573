// taper.optim keeps its groups and state in dicts, as PyTorch does. This reads and writes those.
#include <cstring>

#include "binding/nanobind.h"
#include "optim/fields.h"
#include "optim/line_search.h"
#include "profiler/span.h"
#include "taper/ops/factories.h"
#include "taper/optim/lbfgs.h"
#include "taper/sparse/embedding.h"
#include "taper/tensor/modes.h"

namespace taper::python {
namespace {

bool truth(nb::handle object) { return static_cast<bool>(nb::bool_(object)); }
double as_double(nb::handle number) { return static_cast<double>(nb::float_(number)); }

class GroupReader final : public detail::OptionVisitor {
 public:
  GroupReader(nb::handle group, const char* op) : group_(group), op_(op) {}

  void visit(const char* name, Operand& number) override {
    nb::object item = option(name);
    // While compile traces, a number that varies is a proxy with a tensor. A zero in these two
    // options leaves out a part of the rule.
    if (!PyFloat_CheckExact(item.ptr()) && !PyLong_CheckExact(item.ptr()) &&
        nb::hasattr(item, "_as_operand")) {
      const bool is_switch = !std::strcmp(name, "momentum") || !std::strcmp(name, "weight_decay");
      item = is_switch && !truth(item) ? nb::object(nb::float_(0.0)) : item.attr("_as_operand")();
    }
    number = from_python<Operand>(item.ptr(), op_);
  }
  void visit(const char* name, bool& flag) override { flag = group_flag(name); }
  bool group_flag(const char* name) const { return truth(group_.attr("get")(name)); }

 private:
  // Python has some options in pairs.
  nb::object option(std::string_view name) const {
    static constexpr const char* kPairs[][3] = {{"betas", "beta1", "beta2"},
                                                {"etas", "eta_minus", "eta_plus"},
                                                {"step_sizes", "step_min", "step_max"}};
    for (const auto& [key, first, second] : kPairs) {
      if (name != first && name != second) continue;
      const nb::object pair = group_[key];
      if (nb::len(pair) != 2)
        detail::fail<ValueError>(op_, "needs two ", key, ", got ", nb::len(pair));
      return pair[name == first ? 0 : 1];
    }
    return group_[nb::str(name.data(), name.size())];
  }

  nb::handle group_;
  const char* op_;
};

optim::Rule read_rule(const char* name, nb::handle group) {
  optim::Rule rule = detail::rule_named(name);
  GroupReader reader(group, name);
  detail::visit_fields(rule, reader);
  return rule;
}

// With `only_prepares`, makes the state and takes no step.
void update_group(const char* name, nb::handle group, nb::dict states, bool only_prepares) {
  const optim::Rule rule = read_rule(name, group);
  detail::Span span;
  if (detail::is_profiling()) span.open(profiler::Category::kOperator, detail::text(name, ".step"));
  const GroupReader reader(group, name);
  const GradMode recording(reader.group_flag("differentiable") && !only_prepares);
  optim::State state{.counts_on_device =
                         reader.group_flag("capturable") || reader.group_flag("fused")};
  for (const nb::handle object : nb::object(group["params"])) {
    const Tensor parameter = from_python<Tensor>(object.ptr(), name);
    const auto entries = only_prepares ? std::nullopt : sparse::grad(parameter);
    const Tensor gradient = only_prepares || entries ? Tensor() : parameter.grad();
    if (!only_prepares && !entries && !gradient.defined()) continue;
    state.tensors.clear();
    // Older checkpoints hold counters as plain numbers.
    decltype(state.tensors) plain_counters;
    if (const nb::object known = states.attr("get")(object); !known.is_none()) {
      for (const auto [key, value] : nb::cast<nb::dict>(known)) {
        if (!PyUnicode_Check(key.ptr())) continue;
        const std::string_view entry = nb::borrow<nb::str>(key).c_str();
        if (is_tensor(value.ptr())) {
          state.tensors.emplace_back(entry, tensor_of(value.ptr()));
        } else if (entry == "step" || entry == "mu_product") {
          plain_counters.emplace_back(entry, full({}, as_double(value), {float32, Device()}));
        }
      }
    }
    const std::size_t known_count = state.tensors.size();
    state.tensors.insert(state.tensors.end(), plain_counters.begin(), plain_counters.end());
    if (entries) {
      optim::update_entries(parameter, *entries, state, rule);
    } else {
      optim::update(parameter, gradient, state, rule);
    }
    for (std::size_t i = known_count; i < state.tensors.size(); ++i) {
      const auto& [key, tensor] = state.tensors[i];
      nb::cast<nb::dict>(states.attr("setdefault")(object, nb::dict()))[key.c_str()] = tensor;
    }
  }
}

optim::LBFGS read_lbfgs(nb::handle group) {
  const auto count = [&](const char* name) {
    return from_python<int64_t>(nb::object(group[name]).ptr(), "LBFGS");
  };
  const nb::object search = group["line_search_fn"];
  if (!search.is_none() && !search.equal(nb::str("strong_wolfe"))) {
    detail::fail("LBFGS", "line_search_fn must be None or 'strong_wolfe', got ",
                 nb::repr(search).c_str());
  }
  return optim::LBFGS(nb::cast<Tensors>(group["params"]),
                      {as_double(group["lr"]), count("max_iter"), count("max_eval"),
                       as_double(group["tolerance_grad"]), as_double(group["tolerance_change"]),
                       count("history_size"), !search.is_none()});
}

// Calls `visit` with each part of the state and PyTorch's key for it.
template <class Visit>
void visit_state(optim::LBFGSState& state, const Visit& visit) {
  visit("func_evals", state.evaluations);
  visit("n_iter", state.iterations);
  visit("d", state.direction);
  visit("t", state.length);
  visit("old_dirs", state.gradient_changes);
  visit("old_stps", state.steps);
  visit("ro", state.inverse_curvatures);
  visit("H_diag", state.scale);
  visit("prev_flat_grad", state.gradient);
  visit("prev_loss", state.loss);
}

template <class T>
void load(nb::handle object, T& part) {
  part = nb::cast<T>(object);
}
void load(nb::handle object, double& number) { number = as_double(object); }
void load(nb::handle object, std::vector<double>& numbers) {
  for (const nb::handle item : object) numbers.push_back(as_double(item));
}

template <class T>
nb::object stored(const T& part) {
  return nb::cast(part);
}
template <class T>
nb::object stored(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(item);
  return list;
}

nb::object step_lbfgs(nb::handle group, nb::dict state, nb::handle closure) {
  optim::LBFGS lbfgs = read_lbfgs(group);
  visit_state(lbfgs.state, [&](const char* key, auto& part) {
    if (const nb::object item = state.attr("get")(key); !item.is_none()) load(item, part);
  });
  nb::object first_loss;
  lbfgs.step([&] {
    const nb::object loss = closure();
    if (!first_loss) first_loss = loss;
    if (loss.is_none()) return Tensor();
    return is_tensor(loss.ptr()) ? tensor_of(loss.ptr())
                                 : full({}, as_double(loss), {float64, Device()});
  });
  visit_state(lbfgs.state, [&](const char* key, const auto& part) { state[key] = stored(part); });
  return first_loss;
}

const Extension extension([](nb::module_& module) {
  module.def("_optim_check", [](const char* name, nb::handle group) {
    detail::check_rule(read_rule(name, group));
  });
  module.def("_optim_update", update_group);
  module.def("_lbfgs_check", [](nb::handle group) { read_lbfgs(group); });
  module.def("_lbfgs_step", step_lbfgs);
  module.def("_cubic_minimum", [](double a, double a_loss, double a_slope, double b, double b_loss,
                                  double b_slope, double lower, double upper) {
    return detail::cubic_minimum({a, a_loss, a_slope}, {b, b_loss, b_slope}, lower, upper);
  });
  // `probe(length)` gives the loss and the slope. Returns the best length.
  module.def(
      "_strong_wolfe", [](const nb::callable& probe, double loss, double slope, double first,
                          double resolution, int64_t budget, double decrease, double curvature) {
        const auto at = [&](double length) {
          const nb::object point = probe(length);
          return detail::LinePoint{length, nb::cast<double>(point[0]), nb::cast<double>(point[1])};
        };
        return detail::search_strong_wolfe(at, {0, loss, slope}, first, resolution, budget,
                                           {decrease, curvature})
            .length;
      });
});

}  // namespace
}  // namespace taper::python

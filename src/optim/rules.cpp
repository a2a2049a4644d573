// Each rule works out a few coefficients from its options and counters, and then gives a formula.
// A formula has no constants and no arithmetic on coefficients alone. It tells its variants apart
// by which of its variables are defined.
#include "taper/optim/rules.h"

#include "optim/fields.h"
#include "optim/formula.h"
#include "primitives/elementwise.h"
#include "taper/ops/factories.h"
#include "taper/ops/shape/views.h"

namespace taper::detail {
namespace {

using namespace optim;
using Coefficient = std::optional<Number>;

// The last coefficients say how any rule turns the gradient around and decays the weights.
constexpr std::size_t kSign = 7, kCoupledDecay = 8, kShrinkage = 9;

Coefficient unless_zero(const Number& number) { return number.is_zero() ? Coefficient() : number; }

// One step for one parameter.
class ParameterUpdate {
 public:
  ParameterUpdate(const Tensor& parameter, const Tensor& gradient, State& state, const char* op)
      : parameter_(parameter), gradient_(gradient), state_(state), op_(op) {
    if (!parameter.defined()) fail<ValueError>(op, "a parameter is undefined");
    if (gradient.defined()) check_like_parameter(gradient, "gradient");
  }

  bool is_real_step() const { return gradient_.defined(); }
  bool has(const char* name) const { return find(name).defined(); }

  Tensor buffer(const char* name, const Number& initial = 0) {
    if (const Tensor found = find(name); found.defined()) {
      check_like_parameter(found, name);
      return found;
    }
    const Tensor made = zeros_like(parameter_);
    if (!initial.is_zero()) as_reals(made).copy_(initial.operand());
    return state_.tensors.emplace_back(name, made).second;
  }

  // Gives a scalar of the state the value `next(its value)`, and returns that.
  template <class Next>
  Number advance(const char* name, double initial, const Next& next) {
    Tensor counter = find(name);
    if (!counter.defined()) {
      const DType dtype = get_default_dtype() == float64 ? float64 : float32;
      counter =
          full({}, initial, {dtype, state_.counts_on_device ? parameter_.device() : Device()});
      state_.tensors.emplace_back(name, counter);
    }
    const Number value = next(Number(counter));
    if (!is_real_step()) return value;
    if (value.is_known() && is_unobserved(counter)) {
      Scalar(value.value()).store(value_of(counter).innermost().bytes(), counter.dtype());
      ++value_of(counter).innermost().storage()->version;
    } else {
      counter.copy_(value.operand());
    }
    return value;
  }
  Number count() {
    return advance("step", 0, [](const Number& steps) { return steps + 1; });
  }

  void ascend(bool maximize) {
    if (maximize) operands_.coefficients[kSign] = -1;
  }

  template <class Options>
  void decay(const Options& options, bool is_decoupled = false) {
    ascend(options.maximize);
    const Number rate(options.weight_decay);
    if (rate.is_zero()) return;
    operands_.coefficients[is_decoupled ? kShrinkage : kCoupledDecay] =
        is_decoupled ? 1 - Number(options.lr) * rate : rate;
  }

  void apply(std::initializer_list<Tensor> buffers, std::initializer_list<Coefficient> coefficients,
             Formula formula) {
    if (!is_real_step()) return;
    if (!is_inexact(parameter_.dtype())) {
      fail(op_, "needs floating-point or complex parameters, got ", parameter_.dtype());
    }
    operands_.arrays = {as_reals(parameter_), as_reals(gradient_)};
    std::size_t next = kFirstBuffer;
    for (const Tensor& buffer : buffers) operands_.arrays[next++] = as_reals(buffer);
    std::copy(coefficients.begin(), coefficients.end(), operands_.coefficients.begin());
    apply_in_place(formula, operands_, op_);
  }

 private:
  static Tensor as_reals(const Tensor& x) {
    return x.defined() && is_complex(x.dtype()) ? view_as_real(x) : x;
  }

  Tensor find(const char* name) const {
    for (const auto& [key, tensor] : state_.tensors) {
      if (key == name) return tensor;
    }
    return {};
  }

  void check_like_parameter(const Tensor& x, const char* name) const {
    if (x.shape() == parameter_.shape() && x.device() == parameter_.device() &&
        is_inexact(x.dtype()) && is_complex(x.dtype()) == is_complex(parameter_.dtype())) {
      return;
    }
    fail(op_, "a parameter is ", value_of(parameter_).type(), " on ", parameter_.device(),
         ", and its ", name, " is ", value_of(x).type(), " on ", x.device());
  }

  const Tensor& parameter_;
  const Tensor& gradient_;
  State& state_;
  const char* op_;
  Operands operands_;
};

// Applies what Step::decay asked for, and gives the rule's own coefficients.
template <std::size_t kCount>
std::array<Value, kCount> begin(Variables& variables) {
  static_assert(kCount <= kSign);
  Value& parameter = variables.arrays[kParameter];
  Value& gradient = variables.arrays[kGradient];
  const auto& all = variables.coefficients;
  if (all[kSign]) gradient = gradient * all[kSign];
  if (all[kCoupledDecay]) gradient = gradient + parameter * all[kCoupledDecay];
  if (all[kShrinkage]) parameter = parameter * all[kShrinkage];
  std::array<Value, kCount> own;
  std::copy_n(all.begin(), kCount, own.begin());
  return own;
}

// Moves a running mean a fraction of the way to a sample.
void track(Value& mean, const Value& sample, const Value& fraction) {
  mean = mean + (sample - mean) * fraction;
}

// The same for the sample's square. A mean that has overflowed stays infinite, and is never NaN.
void track_square(Value& mean, const Value& sample, const Value& keep, const Value& fraction) {
  mean = mean * keep + sample * fraction * sample;
}

void take(ParameterUpdate& step, const SGDOptions& options) {
  const Number momentum(options.momentum), dampening(options.dampening);
  Tensor buffer;
  Coefficient weight;
  if (!momentum.is_zero()) {
    // The first gradient is not dampened. Only a count can tell which that is, if the buffer is
    // made ahead of it.
    if (!dampening.is_zero() && (!step.is_real_step() || step.has("step"))) {
      weight = step.count().if_above(1, 1 - dampening, 1);
    } else if (!dampening.is_zero() && step.has("momentum_buffer")) {
      weight = 1 - dampening;
    }
    buffer = step.buffer("momentum_buffer");
  }
  step.decay(options);
  const Coefficient lookahead = options.nesterov ? momentum : Coefficient();
  step.apply({buffer}, {Number(options.lr), unless_zero(momentum), weight, lookahead},
             [](Variables& v) {
               const auto [lr, momentum, weight, lookahead] = begin<4>(v);
               auto& [p, g, velocity, unused, unused2] = v.arrays;
               if (velocity) {
                 velocity = velocity * momentum + (weight ? g * weight : g);
                 g = lookahead ? g + velocity * lookahead : velocity;
               }
               p = p - g * lr;
             });
}

// What Adam and its relatives share: p -= (a m + b g) / (c sqrt(v) + d).
class Moments {
 public:
  template <class Options>
  Moments(ParameterUpdate& step, const Options& options, bool decouples)
      : lr(options.lr),
        beta1(options.beta1),
        beta2(options.beta2),
        eps(options.eps),
        count(step.count()),
        bias1(1 - beta1.power(count)),
        bias2(1 - beta2.power(count)),
        step_(step) {
    step.decay(options, decouples);
  }

  void apply(const Number& a, const Coefficient& b, const Number& c, const Number& d,
             bool amsgrad = false) {
    step_.apply({step_.buffer("exp_avg"), step_.buffer("exp_avg_sq"),
                 amsgrad ? step_.buffer("max_exp_avg_sq") : Tensor()},
                {1 - beta1, beta2, 1 - beta2, a, b, c, d}, [](Variables& v) {
                  const auto [fraction1, keep2, fraction2, a, b, c, d] = begin<7>(v);
                  auto& [p, g, mean, square, peak] = v.arrays;
                  track(mean, g, fraction1);
                  track_square(square, g, keep2, fraction2);
                  if (peak) peak = prim::apply(Op::kMaximum, peak, square);
                  p = p - (b ? mean * a + g * b : mean * a) /
                              (prim::sqrt(peak ? peak : square) * c + d);
                });
  }

  const Number lr, beta1, beta2, eps, count, bias1, bias2;

 private:
  ParameterUpdate& step_;
};

void take_adam(Moments m, bool amsgrad) {
  m.apply(m.lr / m.bias1, {}, 1 / m.bias2.root(), m.eps, amsgrad);
}

void take(ParameterUpdate& step, const AdamOptions& options) {
  take_adam({step, options, options.decoupled_weight_decay}, options.amsgrad);
}

void take(ParameterUpdate& step, const AdamWOptions& options) {
  take_adam({step, options, true}, options.amsgrad);
}

void take(ParameterUpdate& step, const SparseAdamOptions& options) {
  const AdamOptions plain{.lr = options.lr,
                          .beta1 = options.beta1,
                          .beta2 = options.beta2,
                          .eps = options.eps,
                          .maximize = options.maximize};
  Moments m(step, plain, false);
  m.apply(m.lr * m.bias2.root() / m.bias1, {}, 1, m.eps);
}

void take(ParameterUpdate& step, const NAdamOptions& options) {
  Moments m(step, options, options.decoupled_weight_decay);
  const auto momentum_at = [&](const Number& count) {
    return m.beta1 * (1 - 0.5 * Number(0.96).power(count * Number(options.momentum_decay)));
  };
  const Number now = momentum_at(m.count), next = momentum_at(m.count + 1);
  const Number product =
      step.advance("mu_product", 1, [&](const Number& old) { return old * now; });
  m.apply(m.lr * next / (1 - product * next), m.lr * (1 - now) / (1 - product), 1 / m.bias2.root(),
          m.eps);
}

void take(ParameterUpdate& step, const RAdamOptions& options) {
  Moments m(step, options, options.decoupled_weight_decay);
  // The length of the simple moving average that the second moment is like, in the limit and now.
  const Number limit = 2 / (1 - m.beta2) - 1;
  const Number length = limit - 2 * m.count * (1 - m.bias2) / m.bias2;
  const auto spread = [&](const Number& n) {
    const Number safe = length.if_above(5, n, 5);
    return (safe - 4) * (safe - 2) / safe;
  };
  const Number rectifier = (spread(length) / spread(limit) * m.bias2).root();
  m.apply(m.lr / m.bias1 * length.if_above(5, rectifier, 1), {}, length.if_above(5, 1, 0),
          length.if_above(5, m.eps, 1));
}

void take(ParameterUpdate& step, const AdamaxOptions& options) {
  const Moments m(step, options, false);
  step.apply({step.buffer("exp_avg"), step.buffer("exp_inf")},
             {1 - m.beta1, m.beta2, m.eps, m.lr / m.bias1}, [](Variables& v) {
               const auto [fraction, keep, eps, lr] = begin<4>(v);
               auto& [p, g, mean, peak, unused] = v.arrays;
               track(mean, g, fraction);
               peak = prim::apply(Op::kMaximum, peak * keep, prim::apply(Op::kAbs, g) + eps);
               p = p - mean * lr / peak;
             });
}

void take(ParameterUpdate& step, const RMSpropOptions& options) {
  const Number alpha(options.alpha);
  const Coefficient momentum = unless_zero(Number(options.momentum));
  step.count();
  step.decay(options);
  step.apply(
      {step.buffer("square_avg"), momentum ? step.buffer("momentum_buffer") : Tensor(),
       options.centered ? step.buffer("grad_avg") : Tensor()},
      {Number(options.lr), alpha, 1 - alpha, Number(options.eps), momentum, 0.0}, [](Variables& v) {
        const auto [lr, keep, fraction, eps, momentum, zero] = begin<6>(v);
        auto& [p, g, square, velocity, mean] = v.arrays;
        track_square(square, g, keep, fraction);
        if (mean) track(mean, g, fraction);
        // Rounding can leave the variance of a steady gradient below zero.
        const Value spread = mean ? prim::apply(Op::kMaximum, square - mean * mean, zero) : square;
        g = g / (prim::sqrt(spread) + eps);
        if (velocity) g = velocity = velocity * momentum + g;
        p = p - g * lr;
      });
}

void take(ParameterUpdate& step, const AdagradOptions& options) {
  const Number lr = Number(options.lr) / (1 + (step.count() - 1) * Number(options.lr_decay));
  step.decay(options);
  step.apply({step.buffer("sum", Number(options.initial_accumulator_value))},
             {lr, Number(options.eps)}, [](Variables& v) {
               const auto [lr, eps] = begin<2>(v);
               auto& [p, g, sum, unused, unused2] = v.arrays;
               sum = sum + g * g;
               p = p - g * lr / (prim::sqrt(sum) + eps);
             });
}

void take(ParameterUpdate& step, const AdadeltaOptions& options) {
  const Number rho(options.rho);
  step.count();
  step.decay(options);
  step.apply({step.buffer("square_avg"), step.buffer("acc_delta")},
             {Number(options.lr), rho, 1 - rho, Number(options.eps)}, [](Variables& v) {
               const auto [lr, keep, fraction, eps] = begin<4>(v);
               auto& [p, g, square, delta_square, unused] = v.arrays;
               track_square(square, g, keep, fraction);
               const Value delta = prim::sqrt(delta_square + eps) / prim::sqrt(square + eps) * g;
               track_square(delta_square, delta, keep, fraction);
               p = p - delta * lr;
             });
}

void take(ParameterUpdate& step, const ASGDOptions& options) {
  const Number lr(options.lr), lambd(options.lambd), count = step.count();
  // Each step leaves the next its rate, and its weight in the average.
  Number rate;
  step.advance("eta", 0, [&](const Number& left) {
    rate = count.if_above(1, left, lr);
    return lr / (1 + lambd * lr * count).power(Number(options.alpha));
  });
  const auto weight_after = [&](const Number& steps) {
    const Number averaged = steps - Number(options.t0);
    return 1 / averaged.if_above(1, averaged, 1);
  };
  step.advance("mu", 1, [&](const Number&) { return weight_after(count); });
  step.decay(options);
  step.apply({step.buffer("ax")}, {rate, 1 - lambd * rate, weight_after(count - 1)},
             [](Variables& v) {
               const auto [rate, keep, weight] = begin<3>(v);
               auto& [p, g, average, unused, unused2] = v.arrays;
               p = p * keep - g * rate;
               track(average, p, weight);
             });
}

void take(ParameterUpdate& step, const RpropOptions& options) {
  step.count();
  step.ascend(options.maximize);
  step.apply({step.buffer("prev"), step.buffer("step_size", Number(options.lr))},
             {Number(options.eta_minus), Number(options.eta_plus), Number(options.step_min),
              Number(options.step_max), 0.0},
             [](Variables& v) {
               const auto [shrink, grow, least, most, zero] = begin<5>(v);
               auto& [p, g, previous, size, unused] = v.arrays;
               const Value agreement = g * previous;
               const Value flipped = prim::apply(Op::kLt, agreement, zero);
               size = prim::where(prim::apply(Op::kLt, zero, agreement), size * grow,
                                  prim::where(flipped, size * shrink, size));
               size = prim::apply(Op::kMinimum, prim::apply(Op::kMaximum, size, least), most);
               previous = prim::where(flipped, zero, g);
               p = p - prim::apply(Op::kSign, previous) * size;
             });
}

}  // namespace
}  // namespace taper::detail

void taper::detail::update_every_element(const Tensor& parameter, const Tensor& gradient,
                                         optim::State& state, const optim::Rule& rule) {
  detail::ParameterUpdate step(parameter, gradient, state, detail::name_of(rule));
  std::visit([&](const auto& options) { detail::take(step, options); }, rule);
}

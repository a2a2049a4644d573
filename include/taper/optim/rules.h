// The update rules of the first-order optimisers, as a function of one parameter.
//
// The options have PyTorch's names and defaults. A number among them may be a tensor of one
// element, which a compiled function then reads on each call.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "taper/tensor/tensor.h"

namespace taper {
class SparseTensor;
}

namespace taper::optim {

/// Stochastic gradient descent, with momentum if that is not zero.
struct SGDOptions {
  Operand lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0;
  bool nesterov = false, maximize = false;
};

/// Adam (Kingma and Ba), and AMSGrad (Reddi et al.).
struct AdamOptions {
  Operand lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  bool amsgrad = false, decoupled_weight_decay = false, maximize = false;
};

/// Adam whose weight decay shrinks the parameter directly (Loshchilov and Hutter).
struct AdamWOptions {
  Operand lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 1e-2;
  bool amsgrad = false, maximize = false;
};

/// Divides by the root of a running mean square or, if centred, of a running variance.
struct RMSpropOptions {
  Operand lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0;
  bool centered = false, maximize = false;
};

/// Divides by the root of the sum of all squared gradients so far (Duchi et al.).
struct AdagradOptions {
  Operand lr = 1e-2, lr_decay = 0, weight_decay = 0, initial_accumulator_value = 0, eps = 1e-10;
  bool maximize = false;
};

/// Scales by the ratio of recent steps to recent gradients (Zeiler).
struct AdadeltaOptions {
  Operand lr = 1.0, rho = 0.9, eps = 1e-6, weight_decay = 0;
  bool maximize = false;
};

/// Adam with a decaying maximum in place of the second moment.
struct AdamaxOptions {
  Operand lr = 2e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  bool maximize = false;
};

/// Adam with Nesterov momentum (Dozat).
struct NAdamOptions {
  Operand lr = 2e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  Operand momentum_decay = 4e-3;
  bool decoupled_weight_decay = false, maximize = false;
};

/// Adam that ignores the second moment until its variance is bounded (Liu et al.).
struct RAdamOptions {
  Operand lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  bool decoupled_weight_decay = false, maximize = false;
};

/// SGD with a falling rate, which also averages the parameter from step `t0` on (Polyak and
/// Juditsky).
struct ASGDOptions {
  Operand lr = 1e-2, lambd = 1e-4, alpha = 0.75, t0 = 1e6, weight_decay = 0;
  bool maximize = false;
};

/// Follows the gradient's sign, in steps that grow while it holds (Riedmiller and Braun).
struct RpropOptions {
  Operand lr = 1e-2, eta_minus = 0.5, eta_plus = 1.2, step_min = 1e-6, step_max = 50;
  bool maximize = false;
};

/// Adam on the entries of a sparse gradient alone, or on the rows of a dense one that are not zero.
struct SparseAdamOptions {
  Operand lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8;
  bool maximize = false;
};

/// An update rule and its options.
using Rule = std::variant<SGDOptions, AdamOptions, AdamWOptions, RMSpropOptions, AdagradOptions,
                          AdadeltaOptions, AdamaxOptions, NAdamOptions, RAdamOptions, ASGDOptions,
                          RpropOptions, SparseAdamOptions>;

/// What a rule remembers about one parameter.
struct State {
  /// Under PyTorch's keys, such as "step" and "exp_avg".
  std::vector<std::pair<std::string, Tensor>> tensors;
  /// Whether new counters live on the parameter's device instead of the CPU.
  bool counts_on_device = false;
};

/// Takes one step in place, and first makes whatever the state lacks. With an undefined gradient it
/// does only that. If grad mode is on, backward can go through the step.
void update(const Tensor& parameter, const Tensor& gradient, State& state, const Rule& rule);
/// The same. SparseAdam, and SGD and Adagrad without momentum or decay, touch only its entries.
void update_entries(const Tensor& parameter, const SparseTensor& gradient, State& state,
                    const Rule& rule);

}  // namespace taper::optim

#include "taper/nn/utils.h"

#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/joining.h"
#include "taper/ops/norms.h"
#include "taper/tensor/modes.h"

namespace taper::nn::utils {
namespace {

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) {
    if (Tensor gradient = parameter.grad(); gradient.defined())
      gradients.push_back(std::move(gradient));
  }
  return gradients;
}

}  // namespace

Tensor get_total_norm(const Tensors& tensors, double norm_type) {
  const NoGrad no_grad;
  Tensors norms;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel().is(0)) continue;
    const Tensor norm = linalg::vector_norm(tensor, norm_type);
    norms.push_back(norms.empty() ? norm : norm.to(norms[0].device()));
  }
  if (norms.empty()) return zeros({});
  // Order 0 counts, and counts add up.
  return linalg::vector_norm(stack(norms), norm_type == 0 ? 1 : norm_type);
}

void clip_grads_with_norm_(const Tensors& parameters, const Operand& max_norm,
                           const Tensor& total_norm) {
  const NoGrad no_grad;
  const Tensor scale = (max_norm / (total_norm + 1e-6)).clamp_max(1.0);
  for (const Tensor& gradient : gradients_of(parameters))
    gradient.mul_(scale.to(gradient.device()));
}

Tensor clip_grad_norm_(const Tensors& parameters, const Operand& max_norm, double norm_type) {
  Tensor total = get_total_norm(gradients_of(parameters), norm_type);
  clip_grads_with_norm_(parameters, max_norm, total);
  return total;
}

}  // namespace taper::nn::utils

#include "taper/nn/utils.h"

#include "nn/clipping.h"
#include "ops/math/precision.h"
#include "ops/reduce/rescaling.h"
#include "taper/ops/linalg/norms.h"
#include "taper/tensor/modes.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

namespace {

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) {
    if (Tensor gradient = parameter.grad(); gradient.defined())
      gradients.push_back(std::move(gradient));
  }
  return gradients;
}

Tensor wide_norm(const Tensor& x, double p) {
  return fused(value_of(x), [&] {
    const DType wide = widest_float(x.device());
    if (p != 2 || !is_floating_point(x.dtype()))
      return linalg::vector_norm(x, p, {}, false, promote_types(x.dtype(), wide));
    const Value elements = value_of(x.detach().to(compute_dtype(x.dtype())));
    return wrap(prim::reshape(root_of_squares(elements, range(0, x.dim()), wide), {}));
  });
}

}  // namespace

std::pair<Tensor, Tensor> detail::total_norm(const Tensors& tensors, double norm_type) {
  const NoGrad no_grad;
  Tensors norms;
  DType dtype = bool_;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel().is(0)) continue;
    const Tensor norm = wide_norm(tensor, norm_type);
    norms.push_back(norms.empty() ? norm : norm.to(norms[0].dtype()).to(norms[0].device()));
    dtype = promote_types(dtype, to_real(tensor.dtype()));
  }
  if (norms.empty()) return {zeros({}), zeros({})};
  // Order 0 counts, and counts add up.
  const Tensor total = linalg::vector_norm(stack(norms), norm_type == 0 ? 1 : norm_type);
  return {total.to(dtype), total};
}

void detail::clip_gradients(const Tensors& gradients, const Operand& max_norm, const Tensor& norm) {
  const NoGrad no_grad;
  const Tensor scale =
      (max_norm / (norm.to(compute_dtype(inexact(norm.dtype()))) + 1e-6)).clamp_max(1.0);
  for (const Tensor& gradient : gradients) {
    fused(value_of(gradient), [&] {
      const DType wide = compute_dtype(gradient.dtype());
      const Tensor factor = scale.to(to_real(wide)).to(gradient.device());
      // A 16-bit float may not hold the factor.
      if (wide == gradient.dtype()) {
        gradient.mul_(factor);
      } else {
        gradient.copy_(gradient.to(wide) * factor);
      }
    });
  }
}

namespace nn::utils {

Tensor get_total_norm(const Tensors& tensors, double norm_type) {
  return total_norm(tensors, norm_type).first;
}

void clip_grads_with_norm_(const Tensors& parameters, const Operand& max_norm,
                           const Tensor& total_norm) {
  clip_gradients(gradients_of(parameters), max_norm, total_norm);
}

Tensor clip_grad_norm_(const Tensors& parameters, const Operand& max_norm, double norm_type) {
  const Tensors gradients = gradients_of(parameters);
  const auto [rounded, wide] = total_norm(gradients, norm_type);
  clip_gradients(gradients, max_norm, wide);
  return rounded;
}

}  // namespace nn::utils
}  // namespace taper

// Checking derivatives against finite differences. The default tolerances suit float64.
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper::autograd {

/// What gradcheck checks, and how closely.
struct GradcheckOptions {
  /// The step of the central differences.
  double eps = 1e-6;
  /// An element passes if it is within atol + rtol * |numerical|.
  double atol = 1e-5, rtol = 1e-3;
  /// How much two runs of one backward may differ.
  double nondet_tol = 0;
  /// Whether a failure throws, rather than returning false.
  bool raise_exception = true;
  /// Whether to compare one random projection of each Jacobian, rather than every element.
  bool fast_mode = false;
  /// Whether to check reverse mode, and forward mode.
  bool check_backward_ad = true, check_forward_ad = false;
  /// Whether to check that vmap of backward, and of forward mode, equals a loop.
  bool check_batched_grad = false, check_batched_forward_grad = false;
  /// Whether to check that backward treats an undefined gradient as zeros.
  bool check_undefined_grad = true;
  /// For gradgradcheck: whether the gradients that it makes up have gaps in memory.
  bool gen_non_contig_grad_outputs = false;
  /// Whether a Function must give each gradient in its input's dtype, rather than have it
  /// converted.
  bool check_grad_dtypes = false;
};

/// A function of a list of tensors.
using CheckedFunction = std::function<Tensors(const Tensors&)>;

/// Whether the derivatives of `f` in the inputs that require grad are right. It perturbs them in
/// place and restores them. A failure names the input, the output, the worst element and its
/// values.
bool gradcheck(const CheckedFunction& f, const Tensors& inputs,
               const GradcheckOptions& options = {});
/// gradcheck of the backward of `f`, in the inputs and in `grad_outputs`, which are random if
/// empty.
bool gradgradcheck(const CheckedFunction& f, const Tensors& inputs,
                   const Tensors& grad_outputs = {}, const GradcheckOptions& options = {});

}  // namespace taper::autograd

namespace taper::detail {
/// What gradcheck, or with `grad_outputs` gradgradcheck, finds wrong. Empty if nothing.
std::string find_gradient_fault(const autograd::CheckedFunction& f, const Tensors& inputs,
                                const Tensors* grad_outputs,
                                const autograd::GradcheckOptions& options);
}  // namespace taper::detail

#include "taper/ops/nn/linear.h"

#include "core/operator_name.h"
#include "ops/common.h"
#include "primitives/contract.h"
#include "taper/ops/linalg/matmul.h"

namespace taper {

using namespace detail;

namespace {

Tensor add_bias(const Tensor& product, const Tensor& bias, const char* op) {
  if (!bias.defined()) return product;
  const Tensor offset = autocast_lower(bias);
  if (offset.dtype() != product.dtype())
    fail(op, "needs a ", product.dtype(), " bias, got ", bias.dtype());
  if (!is_expandable_to(offset.shape(), product.shape(), op)) {
    fail(op, "needs a bias that broadcasts to the output's shape ", product.shape(), ", got ",
         bias.shape());
  }
  return product + offset;
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const OperatorName naming("linear");
  if (x.dim() < 1 || weight.dim() < 1 || weight.dim() > 2 ||
      !require_equal(x.size(-1), weight.size(-1), "linear")) {
    fail("linear", "needs an input of shape [..., in] and a weight of shape [out, in], got ",
         x.shape(), " and ", weight.shape());
  }
  if (weight.dim() == 1) return add_bias(matmul(x, weight), bias, "linear");
  // With no transpose in between, the weight's gradient comes out in the weight's own layout.
  const int64_t in = x.dim() - 1;
  prim::Contraction labels{range(0, in + 1), {in + 1, in}, range(0, in)};
  labels.out.push_back(in + 1);
  const Value product =
      prim::contract(value_of(autocast_lower(x)), value_of(autocast_lower(weight)), labels);
  return add_bias(wrap(product), bias, "linear");
}

Tensor bilinear(const Tensor& a, const Tensor& b, const Tensor& weight, const Tensor& bias) {
  Shape expected = a.shape();
  if (a.dim() > 0 && weight.dim() == 3) expected.back() = weight.size(2);
  if (a.dim() < 1 || weight.dim() != 3 || !require_equal(a.size(-1), weight.size(1), "bilinear") ||
      !require_equal(b.shape(), expected, "bilinear")) {
    fail("bilinear",
         "needs inputs of shapes [..., m] and [..., n] and a weight of shape [out, m, n], got ",
         a.shape(), ", ", b.shape(), " and ", weight.shape());
  }
  const Tensor forms =
      unflatten(linear(b, flatten(weight, 0, 1)), -1, {weight.size(0), weight.size(1)});
  return add_bias(select(matmul(forms, unsqueeze(a, -1)), -1, 0), bias, "bilinear");
}

}  // namespace taper

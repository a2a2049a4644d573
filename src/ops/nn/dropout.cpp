#include "taper/ops/nn/dropout.h"

#include <cmath>

#include "ops/math/pointwise_rule.h"
#include "taper/ops/nn/activations.h"
#include "taper/ops/nn/softmax.h"
#include "taper/ops/random.h"
#include "transforms/batch.h"

namespace taper {

using namespace detail;

namespace {

enum class Dropped { kToZero, kToSaturation };

// One draw is made for each position in the first `varying` dimensions.
Tensor drop(const Tensor& x, double p, bool training, int64_t varying, Dropped dropped,
            const char* op) {
  return fused(value_of(x), [&] {
    if (!(p >= 0 && p <= 1)) fail<ValueError>(op, "needs a probability in [0, 1], got ", p);
    if (!training || p == 0) return x;
    if (!is_inexact(x.dtype()))
      fail(op, "needs a floating-point or complex tensor, got ", x.dtype());
    if (x.dim() < varying)
      fail(op, "needs an input with a dimension of channels, got shape ", x.shape());
    if (p == 1) return fill(x, 0);
    Shape shape = x.shape();
    for (int64_t axis = varying; axis < x.dim(); ++axis) shape[axis] = 1;
    const Tensor kept = ge(wrap(draw(default_generator(), prim::Distribution::kUniform,
                                     {shape, float32, x.device()}, op)),
                           p);
    if (dropped == Dropped::kToZero) return where(kept, x * (1 / (1 - p)), 0);
    constexpr double kSaturation = -kSeluAlpha * kSeluScale;
    const double scale = 1 / std::sqrt((1 - p) * (1 + p * kSaturation * kSaturation));
    return rounded_like((where(kept, widened(x), kSaturation) - p * kSaturation) * scale, x);
  });
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) {
  return drop(x, p, training, x.dim(), Dropped::kToZero, "dropout");
}

Tensor feature_dropout(const Tensor& x, double p, bool training) {
  return drop(x, p, training, 2, Dropped::kToZero, "feature_dropout");
}

Tensor dropout1d(const Tensor& x, double p, bool training) {
  if (x.dim() != 2 && x.dim() != 3)
    fail("dropout1d", "needs an input of shape [N, C, L] or [C, L], got ", x.shape());
  return drop(x, p, training, x.dim() - 1, Dropped::kToZero, "dropout1d");
}

Tensor dropout2d(const Tensor& x, double p, bool training) {
  return drop(x, p, training, 2, Dropped::kToZero, "dropout2d");
}

Tensor dropout3d(const Tensor& x, double p, bool training) {
  return drop(x, p, training, x.dim() == 5 ? 2 : 1, Dropped::kToZero, "dropout3d");
}

Tensor alpha_dropout(const Tensor& x, double p, bool training) {
  return drop(x, p, training, x.dim(), Dropped::kToSaturation, "alpha_dropout");
}

Tensor feature_alpha_dropout(const Tensor& x, double p, bool training) {
  return drop(x, p, training, 2, Dropped::kToSaturation, "feature_alpha_dropout");
}

Tensor rrelu(const Tensor& x, double lower, double upper, bool training) {
  return run_operator("rrelu", x, [&] {
    if (!(lower <= upper)) fail("rrelu", "needs lower <= upper, got ", lower, " and ", upper);
    if (!training) return leaky_relu(x, (lower + upper) / 2);
    const Tensor wide = widened_float(x, "rrelu");
    return rounded_like(
        where(gt(wide, 0), wide, wide * (rand_like(wide) * (upper - lower) + lower)), x);
  });
}

Tensor gumbel_softmax(const Tensor& logits, const Operand& tau, bool hard, int64_t dim) {
  const Tensor wide = widened_float(logits, "gumbel_softmax");
  const Tensor noise = -log(exponential_(empty(wide.shape(), wide.options())));
  const Tensor soft = softmax((wide + noise) / tau, dim);
  if (!hard || soft.dim() == 0) return rounded_like(soft, logits);
  const int64_t axis = wrap_dim(dim, soft.dim(), "gumbel_softmax");
  const Tensor classes = wrap(prim::iota_along(soft.size(axis), axis, soft.dim(), soft.device()));
  return rounded_like(eq(classes, argmax(soft, axis, true)) + (soft - soft.detach()), logits);
}

}  // namespace taper

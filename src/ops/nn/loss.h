#pragma once

#include "ops/math/pointwise_rule.h"

namespace taper::detail {

/// The steps that all losses share: operands are widened, and the result is reduced and rounded.
class Loss {
 public:
  /// The entry of a loss. The result's dtype is that of the operands together, after autocast.
  static Tensor run(const char* op, const std::string& reduction,
                    std::initializer_list<Tensor> operands,
                    const std::function<Tensor(const Loss&)>& body);

  /// An operand in the dtype that the loss is computed in.
  Tensor widen(const Tensor& x) const { return x.to(compute_dtype(dtype_)); }
  /// Multiplies by the weight if there is one. It must not enlarge the losses.
  Tensor weighted(const Tensor& losses, const Tensor& weight) const;
  void check_same_shape(const Tensor& x, const Tensor& target) const;
  bool is_mean() const { return reduction_ == "mean"; }
  /// Reduces and rounds. "mean" divides by the sum of `weights` if they are given.
  Tensor result(const Tensor& losses, const Tensor& weights = {}) const;

  const char* const op;

 private:
  Loss(const char* op, const std::string& reduction, std::initializer_list<Tensor> operands);

  std::string reduction_;
  DType dtype_ = bool_;
};

}  // namespace taper::detail

#include "optim/number.h"

#include <cmath>

#include "compiler/frontend/guards.h"
#include "dispatch/deferral.h"
#include "taper/ops/arithmetic.h"
#include "taper/tensor/modes.h"

namespace taper::detail {

bool is_unobserved(const Tensor& tensor) {
  const ThreadState& state = thread_state();
  if (is_watched() || state.transform || state.dual_level) return false;
  const Value& value = value_of(tensor);
  if (!value.is_plain() && (is_grad_enabled() || is_transformed(value))) return false;
  prepare_for_write(value.innermost());
  return value.device().is_cpu() && value.innermost().has_data();
}

Number::Number(const Operand& operand) {
  if (!operand.is_tensor()) {
    value_ = operand.scalar().to_double();
    return;
  }
  const Tensor& tensor = operand.tensor();
  if (tensor.numel() != 1) {
    fail<ValueError>("optim", "an option or a counter needs one element, got the shape ",
                     tensor.shape());
  }
  if (is_unobserved(tensor)) {
    value_ = Scalar::load(value_of(tensor).innermost().bytes(), tensor.dtype()).to_double();
    return;
  }
  // Other devices may lack float64. The copy is safe from the counter's next increment.
  const bool is_wide = tensor.device().is_cpu() || tensor.dtype() == float64;
  tensor_ = tensor.reshape({}).to(is_wide ? float64 : float32).clone();
}

Number Number::traced(Tensor tensor) {
  Number number;
  number.tensor_ = std::move(tensor);
  return number;
}

#define TAPER_NUMBER_OPERATOR(symbol)                                  \
  Number operator symbol(const Number& a, const Number& b) {           \
    if (a.is_known() && b.is_known()) return a.value_ symbol b.value_; \
    return Number::traced(a.operand() symbol b.operand());             \
  }
TAPER_NUMBER_OPERATOR(+)
TAPER_NUMBER_OPERATOR(-)
TAPER_NUMBER_OPERATOR(*)
TAPER_NUMBER_OPERATOR(/)
#undef TAPER_NUMBER_OPERATOR

Number Number::power(const Number& exponent) const {
  if (is_known() && exponent.is_known()) return std::pow(value_, exponent.value_);
  return traced(pow(operand(), exponent.operand()));
}

Number Number::if_above(double bound, const Number& above, const Number& otherwise) const {
  if (is_known()) return value_ > bound ? above : otherwise;
  const Tensor wide = as_tensor(above.operand(), tensor_.dtype(), tensor_.device());
  return traced(where(tensor_ > bound, wide, otherwise.operand()));
}

}  // namespace taper::detail

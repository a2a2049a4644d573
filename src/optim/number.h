// The scalar side of an update: learning rates, step counts and what follows from them.
#pragma once

#include "tensor/access.h"

namespace taper::detail {

/// Whether a kernel could read or write its memory right now, with nothing needing to see that.
bool is_unobserved(const Tensor& tensor);

/// A double where the value is at hand, and otherwise a 0-d tensor whose arithmetic is traced,
/// differentiated or done on its device.
class Number {
 public:
  Number(double value = 0) : value_(value) {}
  explicit Number(const Operand& operand);

  bool is_known() const { return !tensor_.defined(); }
  bool is_zero() const { return is_known() && value_ == 0; }
  double value() const { return value_; }
  Operand operand() const { return is_known() ? Operand(value_) : Operand(tensor_); }

  friend Number operator+(const Number& a, const Number& b);
  friend Number operator-(const Number& a, const Number& b);
  friend Number operator*(const Number& a, const Number& b);
  friend Number operator/(const Number& a, const Number& b);
  Number power(const Number& exponent) const;
  Number root() const { return power(0.5); }
  /// `above` if this is greater than `bound`, and else `otherwise`.
  Number if_above(double bound, const Number& above, const Number& otherwise) const;

 private:
  static Number traced(Tensor tensor);

  double value_ = 0;
  Tensor tensor_;
};

}  // namespace taper::detail

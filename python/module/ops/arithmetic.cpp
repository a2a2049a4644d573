#include "taper/ops/arithmetic.h"

#include "binding/bind.h"
#include "taper/ops/linalg/matmul.h"
#include "tensor/writes.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Y = const Operand&;
using Binary = Tensor (*)(Y, Y);

template <Binary kFunction>
Tensor reflected(Y self, Y other) {
  return kFunction(other, self);
}

template <Binary kFunction>
Tensor augmented(X self, Y other) {
  detail::check_broadcasts_to(self, other, "in-place operator");
  return detail::in_place(self, "in-place operator", [&](X x) { return kFunction(x, other); });
}

template <Binary kFunction>
void def_operator(const std::string& symbol) {
  def(("Tensor.__" + symbol + "__").c_str(), "input, other", kFunction);
  def(("Tensor.__r" + symbol + "__").c_str(), "input, other", reflected<kFunction>);
  def(("Tensor.__i" + symbol + "__").c_str(), "input, other", augmented<kFunction>);
}

const Bindings bindings([] {
  const char* const pair = "input, other";
  const char* const scaled = "input, other, *, alpha=1";
  const char* const rounded = "input, other, *, rounding_mode=None";
  def("add", scaled, taper::add);
  def("sub subtract", scaled, taper::sub);
  /// other - alpha * input.
  def(
      "rsub", scaled, [](Y a, Y b, const Scalar& alpha) { return taper::sub(b, a, alpha); },
      kNoMethod);
  def("mul multiply", pair, taper::mul);
  def("div divide", rounded, taper::div);
  /// input / other, in floating point.
  def(
      "true_divide", pair, [](Y a, Y b) { return a / b; }, kInPlace);
  def("Tensor.add_ Tensor.__iadd__", scaled,
      [](X a, Y b, const Scalar& alpha) { return a.add_(b, alpha); });
  def("Tensor.sub_ Tensor.subtract_ Tensor.__isub__", scaled,
      [](X a, Y b, const Scalar& alpha) { return a.sub_(b, alpha); });
  // Hand-written optimisers still use PyTorch's older form, with the factor first.
  def("Tensor.add_", "input, alpha, other",
      [](X a, const Scalar& alpha, X b) { return a.add_(b, alpha); });
  def("Tensor.add", "input, alpha, other",
      [](X a, const Scalar& alpha, X b) { return taper::add(a, b, alpha); });
  def("Tensor.mul_ Tensor.multiply_ Tensor.__imul__", pair, [](X a, Y b) { return a.mul_(b); });
  def("Tensor.div_ Tensor.divide_ Tensor.__itruediv__", rounded,
      [](X a, Y b, const std::optional<std::string>& mode) {
        detail::check_broadcasts_to(a, b, "div_");
        return mode ? detail::in_place(a, "div_", [&](X x) { return taper::div(x, b, mode); })
                    : a.div_(b);
      });
  def("Tensor.__rdiv__", pair, [](Y a, Y b) { return b / a; });
  def("floor_divide", pair, taper::floor_divide, kInPlace);
  def("fmod", pair, taper::fmod, kInPlace);
  def("remainder", pair, taper::remainder, kInPlace);
  def("pow", "input, exponent", taper::pow, kInPlace);
  def("neg negative Tensor.__neg__", "input", taper::neg, kInPlace);
  def("square", "input", taper::square, kInPlace);
  def("maximum", pair, taper::maximum);
  def("minimum", pair, taper::minimum);
  def("where", "condition, input, other", taper::where);
  def("Tensor.where", "input, condition, other",
      [](Y a, X condition, Y b) { return taper::where(condition, a, b); });
  def("eq Tensor.__eq__", pair, taper::eq, kInPlace);
  def("ne not_equal Tensor.__ne__", pair, taper::ne, kInPlace);
  def("lt less Tensor.__lt__", pair, taper::lt, kInPlace);
  def("le less_equal Tensor.__le__", pair, taper::le, kInPlace);
  def("gt greater Tensor.__gt__", pair, taper::gt, kInPlace);
  def("ge greater_equal Tensor.__ge__", pair, taper::ge, kInPlace);
  def("bitwise_and", pair, taper::bitwise_and, kInPlace);
  def("bitwise_or", pair, taper::bitwise_or, kInPlace);
  def("bitwise_xor", pair, taper::bitwise_xor, kInPlace);
  def("bitwise_not Tensor.__invert__", "input", taper::bitwise_not, kInPlace);
  def("bitwise_left_shift", pair, taper::bitwise_left_shift, kInPlace);
  def("bitwise_right_shift", pair, taper::bitwise_right_shift, kInPlace);
  def("matmul linalg.matmul Tensor.__matmul__", pair, taper::matmul);
  def("Tensor.__rmatmul__", pair, [](X a, X b) { return taper::matmul(b, a); });
  def_operator<taper::floor_divide>("floordiv");
  def_operator<taper::remainder>("mod");
  def_operator<taper::pow>("pow");
  def_operator<taper::bitwise_and>("and");
  def_operator<taper::bitwise_or>("or");
  def_operator<taper::bitwise_xor>("xor");
  def_operator<taper::bitwise_left_shift>("lshift");
  def_operator<taper::bitwise_right_shift>("rshift");
});

}  // namespace
}  // namespace taper::python

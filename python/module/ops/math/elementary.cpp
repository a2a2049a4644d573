#include "taper/ops/math/elementary.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

const Bindings bindings([] {
  def("abs absolute Tensor.__abs__", "input", taper::abs, kInPlace);
  def("exp2 special.exp2", "input", taper::exp2, kInPlace);
  def("log2", "input", taper::log2, kInPlace);
  def("log10", "input", taper::log10, kInPlace);
  def("sqrt", "input", taper::sqrt, kInPlace);
  def("exp", "input", taper::exp, kInPlace);
  def("expm1 special.expm1", "input", taper::expm1, kInPlace);
  def("log", "input", taper::log, kInPlace);
  def("log1p special.log1p", "input", taper::log1p, kInPlace);
  def("sin", "input", taper::sin, kInPlace);
  def("cos", "input", taper::cos, kInPlace);
  def("tan", "input", taper::tan, kInPlace);
  def("asin arcsin", "input", taper::asin, kInPlace);
  def("acos arccos", "input", taper::acos, kInPlace);
  def("atan arctan", "input", taper::atan, kInPlace);
  def("sinh", "input", taper::sinh, kInPlace);
  def("cosh", "input", taper::cosh, kInPlace);
  def("tanh nn.functional.tanh", "input", taper::tanh, kInPlace);
  def("asinh arcsinh", "input", taper::asinh, kInPlace);
  def("acosh arccosh", "input", taper::acosh, kInPlace);
  def("atanh arctanh", "input", taper::atanh, kInPlace);
  def("sigmoid special.expit nn.functional.sigmoid", "input", taper::sigmoid, kInPlace);
  def("erf special.erf", "input", taper::erf, kInPlace);
  def("erfc special.erfc", "input", taper::erfc, kInPlace);
});

}  // namespace
}  // namespace taper::python

#include "taper/ops/math/pointwise.h"

#include "binding/bind.h"
#include "ops/reduce/rescaling.h"
#include "primitives/check.h"
#include "taper/ops/math/predicates.h"
#include "tensor/access.h"

namespace taper::python {
namespace {

using X = const Tensor&;

const Bindings bindings([] {
  const char* const pair = "input, other";
  def("floor", "input", taper::floor, kInPlace);
  def("ceil", "input", taper::ceil, kInPlace);
  def("round special.round", "input, *, decimals=0", taper::round, kInPlace);
  def("trunc fix", "input", taper::trunc, kInPlace);
  def("frac", "input", taper::frac, kInPlace);
  def("sign", "input", taper::sign, kInPlace);
  def("sgn", "input", taper::sgn, kInPlace);
  def("copysign", pair, taper::copysign, kInPlace);
  def("heaviside", "input, values", taper::heaviside, kInPlace);
  def("nextafter", pair, taper::nextafter, kInPlace);
  def("clamp clip", "input, min=None, max=None", taper::clamp, kInPlace);
  def("clamp_min", "input, min", taper::clamp_min, kInPlace);
  def("clamp_max", "input, max", taper::clamp_max, kInPlace);
  def("fmax", pair, taper::fmax);
  def("fmin", pair, taper::fmin);
  def("nan_to_num", "input, nan=None, posinf=None, neginf=None", taper::nan_to_num, kInPlace);
  def("masked_fill", "input, mask, value", taper::masked_fill, kInPlace);
  def("fill", "input, value", taper::fill, kNoMethod);
  def("positive Tensor.__pos__", "input", taper::positive);
  def("reciprocal", "input", taper::reciprocal, kInPlace);
  def("rsqrt", "input", taper::rsqrt, kInPlace);
  def("addcmul", "input, tensor1, tensor2, *, value=1", taper::addcmul, kInPlace);
  def("addcdiv", "input, tensor1, tensor2, *, value=1", taper::addcdiv, kInPlace);
  // PyTorch's older forms, with the factor first.
  const char* const factor_first = "input, value, tensor1, tensor2";
  def(
      "Tensor.addcmul", factor_first,
      [](X x, const Scalar& value, X a, X b) { return addcmul(x, a, b, value); }, kInPlace);
  def(
      "Tensor.addcdiv", factor_first,
      [](X x, const Scalar& value, X a, X b) { return addcdiv(x, a, b, value); }, kInPlace);
  def("lerp", "input, end, weight", taper::lerp, kInPlace);
  def("float_power", "input, exponent", taper::float_power, kInPlace);
  def("ldexp", pair, taper::ldexp, kInPlace);
  def("frexp", "input -> mantissa, exponent", taper::frexp);
  def("logaddexp", pair, taper::logaddexp);
  def("logaddexp2", pair, taper::logaddexp2);
  def("xlogy special.xlogy", pair, taper::xlogy, kInPlace);
  def("logit special.logit", "input, eps=None", taper::logit, kInPlace);
  def("atan2 arctan2", pair, taper::atan2, kInPlace);
  def("hypot", pair, taper::hypot, kInPlace);
  def("deg2rad", "input", taper::deg2rad, kInPlace);
  def("rad2deg", "input", taper::rad2deg, kInPlace);
  def("sinc special.sinc", "input", taper::sinc, kInPlace);

  def("complex", "real, imag", taper::complex);
  def("polar", "abs, angle", taper::polar);
  def("angle", "input", taper::angle);
  def("conj", "input", taper::conj);
  def("conj_physical", "input", taper::conj, kInPlace);
  /// The tensor itself, because conjugation and negation are never deferred.
  def("resolve_conj resolve_neg", "input", [](X x) { return x; });
  /// False, because conjugation and negation are never deferred.
  def("is_conj is_neg", "input", [](X) { return false; });

  def("isnan", "input", taper::isnan);
  def("isinf", "input", taper::isinf);
  def("isfinite", "input", taper::isfinite);
  def("isposinf", "input", taper::isposinf);
  def("isneginf", "input", taper::isneginf);
  def("isreal", "input", taper::isreal);
  def("signbit", "input", taper::signbit);
  def("logical_not", "input", taper::logical_not, kInPlace);
  def("logical_and", pair, taper::logical_and, kInPlace);
  def("logical_or", pair, taper::logical_or, kInPlace);
  def("logical_xor", pair, taper::logical_xor, kInPlace);
  const char* const tolerant = "input, other, rtol=1e-05, atol=1e-08, equal_nan=False";
  def("isclose", tolerant, taper::isclose);
  def("allclose", tolerant, taper::allclose);
  def("equal", pair, taper::equal);
  // Raises ValueError unless `holds` is true everywhere. It reads no element in the caller's sight.
  def("internal._require_all", "holds, op, reason",
      [](X holds, const std::string& op, const std::string& reason) {
        detail::prim::check(detail::value_of(holds), ErrorKind::kValue, op, reason);
      });
  // Whether a shortcut is safe. It is false wherever the elements cannot be looked at for free.
  def("internal._is_known_true", "condition",
      [](X condition) { return detail::is_known_true(detail::value_of(condition.to(bool_))); });
});

}  // namespace
}  // namespace taper::python

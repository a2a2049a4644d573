#include "ops/math/pointwise_rule.h"
#include "ops/math/precision.h"

namespace taper {

using namespace detail;

namespace {

Tensor everywhere(const Tensor& x, bool truth) { return full_like(x, truth, {.dtype = bool_}); }

Tensor is_infinity(const Tensor& x, double infinity, const char* op) {
  if (is_complex(x.dtype())) fail(op, "needs a real tensor, got ", x.dtype());
  return is_inexact(x.dtype()) ? eq(x, infinity) : everywhere(x, false);
}

}  // namespace

Tensor isnan(const Tensor& x) { return ne(x, x); }

Tensor isinf(const Tensor& x) {
  return run_operator("isinf", x, [&] {
    if (is_complex(x.dtype())) return isinf(real(x)) | isinf(imag(x));
    return is_inexact(x.dtype()) ? eq(abs(x.detach()), kInfinity) : everywhere(x, false);
  });
}

Tensor isfinite(const Tensor& x) {
  return run_operator("isfinite", x, [&] {
    if (is_complex(x.dtype())) return isfinite(real(x)) & isfinite(imag(x));
    return is_inexact(x.dtype()) ? lt(abs(x.detach()), kInfinity) : everywhere(x, true);
  });
}

Tensor isposinf(const Tensor& x) { return is_infinity(x, kInfinity, "isposinf"); }
Tensor isneginf(const Tensor& x) { return is_infinity(x, -kInfinity, "isneginf"); }
Tensor isreal(const Tensor& x) {
  return is_complex(x.dtype()) ? eq(imag(x), 0) : everywhere(x, true);
}

Tensor signbit(const Tensor& x) {
  return run_operator("signbit", x,
                      [&] { return lt(is_inexact(x.dtype()) ? copysign(1, x.detach()) : x, 0); });
}

Tensor logical_not(const Tensor& x) {
  return run_operator("logical_not", x, [&] { return ~x.to(bool_); });
}
Tensor logical_and(const Tensor& a, const Tensor& b) {
  return run_operator("logical_and", a, [&] { return a.to(bool_) & b.to(bool_); });
}
Tensor logical_or(const Tensor& a, const Tensor& b) {
  return run_operator("logical_or", a, [&] { return a.to(bool_) | b.to(bool_); });
}
Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return run_operator("logical_xor", a, [&] { return a.to(bool_) ^ b.to(bool_); });
}

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return run_operator("isclose", a, [&] {
    if (a.dtype() != b.dtype())
      fail("isclose", "needs tensors of one dtype, got ", a.dtype(), " and ", b.dtype());
    if (!(rtol >= 0 && atol >= 0))
      fail("isclose", "needs tolerances of at least 0, got rtol=", rtol, " and atol=", atol);
    Tensor close = eq(a, b);
    if (equal_nan) close = close | (isnan(a) & isnan(b));
    if (rtol == 0 && atol == 0) return close;
    const DType wide = is_inexact(a.dtype()) ? compute_dtype(a.dtype()) : widest_float(a.device());
    const Tensor wanted = b.detach().to(wide);
    const Tensor gap = abs(a.detach().to(wide) - wanted);
    return close | (isfinite(gap) & le(gap, abs(wanted) * rtol + atol));
  });
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan)).item<bool>();
}

bool equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && all(eq(a, b)).item<bool>();
}

}  // namespace taper

#include "taper/ops/math/elementary.h"

#include <numbers>

#include "ops/math/pointwise_rule.h"
#include "ops/math/precision.h"
#include "primitives/special.h"

namespace taper {

using namespace detail;

namespace {

Tensor elementary(Op op, const Tensor& x) { return wrap(prim::apply(op, inexact_value(x))); }

// Below float64, the vector logarithm in float64 is quicker and rounds to the same number.
Tensor log_to_base(prim::Special function, double factor, const Tensor& x) {
  return fused(value_of(x), [&] {
    if (is_complex(x.dtype())) return log(x) * factor;
    if (x.dtype() == float64 || widest_float(x.device()) == float32)
      return rounded_like(wrap(prim::special(function, 0, value_of(widened(x)))), x);
    return rounded_like(log(x.to(float64)) * factor, x);
  });
}

}  // namespace

Tensor abs(const Tensor& x) {
  if (is_complex(x.dtype())) return binary(Op::kHypot, real(x), imag(x));
  return wrap(prim::apply(Op::kAbs, value_of(x)));
}

Tensor sqrt(const Tensor& x) { return elementary(Op::kSqrt, x); }
Tensor exp(const Tensor& x) { return elementary(Op::kExp, x); }
Tensor exp2(const Tensor& x) { return pow(2.0, x.to(inexact(x.dtype()))); }
Tensor expm1(const Tensor& x) { return elementary(Op::kExpm1, x); }
Tensor log(const Tensor& x) { return elementary(Op::kLog, x); }
Tensor log2(const Tensor& x) { return log_to_base(prim::Special::kLog2, std::numbers::log2e, x); }
Tensor log10(const Tensor& x) {
  return log_to_base(prim::Special::kLog10, std::numbers::log10e, x);
}
Tensor log1p(const Tensor& x) { return elementary(Op::kLog1p, x); }
Tensor sin(const Tensor& x) { return elementary(Op::kSin, x); }
Tensor cos(const Tensor& x) { return elementary(Op::kCos, x); }
Tensor tan(const Tensor& x) { return elementary(Op::kTan, x); }
Tensor asin(const Tensor& x) { return elementary(Op::kAsin, x); }
Tensor acos(const Tensor& x) { return elementary(Op::kAcos, x); }
Tensor atan(const Tensor& x) { return elementary(Op::kAtan, x); }
Tensor sinh(const Tensor& x) { return elementary(Op::kSinh, x); }
Tensor cosh(const Tensor& x) { return elementary(Op::kCosh, x); }
Tensor tanh(const Tensor& x) { return elementary(Op::kTanh, x); }
Tensor asinh(const Tensor& x) { return elementary(Op::kAsinh, x); }
Tensor acosh(const Tensor& x) { return elementary(Op::kAcosh, x); }
Tensor atanh(const Tensor& x) { return elementary(Op::kAtanh, x); }
Tensor sigmoid(const Tensor& x) { return elementary(Op::kSigmoid, x); }
Tensor erf(const Tensor& x) { return elementary(Op::kErf, x); }
Tensor erfc(const Tensor& x) { return elementary(Op::kErfc, x); }

}  // namespace taper

#include "taper/ops/elementary.h"

#include "primitives/elementwise.h"
#include "tensor/access.h"

namespace taper {

using namespace detail;

namespace {
Tensor elementary(Op op, const Tensor& x) { return wrap(prim::apply(op, inexact_value(x))); }
}  // namespace

Tensor sqrt(const Tensor& x) { return elementary(Op::kSqrt, x); }
Tensor exp(const Tensor& x) { return elementary(Op::kExp, x); }
Tensor expm1(const Tensor& x) { return elementary(Op::kExpm1, x); }
Tensor log(const Tensor& x) { return elementary(Op::kLog, x); }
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

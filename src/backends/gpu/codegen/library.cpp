#include "backends/gpu/codegen/library.h"

#include "backends/gpu/codegen/writer.h"

namespace taper::detail::codegen {

const char* const kCommonLibrary = R"(
// Devices divide 32-bit integers several times faster.
FUNCTION long quotient(long a, long b) { return (a | b) >> 32 ? a / b : (long)((uint)a / (uint)b); }
FUNCTION float from_bfloat16(ushort bits) { return AS(float, (uint)bits << 16); }
FUNCTION ushort to_bfloat16(float x) {
  const uint bits = AS(uint, x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
FUNCTION long integer_power(long base, long exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  ulong result = 1;
  for (ulong power = base; exponent != 0; exponent >>= 1, power *= power) {
    if (exponent & 1) result *= power;
  }
  return result;
}
)";

namespace {

// R is the real type, and C the complex one. The inverse functions follow Kahan, "Branch cuts for
// complex elementary functions" (1987).
constexpr const char* kComplexLibrary = R"(
FUNCTION C F(make)(R x, R y) { return PAIR(C, x, y); }
FUNCTION C F(conj)(C z) { return F(make)(z.x, -z.y); }
FUNCTION C F(times_i)(C z) { return F(make)(-z.y, z.x); }
FUNCTION C F(over_i)(C z) { return F(make)(z.y, -z.x); }
FUNCTION C F(neg)(C z) { return F(make)(-z.x, -z.y); }
FUNCTION C F(add)(C a, C b) { return F(make)(a.x + b.x, a.y + b.y); }
FUNCTION C F(sub)(C a, C b) { return F(make)(a.x - b.x, a.y - b.y); }
FUNCTION C F(mul)(C a, C b) { return F(make)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
FUNCTION uchar F(eq)(C a, C b) { return a.x == b.x && a.y == b.y; }
FUNCTION uchar F(ne)(C a, C b) { return !F(eq)(a, b); }
FUNCTION C F(div)(C a, C b) {
  if (b.y == 0) return F(make)(a.x / b.x, a.y / b.x);
  if (fabs(b.x) < fabs(b.y)) {
    a = F(over_i)(a);
    b = F(over_i)(b);
  }
  const R ratio = b.y / b.x, scale = b.x + b.y * ratio;
  return F(make)((a.x + a.y * ratio) / scale, (a.y - a.x * ratio) / scale);
}
FUNCTION C F(sqrt)(C z) {
  if (isinf(z.y)) return F(make)(INFINITY, z.y);
  if (z.x == 0 && z.y == 0) return F(make)(0, z.y);
  const R large = sqrt(hypot(z.x / 2, z.y / 2) + fabs(z.x) / 2), small = fabs(z.y) / (2 * large);
  return z.x >= 0 ? F(make)(large, copysign(small, z.y)) : F(make)(small, copysign(large, z.y));
}
FUNCTION C F(exp)(C z) {
  const R size = exp(z.x);
  return z.y == 0 ? F(make)(size, z.y) : F(make)(size * cos(z.y), size * sin(z.y));
}
FUNCTION C F(expm1)(C z) {
  if (!(fabs(z.x) < 1)) return F(sub)(F(exp)(z), F(make)(1, 0));
  const R sine = sin(z.y / 2);
  return F(make)(expm1(z.x) * cos(z.y) - 2 * sine * sine, exp(z.x) * sin(z.y));
}
FUNCTION C F(log)(C z) { return F(make)(log(hypot(z.x, z.y)), atan2(z.y, z.x)); }
FUNCTION C F(log1p)(C z) {
  if (!(4 * (z.x * z.x + z.y * z.y) < 1)) return F(log)(F(make)(1 + z.x, z.y));
  return F(make)(log1p(z.x * (2 + z.x) + z.y * z.y) / 2, atan2(z.y, 1 + z.x));
}
FUNCTION C F(pow)(C a, C b) {
  const R size = fabs(b.x);
  if (b.y != 0 || !(size <= 64) || size != trunc(size)) {
    return a.x == 0 && a.y == 0 && b.x > 0 ? F(make)(0, 0) : F(exp)(F(mul)(b, F(log)(a)));
  }
  C result = F(make)(1, 0);
  for (int bits = (int)size; bits != 0; bits >>= 1, a = F(mul)(a, a)) {
    if (bits & 1) result = F(mul)(result, a);
  }
  return b.x < 0 ? F(div)(F(make)(1, 0), result) : result;
}
FUNCTION C F(sinh)(C z) { return F(make)(sinh(z.x) * cos(z.y), z.y == 0 ? z.y : cosh(z.x) * sin(z.y)); }
FUNCTION C F(cosh)(C z) { return F(make)(cosh(z.x) * cos(z.y), z.y == 0 ? z.y : sinh(z.x) * sin(z.y)); }
FUNCTION C F(tanh)(C z) {
  if (fabs(z.x) > 20) return F(make)(copysign((R)1, z.x), 2 * sin(2 * z.y) * exp(-2 * fabs(z.x)));
  const R s = sinh(z.x), c = cos(z.y), scale = s * s + c * c;
  return F(make)(s * cosh(z.x) / scale, sin(z.y) * c / scale);
}
FUNCTION C F(sin)(C z) { return F(over_i)(F(sinh)(F(times_i)(z))); }
FUNCTION C F(cos)(C z) { return F(cosh)(F(times_i)(z)); }
FUNCTION C F(tan)(C z) { return F(over_i)(F(tanh)(F(times_i)(z))); }
FUNCTION C F(asin)(C z) {
  const C a = F(sqrt)(F(make)(1 - z.x, -z.y)), b = F(sqrt)(F(make)(1 + z.x, z.y));
  return F(make)(atan2(z.x, a.x * b.x - a.y * b.y), asinh(a.x * b.y - a.y * b.x));
}
FUNCTION C F(acos)(C z) {
  const C a = F(sqrt)(F(make)(1 - z.x, -z.y)), b = F(sqrt)(F(make)(1 + z.x, z.y));
  return F(make)(2 * atan2(a.x, b.x), asinh(b.x * a.y - b.y * a.x));
}
FUNCTION C F(acosh)(C z) {
  const C a = F(sqrt)(F(make)(z.x - 1, z.y)), b = F(sqrt)(F(make)(z.x + 1, z.y));
  return F(make)(asinh(a.x * b.x + a.y * b.y), 2 * atan2(a.y, b.x));
}
FUNCTION C F(asinh)(C z) { return F(over_i)(F(asin)(F(times_i)(z))); }
FUNCTION C F(atanh)(C z) {
  const C twice = F(sub)(F(log1p)(z), F(log1p)(F(neg)(z)));
  return F(make)(twice.x / 2, twice.y / 2);
}
FUNCTION C F(atan)(C z) { return F(over_i)(F(atanh)(F(times_i)(z))); }
FUNCTION C F(sigmoid)(C z) {
  const C one = F(make)(1, 0), small = F(exp)(z.x < 0 ? z : F(neg)(z));
  return F(div)(z.x < 0 ? small : one, F(add)(one, small));
}
#undef R
#undef C
#undef F
)";

}  // namespace

std::string complex_library(DType dtype) {
  return text("#define R ", type_name(to_real(dtype)), "\n#define C ", type_name(dtype),
              "\n#define F(name) name##_", dtype, kComplexLibrary);
}

}  // namespace taper::detail::codegen

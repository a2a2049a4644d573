#include "primitives/special.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "primitives/elementwise.h"

namespace taper::detail::prim {
namespace {

using enum Special;

constexpr const char* kNames[] = {
    "log2",        "log10",     "lgamma",     "erfinv",      "ndtri",           "erfcx",
    "airy_ai",     "bessel_j",  "bessel_y",   "bessel_i",    "scaled_bessel_i", "scaled_bessel_k",
    "zeta",        "igamma",    "igammac",    "chebyshev_t", "chebyshev_u",     "chebyshev_v",
    "chebyshev_w", "hermite_h", "hermite_he", "laguerre",    "legendre",        "gcd"};
static_assert(std::size(kNames) == static_cast<int>(kGcd) + 1);

// The n-th derivative in `a` of the gamma density exp(g), by Leibniz's rule on f' = g' f.
Value gamma_density(int64_t n, const Value& a, const Value& x) {
  const Value flat = eq(a, 1) & eq(x, 0);
  const Value log_x = log(where(flat, constant(1, x), x));
  std::vector<Value> f{exp((a - 1) * log_x - x - special(kLogGamma, 0, a))}, g;
  for (int64_t k = 1; k <= n; ++k) {
    g.push_back(k == 1 ? log_x - special(kLogGamma, 1, a) : -special(kLogGamma, k, a));
    Value total;
    double binomial = 1;
    for (int64_t j = 0; j < k; ++j) {
      total = add_defined(total, g[j] * f[k - 1 - j] * binomial);
      binomial = binomial * static_cast<double>(k - 1 - j) / static_cast<double>(j + 1);
    }
    f.push_back(total);
  }
  return f.back();
}

// The Bessel functions' derivatives are means of their neighbours in order.
Value neighbours(Special function, int64_t n, const Value& x, bool opposite) {
  const Value above = special(function, n + 1, x);
  if (n == 0) return opposite ? -above : above;
  const Value below = special(function, n - 1, x);
  return (opposite ? below - above : below + above) * 0.5;
}

// The slope of exp(-|x|) I(x) or exp(x) K(x). `near` is its form in neighbouring orders, which
// cancels for a large x, where Hankel's expansion is differentiated instead.
Value scaled_bessel_slope(bool is_first_kind, int64_t n, const Value& x, const Value& near) {
  using std::numbers::pi;
  const auto square = static_cast<double>(n * n);
  const Value threshold = constant(40 + square, x);
  const Value is_far = lt(threshold, is_first_kind ? apply(Op::kAbs, x) : x);
  const Value size = where(is_far, apply(Op::kAbs, x), threshold);
  const Value step = (is_first_kind ? -0.125 : 0.125) / size;
  Value series = constant(0, x);
  for (double k = x.dtype() == float64 ? 14 : 6; k > 0; --k)
    series = (series + (k + 0.5)) * step * ((4 * square - (2 * k - 1) * (2 * k - 1)) / k);
  Value far = (series + 0.5) * -std::sqrt(is_first_kind ? 0.5 / pi : pi / 2) / size / sqrt(size);
  if (is_first_kind && n % 2 == 0) far = far * apply(Op::kSign, x);
  return where(is_far, far, near);
}

Value slope_in_first(Special function, int64_t n, const Site& site) {
  using namespace std::numbers;
  const Value x = site.input(0), z = site.output();
  switch (function) {
    case kLog2: return log2e / x;
    case kLog10: return log10e / x;
    case kErfinv: return exp(z * z) * (0.5 / inv_sqrtpi);
    case kNdtri: return exp(z * z * 0.5) * (sqrt2 / inv_sqrtpi);
    case kAiry: return n == 0 ? special(kAiry, 1, x) : x * special(kAiry, 0, x);
    case kBesselJ:
    case kBesselY: return neighbours(function, n, x, true);
    case kBesselI: return neighbours(function, n, x, false);
    case kScaledBesselI:
      return scaled_bessel_slope(true, n, x,
                                 neighbours(function, n, x, false) - apply(Op::kSign, x) * z);
    case kScaledBesselK:
      return scaled_bessel_slope(false, n, x, z - neighbours(function, n, x, false));
    default: return special(function, n + 1, x, site.input_count() > 1 ? site.input(1) : Value());
  }
}

Value slope_in_second(Special function, int64_t n, const Value& x, const Value& y) {
  if (function == kLowerGamma) return gamma_density(n, x, y);
  if (function == kUpperGamma) return -gamma_density(n, x, y);
  if (function != kZeta) return {};
  const Value leading = -x * special(kZeta, n, x + 1, y);
  return n == 0 ? leading : leading - special(kZeta, n - 1, x + 1, y) * static_cast<double>(n);
}

const struct SpecialFunction final : Elementwise {
  using Elementwise::Elementwise;

  DType result_dtype(Inputs inputs, const Attrs& attrs) const override {
    const auto [function, order] = attrs.as<SpecialAttrs>();
    const char* const op = kNames[static_cast<int>(function)];
    const DType dtype = inputs[0].dtype();
    if (function == kGcd ? !is_integral(dtype) : !is_floating_point(dtype)) {
      fail(op, "is not defined for ", dtype, " tensors");
    }
    if (inputs.back().dtype() != dtype)
      fail(op, "needs operands of one dtype, got ", dtype, " and ", inputs.back().dtype());
    if (inputs.size() > 1 && order > kMaxSpecialOrder) {
      fail<NotImplementedError>(op, "has derivatives in its first argument up to order ",
                                kMaxSpecialOrder);
    }
    return dtype;
  }
  Value partial(std::size_t i, const Site& site, const Value& t) const override {
    const auto [function, n] = site.attrs().as<SpecialAttrs>();
    const Value slope = i == 0 ? slope_in_first(function, n, site)
                               : slope_in_second(function, n, site.input(0), site.input(1));
    return slope ? t * slope : slope;
  }
} special_primitive("special");

const struct Sample final : Elementwise {
  using Elementwise::Elementwise;

  DType result_dtype(Inputs inputs, const Attrs&) const override { return inputs[1].dtype(); }
  Value partial(std::size_t, const Site&, const Value&) const override { return {}; }
  bool is_differentiable() const override { return false; }
} sample_primitive("sample");

}  // namespace

void SpecialAttrs::fields(FieldVisitor& visit) {
  visit.choice("function", function, kNames), visit("order", order);
}

Value special(Special function, int64_t order, const Value& x, const Value& y) {
  const Attrs attrs = SpecialAttrs{function, order};
  return y ? bind_one(special_primitive, {x, y}, attrs) : bind_one(special_primitive, {x}, attrs);
}

Value sample(Sampler sampler, const Value& seeds, const Value& a, const Value& b) {
  return bind_one(sample_primitive, {seeds, a, b}, SampleAttrs{sampler});
}

}  // namespace taper::detail::prim

#include <cmath>
#include <numeric>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

using prim::Special;

double evaluate(Special function, int64_t n, double x, double y) {
  switch (function) {
    case Special::kLog2: return std::log2(x);
    case Special::kLog10: return std::log10(x);
    case Special::kLogGamma: return log_gamma(n, x);
    case Special::kErfinv: return erfinv(x);
    case Special::kNdtri: return ndtri(x);
    case Special::kErfcx: return erfcx(n, x);
    case Special::kAiry: return airy(n == 1, x);
    case Special::kBesselJ: return ::jn(static_cast<int>(n), x);
    case Special::kBesselY: return ::yn(static_cast<int>(n), x);
    case Special::kBesselI: return bessel_i(n, x, false);
    case Special::kScaledBesselI: return bessel_i(n, x, true);
    case Special::kScaledBesselK: return scaled_bessel_k(static_cast<double>(n), x);
    case Special::kZeta: return zeta(n, x, y);
    case Special::kLowerGamma: return incomplete_gamma(false, n, x, y);
    case Special::kUpperGamma: return incomplete_gamma(true, n, x, y);
    default: return orthogonal_polynomial(function, n, x, y);
  }
}

// Gives `body` the inputs, and a place for the output, as arrays of float64 or int64 that are laid
// out as the output is.
template <class Body>
void over_wide_elements(const KernelCall& call, const Body& body) {
  const Value& out = call.outputs[0];
  const auto is_ready = [&](const Value& x) {
    return (x.dtype() == float64 || x.dtype() == int64) && x.shape() == out.shape() &&
           x.strides() == out.strides();
  };
  const auto scratch = [&](const Value& x) {
    return host_value(
        {{out.shape(), is_inexact(x.dtype()) ? float64 : int64, Device()}, out.strides(), 0});
  };
  Values inputs;
  for (const Value& input : call.inputs) {
    inputs.push_back(is_ready(input) ? input : scratch(input));
    if (!is_ready(input)) copy_elements(inputs.back(), input);
  }
  const Value result = is_ready(out) ? out : scratch(out);
  parallel_for(out.numel().concrete(), 1024,
               [&](int64_t begin, int64_t end) { body(inputs, result, begin, end); });
  if (!is_ready(out)) copy_elements(out, result);
}

void gcd_elements(Inputs in, const Value& out, int64_t begin, int64_t end) {
  const auto size = [](int64_t x) {
    return x < 0 ? -static_cast<uint64_t>(x) : static_cast<uint64_t>(x);
  };
  const int64_t *a = in[0].data<int64_t>(), *b = in[1].data<int64_t>();
  auto* const result = out.data<uint64_t>();
  for (int64_t i = begin; i < end; ++i) result[i] = std::gcd(size(a[i]), size(b[i]));
}

void special_kernel(const KernelCall& call) {
  const Special function = call.attrs.as<prim::SpecialAttrs>().function;
  const int64_t order = call.attrs.as<prim::SpecialAttrs>().order;
  if (const Loop loop = vector_loop(function, order, call.outputs[0].dtype()))
    return map_elements(loop, {{call.outputs[0], call.inputs[0]}}, 32);
  if (function == Special::kGcd) return over_wide_elements(call, gcd_elements);
  over_wide_elements(call, [&](Inputs in, const Value& out, int64_t begin, int64_t end) {
    const double *x = in.front().data<double>(), *y = in.back().data<double>();
    auto* const result = out.data<double>();
    for (int64_t i = begin; i < end; ++i) result[i] = evaluate(function, order, x[i], y[i]);
  });
}

void sample_kernel(const KernelCall& call) {
  const auto sampler = call.attrs.as<prim::SampleAttrs>().sampler;
  over_wide_elements(call, [&](Inputs in, const Value& out, int64_t begin, int64_t end) {
    const auto* const seeds = in[0].data<uint64_t>();
    const double *a = in[1].data<double>(), *b = in[2].data<double>();
    auto* const result = out.data<double>();
    for (int64_t i = begin; i < end; ++i) result[i] = sample(sampler, seeds[i], a[i], b[i]);
  });
}

const KernelRegistration kRegistration{{"special", special_kernel}, {"sample", sample_kernel}};

}  // namespace
}  // namespace taper::detail::cpu::special

#include "taper/ops/random.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/math/pointwise_rule.h"
#include "ops/math/precision.h"
#include "primitives/check.h"
#include "primitives/special.h"
#include "taper/ops/index/ordering.h"
#include "taper/ops/reduce/scans.h"
#include "transforms/batch.h"

namespace taper {

using namespace detail;
using prim::Distribution;

namespace {

int significant_bits(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? 11 : 8;
  return dtype == float32 ? 24 : 53;
}

// In the dtype that `type` is computed in. Each part of a complex number is drawn alone.
Tensor wide_draw(Distribution distribution, Type type, const Generator& generator, const char* op) {
  const DType dtype = compute_dtype(type.dtype);
  if (!is_inexact(dtype)) fail(op, "needs a floating-point or complex dtype, got ", dtype);
  if (is_complex(dtype)) type.shape.push_back(2);
  type.dtype = to_real(dtype);
  const Value parts = draw(generator, distribution, type, op);
  if (!is_complex(dtype)) return wrap(parts);
  return wrap(prim::bitcast(
      distribution == Distribution::kNormal ? parts * (std::numbers::sqrt2 / 2) : parts, dtype));
}

Tensor uniform(const Type& type, const Generator& generator, const char* op) {
  const Tensor u = wide_draw(Distribution::kUniform, type, generator, op);
  if (!is_half(type.dtype)) return u;
  // Rounding to nearest could give 1.
  const double steps = std::ldexp(1.0, significant_bits(type.dtype));
  return floor(u * steps) / steps;
}

Tensor random_bits(const Shape& shape, Device device, const Generator& generator, const char* op) {
  return wrap(draw(generator, Distribution::kBits, {shape, int64, device}, op));
}

// Uniform in [0, 1), in steps of 2^-53. A device without float64 gets the same numbers, rounded.
Tensor fine_uniform(const Shape& shape, Device device, const Generator& generator, const char* op) {
  if (widest_float(device) == float64) return uniform({shape, float64, device}, generator, op);
  const Tensor steps =
      bitwise_right_shift(random_bits(shape, device, generator, op), 11) & ((int64_t{1} << 53) - 1);
  return clamp_max(steps.to(float32) * 0x1p-53, 1 - 0x1p-24);
}

// Strictly inside (0, 1), so that transforms of it have finite, long tails.
Tensor open_uniform(const Tensor& like, const Generator& generator, const char* op) {
  return clamp_min(fine_uniform(like.shape(), like.device(), generator, op), 0x1p-54);
}

// `reason` shows the first offending element in place of "{}".
void check_elements(const Tensor& holds, const Tensor& x, const char* op, const char* reason) {
  prim::check(value_of(holds), ErrorKind::kRuntime, op, reason, value_of(x.detach()));
}

// The greatest n for which the dtype holds every integer from 0 to n.
int64_t counts_to(DType dtype) {
  if (is_inexact(dtype)) return int64_t{1} << significant_bits(to_real(dtype));
  if (dtype == bool_ || dtype == uint8) return dtype == bool_ ? 1 : 255;
  return INT64_MAX >> (64 - 8 * itemsize(dtype));
}

// Integers in [low, last].
Tensor integers(int64_t low, int64_t last, const Type& type, const Generator& generator,
                const char* op) {
  const int64_t highest = counts_to(type.dtype);
  const int64_t lowest = type.dtype <= uint8 ? 0 : -highest - is_integral(type.dtype);
  if (low < lowest || last > highest) {
    fail(op, "needs bounds within [", lowest, ", ", highest, "] for ", type.dtype, ", got ", low,
         " to ", last);
  }
  const auto bits = [&] { return random_bits(type.shape, type.device, generator, op) & INT64_MAX; };
  // A remainder of 63 bits is even only over a short range, so a long one is drawn in two parts.
  const uint64_t span = static_cast<uint64_t>(last) - static_cast<uint64_t>(low);
  const int shift = std::max(0, static_cast<int>(std::bit_width(span)) - 32);
  const auto top = static_cast<int64_t>(span >> shift);
  Tensor offset = fmod(bits(), top + 1);
  if (shift > 0) {
    const int64_t block = int64_t{1} << shift;
    const Tensor lower =
        fmod(bits(), where(eq(offset, top), static_cast<int64_t>(span & (block - 1)) + 1, block));
    offset = offset * block + lower;
  }
  return (offset + low).to(type.dtype);
}

int64_t last_below(int64_t low, int64_t high, const char* op) {
  if (low >= high) fail(op, "needs a lower bound below the upper one, got ", low, " and ", high);
  return high - 1;
}

void check_probabilities(const Tensor& p, const char* op) {
  check_elements(ge(p, 0) & le(p, 1), p, op, "needs probabilities in [0, 1], got {}");
}

Tensor sampled(prim::Sampler sampler, const Tensor& a, const Operand& b, const Generator& generator,
               const char* op) {
  const Value first = prim::stop_gradient(value_of(widened_float(a, op)));
  const Value second = operand_value(b, first.dtype(), first.device());
  check_elements(ge(a, 0), a, op, "needs parameters of at least 0, got {}");
  const Tensor seeds =
      random_bits(broadcast_shapes(a.shape(), second.shape(), op), a.device(), generator, op);
  return wrap(prim::sample(sampler, value_of(seeds), first, second));
}

Tensor coin_flips(const Operand& p, const Tensor& like, const Generator& generator,
                  const char* op) {
  if (p.is_tensor()) {
    check_probabilities(widened_float(p.tensor(), op), op);
  } else if (!(p.scalar().to_double() >= 0 && p.scalar().to_double() <= 1)) {
    fail(op, "needs a probability in [0, 1], got ", p.scalar());
  }
  // Steps of 2^-24 would make a tiny probability far too likely.
  const Tensor drawn = fine_uniform(like.shape(), like.device(), generator, op);
  return lt(drawn, p).to(like.dtype());
}

void check_floating(const Tensor& x, const char* op) {
  if (!is_floating_point(x.dtype())) fail(op, "needs a floating-point tensor, got ", x.dtype());
}

void check_positive(double number, const char* role, const char* op) {
  if (!(number > 0)) fail(op, "needs a positive ", role, ", got ", number);
}

Tensor gaussian(const Tensor& like, double mean, double std, const Generator& generator,
                const char* op) {
  if (!(std >= 0)) fail(op, "needs a std of at least 0, got ", std);
  return wide_draw(Distribution::kNormal, value_of(like).type(), generator, op) * std + mean;
}

}  // namespace

Tensor rand(const Shape& shape, const Options& options, const Generator& generator) {
  const Type type = type_from(shape, options);
  return finish(value_of(uniform(type, generator, "rand").to(type.dtype)), options);
}

Tensor randn(const Shape& shape, const Options& options, const Generator& generator) {
  const Type type = type_from(shape, options);
  return finish(value_of(wide_draw(Distribution::kNormal, type, generator, "randn").to(type.dtype)),
                options);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const Options& options,
               const Generator& generator) {
  return finish(value_of(integers(low, last_below(low, high, "randint"),
                                  type_from(shape, options, int64), generator, "randint")),
                options);
}

Tensor rand_like(const Tensor& like, const Options& options, const Generator& generator) {
  return rand(like.shape(), options_like(like, options), generator);
}

Tensor randn_like(const Tensor& like, const Options& options, const Generator& generator) {
  return randn(like.shape(), options_like(like, options), generator);
}

Tensor randint_like(const Tensor& like, int64_t low, int64_t high, const Options& options,
                    const Generator& generator) {
  return randint(low, high, like.shape(), options_like(like, options), generator);
}

Tensor normal(const Operand& mean, const Operand& std, const Generator& generator) {
  const WidenedPair wide(mean, std);
  const Tensor spread = real(wide.b).detach();
  check_elements(ge(spread, 0), spread, "normal", "needs a std of at least 0, got {}");
  const Type type{broadcast_shapes(wide.a.shape(), wide.b.shape(), "normal"), wide.dtype,
                  common_device(values_of({wide.a, wide.b}), "normal")};
  return (wide_draw(Distribution::kNormal, type, generator, "normal") * wide.b + wide.a)
      .detach()
      .to(wide.dtype);
}

Tensor bernoulli(const Tensor& probs, const Generator& generator) {
  return coin_flips(probs, probs, generator, "bernoulli");
}

Tensor poisson(const Tensor& rates, const Generator& generator) {
  return rounded_like(sampled(prim::Sampler::kPoisson, rates, 0, generator, "poisson"), rates);
}

Tensor binomial(const Tensor& count, const Tensor& probs, const Generator& generator) {
  check_probabilities(probs, "binomial");
  return rounded_like(
      sampled(prim::Sampler::kBinomial, count, probs.detach(), generator, "binomial"), count);
}

Tensor standard_gamma(const Tensor& shape, const Generator& generator) {
  // A draw stays a normal number, so that its logarithm is finite.
  const double least =
      shape.dtype() == float64 ? 0x1p-1022 : (shape.dtype() == float16 ? 0x1p-14 : 0x1p-126);
  const Tensor drawn = sampled(prim::Sampler::kGamma, shape, least, generator, "standard_gamma");
  // Holding the distribution function P(a, x) fixed gives dx/da = -(dP/da) / (dP/dx).
  const auto partial = [](std::size_t i, const Site& site, const Value& t) {
    if (i == 1) return t;
    const DType wide = widest_float(t.device());
    const Value a = prim::convert(site.input(0), wide), x = prim::convert(site.output(), wide);
    const Value log_density =
        (a - 1) * prim::log(x) - x - prim::special(prim::Special::kLogGamma, 0, a);
    return t * prim::convert(
                   prim::special(prim::Special::kUpperGamma, 1, a, x) * prim::exp(-log_density),
                   t.dtype());
  };
  const auto body = [](Inputs in) { return prim::copy(in[1]); };
  return rounded_like(apply_pointwise({"standard_gamma", body, partial, true, true},
                                      values_of({widened(shape), drawn})),
                      shape);
}

Tensor multinomial(const Tensor& weights, const Size& count, bool replacement,
                   const Generator& generator) {
  const char* const op = "multinomial";
  if (weights.dim() != 1 && weights.dim() != 2)
    fail(op, "needs weights of shape [C] or [N, C], got ", weights.shape());
  if (count < 1 || weights.size(-1) < (replacement ? 1 : count)) {
    fail(op, "cannot draw ", count, " samples from ", weights.size(-1), " categories",
         replacement ? "" : " without replacement");
  }
  const Tensor wide = widened_float(weights, op).detach().to(widest_float(weights.device()));
  check_elements(ge(wide, 0) & isfinite(wide), wide, op,
                 "needs finite weights of at least 0, got {}");
  const Tensor peak = amax(wide, -1, true);
  check_elements(gt(peak, 0), peak, op, "needs a positive weight in every row, got a row of zeros");
  if (!replacement && !count.is(1)) {
    // Each category arrives at an exponential time with its weight as the rate, and the first win.
    const auto [times, order] =
        topk(wide / peak / -log(open_uniform(wide, generator, op)), count, -1);
    return order;
  }
  Tensor edges = cumsum(wide / peak, -1);
  // Rounding in a parallel sum must not give a category without weight some width.
  if (edges.dtype() == float32) edges = cummax(where(gt(wide, 0), edges, 0), -1).values;
  Shape shape = weights.shape();
  shape.back() = count;
  const Tensor fractions = 1 - fine_uniform(shape, weights.device(), generator, op);
  return searchsorted(edges, fractions * narrow(edges, -1, edges.size(-1) - 1, 1));
}

Tensor randperm(const Size& n, const Options& options, const Generator& generator) {
  const Type type = type_from({n}, options, int64);
  if (type.dtype != int64 && n - 1 > counts_to(type.dtype))
    fail("randperm", type.dtype, " cannot hold every integer below ", n);
  return finish(
      value_of(argsort(random_bits(type.shape, type.device, generator, "randperm")).to(type.dtype)),
      options);
}

const Tensor& uniform_(const Tensor& x, double from, double to, const Generator& generator) {
  if (!(from <= to) || !Scalar(to - from).fits(compute_dtype(x.dtype())) ||
      !std::isfinite(to - from)) {
    fail("uniform_", "needs bounds in order whose distance is a finite ", x.dtype(), ", got ", from,
         " and ", to);
  }
  const Tensor u = uniform(value_of(x).type(), generator, "uniform_") * (to - from);
  if (is_complex(x.dtype())) return x.copy_(u + Scalar::complex(from, from));
  const Tensor rounded = (u + from).to(x.dtype());
  return x.copy_(where(lt(rounded, to), rounded, from));
}

const Tensor& normal_(const Tensor& x, double mean, double std, const Generator& generator) {
  return x.copy_(gaussian(x, mean, std, generator, "normal_"));
}

const Tensor& log_normal_(const Tensor& x, double mean, double std, const Generator& generator) {
  check_floating(x, "log_normal_");
  check_positive(std, "std", "log_normal_");
  return x.copy_(exp(gaussian(x, mean, std, generator, "log_normal_")));
}

const Tensor& exponential_(const Tensor& x, double rate, const Generator& generator) {
  check_floating(x, "exponential_");
  check_positive(rate, "rate", "exponential_");
  return x.copy_(log(open_uniform(x, generator, "exponential_")) / -rate);
}

const Tensor& cauchy_(const Tensor& x, double median, double sigma, const Generator& generator) {
  check_floating(x, "cauchy_");
  check_positive(sigma, "sigma", "cauchy_");
  return x.copy_(tan((open_uniform(x, generator, "cauchy_") - 0.5) * std::numbers::pi) * sigma +
                 median);
}

const Tensor& geometric_(const Tensor& x, double p, const Generator& generator) {
  if (!(p > 0 && p < 1)) fail("geometric_", "needs p in (0, 1), got ", p);
  return x.copy_(ceil(log(open_uniform(x, generator, "geometric_")) / std::log1p(-p)));
}

const Tensor& bernoulli_(const Tensor& x, const Operand& p, const Generator& generator) {
  return x.copy_(coin_flips(p, x, generator, "bernoulli_"));
}

const Tensor& random_(const Tensor& x, int64_t from, std::optional<int64_t> to,
                      const Generator& generator) {
  const int64_t last = to ? last_below(from, *to, "random_") : std::max(from, counts_to(x.dtype()));
  return x.copy_(integers(from, last, value_of(x).type(), generator, "random_"));
}

}  // namespace taper

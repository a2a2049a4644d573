// Samplers that take an unbounded number of uniform numbers. Each element has a stream of its own.
//
// Poisson and binomial counts are exact at any size: a gamma or beta variable places one arrival in
// the middle, which leaves a smaller problem of the same kind (Ahrens and Dieter).
#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {
namespace {

// Below this mean, counting arrivals one at a time is quicker.
constexpr double kFewArrivals = 16;

class Stream {
 public:
  explicit Stream(uint64_t seed) : state_(seed) {}

  // Marsaglia and Tsang's method.
  double gamma(double shape) {
    if (shape < 1) {
      const double boost = std::pow(uniform(), 1 / shape);
      return gamma(shape + 1) * boost;
    }
    const double d = shape - 1.0 / 3, c = 1 / std::sqrt(9 * d);
    while (true) {
      const double z = normal(), w = c * z;
      if (w <= -1) continue;
      const double excess = w * (3 + w * (3 + w)), u = uniform();
      if (u < 1 - 0.0331 * z * z * z * z ||
          std::log(u) < z * z / 2 + d * (3 * std::log1p(w) - excess)) {
        return d * (1 + w) * (1 + w) * (1 + w);
      }
    }
  }

  double poisson(double rate) {
    double count = 0;
    while (rate > kFewArrivals) {
      const double arrivals = std::floor(rate - std::sqrt(rate)), time = gamma(arrivals);
      if (time >= rate) return count + binomial(arrivals - 1, rate / time);
      count += arrivals;
      rate -= time;
    }
    const double limit = std::exp(-rate);
    for (double product = uniform(); product > limit; product *= uniform()) ++count;
    return count;
  }

  double binomial(double trials, double p) {
    if (p > 0.5) return trials - binomial(trials, 1 - p);
    if (trials * p > kFewArrivals) {
      const double rank = std::floor(trials * p), before = gamma(rank);
      const double position = before / (before + gamma(trials + 1 - rank));
      if (position >= p) return binomial(rank - 1, p / position);
      return rank + binomial(trials - rank, (p - position) / (1 - position));
    }
    if (p == 0) return 0;
    const double log_failure = std::log1p(-p);
    for (double count = 0;; ++count) {
      trials -= std::ceil(std::log(uniform()) / log_failure);
      if (trials < 0) return count;
    }
  }

 private:
  // SplitMix64, mapped strictly inside (0, 1).
  double uniform() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return (static_cast<double>((z ^ (z >> 31)) >> 12) + 0.5) * 0x1p-52;
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  uint64_t state_;
};

}  // namespace

double sample(prim::Sampler sampler, uint64_t seed, double a, double b) {
  if (!(a >= 0)) return kNan;
  if (a == kInf) return a;
  Stream stream(seed);
  if (sampler == prim::Sampler::kGamma) return std::max(stream.gamma(a), b);
  if (sampler == prim::Sampler::kPoisson) return stream.poisson(a);
  return b >= 0 && b <= 1 ? stream.binomial(std::floor(a), b) : kNan;
}

}  // namespace taper::detail::cpu::special

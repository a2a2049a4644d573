// Random tensors.
#pragma once

#include "taper/core/generator.h"
#include "taper/tensor/tensor.h"

namespace taper {

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const Options& options = {},
            const Generator& generator = default_generator());
/// Normal with mean 0 and variance 1.
Tensor randn(const Shape& shape, const Options& options = {},
             const Generator& generator = default_generator());
/// Integers in [low, high), as int64 by default.
Tensor randint(int64_t low, int64_t high, const Shape& shape, const Options& options = {},
               const Generator& generator = default_generator());
/// As rand, with the shape, and by default the dtype and device, of `like`.
Tensor rand_like(const Tensor& like, const Options& options = {},
                 const Generator& generator = default_generator());
/// As randn, with the shape, and by default the dtype and device, of `like`.
Tensor randn_like(const Tensor& like, const Options& options = {},
                  const Generator& generator = default_generator());
/// As randint, with the shape, and by default the dtype and device, of `like`.
Tensor randint_like(const Tensor& like, int64_t low, int64_t high, const Options& options = {},
                    const Generator& generator = default_generator());
/// mean + std * randn, in the shape that they broadcast to. No gradient flows to either.
Tensor normal(const Operand& mean, const Operand& std,
              const Generator& generator = default_generator());
/// 1 with each element's probability, and otherwise 0.
Tensor bernoulli(const Tensor& probs, const Generator& generator = default_generator());
/// Poisson counts with these rates.
Tensor poisson(const Tensor& rates, const Generator& generator = default_generator());
/// The number of successes in `count` trials of probability `probs`.
Tensor binomial(const Tensor& count, const Tensor& probs,
                const Generator& generator = default_generator());
/// Gamma variables of scale 1. They are differentiable in the shape, at a fixed quantile.
Tensor standard_gamma(const Tensor& shape, const Generator& generator = default_generator());
/// Positions drawn from each row of weights, which need not sum to 1.
Tensor multinomial(const Tensor& weights, const Size& count, bool replacement = false,
                   const Generator& generator = default_generator());
/// 0, ..., n - 1 in random order, as int64 by default.
Tensor randperm(const Size& n, const Options& options = {},
                const Generator& generator = default_generator());

/// Fills x uniformly from [from, to).
const Tensor& uniform_(const Tensor& x, double from = 0, double to = 1,
                       const Generator& generator = default_generator());
/// Fills x from a normal distribution.
const Tensor& normal_(const Tensor& x, double mean = 0, double std = 1,
                      const Generator& generator = default_generator());
/// Fills x with the exponentials of normal numbers.
const Tensor& log_normal_(const Tensor& x, double mean = 1, double std = 2,
                          const Generator& generator = default_generator());
/// Fills x from the exponential distribution with this rate.
const Tensor& exponential_(const Tensor& x, double rate = 1,
                           const Generator& generator = default_generator());
/// Fills x from a Cauchy distribution.
const Tensor& cauchy_(const Tensor& x, double median = 0, double sigma = 1,
                      const Generator& generator = default_generator());
/// Fills x with the number of trials up to and including the first success.
const Tensor& geometric_(const Tensor& x, double p,
                         const Generator& generator = default_generator());
/// Fills x with 1 with probability p, and otherwise 0.
const Tensor& bernoulli_(const Tensor& x, const Operand& p = 0.5,
                         const Generator& generator = default_generator());
/// Fills x with integers in [from, to), by default up to the largest that the dtype counts to.
const Tensor& random_(const Tensor& x, int64_t from = 0, std::optional<int64_t> to = {},
                      const Generator& generator = default_generator());

}  // namespace taper

#include "taper/ops/random.h"

#include "binding/bind.h"
#include "binding/memory_format.h"
#include "ops/common.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using G = const Generator&;
using O = const Options&;
using Format = const std::string&;

template <Tensor (*kMake)(X, O, G)>
Tensor like(X x, O options, Format format, G generator) {
  return finish_in_format(kMake(x, {options.dtype, options.device}, generator), options, format);
}

Tensor integers_like(X x, int64_t low, int64_t high, O options, Format format, G generator) {
  return finish_in_format(randint_like(x, low, high, {options.dtype, options.device}, generator),
                          options, format);
}

template <auto kFill, class... Parameters>
Tensor filled(X x, Parameters... parameters, G generator) {
  return kFill(x, parameters..., generator);
}

const Bindings bindings([] {
  def("rand", "*size, options, generator=None", taper::rand);
  def("randn", "*size, options, generator=None", taper::randn);
  def("randint", "low, high, size, options, generator=None", taper::randint);
  def("randint", "high, size, options, generator=None",
      [](int64_t high, const Shape& shape, O options, G generator) {
        return randint(0, high, shape, options, generator);
      });
  const char* const copying = "input, options, memory_format=None, generator=None";
  def("rand_like", copying, like<taper::rand_like>, kNoMethod);
  def("randn_like", copying, like<taper::randn_like>, kNoMethod);
  def("randint_like", "input, low, high, options, memory_format=None, generator=None",
      integers_like, kNoMethod);
  def(
      "randint_like", "input, high, options, memory_format=None, generator=None",
      [](X x, int64_t high, O options, Format format, G generator) {
        return integers_like(x, 0, high, options, format, generator);
      },
      kNoMethod);
  def("normal", "mean, std=1.0, *, generator=None", taper::normal);
  def("normal", "mean, std, size, options, generator=None",
      [](double mean, double std, const Shape& shape, O options, G generator) {
        const Tensor drawn =
            normal_(empty(shape, {options.dtype, options.device}), mean, std, generator);
        return detail::finish(detail::value_of(drawn), options);
      });
  def("bernoulli", "input, *, generator=None", taper::bernoulli);
  def("bernoulli", "input, p, *, generator=None", [](X like, double p, G generator) -> Tensor {
    return bernoulli_(empty_like(like), p, generator);
  });
  def("poisson", "input, generator=None", taper::poisson, kNoMethod);
  def("binomial", "count, prob, generator=None", taper::binomial);
  def("standard_gamma", "input, generator=None", taper::standard_gamma, kNoMethod);
  def("multinomial", "input, num_samples, replacement=False, *, generator=None",
      taper::multinomial);
  def("randperm", "n, options, generator=None", taper::randperm);

  def("Tensor.uniform_", "input, a|from=0.0, b|to=1.0, *, generator=None",
      &filled<uniform_, double, double>);
  def("Tensor.normal_", "input, mean=0.0, std=1.0, *, generator=None",
      &filled<normal_, double, double>);
  def("Tensor.log_normal_", "input, mean=1.0, std=2.0, *, generator=None",
      &filled<log_normal_, double, double>);
  def("Tensor.exponential_", "input, lambd=1.0, *, generator=None", &filled<exponential_, double>);
  def("Tensor.cauchy_", "input, median=0.0, sigma=1.0, *, generator=None",
      &filled<cauchy_, double, double>);
  def("Tensor.geometric_", "input, p, *, generator=None", &filled<geometric_, double>);
  def("Tensor.bernoulli_", "input, p=0.5, *, generator=None", &filled<bernoulli_, const Operand&>);
  def("Tensor.random_", "input, to=None, *, generator=None",
      [](X x, std::optional<int64_t> to, G generator) -> Tensor {
        return random_(x, 0, to, generator);
      });
  def("Tensor.random_", "input, start|from, to?, *, generator=None",
      &filled<random_, int64_t, std::optional<int64_t>>);
});

}  // namespace
}  // namespace taper::python

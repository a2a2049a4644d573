#include "taper/ops/statistics.h"

#include "bind.h"

namespace taper::python {
namespace {

using X = const Tensor&;

template <auto kSpread>
void def_spread(const char* name, int flags = 0) {
  def(
      name, "input, unbiased", [](X x, bool unbiased) { return kSpread(x, {}, unbiased, false); },
      flags);
  def(
      name, "input, dim=None, *, correction=None, keepdim=False",
      [](X x, const Dims& dims, std::optional<double> correction, bool keepdim) {
        return kSpread(x, dims, correction.value_or(1), keepdim);
      },
      flags);
  def(
      name, "input, dim=None, unbiased=True, keepdim=False",
      [](X x, const Dims& dims, bool unbiased, bool keepdim) {
        return kSpread(x, dims, unbiased, keepdim);
      },
      flags);
}

const Bindings bindings([] {
  def_spread<taper::var>("var");
  def_spread<taper::std>("std");
  def_spread<taper::var_mean>("var_mean", kNoMethod);
  def_spread<taper::std_mean>("std_mean", kNoMethod);
  def("nansum", "input, dim=None, keepdim=False, *, dtype=None", taper::nansum);
  def("nanmean", "input, dim=None, keepdim=False, *, dtype=None", taper::nanmean);
  def("count_nonzero", "input, dim=None", taper::count_nonzero);
  def("cov", "input, *, correction=1, fweights=None, aweights=None", taper::cov);
  def("corrcoef", "input", taper::corrcoef);
});

}  // namespace
}  // namespace taper::python

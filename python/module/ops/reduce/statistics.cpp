#include "taper/ops/reduce/statistics.h"

#include "binding/bind.h"
#include "taper/ops/index/histograms.h"
#include "taper/ops/math/calculus.h"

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

Tensors gradient_of(X x, PyObject* spacing, const std::optional<Dims>& dims, int64_t edge_order) {
  std::vector<Operand> steps;
  if (PyTuple_Check(spacing) || PyList_Check(spacing)) {
    const Owned items(PySequence_Tuple(spacing));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i)
      steps.push_back(from_python<Operand>(PyTuple_GET_ITEM(items.get(), i), "gradient"));
  } else if (spacing != Py_None) {
    steps.push_back(from_python<Operand>(spacing, "gradient"));
  }
  return gradient(x, steps, dims, edge_order);
}

template <auto kIntegral>
void def_integral(const char* names) {
  def(names, "y, x, dim=-1", [](X y, X x, int64_t dim) { return kIntegral(y, x, dim); });
  def(names, "y, x=None, *, dx=1, dim=-1", [](X y, X x, const Operand& dx, int64_t dim) {
    if (x.defined()) detail::fail<TypeError>("trapezoid", "needs either x or dx, got both");
    return kIntegral(y, dx, dim);
  });
}

using Range = const std::vector<double>&;

Tensors with_only_edges(const Histogram& result) { return {result.totals, result.edges[0]}; }

Owned with_all_edges(const Histogram& result) {
  return Owned(
      PyTuple_Pack(2, Owned(to_python(result.totals)).get(), Owned(to_python(result.edges)).get()));
}

void define_histograms() {
  def("histc", "input, bins=100, min=0, max=0", taper::histc);
  def("histogram", "input, bins, *, weight=None, density=False -> hist, bin_edges",
      [](X x, X edges, X weight, bool density) {
        return with_only_edges(histogram(x, edges, weight, density));
      });
  def("histogram", "input, bins=100, *, range=None, weight=None, density=False -> hist, bin_edges",
      [](X x, const Size& bins, Range range, X weight, bool density) {
        return with_only_edges(histogram(x, bins, range, weight, density));
      });
  def(
      "histogramdd", "input, bins, *, weight=None, density=False -> hist, bin_edges",
      [](X x, const Tensors& edges, X weight, bool density) {
        return with_all_edges(histogramdd(x, edges, weight, density));
      },
      kNoMethod);
  def(
      "histogramdd", "input, bins, range=None, weight=None, density=False -> hist, bin_edges",
      [](X x, Shape bins, Range ranges, X weight, bool density) {
        if (bins.size() == 1 && x.dim() > 1) bins = Shape(x.size(-1).concrete(), bins[0]);
        return with_all_edges(histogramdd(x, bins, ranges, weight, density));
      },
      kNoMethod);
  def("bincount", "input, weights=None, minlength=0", taper::bincount);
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
  def("diff", "input, n=1, dim=-1, prepend=None, append=None", taper::diff);
  def("gradient", "input, *, spacing=None, dim=None, edge_order=1", gradient_of, kNoMethod);
  /// The integral by the trapezoid rule, over coordinates `x` or steps of `dx`.
  def_integral<taper::trapezoid>("trapezoid trapz");
  def_integral<taper::cumulative_trapezoid>("cumulative_trapezoid");
  define_histograms();
});

}  // namespace
}  // namespace taper::python

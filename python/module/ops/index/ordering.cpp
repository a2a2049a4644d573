#include "taper/ops/index/ordering.h"

#include "binding/bind.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/reduce/scans.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Y = const Operand&;
using Dim = std::optional<int64_t>;
using OfAll = Tensor (*)(X);
using Along = Selected (*)(X, int64_t, bool);

void def_selection(const char* name, OfAll of_all, Along along) {
  def(name, "input", of_all);
  def(name, "input, dim, keepdim=False -> values, indices", along);
}

Tensor search(X sorted, Y values, bool out_int32, std::optional<bool> right,
              const std::optional<std::string>& side, X sorter) {
  if (side && ((side != "left" && side != "right") || (side == "left" && right == true))) {
    detail::fail("searchsorted",
                 "needs side to be 'left' or 'right', and to agree with right, got '", *side, "'");
  }
  return searchsorted(sorted, values, side == "right" || right == true, sorter)
      .to(out_int32 ? int32 : int64);
}

Owned asked_for(const Distinct& distinct, bool inverse, bool counts) {
  Tensors results{distinct.values};
  if (inverse) results.push_back(distinct.inverse);
  if (counts) results.push_back(distinct.counts);
  return Owned(results.size() == 1 ? to_python(results[0]) : to_python(results));
}

// Results are always stable and sorted, which satisfies either value of `stable` and of `sorted`.
const Bindings bindings([] {
  def("max", "input, other", [](X a, X b) { return maximum(a, b); });
  def("min", "input, other", [](X a, X b) { return minimum(a, b); });
  def_selection("max", taper::max, taper::max);
  def_selection("min", taper::min, taper::min);
  def_selection("median", taper::median, taper::median);
  def_selection("nanmedian", taper::nanmedian, taper::nanmedian);
  def("aminmax", "input, *, dim=None, keepdim=False -> min, max", taper::aminmax);
  def("sort", "input, dim=-1, descending=False, *, stable?=False -> values, indices",
      [](X x, int64_t dim, bool descending, bool) { return sort(x, dim, descending); });
  def("argsort", "input, dim=-1, descending=False, *, stable=False",
      [](X x, int64_t dim, bool descending, bool) { return argsort(x, dim, descending); });
  def("msort", "input", taper::msort);
  def("topk", "input, k, dim=None, largest=True, sorted=True -> values, indices",
      [](X x, const Size& k, Dim dim, bool largest, bool) {
        return topk(x, k, dim.value_or(-1), largest);
      });
  def("kthvalue", "input, k, dim=None, keepdim=False -> values, indices",
      [](X x, const Size& k, Dim dim, bool keepdim) {
        return kthvalue(x, k, dim.value_or(-1), keepdim);
      });
  def("mode", "input, dim=-1, keepdim=False -> values, indices", taper::mode);
  const char* const at_level = "input, q, dim=None, keepdim=False, *, interpolation='linear'";
  def("quantile", at_level, taper::quantile);
  def("nanquantile", at_level, taper::nanquantile);
  def("searchsorted",
      "sorted_sequence, input|values|self, *, out_int32=False, right=None, side=None, sorter=None",
      search);
  def(
      "bucketize", "input, boundaries, *, out_int32=False, right=False",
      [](Y x, X boundaries, bool out_int32, bool right) {
        return bucketize(x, boundaries, right).to(out_int32 ? int32 : int64);
      },
      kNoMethod);
  def("isin", "elements|element, test_elements|test_element, *, assume_unique=False, invert=False",
      [](Y elements, Y candidates, bool, bool invert) {
        return isin(elements, candidates, invert);
      });
  def("unique", "input, sorted=True, return_inverse=False, return_counts=False, dim=None",
      [](X x, bool, bool inverse, bool counts, Dim dim) {
        return asked_for(unique(x, dim, {inverse, counts}), inverse, counts);
      });
  def("unique_consecutive", "input, return_inverse=False, return_counts=False, dim=None",
      [](X x, bool inverse, bool counts, Dim dim) {
        return asked_for(unique_consecutive(x, dim, {inverse, counts}), inverse, counts);
      });

  def("prod", "input, dim=None, keepdim=False, *, dtype=None", taper::prod);
  def("cumsum", "input, dim, *, dtype=None", taper::cumsum, kInPlace);
  def("cumprod", "input, dim, *, dtype=None", taper::cumprod, kInPlace);
  def("cummax", "input, dim -> values, indices", taper::cummax);
  def("cummin", "input, dim -> values, indices", taper::cummin);
  def("logcumsumexp", "input, dim", taper::logcumsumexp);
});

}  // namespace
}  // namespace taper::python

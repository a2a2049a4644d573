// A scan in logarithmic depth and linear work. Neighbours are combined in pairs, and the scan of
// those gives the results at odd positions. Each at an even position is one step from those:
//
//   odd = scan(x[0::2] . x[1::2]);  even = [x[0], odd . x[2::2]]
#include "control/checks.h"
#include "ops/common.h"
#include "taper/func/flat.h"
#include "taper/ops/shape/rearranging.h"
#include "taper/ops/shape/shaping.h"

namespace taper::detail::flat {
namespace {

using namespace control;

constexpr const char* kOp = "associative_scan";

Tensors sliced(const Tensors& xs, int64_t start, int64_t end, int64_t step = 1) {
  Tensors parts;
  for (const Tensor& x : xs) parts.push_back(x.slice(0, start, end, step));
  return parts;
}

Tensors combined(const Map& combine, Tensors earlier, const Tensors& later) {
  earlier.insert(earlier.end(), later.begin(), later.end());
  const auto each = [&](const Tensors& given, MappedDims&) {
    Tensors results = combine(given);
    const Values values = values_of(given);
    check_results(kOp, {}, types_of(values_of(results)), types_of(values.sub(later.size())),
                  "needs a function whose result has the shapes and dtypes of an element");
    return results;
  };
  return vmap(each, earlier, MappedDims(earlier.size(), 0), Randomness::kDifferent);
}

Tensors scanned(const Map& combine, const Tensors& xs, int64_t length) {
  if (length < 2) return xs;
  const int64_t pairs = length / 2;
  const Tensors odd = scanned(
      combine, combined(combine, sliced(xs, 0, 2 * pairs, 2), sliced(xs, 1, length, 2)), pairs);
  const Tensors rest =
      length > 2 ? combined(combine, sliced(odd, 0, (length - 1) / 2), sliced(xs, 2, length, 2))
                 : sliced(xs, 0, 0);
  Tensors results;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const Tensor even = cat({narrow(xs[i], 0, 0, 1), rest[i]});
    const Tensor both = flatten(stack({narrow(even, 0, 0, pairs), odd[i]}, 1), 0, 1);
    results.push_back(length % 2 == 0 ? both : cat({both, narrow(even, 0, pairs, 1)}));
  }
  return results;
}

}  // namespace

Tensors associative_scan(const Map& combine, const Tensors& given, int64_t dim, bool reverse) {
  if (given.empty()) fail<ValueError>(kOp, "needs a tensor among xs, got none");
  Tensors xs;
  for (const Tensor& x : given) {
    if (x.dim() == 0) fail<IndexError>(kOp, "needs xs with a dimension to go along, got 0-d");
    const Tensor moved = movedim(x, {wrap_dim(dim, x.dim(), kOp)}, {0});
    xs.push_back(reverse ? flip(moved, {0}) : moved);
    if (!require_equal(moved.size(0), xs[0].size(0), kOp))
      fail(kOp, "needs one length along dim ", dim, ", got ", xs[0].size(0), " and ",
           moved.size(0));
  }
  const int64_t length = xs[0].size(0).concrete();
  Tensors results = scanned(combine, xs, length);
  for (Tensor& result : results) {
    if (reverse || length < 2) result = reverse ? flip(result, {0}) : result.clone();
    result = movedim(result, {0}, {dim});
  }
  return results;
}

}  // namespace taper::detail::flat

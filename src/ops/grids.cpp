#include "taper/ops/grids.h"

#include "ops/index/indices.h"
#include "ops/math/precision.h"
#include "primitives/index.h"
#include "primitives/scan.h"
#include "taper/ops/index/gathering.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

namespace {

// The points in the device's best precision, or `base` to those powers.
Tensor spaced(const Operand& start, const Operand& end, const Size& steps,
              std::optional<double> base, Options options, const char* op) {
  if (!require_at_most(0, steps, op))
    fail(op, "needs a number of steps of at least 0, got ", steps);
  for (const Operand* bound : {&start, &end}) {
    if (!bound->is_tensor()) continue;
    if (bound->tensor().dim() > 0)
      fail(op, "needs numbers or 0-d tensors as bounds, got the shape ", bound->tensor().shape());
    if (!options.device || bound->tensor().device().type == DeviceType::kMeta)
      options.device = bound->tensor().device();
  }
  const bool complex = is_complex(start.dtype()) || is_complex(end.dtype());
  const Type type =
      type_from({steps}, options, complex ? to_complex(get_default_dtype()) : get_default_dtype());
  if (complex && !is_complex(type.dtype))
    fail(op, "needs a complex dtype for complex bounds, got ", type.dtype);
  const Device device = counting_device(type);
  const DType real = widest_float(device);
  const auto bound = [&](const Operand& x) {
    return as_tensor(is_integral(type.dtype) ? as_tensor(x, int64, device) : x,
                     is_complex(type.dtype) ? to_complex(real) : real, device);
  };
  const Tensor first = bound(start);
  const Tensor last = bound(end);
  const Tensor step = (last - first) / Size::max(steps - 1, 1);
  const Value counted = prim::iota(steps, device);
  return fused(counted, [&] {
    const Tensor place = wrap(counted).to(real);
    // Each half counts from its own end, so that both ends are exact.
    const Tensor points = where(place < Operand(Size::max(steps / 2, 1)), first + step * place,
                                last - step * (Operand(steps - 1) - place));
    return finish(value_of((base ? pow(*base, points) : points).to(type.dtype).to(type.device)),
                  options);
  });
}

// How many ways there are to take k of n.
Size choose(const Size& n, int64_t k) {
  Size ways = 1;
  for (int64_t i = 0; i < k && !ways.is(0); ++i) ways = ways * Size::max(n - i, 0) / (i + 1);
  return ways;
}

}  // namespace

Tensor linspace(const Operand& start, const Operand& end, const Size& steps,
                const Options& options) {
  return spaced(start, end, steps, {}, options, "linspace");
}

Tensor logspace(const Operand& start, const Operand& end, const Size& steps, double base,
                const Options& options) {
  return spaced(start, end, steps, base, options, "logspace");
}

Tensors meshgrid(const Tensors& vectors, const std::string& indexing) {
  if (vectors.empty()) fail("meshgrid", "needs at least one tensor, got an empty list");
  if (indexing != "ij" && indexing != "xy")
    fail("meshgrid", "needs indexing to be 'ij' or 'xy', got '", indexing, "'");
  Ints axes = range(0, std::ssize(vectors));
  if (indexing == "xy" && axes.size() > 1) std::swap(axes[0], axes[1]);
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(vectors[axis].numel());
  Tensors grids;
  for (const Tensor& vector : vectors) {
    if (vector.dim() > 1 || vector.dtype() != vectors[0].dtype()) {
      fail("meshgrid", "needs vectors of one dtype, ", vectors[0].dtype(), ", got ",
           value_of(vector).type());
    }
    Shape lying(shape.size(), 1);
    lying[axes[grids.size()]] = vector.numel();
    grids.push_back(vector.reshape(lying).expand(shape));
  }
  return grids;
}

Tensor cartesian_prod(const Tensors& vectors) {
  for (const Tensor& vector : vectors) {
    if (vector.dim() != 1) fail("cartesian_prod", "needs vectors, got the shape ", vector.shape());
  }
  return vectors.size() == 1 ? vectors[0] : stack(meshgrid(vectors), -1).flatten(0, -2);
}

// Builds the rows of positions a column at a time, and only those that can be completed.
Tensor combinations(const Tensor& x, int64_t count, bool with_replacement) {
  if (x.dim() != 1 || count < 0)
    fail("combinations", "needs a vector and a count of at least 0, got the shape ", x.shape(),
         " and ", count);
  if (count == 0) return x.narrow(0, 0, 0).clone();
  const Options whole_numbers{int64, x.device()};
  // Without replacement, column j holds j plus a choice that never falls.
  const Size choices = with_replacement ? x.size(0) : Size::max(x.size(0) - (count - 1), 0);
  if (choices == 0) return take(x, zeros({0, count}, whole_numbers));
  // A result too large to hold must fail now, and not after most of its columns.
  const int64_t fewest = std::max<int64_t>(choices.lower(), 1);
  empty({choose(Size(fewest) + (count - 1), std::min(count, fewest - 1)), count}, x.options());
  Tensor rows =
      choices == 1 ? zeros({1, count}, whole_numbers) : arange(choices, whole_numbers).unsqueeze(1);
  for (int64_t width = rows.size(1).concrete() + 1; width <= count; ++width) {
    const Value ends = prim::cumsum(value_of(Operand(choices) - rows.select(1, -1)), 0);
    const Size total =
        choose(choices + (width - 1),
               choices.is_symbolic() ? width : std::min(width, choices.concrete() - 1));
    const Tensor parent = wrap(run_numbers(ends, total));
    const Tensor next = arange(total, whole_numbers) - take(wrap(ends), parent) + choices;
    rows = cat({index_select(rows, 0, parent), next.unsqueeze(1)}, 1);
  }
  return take(x, with_replacement ? rows : rows + arange(count, whole_numbers));
}

}  // namespace taper

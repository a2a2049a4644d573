#include "taper/ops/index/histograms.h"

#include <cmath>

#include "ops/entry.h"
#include "ops/index/indices.h"
#include "ops/math/precision.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "taper/ops/grids.h"
#include "taper/ops/index/ordering.h"
#include "taper/ops/index/scattering.h"
#include "taper/ops/math/calculus.h"

namespace taper {

using namespace detail;

namespace {

// The given bounds or else those of the elements, widened, and moved apart if they are equal.
Extremes bounds_of(const Tensor& x, const double* given, double margin, const char* op) {
  const DType wide = widest_float(x.device());
  const auto bound = [&](double number) { return full({}, number, {wide, x.device()}); };
  Extremes bounds = given ? Extremes{bound(given[0]), bound(given[1])}
                          : (x.numel() == 0 ? Extremes{bound(0), bound(1)} : aminmax(x.detach()));
  const Tensor width = bounds.max.to(wide) - bounds.min.to(wide);
  prim::check(value_of((width >= 0) & (width < INFINITY)), ErrorKind::kRuntime, op,
              "needs a finite range that does not fall, got a width of {}", value_of(width));
  const Tensor apart = (width == 0).to(wide) * margin;
  return {bounds.min - apart, bounds.max + apart};
}

void check_bins(const Size& bins, const char* op) {
  if (!require_at_most(1, bins, op)) fail(op, "needs at least one bin, got ", bins);
}

void check_points(const Tensor& points, std::size_t coordinates) {
  if (points.dim() < 2 || !is_floating_point(points.dtype()) || points.size(-1) != coordinates) {
    fail("histogram", "needs floating-point points with the ", coordinates,
         " coordinates that the bins have, got ", value_of(points).type());
  }
}

// The total weight in each bin, where `inside` holds. Counts are exact, and sums are widened.
Tensor totals_of(const Tensor& bin, const Tensor& inside, const Size& bins, const Tensor& weight) {
  const DType wide = widest_float(bin.device());
  const Tensor none = zeros({bins + 1}, {weight.defined() ? wide : int64, bin.device()});
  const Operand each = weight.defined() ? Operand(weight.flatten().to(wide)) : 1;
  return wrap(
      value_of(scatter_add(none, 0, where(inside, bin, bins).flatten(), each).narrow(0, 0, bins)));
}

}  // namespace

Tensor histc(const Tensor& x, const Size& bins, double min, double max) {
  return run_operator("histc", x, [&] {
    check_bins(bins, "histc");
    const double given[] = {min, max};
    const Extremes bounds = bounds_of(x, min == max ? nullptr : given, 1, "histc");
    const Tensor points = x.detach().to(is_floating_point(x.dtype()) ? compute_dtype(x.dtype())
                                                                     : widest_float(x.device()));
    const Tensor low = bounds.min.to(points.dtype());
    const Tensor high = bounds.max.to(points.dtype());
    const Tensor bin =
        maximum(minimum(((points - low) * bins / (high - low)).to(int64), bins - 1), 0);
    return totals_of(bin, (points >= low) & (points <= high), bins, {}).to(x.dtype());
  });
}

Histogram histogram(const Tensor& x, const Tensor& edges, const Tensor& weight, bool density) {
  return histogramdd(x.unsqueeze(-1).unsqueeze(0), Tensors{edges},
                     weight.defined() ? weight.unsqueeze(0) : weight, density);
}

Histogram histogram(const Tensor& x, const Size& bins, const std::vector<double>& range,
                    const Tensor& weight, bool density) {
  return histogramdd(x.unsqueeze(-1).unsqueeze(0), Shape{bins}, range,
                     weight.defined() ? weight.unsqueeze(0) : weight, density);
}

Histogram histogramdd(const Tensor& points, const Tensors& edges, const Tensor& weight,
                      bool density) {
  const char* const op = "histogram";
  check_points(points, edges.size());
  const Shape each = points.shape().sub(0, points.dim() - 1);
  if (weight.defined() && !require_equal(weight.shape(), each, op))
    fail(op, "needs one weight for each point, got the shape ", weight.shape());
  Tensor bin = zeros(each, {int64, points.device()});
  Tensor inside = bin == 0;
  Histogram result;
  Shape shape;
  for (const Tensor& along : edges) {
    if (along.dim() != 1) fail(op, "needs vectors of edges, got the shape ", along.shape());
    const Size bins = along.size(0) - 1;
    check_bins(bins, op);
    const Tensor x = points.select(-1, shape.ssize());
    inside = inside & (x >= along[0]) & (x <= along[-1]);
    bin = bin * bins + searchsorted(along.narrow(0, 1, bins - 1), x, true);
    shape.push_back(bins);
    result.edges.push_back(along.clone());
  }
  Tensor totals = totals_of(bin, inside, numel(shape), weight).reshape(shape);
  if (density) totals = totals.to(widest_float(points.device())) / sum(totals);
  for (int64_t axis = 0; density && axis < shape.ssize(); ++axis) {
    totals = totals / wrap(lying_along(value_of(diff(edges[axis])), axis, shape.ssize()));
  }
  result.totals = wrap(value_of(totals.to(points.dtype())));
  return result;
}

Histogram histogramdd(const Tensor& points, const Shape& bins, const std::vector<double>& ranges,
                      const Tensor& weight, bool density) {
  check_points(points, bins.size());
  if (!ranges.empty() && ranges.size() != 2 * bins.size())
    fail("histogram", "needs a range of ", 2 * bins.size(), " numbers, got ", ranges.size());
  Tensors edges;
  for (int64_t axis = 0; axis < bins.ssize(); ++axis) {
    check_bins(bins[axis], "histogram");
    const Extremes bounds = bounds_of(
        points.select(-1, axis), ranges.empty() ? nullptr : &ranges[2 * axis], 0.5, "histogram");
    edges.push_back(linspace(bounds.min, bounds.max, bins[axis] + 1, points.options()));
  }
  return histogramdd(points, edges, weight, density);
}

Tensor bincount(const Tensor& x, const Tensor& weights, const Size& min_length) {
  return run_operator("bincount", x, [&] {
    const char* const op = "bincount";
    if (x.dim() != 1 || min_length < 0)
      fail(op, "needs a vector and a minlength of at least 0, got the shape ", x.shape(), " and ",
           min_length);
    if (weights.defined() && !require_equal(weights.shape(), x.shape(), op))
      fail(op, "needs weights of shape ", x.shape(), ", got ", weights.shape());
    const Tensor bin = wrap(index_value(x, op));
    prim::check(value_of(bin >= 0), ErrorKind::kRuntime, op, "needs integers of at least 0, got {}",
                value_of(bin));
    const Size bins =
        prim::bind_size(value_of(bin.numel().lower() > 0
                                     ? maximum(amax(bin) + 1, min_length)
                                     : amax(cat({bin + 1, full({1}, min_length, bin.options())}))),
                        kUnboundedSize);
    if (!weights.defined()) return scatter_add(zeros({bins}, bin.options()), 0, bin, 1);
    const DType dtype =
        weights.dtype() == float32 ? float32 : promote_types(weights.dtype(), float64);
    const Tensor each = weights.to(promote_types(dtype, widest_float(x.device())));
    return scatter_add(zeros({bins}, each.options()), 0, bin, each).to(dtype);
  });
}

}  // namespace taper

// A filter gives taps: which samples a position reads, and their weights. Resizing applies them an
// axis at a time, and sampling on a grid applies all their combinations.
#include "taper/ops/nn/resampling.h"

#include <cmath>
#include <numbers>

#include "ops/along_dim.h"
#include "ops/math/precision.h"
#include "primitives/index.h"
#include "primitives/kernel_attrs.h"
#include "primitives/window.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/nn/pooling.h"
#include "transforms/call.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;
using prim::far_cubic;
using prim::kCubicSlope;
using prim::near_cubic;

namespace {

// The place is a whole number in floating point. An undefined weight is 1.
struct Tap {
  Tensor place, weight;
};
using Taps = std::vector<Tap>;

Tensor whole(Op rounding, const Tensor& x) {
  return wrap(prim::apply(rounding, value_of(x.detach())));
}

// It has no derivative at the two ends, as beyond them.
Tensor clipped(const Tensor& place, const Size& size) {
  return where(place > 0, where(place < Operand(size - 1), place, size - 1), 0);
}

Taps taps_around(const Tensor& position, bool is_cubic) {
  const Tensor below = whole(Op::kFloor, position);
  const Tensor t = position - below;
  if (!is_cubic) return {{below, 1 - t}, {below + 1, t}};
  return {{below - 1, far_cubic(t + 1, kCubicSlope)},
          {below, near_cubic(t, kCubicSlope)},
          {below + 1, near_cubic(1 - t, kCubicSlope)},
          {below + 2, far_cubic(2 - t, kCubicSlope)}};
}

Tensor plus_weighted(const Tensor& total, const Tensor& samples, const Tensor& weight) {
  return fused(value_of(samples), [&] {
    const Tensor term = weight.defined() ? samples * weight : samples;
    return total.defined() ? total + term : term;
  });
}

// The resizing of one axis. `factor` is 0 if the sizes' ratio places the samples.
class Resize {
 public:
  Resize(const Tensor& x, int64_t axis, Size size, double factor, const InterpolateOptions& options)
      : x_(x),
        axis_(axis),
        from_(x.size(axis)),
        to_(std::move(size)),
        factor_(factor),
        options_(options) {}

  Tensor run() const {
    // As in PyTorch, only the plain cubic moves samples when a factor leaves the size as it is.
    const bool moves = factor_ > 0 && options_.mode == "bicubic" && !options_.antialias;
    if (known_equal(from_, to_) && !moves) return x_;
    if (options_.mode.starts_with("nearest")) return nearest();
    if (options_.antialias) return weighted(widened_taps());
    if (to_.is_symbolic()) return weighted(plain_taps());
    const prim::Resizing resizing{
        options_.mode == "bicubic" ? prim::Filter::kCubic : prim::Filter::kLinear, axis_ - x_.dim(),
        to_.concrete(), aligns_corners(), factor_};
    const auto body = [resizing, options = options_](Inputs in) {
      const Tensor x = wrap(in[0]);
      const Resize same(x, x.dim() + resizing.axis, resizing.size, resizing.factor, options);
      return Values{value_of(same.weighted(same.plain_taps()))};
    };
    return wrap(call_one({.name = "resize",
                          .body = body,
                          .accepts_leading_axes = true,
                          .kernel = {"resize", resizing}},
                         {value_of(x_)}));
  }

 private:
  Tensor weighted(const Taps& taps) const {
    Tensor total;
    for (const Tap& tap : taps) {
      total =
          plus_weighted(total, read(tap.place),
                        wrap(lying_along(value_of(tap.weight.to(x_.dtype())), axis_, x_.dim())));
    }
    return total;
  }

  bool aligns_corners() const { return options_.align_corners.value_or(false); }
  Tensor places() const { return arange(to_, {widest_float(x_.device()), x_.device()}); }
  Tensor read(const Tensor& place) const {
    return index_select(x_, axis_, clipped(place, from_).to(int64));
  }
  Tensor stretched(const Tensor& place) const {
    if (aligns_corners()) return place * (from_ - 1) / Size::max(to_ - 1, 1);
    return factor_ > 0 ? place / factor_ : place * from_ / to_;
  }

  Tensor nearest() const {
    const int64_t whole_ratio = to_.estimate() / from_.estimate();
    const double times = factor_ > 0 ? factor_ : static_cast<double>(whole_ratio);
    if (times == std::floor(times) && known_equal(from_ * static_cast<int64_t>(times), to_)) {
      return repeat_interleave(x_, static_cast<int64_t>(times), axis_);
    }
    const int64_t half = options_.mode == "nearest" ? 0 : 1;
    if (factor_ == 0) {
      const Tensor halves = arange(to_, {int64, x_.device()}) * 2 + half;
      return index_select(x_, axis_, floor_divide(halves * from_, to_ * 2));
    }
    // A factor such as 0.1 is not exact, and must not put a position just below a whole number.
    const Tensor position = stretched(places() + 0.5 * static_cast<double>(half));
    return read(position * (1 + (position.dtype() == float64 ? 1e-15 : 0x1p-21)));
  }

  Taps plain_taps() const {
    const Tensor position =
        aligns_corners() ? stretched(places()) : stretched(places() + 0.5) - 0.5;
    const bool is_cubic = options_.mode == "bicubic";
    return taps_around(is_cubic ? position : maximum(position, 0), is_cubic);
  }

  Tensor filter(const Tensor& d) const {
    if (options_.mode == "bicubic")
      return where(d < 1, near_cubic(d, -0.5), where(d < 2, far_cubic(d, -0.5), 0));
    if (options_.mode != "lanczos") return maximum(1 - d, 0);
    const Tensor angle = maximum(d, 1e-30) * std::numbers::pi;
    return where(d < 3, 3 * sin(angle) * sin(angle / 3) / square(angle), 0);
  }

  Taps widened_taps() const {
    const auto from = static_cast<double>(from_.concrete());
    const auto to = static_cast<double>(to_.concrete());
    const double step = aligns_corners() ? (to > 1 ? (from - 1) / (to - 1) : 0)
                                         : (factor_ > 0 ? 1 / factor_ : from / to);
    const double width = std::max(step, 1.0);
    const double reach =
        width * (options_.mode == "lanczos" ? 3 : (options_.mode == "bicubic" ? 2 : 1));
    const auto count = static_cast<int64_t>(std::min(std::ceil(2 * reach), from));
    const Tensor centre = (places() + 0.5) * step;
    const Tensor place = whole(Op::kFloor, maximum(centre - reach + 0.5, 0)) +
                         arange(count, centre.options()).unsqueeze(1);
    const Tensor raw = where(place < from, filter(abs(place + 0.5 - centre) / width), 0);
    const Tensor total = sum(raw, 0);
    const Tensor weight = raw / where(total == 0, 1, total);
    Taps taps;
    for (int64_t i = 0; i < count; ++i) taps.push_back({place[i], weight[i]});
    return taps;
  }

  const Tensor& x_;
  int64_t axis_;
  Size from_, to_;
  double factor_;
  const InterpolateOptions& options_;
};

void check_mode(const Tensor& x, const InterpolateOptions& options) {
  const char* const op = "interpolate";
  const std::string& mode = options.mode;
  const bool picks = mode == "nearest" || mode == "nearest-exact" || mode == "area";
  const bool is_planar = mode == "bilinear" || mode == "bicubic" || mode == "lanczos";
  const int64_t rank =
      picks ? x.dim() : (is_planar ? 4 : (mode == "linear" ? 3 : (mode == "trilinear" ? 5 : 0)));
  if (x.dim() != rank || rank < 3 || rank > 5)
    fail<NotImplementedError>(op, "has no mode '", mode, "' for the shape ", x.shape());
  if (picks && (options.align_corners || options.antialias))
    fail<ValueError>(op, "align_corners and antialias need an interpolating mode, got '", mode,
                     "'");
  if (mode == "lanczos" && (!options.antialias || options.align_corners == true)) {
    fail<ValueError>(op, "the mode 'lanczos' needs antialias, and cannot align corners");
  }
  if (!mode.starts_with("nearest") && !is_floating_point(x.dtype()) && x.dtype() != uint8) {
    fail<NotImplementedError>(op, "the mode '", mode,
                              "' needs a floating-point or uint8 tensor, got ", x.dtype());
  }
}

double factor_along(const InterpolateOptions& options, int64_t i) {
  return options.scale_factor[i % options.scale_factor.size()];
}

Shape resized_space(const Tensor& x, const InterpolateOptions& options) {
  const char* const op = "interpolate";
  const std::size_t given = options.size.size() + options.scale_factor.size();
  if (options.size.empty() == options.scale_factor.empty() ||
      (options.recompute_scale_factor && !options.size.empty())) {
    fail<ValueError>(op,
                     "needs either a size, or a scale_factor and perhaps recompute_scale_factor");
  }
  Shape space = x.shape().sub(2);
  if (given != 1 && given != space.size())
    fail<ValueError>(op, "needs 1 or ", space.size(), " sizes or factors for the shape ", x.shape(),
                     ", got ", given);
  for (int64_t i = 0; i < space.ssize(); ++i) {
    const Size from = space[i];
    if (!options.size.empty()) {
      space[i] = options.size[i % given];
    } else if (const double factor = factor_along(options, i); !(factor > 0 && factor < 0x1p31)) {
      fail(op, "needs a positive scale_factor, got ", factor);
    } else if (const double in_1024ths = factor * 1024; in_1024ths == std::floor(in_1024ths)) {
      space[i] = factor == std::floor(factor) ? from * static_cast<int64_t>(factor)
                                              : from * static_cast<int64_t>(in_1024ths) / 1024;
    } else {
      space[i] = static_cast<int64_t>(static_cast<double>(from.concrete()) * factor);
    }
    if (!require_at_most(1, Size::min(from, space[i]), op))
      fail(op, "needs sizes of at least 1, and would turn ", from, " into ", space[i]);
  }
  return space;
}

// One spatial axis of the input to grid_sample.
struct SampledAxis {
  Tensor within_bounds(const Tensor& position) const {
    if (padding == "zeros") return position;
    if (padding == "border") return clipped(position, size);
    const double edge = aligns_corners ? 0 : -0.5;
    const Size span = aligns_corners ? Size::max(size - 1, 1) : size;
    const Tensor phase = remainder(position - edge, span * 2);
    return clipped(where(phase < Operand(span), phase, Operand(span * 2) - phase) + edge, size);
  }

  Taps taps(const Tensor& coordinate, const std::string& mode) const {
    const Tensor position =
        aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (mode == "nearest") return {{whole(Op::kRound, within_bounds(position)), {}}};
    if (mode == "bilinear") return taps_around(within_bounds(position), false);
    Taps cubic = taps_around(position, true);
    for (Tap& tap : cubic) tap.place = within_bounds(tap.place);
    return cubic;
  }

  Size size;
  const std::string& padding;
  bool aligns_corners;
};

// From a grid [N, points, axes] to samples [N, C, points].
Tensor sample_at(const Tensor& x, const Tensor& grid, const std::string& mode,
                 const std::string& padding_mode, bool align_corners) {
  const int64_t axes = x.dim() - 2;
  const Tensor points = grid.unsqueeze(1);
  // Each axis gets one more sample, a zero, for all places that are out of bounds.
  Value samples = value_of(x);
  Taps corners{{}};
  for (int64_t i = 0; i < axes; ++i) {
    const SampledAxis axis{x.size(i + 2), padding_mode, align_corners};
    samples = prim::pad(samples, i + 2, 0, 1);
    const Taps earlier = std::exchange(corners, {});
    for (const Tap& tap : axis.taps(points.select(-1, axes - 1 - i), mode)) {
      const Tensor place = where((tap.place >= 0) & (tap.place < Operand(axis.size)),
                                 tap.place.to(int64), axis.size);
      for (const Tap& corner : earlier) {
        corners.push_back({i == 0 ? place : corner.place * (axis.size + 1) + place,
                           corner.weight.defined() ? corner.weight * tap.weight : tap.weight});
      }
    }
  }
  const Tensor flat = wrap(samples).flatten(2);
  Tensor total;
  for (const Tap& corner : corners)
    total = plus_weighted(total, take_along_dim(flat, corner.place, 2), corner.weight);
  return total;
}

Tensor sample_linearly(const Tensor& x, const Tensor& grid, const std::string& padding,
                       bool aligns) {
  using enum prim::GridPadding;
  const auto body = [=](Inputs in) {
    return Values{value_of(sample_at(wrap(in[0]), wrap(in[1]), "bilinear", padding, aligns))};
  };
  const auto option = padding == "zeros" ? kZeros : (padding == "border" ? kBorder : kReflection);
  const prim::GridSampleAttrs attrs{option, aligns};
  return wrap(call_one({.name = "grid_sample", .body = body, .kernel = {"grid_sample", attrs}},
                       {value_of(x), value_of(grid)}));
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  check_mode(x, options);
  const Shape space = resized_space(x, options);
  const DType wide = x.dtype() == uint8 ? float32 : compute_dtype(x.dtype());
  Tensor result = options.mode.starts_with("nearest") ? x : x.to(wide);
  if (options.mode == "area") {
    const auto pool = x.dim() == 3 ? adaptive_avg_pool1d
                                   : (x.dim() == 4 ? adaptive_avg_pool2d : adaptive_avg_pool3d);
    const Ints sizes = concrete(space);
    result = pool(result, std::vector<std::optional<int64_t>>(sizes.begin(), sizes.end()));
  } else {
    // Reading along the last axis is the slowest, so it is done while there is least to read.
    const bool grows = space.back().estimate() >= x.size(-1).estimate();
    for (int64_t step = 0; step < space.ssize(); ++step) {
      const int64_t i = grows ? space.ssize() - 1 - step : step;
      const double factor = options.scale_factor.empty() || options.recompute_scale_factor
                                ? 0
                                : factor_along(options, i);
      result = Resize(result, i + 2, space[i], factor, options).run();
    }
  }
  if (x.dtype() == uint8 && result.dtype() != uint8) result = clipped(result + 0.5, 256);
  return wrap_apart(value_of(result.to(x.dtype())), x);
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const std::string& mode,
                   const std::string& padding_mode, bool align_corners) {
  const char* const op = "grid_sample";
  if (mode != "bilinear" && mode != "nearest" && mode != "bicubic")
    fail<ValueError>(op, "needs mode to be bilinear, nearest or bicubic, got '", mode, "'");
  if (padding_mode != "zeros" && padding_mode != "border" && padding_mode != "reflection") {
    fail<ValueError>(op, "needs padding_mode to be zeros, border or reflection, got '",
                     padding_mode, "'");
  }
  const int64_t axes = x.dim() - 2;
  if (axes < 1 || axes > 3 || grid.dim() != x.dim() || !require_equal(grid.size(-1), axes, op) ||
      !require_equal(grid.size(0), x.size(0), op) ||
      !require_at_most(1, numel(x.shape().sub(2)), op)) {
    fail(op,
         "needs a non-empty [N, C, space...] and a grid [N, points..., dimensions of space], got ",
         x.shape(), " and ", grid.shape());
  }
  const DType dtype = autocast_float32(x).dtype();
  if (!is_floating_point(dtype) || autocast_float32(grid).dtype() != dtype) {
    fail(op, "needs an input and a grid of one floating-point dtype, got ", x.dtype(), " and ",
         grid.dtype());
  }
  const DType wide = compute_dtype(dtype);
  const Tensor points = grid.to(wide).flatten(1, -2);
  const Tensor total = mode == "bilinear"
                           ? sample_linearly(x.to(wide), points, padding_mode, align_corners)
                           : sample_at(x.to(wide), points, mode, padding_mode, align_corners);
  Shape shape = x.shape().sub(0, 2);
  shape.append(grid.shape().sub(1, axes + 1));
  return wrap(prim::reshape(value_of(total.to(dtype)), shape));
}

Tensor affine_grid(const Tensor& maps, const Shape& shape, bool align_corners) {
  const char* const op = "affine_grid";
  const int64_t axes = shape.ssize() - 2;
  if (axes != 2 && axes != 3)
    fail<NotImplementedError>(op, "needs a size of 4 or 5 dimensions, got ", shape);
  if (!is_floating_point(maps.dtype()) ||
      !require_equal(maps.shape(), {shape[0], axes, axes + 1}, op) ||
      !require_at_most(1, numel(shape), op)) {
    fail<ValueError>(op, "needs positive sizes and floating-point maps of shape ",
                     Shape{shape[0], axes, axes + 1}, ", got ", shape, " and ",
                     value_of(maps).type());
  }
  const Tensor wide = maps.to(compute_dtype(maps.dtype()));
  Shape column_shape(shape.size(), 1);
  column_shape.front() = shape[0];
  column_shape.back() = axes;
  Tensor grid = wide.select(2, axes).reshape(column_shape);
  for (int64_t i = 0; i < axes; ++i) {
    const Size& size = shape[i + 2];
    const Tensor coordinate = (2 * arange(size, wide.options()) - (size - 1)) /
                              (align_corners ? Size::max(size - 1, 1) : size);
    grid = grid + wide.select(2, axes - 1 - i).reshape(column_shape) *
                      wrap(lying_along(value_of(coordinate), i + 1, shape.ssize()));
  }
  return grid.to(maps.dtype());
}

}  // namespace taper

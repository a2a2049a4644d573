// Distances between points.
#include <cmath>

#include "ops/linalg/common.h"
#include "ops/math/precision.h"
#include "primitives/index.h"
#include "primitives/kernel_attrs.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

void check_distance(const Tensor& x, double p, const char* op) {
  if (!is_floating_point(x.dtype())) fail(op, "needs a floating-point tensor, got ", x.dtype());
  if (!(p >= 0)) fail(op, "needs p >= 0, got ", p);
}

// Of every row of `a` from every row of `b`.
Value differences(const Value& a, const Value& b) {
  return prim::unsqueeze(a, a.rank() - 1) - prim::unsqueeze(b, b.rank() - 2);
}

// The gradient of each distance in its difference. It is zero where the difference is.
Value slopes(const Value& a, const Value& b, const Value& distances, double p) {
  const Value d = differences(a, b);
  const Value length = prim::as_column(distances);
  if (p == 2) return over_length(d, length);
  const Value sign = prim::apply(Op::kSign, d);
  if (p == 0 || p == 1) return sign * p;
  if (std::isinf(p)) {
    const Value is_largest = prim::convert(prim::eq(prim::magnitude(d), length), d.dtype());
    return sign * is_largest / prim::sum(is_largest, {d.rank() - 1}, true);
  }
  const Value share =
      prim::where(prim::eq(d, 0), prim::constant(1, d), over_length(prim::magnitude(d), length));
  return sign * prim::apply(Op::kPow, share, prim::constant(p - 1, d));
}

Value pull_to_rows(const Value& a, const Value& b, const Value& distances, const Value& cotangent,
                   double p) {
  const auto body = [p](Inputs in) -> Values {
    return {prim::sum(slopes(in[0], in[1], in[2], p) * prim::as_column(in[3]), {in[0].rank() - 1})};
  };
  return call_one({.name = "cdist_backward",
                   .body = body,
                   .accepts_leading_axes = true,
                   .kernel = {"distances_backward", prim::DistanceAttrs{p}}},
                  {a, b, distances, cotangent});
}

// The matrices, with the batch of both operands.
Value over_batch(const Tensor& x, const Tensor& a, const Tensor& b) {
  Shape shape =
      broadcast_shapes(prim::batch_shape(value_of(a)), prim::batch_shape(value_of(b)), "cdist");
  shape.append(x.shape().sub(x.dim() - 2));
  return prim::broadcast(value_of(x), std::move(shape));
}

// The CPU's kernels never store the differences.
Tensor distances_directly(const Tensor& a, const Tensor& b, double p) {
  const auto body = [p](Inputs in) -> Values {
    const Tensor d = wrap(differences(in[0], in[1]));
    return {value_of(d.size(-1).is(0) ? d.sum(-1) : linalg::vector_norm(d, p, -1))};
  };
  const auto jvp = [p](const Site& site, Inputs t) -> Values {
    const auto tangent = [&](std::size_t i) {
      return t[i] ? t[i] : prim::zeros(site.input_type(i));
    };
    const Value terms = slopes(site.input(0), site.input(1), site.output(), p) *
                        differences(tangent(0), tangent(1));
    return {prim::sum(terms, {terms.rank() - 1})};
  };
  const auto vjp = [p](const Site& site, Inputs g) -> Values {
    using prim::matrix_transpose;
    return {site.needs(0) ? pull_to_rows(site.input(0), site.input(1), site.output(), g[0], p)
                          : Value(),
            site.needs(1) ? pull_to_rows(site.input(1), site.input(0),
                                         matrix_transpose(site.output()), matrix_transpose(g[0]), p)
                          : Value()};
  };
  return wrap(call_one({.name = "cdist",
                        .body = body,
                        .jvp = jvp,
                        .vjp = vjp,
                        .accepts_leading_axes = true,
                        .kernel = {"distances", prim::DistanceAttrs{p}}},
                       {over_batch(a, a, b), over_batch(b, a, b)}));
}

// |a|^2 - 2 a.b + |b|^2 as one product, whose operands have two more columns. That cancels for
// points that are close beside their distance from the origin, so the origin moves among them.
struct SquaredDistances {
  SquaredDistances(const Tensor& a, const Tensor& b) {
    const Tensor centre = mean(b.detach(), -2, true);
    const Tensor origin = where(centre - centre == 0, centre, 0);
    const Tensor u = a - origin, v = b - origin;
    of_a = square(u).sum(-1, true);
    of_b = square(v).sum(-1, true);
    between = prim::matmul(value_of(cat({u * -2, of_a, ones_like(of_a)}, -1)),
                           value_of(cat({v, ones_like(of_b), of_b}, -1).mT()));
  }

  Value between;
  /// From the origin.
  Tensor of_a, of_b;
};

// The CPU's kernel measures the pairs that are still too close directly. The body cannot single
// them out, and takes the product again in float64.
Tensor distances_by_product(const Tensor& a, const Tensor& b) {
  const SquaredDistances squares(a, b);
  const auto slope = [](const Site& site, const Value& t) {
    return over_length(t * 0.5, site.output());
  };
  const auto root = [](Inputs in) -> Values {
    const DType dtype = widest_float(in[0].device());
    const Value wide = SquaredDistances(wrap(in[1]).to(dtype), wrap(in[2]).to(dtype)).between;
    return {prim::convert(prim::sqrt(prim::apply(Op::kMaximum, wide, prim::constant(0, wide))),
                          in[0].dtype())};
  };
  const auto fixed = [&](const Tensor& x) { return prim::stop_gradient(over_batch(x, a, b)); };
  return wrap(
      call_one({.name = "cdist",
                .body = root,
                .jvp = [slope](const Site& site, Inputs t) { return Values{slope(site, t[0])}; },
                .vjp =
                    [slope](const Site& site, Inputs g) {
                      return Values{slope(site, g[0]), {}, {}, {}, {}};
                    },
                .reads_inputs = 0,
                .accepts_leading_axes = true,
                .kernel = {"distances_from_squares"}},
               {squares.between, fixed(a), fixed(b), fixed(squares.of_a), fixed(squares.of_b)}));
}

}  // namespace

Tensor dist(const Tensor& a, const Tensor& b, double p) { return linalg::vector_norm(a - b, p); }

Tensor cdist(const Tensor& a, const Tensor& b, double p, const std::string& compute_mode) {
  check_distance(a, p, "cdist");
  const Tensor x = autocast_float32(a);
  const Tensor y = autocast_float32(b);
  require_same_dtype(x, y, "cdist");
  if (x.dim() < 2 || y.dim() < 2 || !require_equal(x.size(-1), y.size(-1), "cdist")) {
    fail("cdist", "needs matrices with equally long rows, got the shapes ", x.shape(), " and ",
         y.shape());
  }
  bool by_product = compute_mode == "use_mm_for_euclid_dist";
  if (compute_mode == "use_mm_for_euclid_dist_if_necessary") {
    constexpr int64_t kFewRows = 25;
    by_product = Size::max(x.size(-2), y.size(-2)).estimate() > kFewRows;
  } else if (!by_product && compute_mode != "donot_use_mm_for_euclid_dist") {
    fail<ValueError>("cdist", "'", compute_mode, "' is not a compute_mode");
  }
  const Tensor u = x.to(compute_dtype(x.dtype()));
  const Tensor v = y.to(u.dtype());
  if (p == 2 && by_product) return distances_by_product(u, v).to(x.dtype());
  return distances_directly(u, v, p).to(x.dtype());
}

Tensor pdist(const Tensor& x, double p) {
  check_distance(x, p, "pdist");
  if (x.dim() != 2) fail("pdist", "needs a matrix, got the shape ", x.shape());
  const Size n = x.size(0);
  const Value above = prim::lt(prim::iota_along(n, 0, 2, x.device()), prim::iota(n, x.device()));
  const Value pairs = bind_one(prim::kTruePositions, {prim::reshape(above, {n * n})},
                               prim::ShapeAttrs{{n * (n - 1) / 2}});
  const Value all = value_of(cdist(x, x, p, "donot_use_mm_for_euclid_dist"));
  return wrap(prim::take_along(prim::reshape(all, {n * n}), pairs, 0, prim::kUniqueIndices));
}

}  // namespace taper

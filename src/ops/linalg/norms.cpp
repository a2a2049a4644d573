#include "taper/ops/linalg/norms.h"

#include <cmath>

#include "ops/entry.h"
#include "ops/linalg/common.h"
#include "ops/reduce/rescaling.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

void require_inexact(const Tensor& x, const char* op) {
  if (!is_inexact(x.dtype())) fail(op, "needs a floating-point or complex tensor, got ", x.dtype());
}

// The dtype that a norm's input is taken to have.
DType norm_dtype(const Tensor& x, std::optional<DType> dtype, const char* op) {
  require_inexact(x, op);
  if (dtype &&
      (is_complex(*dtype) != is_complex(x.dtype()) || promote_types(x.dtype(), *dtype) != *dtype)) {
    fail(op, "needs a dtype of the same kind that holds ", x.dtype(), ", got ", *dtype);
  }
  return dtype.value_or(x.dtype());
}

// For real x. The reduced axes stay.
Value euclidean_length(const Value& x, const Ints& axes) {
  const auto body = [axes](Inputs in) -> Values {
    return {root_of_squares(in[0], axes, in[0].dtype())};
  };
  // The direction is in range whatever the length, which a cotangent over the length is not.
  const auto direction = [](const Site& site) {
    const Value length = site.output();
    return site.input(0) / prim::where(prim::eq(length, 0), prim::constant(1, length), length);
  };
  const auto jvp = [=](const Site& site, Inputs t) -> Values {
    return {prim::masked(prim::ne(site.output(), 0), dot_along(direction(site), t[0], axes))};
  };
  const auto vjp = [=](const Site& site, Inputs g) -> Values {
    return fused(site.input(0), [&]() -> Values {
      const Value weight = prim::masked(prim::ne(site.output(), 0), g[0]);
      return {direction(site) * weight};
    });
  };
  return call_one({.name = "vector_norm", .body = body, .jvp = jvp, .vjp = vjp}, {x});
}

// x^p for x >= 0, with no slope at zero.
Tensor flat_power(const Tensor& x, double p) {
  const Tensor zero = x == 0;
  return where(zero, p > 0 ? 0.0 : HUGE_VAL, pow(where(zero, 1, x), p));
}

// The size that dominates a norm of order p, or 1 if that is zero or not finite. The axes stay.
Tensor dominant_size(const Tensor& sizes, double p, const Ints& axes) {
  Value padded = value_of(sizes.detach());
  for (const int64_t axis : axes) {
    if (p > 0 && padded.size(axis).lower() == 0) padded = prim::pad(padded, axis, 0, 1);
  }
  const Tensor peak = wrap(prim::reduce(p > 0 ? prim::kMax : prim::kMin, padded, axes, true));
  return where((peak > 0) & (peak < HUGE_VAL), peak, 1);
}

// The reduced axes stay.
Tensor p_norm(const Tensor& x, double p, Ints axes) {
  const auto over_axes = [&](const Primitive& reduction, const Tensor& terms) {
    return wrap(prim::reduce(reduction, value_of(terms), axes, true));
  };
  if (p == 0) {
    // Unlike a comparison, sign keeps the result attached, with a zero gradient.
    const Tensor size = abs(x);
    return over_axes(prim::kSum,
                     wrap(prim::apply(Op::kSign, value_of(where(size != size, 1, size)))));
  }
  if (axes.empty()) return abs(x);
  if (p == 2) {
    if (!is_complex(x.dtype())) return wrap(euclidean_length(value_of(x), axes));
    axes.push_back(x.dim());
    return wrap(prim::squeeze(euclidean_length(value_of(view_as_real(x)), axes), x.dim()));
  }
  if (p == 1) return over_axes(prim::kSum, abs(x));
  if (std::isinf(p)) return over_axes(p > 0 ? prim::kMax : prim::kMin, abs(x));
  const auto plain = [&](const Tensor& sizes) {
    return flat_power(over_axes(prim::kSum, flat_power(sizes, p)), 1 / p);
  };
  const Tensor sizes = abs(x);
  // A power below 1 narrows the range of its arguments.
  if (std::abs(p) <= 1) return plain(sizes);
  const Tensor unit = dominant_size(sizes, p, axes);
  return plain(sizes / unit) * unit;
}

Tensor without_axes(const Tensor& x, const Ints& axes, bool keep) {
  Shape shape;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (keep || !axes.contains(axis)) shape.push_back(x.shape()[axis]);
  }
  return wrap(prim::reshape(value_of(x), std::move(shape)));
}

// The largest or smallest along one dimension, which stays. The largest of nothing is zero.
Tensor extreme(const Tensor& x, int64_t dim, bool largest) {
  if (largest && x.size(dim).is(0)) return x.sum(dim, true);
  return largest ? x.amax(dim, true) : x.amin(dim, true);
}

}  // namespace

Tensor linalg::vector_norm(const Tensor& x, double ord, const Dims& dims, bool keepdim,
                           std::optional<DType> dtype) {
  return run_operator("vector_norm", x, [&] {
    const DType wide = norm_dtype(x, dtype, "vector_norm");
    const Ints axes = reduced_axes(x, dims, "vector_norm");
    if ((ord < 0 || std::isinf(ord)) && reduced_count(x, axes).is(0)) {
      fail("vector_norm", "the norm of order ", ord, " needs at least one element, got the shape ",
           x.shape());
    }
    return without_axes(p_norm(x.to(compute_dtype(wide)), ord, axes), axes, keepdim)
        .to(to_real(wide));
  });
}

Tensor linalg::matrix_norm(const Tensor& a, const NormOrder& ord, const Dims& dims, bool keepdim,
                           std::optional<DType> dtype) {
  const char* op = "matrix_norm";
  const DType wide = norm_dtype(a, dtype, op);
  if (a.dim() < 2) fail(op, "needs at least 2 dimensions, got the shape ", a.shape());
  if (dims.size() != 2) fail(op, "needs two dimensions to work on, got ", dims);
  const Ints axes = wrap_dims(dims, a.dim(), op);
  if (ord.name == "fro") return vector_norm(a, 2, axes, keepdim, dtype);
  const double size = std::abs(ord.p);
  if (ord.name ? ord.name != "nuc" : size != 1 && size != 2 && !std::isinf(size)) {
    fail(op, "needs the order 'fro', 'nuc', 1, 2, inf or a negative of those, got ",
         ord.name.value_or(text(ord.p)));
  }
  const Tensor x = a.to(compute_dtype(wide));
  Tensor result;
  if (size == 2) {
    const Tensor values = svdvals(movedim(x, axes, {-2, -1}));
    const Tensor reduced = ord.name ? values.sum(-1, true) : extreme(values, -1, ord.p > 0);
    result = movedim(reduced.unsqueeze(-1), {-2, -1}, axes);
  } else {
    const int summed = size == 1 ? 0 : 1;
    result = extreme(abs(x).sum(axes[summed], true), axes[1 - summed], ord.p > 0);
  }
  return without_axes(result, axes, keepdim).to(to_real(wide));
}

Tensor linalg::norm(const Tensor& a, const std::optional<NormOrder>& ord, const Dims& dims,
                    bool keepdim, std::optional<DType> dtype) {
  if (!ord) return vector_norm(a, 2, dims, keepdim, dtype);
  const Dims axes = dims.empty() ? Dims(range(0, a.dim())) : dims;
  if (axes.size() == 2) return matrix_norm(a, *ord, axes, keepdim, dtype);
  if (axes.size() != 1 || ord->name) {
    fail("linalg.norm", "this order needs ", ord->name ? "two" : "one or two",
         " dimensions to work on, got ", axes.size());
  }
  return vector_norm(a, ord->p, axes, keepdim, dtype);
}

Tensor norm(const Tensor& x, const NormOrder& p, const Dims& dims, bool keepdim,
            std::optional<DType> dtype) {
  if (!p.name || p.name == "fro") return linalg::vector_norm(x, p.p, dims, keepdim, dtype);
  return linalg::norm(x, p, dims, keepdim, dtype);
}

Tensor renorm(const Tensor& x, double p, int64_t dim, double maxnorm) {
  require_inexact(x, "renorm");
  if (!(p > 0) || !(maxnorm >= 0))
    fail("renorm", "needs p > 0 and maxnorm >= 0, got ", p, " and ", maxnorm);
  if (x.dim() < 2) fail("renorm", "needs at least 2 dimensions, got the shape ", x.shape());
  Ints others = range(0, x.dim());
  others.erase_at(wrap_dim(dim, x.dim(), "renorm"));
  if (x.numel().is(0)) return x.clone();
  const Tensor wide = x.to(compute_dtype(x.dtype()));
  const Tensor length = p_norm(wide, p, others);
  const Tensor too_long = length > maxnorm;
  return (wide * where(too_long, maxnorm / (where(too_long, length, 1) + 1e-7), 1)).to(x.dtype());
}

Tensor linalg::cross(const Tensor& a, const Tensor& b, int64_t dim) {
  require_same_dtype(a, b, "cross");
  if (a.dim() != b.dim() || a.dim() == 0 || !require_equal(a.size(dim), 3, "cross") ||
      !require_equal(b.size(dim), 3, "cross")) {
    fail("cross", "needs operands of one rank with size 3 in dimension ", dim, ", got the shapes ",
         a.shape(), " and ", b.shape());
  }
  const Tensors u = unbind(a.to(compute_dtype(a.dtype())), dim);
  const Tensors v = unbind(b.to(compute_dtype(a.dtype())), dim);
  const auto minor = [&](int i, int j) { return u[i] * v[j] - u[j] * v[i]; };
  return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, dim).to(a.dtype());
}

Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> dim) {
  for (int64_t axis = 0; !dim && axis < a.dim(); ++axis) {
    if (a.size(axis) == 3) dim = axis;
  }
  return linalg::cross(a, b, dim.value_or(-1));
}

Tensor linalg::vecdot(const Tensor& a, const Tensor& b, int64_t dim) {
  require_inexact(a, "vecdot");
  const Tensor x = autocast_lower(a);
  const Tensor y = autocast_lower(b);
  require_same_dtype(x, y, "vecdot");
  const DType wide = compute_dtype(x.dtype());
  return wrap(prim::conj(value_of(x.to(wide))) * value_of(y.to(wide))).sum(dim).to(x.dtype());
}

}  // namespace taper

#include "taper/ops/fft.h"

#include "ops/common.h"
#include "primitives/fourier.h"
#include "primitives/window.h"

namespace taper::fft {

using namespace detail;
using prim::Fourier;

namespace {

// One of the six transforms. The kind is that of the last dimension; the others are complex.
struct Family {
  const char* op;
  Fourier::Kind kind;
  bool inverse;
};

constexpr Family kFft{"fft", Fourier::kComplex, false}, kIfft{"ifft", Fourier::kComplex, true},
    kRfft{"rfft", Fourier::kFromReal, false}, kIrfft{"irfft", Fourier::kToReal, true},
    kHfft{"hfft", Fourier::kToReal, false}, kIhfft{"ihfft", Fourier::kFromReal, true};

int roots_for(const Family& family, const Norm& norm) {
  if (norm == "ortho") return 1;
  if (norm && norm != "forward" && norm != "backward")
    fail(family.op, "needs the norm 'backward', 'forward' or 'ortho', got '", *norm, "'");
  return (norm == "forward") != family.inverse ? 2 : 0;
}

Value resized(const Value& x, int64_t axis, const Size& size) {
  const Size kept = Size::min(x.size(axis), size);
  return prim::pad(prim::narrow(x, axis, 0, kept), axis, 0, size - kept);
}

Tensor transform(const Family& family, const Tensor& x, const Shape& lengths,
                 const std::optional<Dims>& dims, const Norm& norm) {
  const char* op = family.op;
  if (lengths.ssize() > x.dim() || (dims && !lengths.empty() && dims->size() != lengths.size())) {
    fail(op, "needs a length for each dimension that it transforms, got ", lengths,
         " for the shape ", x.shape());
  }
  if (dims && x.dim() == 0 && !dims->empty())
    fail<IndexError>(op, "needs at least one dimension, got a 0-d tensor");
  const Ints axes = dims ? wrap_dims(*dims, x.dim(), op)
                         : range(lengths.empty() ? 0 : x.dim() - lengths.ssize(), x.dim());
  const int roots = roots_for(family, norm);
  const bool from_real = family.kind == Fourier::kFromReal;
  if (from_real && is_complex(x.dtype())) fail(op, "needs a real input, got ", x.dtype());
  if (axes.empty() && family.kind != Fourier::kComplex)
    fail(op, "needs at least one dimension to transform");

  const DType wide = compute_dtype(inexact(x.dtype()));
  Value value = prim::convert(value_of(x), from_real ? wide : to_complex(wide));
  std::vector<Fourier> steps;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Fourier::Kind kind = i + 1 == axes.size() ? family.kind : Fourier::kComplex;
    const Size given = x.size(axes[i]);
    const Size length = !lengths.empty() && !lengths[i].is(-1)
                            ? lengths[i]
                            : (kind == Fourier::kToReal ? (given - 1) * 2 : given);
    if (!require_at_most(1, length, op)) fail(op, "needs at least one data point, got ", length);
    // A real signal is transformed first, and a real result made last.
    steps.insert(from_real ? steps.begin() : steps.end(),
                 {kind, family.inverse, roots, axes[i], length});
  }
  for (const Fourier& step : steps)
    value = prim::fft(resized(value, step.axis, step.input_size()), step);
  return wrap_apart(value, x);
}

Tensor transform_one(const Family& family, const Tensor& x, const std::optional<Size>& n,
                     int64_t dim, const Norm& norm) {
  if (n && n->is(-1)) fail(family.op, "needs at least one data point, got -1");
  return transform(family, x, {n.value_or(-1)}, dim, norm);
}

Tensor frequencies(const Size& n, double d, const Options& options, bool half) {
  const DType dtype = options.dtype.value_or(get_default_dtype());
  if (n < 0 || !is_inexact(dtype))
    fail("fftfreq", "needs n >= 0 and a floating-point dtype, got ", n, " and ", dtype);
  const Tensor k = arange(half ? n / 2 + 1 : n, {int64, options.device});
  const Tensor cycles = half ? k : where(k * 2 < n, k, k - n);
  return finish(value_of((cycles.to(compute_dtype(dtype)) / n / d).to(dtype)), options);
}

Tensor shifted_by_half(const Tensor& x, const std::optional<Dims>& dims, bool back) {
  Value value = value_of(x);
  for (const int64_t axis :
       dims&& x.dim() > 0 ? wrap_dims(*dims, x.dim(), "fftshift") : range(0, x.dim())) {
    const Size n = x.size(axis);
    const Size cut = back ? n / 2 : n - n / 2;
    value = prim::concat(
        Values{prim::narrow(value, axis, cut, n - cut), prim::narrow(value, axis, 0, cut)}, axis);
  }
  return wrap_apart(value, x);
}

}  // namespace

#define TAPER_DEFINE_TRANSFORMS(name, family)                                                 \
  Tensor name(const Tensor& x, const std::optional<Size>& n, int64_t dim, const Norm& norm) { \
    return transform_one(family, x, n, dim, norm);                                            \
  }                                                                                           \
  Tensor name##2(const Tensor& x, const Shape& s, const std::optional<Dims>& dims,            \
                 const Norm& norm) {                                                          \
    return transform(family, x, s, dims, norm);                                               \
  }                                                                                           \
  Tensor name##n(const Tensor& x, const Shape& s, const std::optional<Dims>& dims,            \
                 const Norm& norm) {                                                          \
    return transform(family, x, s, dims, norm);                                               \
  }
TAPER_DEFINE_TRANSFORMS(fft, kFft)
TAPER_DEFINE_TRANSFORMS(ifft, kIfft)
TAPER_DEFINE_TRANSFORMS(rfft, kRfft)
TAPER_DEFINE_TRANSFORMS(irfft, kIrfft)
TAPER_DEFINE_TRANSFORMS(hfft, kHfft)
TAPER_DEFINE_TRANSFORMS(ihfft, kIhfft)
#undef TAPER_DEFINE_TRANSFORMS

Tensor fftfreq(const Size& n, double d, const Options& options) {
  return frequencies(n, d, options, false);
}
Tensor rfftfreq(const Size& n, double d, const Options& options) {
  return frequencies(n, d, options, true);
}
Tensor fftshift(const Tensor& x, const std::optional<Dims>& dims) {
  return shifted_by_half(x, dims, false);
}
Tensor ifftshift(const Tensor& x, const std::optional<Dims>& dims) {
  return shifted_by_half(x, dims, true);
}

}  // namespace taper::fft

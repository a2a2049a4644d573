#include "primitives/fourier.h"

#include "primitives/create.h"
#include "primitives/elementwise.h"

namespace taper::detail::prim {
namespace {

// Scales the terms of a half spectrum that also stand for their conjugates.
Value scale_paired(const Value& spectrum, const Fourier& fourier, double scale) {
  const Value k =
      iota_along(spectrum.size(fourier.axis), fourier.axis, spectrum.rank(), spectrum.device());
  const Value alone = eq(k, 0) | eq(k + k, size_value(fourier.length, int64, spectrum.device()));
  return spectrum * where(alone, constant(1, spectrum), constant(scale, spectrum));
}

const struct Fft final : Linear {
  using Linear::Linear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    const auto& fourier = attrs.as<Fourier>();
    const Value& x = inputs[0];
    if (!is_inexact(x.dtype()) || is_half(x.dtype()) ||
        is_complex(x.dtype()) == (fourier.kind == Fourier::kFromReal)) {
      fail(name(), "needs a ",
           fourier.kind == Fourier::kFromReal ? "float32 or float64" : "complex", " input, got ",
           x.dtype());
    }
    if (!require_equal(x.size(fourier.axis), fourier.input_size(), name())) {
      fail(name(), "needs ", fourier.input_size(), " terms along axis ", fourier.axis,
           ", got the shape ", x.shape());
    }
    Shape shape = x.shape();
    shape[fourier.axis] = fourier.output_size();
    outputs.add(std::move(shape),
                fourier.kind == Fourier::kToReal ? to_real(x.dtype()) : to_complex(x.dtype()),
                x.device());
  }
  Values transpose(const Site& site, const Value& cotangent) const override {
    Fourier back = site.attrs().as<Fourier>();
    back.inverse = !back.inverse;
    if (back.kind == Fourier::kComplex) return {fft(cotangent, back)};
    back.kind = back.kind == Fourier::kToReal ? Fourier::kFromReal : Fourier::kToReal;
    if (back.kind == Fourier::kToReal) return {fft(scale_paired(cotangent, back, 0.5), back)};
    return {scale_paired(fft(cotangent, back), back, 2)};
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    return bind(*this, inputs, with_shifted_axes<Fourier>(attrs));
  }
} fft_primitive("fft");

}  // namespace

const Primitive& kFft = fft_primitive;

Value fft(const Value& x, const Fourier& fourier) { return bind_one(kFft, {x}, fourier); }

}  // namespace taper::detail::prim

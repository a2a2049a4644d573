#include "taper/ops/signal.h"

#include <numbers>

#include "ops/common.h"
#include "primitives/check.h"
#include "primitives/window.h"
#include "taper/ops/fft.h"
#include "taper/ops/math/special.h"
#include "taper/ops/shape/rearranging.h"

namespace taper {

using namespace detail;

namespace {

// A StftOptions, checked and with its defaults filled in.
struct Frames {
  Frames(const Tensor& x, int64_t n_fft, const StftOptions& framing, const char* op)
      : hop(framing.hop_length.value_or(n_fft / 4)),
        width(framing.win_length.value_or(n_fft)),
        margin((n_fft - width) / 2) {
    if (hop <= 0 || width <= 0 || width > n_fft) {
      fail(op, "needs hop_length > 0 and 0 < win_length <= n_fft, got ", hop, ", ", width, " and ",
           n_fft);
    }
    const Tensor given =
        framing.window.defined() ? framing.window : ones({width}, {to_real(x.dtype()), x.device()});
    if (!require_equal(given.shape(), {width}, op))
      fail(op, "needs a window of shape [", width, "], got ", given.shape());
    window = wrap_apart(prim::pad(value_of(given), 0, margin, n_fft - width - margin), given);
    if (framing.normalized) norm = "ortho";
  }

  int64_t hop, width, margin;
  Tensor window;
  fft::Norm norm;
};

// Sums frames of shape [..., count, length] that start `hop` apart.
Tensor overlap_add(const Tensor& frames, int64_t hop) {
  const int64_t last = frames.dim() - 2;
  Type whole{frames.shape().sub(0, last + 1), frames.dtype(), frames.device()};
  whole.shape.back() = frames.size(-1) + (frames.size(-2) - 1) * hop;
  prim::Window window = prim::Window::identity(whole.shape);
  window.shape.back() = frames.size(-2);
  window.terms.back().step = hop;
  window.add_axis(frames.size(-1), last);
  return wrap(prim::add_to_slice(prim::zeros(whole), window, value_of(frames)));
}

// `shape(n, span)` gives the window at the points n, where the symmetric window runs from 0 to
// span. It is computed in double precision on the CPU, so that every device gets the same numbers.
Tensor make_window(int64_t m, bool sym, const Options& options,
                   const std::function<Tensor(const Tensor&, double)>& shape) {
  const Type type = type_from({0}, options);
  if (m < 0) fail<ValueError>("window", "needs a length that is not negative, got ", m);
  if (!is_floating_point(type.dtype))
    fail<ValueError>("window", "needs a floating-point dtype, got ", type.dtype);
  const Tensor points = arange(m, {float64, Device()});
  return finish(value_of(shape(points, static_cast<double>(sym || m == 1 ? m - 1 : m))
                             .to(type.dtype)
                             .to(type.device)),
                options);
}

// From -1 to 1 across the window.
Tensor centred(const Tensor& n, double span) { return span == 0 ? n : n * (2 / span) - 1; }

void require_positive(double number, const char* op, const char* name) {
  if (!(number > 0)) fail<ValueError>(op, "needs a positive ", name, ", got ", number);
}

}  // namespace

Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& framing, const std::string& pad_mode,
            bool align_to_window) {
  if (!is_inexact(x.dtype()) || x.dim() < 1 || x.dim() > 2) {
    fail("stft", "needs a floating-point or complex signal, or a batch of them, got ",
         value_of(x).type());
  }
  if (align_to_window && framing.center) fail("stft", "align_to_window needs center=False");
  const Frames frames(x, n_fft, framing, "stft");
  Tensor signal = x;
  if (framing.center) signal = pad(x.unsqueeze(0), {n_fft / 2, n_fft / 2}, pad_mode).squeeze(0);
  if (align_to_window) signal = pad(x, {frames.margin, n_fft - frames.width - frames.margin});
  if (!require_at_most(n_fft, signal.size(-1), "stft"))
    fail("stft", "needs at least n_fft = ", n_fft, " samples, got ", signal.size(-1));
  const Tensor pieces = unfold(signal, -1, n_fft, frames.hop) * frames.window;
  const bool onesided = framing.onesided.value_or(!is_complex(pieces.dtype()));
  if (onesided && is_complex(pieces.dtype()))
    fail("stft", "a one-sided result needs a real signal and window");
  return (onesided ? fft::rfft : fft::fft)(pieces, {}, -1, frames.norm).mT();
}

Tensor istft(const Tensor& spectra, int64_t n_fft, const StftOptions& framing,
             const std::optional<Size>& length, bool return_complex) {
  if (!is_complex(spectra.dtype()) || spectra.dim() < 2 || spectra.dim() > 3 ||
      spectra.size(-1).is(0)) {
    fail("istft",
         "needs complex spectra of shape [batch, frequencies, frames] or [frequencies, frames], "
         "got ",
         value_of(spectra).type());
  }
  const Frames frames(spectra, n_fft, framing, "istft");
  const bool onesided = framing.onesided ? *framing.onesided : spectra.size(-2) != n_fft;
  const int64_t frequencies = onesided ? n_fft / 2 + 1 : n_fft;
  if (!require_equal(spectra.size(-2), frequencies, "istft"))
    fail("istft", "needs ", frequencies, " frequencies, got ", spectra.size(-2));
  if (return_complex ? onesided : is_complex(frames.window.dtype())) {
    fail("istft", "a complex window needs return_complex=True, and that needs two-sided spectra");
  }
  const Tensor pieces =
      (return_complex ? fft::ifft : fft::irfft)(spectra.mT(), n_fft, -1, frames.norm) *
      frames.window;
  const Tensor weights =
      overlap_add(square(frames.window).expand({spectra.size(-1), n_fft}), frames.hop);
  const int64_t start = framing.center ? n_fft / 2 : 0;
  const Size wanted = length.value_or(weights.size(0) - 2 * start);
  if (wanted < 0) fail("istft", "needs a length that is not negative, got ", wanted);
  const Size kept = Size::min(wanted, weights.size(0) - start);
  const Tensor divisors = weights.narrow(0, start, kept);
  prim::check(value_of(~(abs(divisors) < 1e-11)), ErrorKind::kRuntime, "istft",
              "the windows leave a sample uncovered, so it cannot be recovered");
  const Tensor signal = overlap_add(pieces, frames.hop).narrow(-1, start, kept) / divisors;
  return wrap(prim::pad(value_of(signal), -1, 0, wanted - kept));
}

namespace signal::windows {

Tensor general_cosine(int64_t m, const std::vector<double>& a, bool sym, const Options& options) {
  if (a.empty()) fail<ValueError>("general_cosine", "needs at least one coefficient");
  return make_window(m, sym, options, [&](const Tensor& n, double span) {
    if (m == 1) return ones_like(n);
    const Tensor angle = centred(n, span) * std::numbers::pi;
    Tensor total = full_like(n, a[0]);
    for (std::size_t i = 1; i < a.size(); ++i) total = total + cos(angle * i) * a[i];
    return total;
  });
}

Tensor general_hamming(int64_t m, double alpha, bool sym, const Options& options) {
  return general_cosine(m, {alpha, 1 - alpha}, sym, options);
}
Tensor hamming(int64_t m, bool sym, const Options& options) {
  return general_hamming(m, 0.54, sym, options);
}
Tensor hann(int64_t m, bool sym, const Options& options) {
  return general_hamming(m, 0.5, sym, options);
}
Tensor blackman(int64_t m, bool sym, const Options& options) {
  return general_cosine(m, {0.42, 0.5, 0.08}, sym, options);
}

Tensor nuttall(int64_t m, bool sym, const Options& options) {
  return general_cosine(m, {0.3635819, 0.4891775, 0.1365995, 0.0106411}, sym, options);
}

Tensor bartlett(int64_t m, bool sym, const Options& options) {
  return make_window(m, sym, options,
                     [](const Tensor& n, double span) { return 1 - abs(centred(n, span)); });
}

Tensor cosine(int64_t m, bool sym, const Options& options) {
  return make_window(m, sym, options, [](const Tensor& n, double span) {
    return sin((n + 0.5) * (std::numbers::pi / (span + 1)));
  });
}

Tensor exponential(int64_t m, std::optional<double> center, double tau, bool sym,
                   const Options& options) {
  require_positive(tau, "exponential", "tau");
  if (center && sym) fail<ValueError>("exponential", "a symmetric window takes no center");
  return make_window(m, sym, options, [&](const Tensor& n, double span) {
    return exp(abs(n - center.value_or(span / 2)) / -tau);
  });
}

Tensor gaussian(int64_t m, double deviation, bool sym, const Options& options) {
  require_positive(deviation, "gaussian", "std");
  return make_window(m, sym, options, [&](const Tensor& n, double span) {
    return exp(square((n - span / 2) / deviation) * -0.5);
  });
}

Tensor kaiser(int64_t m, double beta, bool sym, const Options& options) {
  if (!(beta >= 0)) fail<ValueError>("kaiser", "needs a beta that is not negative, got ", beta);
  return make_window(m, sym, options, [&](const Tensor& n, double span) {
    const Tensor x = sqrt(maximum(1 - square(centred(n, span)), 0)) * beta;
    // The scaled Bessel function does not overflow.
    return special::i0e(x) / special::i0e(full({}, beta, n.options())) * exp(x - beta);
  });
}

}  // namespace signal::windows
}  // namespace taper

#include "taper/ops/signal.h"

#include "binding/bind.h"
#include "taper/ops/shape/views.h"

namespace taper::python {
namespace {

namespace windows = signal::windows;
using X = const Tensor&;
using Length = std::optional<int64_t>;
using Flag = std::optional<bool>;

Tensor short_time(X x, int64_t n_fft, Length hop, Length width, X window, bool center,
                  const std::string& pad_mode, bool normalized, Flag onesided, Flag return_complex,
                  Flag align_to_window) {
  if (!return_complex && !is_complex(x.dtype()) &&
      !(window.defined() && is_complex(window.dtype()))) {
    detail::fail("stft", "needs return_complex to be given for a real input");
  }
  const Tensor spectra = stft(x, n_fft, {hop, width, window, center, normalized, onesided},
                              pad_mode, align_to_window.value_or(false));
  return return_complex.value_or(true) ? spectra : view_as_real(spectra);
}

template <auto kWindow>
Tensor with_periodic(int64_t length, bool periodic, const Options& options) {
  return kWindow(length, !periodic, options);
}

const Bindings bindings([] {
  def("stft",
      "input, n_fft, hop_length=None, win_length=None, window=None, center=True, "
      "pad_mode='reflect', "
      "normalized=False, onesided=None, return_complex=None, align_to_window=None",
      short_time);
  def("istft",
      "input, n_fft, hop_length=None, win_length=None, window=None, center=True, normalized=False, "
      "onesided=None, length=None, return_complex=False",
      [](X x, int64_t n_fft, Length hop, Length width, X window, bool center, bool normalized,
         Flag onesided, const std::optional<Size>& length, bool return_complex) {
        return istft(x, n_fft, {hop, width, window, center, normalized, onesided}, length,
                     return_complex);
      });

  const char* plain = "M, *, sym=True, options";
  def("signal.windows.hamming", plain, windows::hamming);
  def("signal.windows.hann", plain, windows::hann);
  def("signal.windows.blackman", plain, windows::blackman);
  def("signal.windows.nuttall", plain, windows::nuttall);
  def("signal.windows.bartlett", plain, windows::bartlett);
  def("signal.windows.cosine", plain, windows::cosine);
  def("signal.windows.general_cosine", "M, *, a, sym=True, options", windows::general_cosine);
  def("signal.windows.general_hamming", "M, *, alpha=0.54, sym=True, options",
      windows::general_hamming);
  def("signal.windows.exponential", "M, *, center=None, tau=1.0, sym=True, options",
      windows::exponential);
  def("signal.windows.gaussian", "M, *, std=1.0, sym=True, options", windows::gaussian);
  def("signal.windows.kaiser", "M, *, beta=12.0, sym=True, options", windows::kaiser);

  const char* periodic = "window_length, periodic=True, *, options";
  /// `signal.windows.hann`, but periodic by default.
  def("hann_window", periodic, with_periodic<windows::hann>);
  /// `signal.windows.blackman`, but periodic by default.
  def("blackman_window", periodic, with_periodic<windows::blackman>);
  /// `signal.windows.bartlett`, but periodic by default.
  def("bartlett_window", periodic, with_periodic<windows::bartlett>);
  /// `signal.windows.hamming`, but periodic by default.
  def("hamming_window", "window_length, periodic=True, alpha=0.54, beta=0.46, *, options",
      [](int64_t length, bool is_periodic, double alpha, double beta, const Options& options) {
        return windows::general_cosine(length, {alpha, beta}, !is_periodic, options);
      });
  /// `signal.windows.kaiser`, but periodic by default.
  def("kaiser_window", "window_length, periodic=True, beta=12.0, *, options",
      [](int64_t length, bool is_periodic, double beta, const Options& options) {
        return windows::kaiser(length, beta, !is_periodic, options);
      });
});

}  // namespace
}  // namespace taper::python

// Short-time Fourier transforms, and windows for them.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// How stft cuts a signal into frames, and istft joins them.
struct StftOptions {
  /// The distance between frames, by default a quarter of n_fft.
  std::optional<int64_t> hop_length = {};
  /// The window's length, by default n_fft. A shorter window is centred in the frame.
  std::optional<int64_t> win_length = {};
  /// By default, ones.
  Tensor window = {};
  /// Whether the signal is padded so that frame t is centred on sample t * hop_length.
  bool center = true;
  /// Whether both directions divide by the square root of n_fft.
  bool normalized = false;
  /// Whether only the first half of each spectrum is kept. By default, where the signal is real.
  std::optional<bool> onesided = {};
};

/// The spectra of the frames of a signal or a batch of them, as [..., frequencies, frames]. With
/// `align_to_window`, uncentred frames start where their window does.
Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& framing = {},
            const std::string& pad_mode = "reflect", bool align_to_window = false);
/// The signal whose stft is nearest to the spectra, cut or padded to `length`.
Tensor istft(const Tensor& spectra, int64_t n_fft, const StftOptions& framing = {},
             const std::optional<Size>& length = {}, bool return_complex = false);

/// Windows of m points. One that is not `sym` is periodic: that of m + 1 points without its last.
namespace signal::windows {

/// The sum of (-1)^i a[i] cos(2 pi i t), for t from 0 to 1.
Tensor general_cosine(int64_t m, const std::vector<double>& a, bool sym = true,
                      const Options& options = {});
/// alpha - (1 - alpha) cos(2 pi t).
Tensor general_hamming(int64_t m, double alpha = 0.54, bool sym = true,
                       const Options& options = {});
/// general_hamming with alpha 0.54.
Tensor hamming(int64_t m, bool sym = true, const Options& options = {});
/// general_hamming with alpha 0.5.
Tensor hann(int64_t m, bool sym = true, const Options& options = {});
/// Blackman's three cosines.
Tensor blackman(int64_t m, bool sym = true, const Options& options = {});
/// Nuttall's four cosines.
Tensor nuttall(int64_t m, bool sym = true, const Options& options = {});
/// A triangle with zeros at its ends.
Tensor bartlett(int64_t m, bool sym = true, const Options& options = {});
/// Half a period of a sine.
Tensor cosine(int64_t m, bool sym = true, const Options& options = {});
/// exp(-|n - center| / tau). Only a periodic window takes a centre.
Tensor exponential(int64_t m, std::optional<double> center = {}, double tau = 1, bool sym = true,
                   const Options& options = {});
/// A bell curve with this standard deviation.
Tensor gaussian(int64_t m, double deviation = 1, bool sym = true, const Options& options = {});
/// I0(beta sqrt(1 - u^2)) / I0(beta), for u from -1 to 1.
Tensor kaiser(int64_t m, double beta = 12, bool sym = true, const Options& options = {});

}  // namespace signal::windows
}  // namespace taper

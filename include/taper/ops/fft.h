// Discrete Fourier transforms of any length. A signal is first cut, or padded with zeros, to the
// lengths given, where -1 keeps a length. The norm says which direction divides by the length:
// "backward" (the default), "forward", or "ortho" for a square root in each.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper::fft {

/// "backward", "forward" or "ortho".
using Norm = std::optional<std::string>;

/// The transform of a complex signal.
Tensor fft(const Tensor& x, const std::optional<Size>& n = {}, int64_t dim = -1,
           const Norm& norm = {});
/// As fft, over the last two dimensions by default.
Tensor fft2(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = Dims{-2, -1},
            const Norm& norm = {});
/// As fft, over the last s.size() dimensions, or all, by default.
Tensor fftn(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = {},
            const Norm& norm = {});

/// The inverse of fft.
Tensor ifft(const Tensor& x, const std::optional<Size>& n = {}, int64_t dim = -1,
            const Norm& norm = {});
/// As ifft, over the last two dimensions by default.
Tensor ifft2(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = Dims{-2, -1},
             const Norm& norm = {});
/// As ifft, over the last s.size() dimensions, or all, by default.
Tensor ifftn(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = {},
             const Norm& norm = {});

/// The first half of the spectrum of a real signal.
Tensor rfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t dim = -1,
            const Norm& norm = {});
/// As rfft, over the last two dimensions by default.
Tensor rfft2(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = Dims{-2, -1},
             const Norm& norm = {});
/// As rfft, over the last s.size() dimensions, or all, by default.
Tensor rfftn(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = {},
             const Norm& norm = {});

/// The inverse of rfft. The output length is even unless given.
Tensor irfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t dim = -1,
             const Norm& norm = {});
/// As irfft, over the last two dimensions by default.
Tensor irfft2(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = Dims{-2, -1},
              const Norm& norm = {});
/// As irfft, over the last s.size() dimensions, or all, by default.
Tensor irfftn(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = {},
              const Norm& norm = {});

/// The real spectrum of a Hermitian signal, given by its first half.
Tensor hfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t dim = -1,
            const Norm& norm = {});
/// As hfft, over the last two dimensions by default.
Tensor hfft2(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = Dims{-2, -1},
             const Norm& norm = {});
/// As hfft, over the last s.size() dimensions, or all, by default.
Tensor hfftn(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = {},
             const Norm& norm = {});

/// The inverse of hfft.
Tensor ihfft(const Tensor& x, const std::optional<Size>& n = {}, int64_t dim = -1,
             const Norm& norm = {});
/// As ihfft, over the last two dimensions by default.
Tensor ihfft2(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = Dims{-2, -1},
              const Norm& norm = {});
/// As ihfft, over the last s.size() dimensions, or all, by default.
Tensor ihfftn(const Tensor& x, const Shape& s = {}, const std::optional<Dims>& dims = {},
              const Norm& norm = {});

/// The frequencies of fft's terms, for n samples that are d apart.
Tensor fftfreq(const Size& n, double d = 1, const Options& options = {});
/// The frequencies of rfft's terms.
Tensor rfftfreq(const Size& n, double d = 1, const Options& options = {});
/// Moves the zero frequency to the middle, by default in all dimensions.
Tensor fftshift(const Tensor& x, const std::optional<Dims>& dims = {});
/// The inverse of fftshift.
Tensor ifftshift(const Tensor& x, const std::optional<Dims>& dims = {});

}  // namespace taper::fft

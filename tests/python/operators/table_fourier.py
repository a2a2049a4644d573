"""Fourier transforms and windows."""

import numpy as np

from taper.testing import OpInfo, Random, Sample

REAL = ("float64", "float32")
INEXACT = (*REAL, "complex128")
# The Hermitian transforms are the real ones the other way round.
OPPOSITE = {None: "forward", "ortho": "ortho", "forward": "backward"}
REFERENCES = {
    "fft": np.fft.fftn,
    "ifft": np.fft.ifftn,
    "rfft": np.fft.rfftn,
    "irfft": np.fft.irfftn,
    "hfft": lambda x, s, dim, norm: np.fft.irfftn(x.conj(), s, dim, OPPOSITE[norm]),
    "ihfft": lambda x, s, dim, norm: np.fft.rfftn(x, s, dim, OPPOSITE[norm]).conj(),
}
ONE = [
    Sample(Random(2, 6)),
    Sample(Random(4, 3), 7, 0, "ortho"),
    Sample(Random(9), 4, -1, "forward"),
]
MANY = [Sample(Random(3, 4), None, (0, 1), None), Sample(Random(3, 2, 4), (3, 5), (2, 0), "ortho")]


def transforms():
    for name, reference in REFERENCES.items():
        dtypes = REAL if name in ("rfft", "ihfft") else INEXACT
        yield OpInfo(f"fft.{name}", ONE, getattr(np.fft, name), dtypes=dtypes)
        yield OpInfo(f"fft.{name}n", MANY, reference, dtypes=dtypes, aliases=[f"fft.{name}2"])


def stft(x, n_fft, hop, width, window, center, **_):
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2 * center,) * 2], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, -1)[..., ::hop, :]
    return np.fft.rfft(frames * np.pad(window, (n_fft - width) // 2)).swapaxes(-1, -2)


def istft(spectra, n_fft, hop, window):
    length = n_fft + hop * (spectra.shape[1] - 1)
    total, weights = np.zeros(length), np.zeros(length)
    for t, frame in enumerate(np.fft.irfft(spectra.T, n_fft)):
        total[t * hop :][:n_fft] += frame * window
        weights[t * hop :][:n_fft] += window**2
    return (total / weights)[n_fft // 2 : -(n_fft // 2)]


def cosines(*a):
    return lambda m: sum(c * np.cos(i * np.linspace(-np.pi, np.pi, m)) for i, c in enumerate(a))


def offsets(m):
    return np.arange(m) - (m - 1) / 2


def window(name, symmetric, **options):
    def reference(m, sym=True, **_):
        return symmetric(m) if sym else symmetric(m + 1)[:-1]

    samples = [Sample(5, **options), Sample(6, sym=False, **options), Sample(0, **options)]
    return OpInfo(f"signal.windows.{name}", samples, reference, dtypes=["float32"])


def periodic_window(name, symmetric):
    def reference(m, periodic=True):
        return symmetric(m + 1)[:-1] if periodic and m > 1 else symmetric(m)

    return OpInfo(
        f"{name}_window", [Sample(6), Sample(5, False), Sample(1)], reference, dtypes=["float32"]
    )


CLASSIC = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "kaiser": lambda m: np.kaiser(m, 12),
}
SHIFTS = [Sample(Random(3, 4)), Sample(Random(2, 5), 1)]
LENGTHS = [Sample(5), Sample(4, 0.5)]

OPERATORS = [
    *transforms(),
    OpInfo("fft.fftshift", SHIFTS, np.fft.fftshift),
    OpInfo("fft.ifftshift", SHIFTS, np.fft.ifftshift),
    OpInfo("fft.fftfreq", LENGTHS, np.fft.fftfreq, dtypes=["float32"]),
    OpInfo("fft.rfftfreq", LENGTHS, np.fft.rfftfreq, dtypes=["float32"]),
    OpInfo(
        "stft",
        [
            Sample(Random(2, 12), 6, 2, 4, Random(4), center, return_complex=True)
            for center in (True, False)
        ],
        stft,
    ),
    OpInfo(
        "istft",
        [Sample(Random(4, 5), 6, 2, window=Random(6, low=1, dtype="float64"))],
        istft,
        dtypes=["complex128"],
    ),
    *(window(name, shape) for name, shape in CLASSIC.items()),
    *(periodic_window(name, shape) for name, shape in CLASSIC.items()),
    window("nuttall", cosines(0.3635819, 0.4891775, 0.1365995, 0.0106411)),
    window("general_cosine", cosines(0.5, 0.3, 0.2), a=[0.5, 0.3, 0.2]),
    window("general_hamming", cosines(0.7, 0.3), alpha=0.7),
    window("cosine", lambda m: np.cos(np.pi * offsets(m) / max(m, 1))),
    window("exponential", lambda m: np.exp(-abs(offsets(m)) / 3), tau=3),
    window("gaussian", lambda m: np.exp(-(offsets(m) ** 2) / 8), std=2),
]

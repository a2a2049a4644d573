"""Special functions. The references are mostly their defining integrals, by quadrature."""

import math
from statistics import NormalDist

import numpy as np
from numpy import polynomial

import taper
from taper.testing import OpInfo, Random, Sample

NODES, WEIGHTS = polynomial.legendre.leggauss(200)
ANY = [Sample(Random(2, 3, low=-4, high=4)), Sample(Random())]
POSITIVE = [Sample(Random(2, 3, low=0.5, high=6)), Sample(Random(low=0.5))]
WIDE = [*ANY, Sample(Random(4, low=15, high=30))]
GAMMA = [
    Sample(Random(2, 3, low=1, high=6), Random(3, low=0.5, high=6)),
    Sample(Random(3, low=15, high=30), Random(3, low=15, high=30)),
]
INTEGERS = [Sample(*[Random(2, 4, low=-30, high=30, dtype=taper.int64)] * 2)]
DEGREES = [
    Sample(Random(3, low=-1, high=1), 3),
    Sample(Random(3), Random(2, 3, low=0, high=5, dtype=taper.int64)),
]


def each(function):
    """The function of numbers, on arrays. The result has the dtype of the last array of floats."""

    def on_arrays(*args):
        dtype = [a.dtype for a in args if getattr(a, "dtype", np.dtype(int)).kind == "f"][-1]
        return np.vectorize(function, [np.float64])(*map(np.float64, args)).astype(dtype)

    return on_arrays


def integral(f, low, high):
    half = (high - low) / 2
    return half * WEIGHTS @ f(low + half * (NODES + 1))


def scaled_i(n, x):
    return integral(lambda t: np.exp(x * np.cos(t) - abs(x)) * np.cos(n * t), 0, np.pi) / np.pi


def scaled_k(n, x):
    return integral(lambda t: np.exp(x * (1 - np.cosh(t))) * np.cosh(n * t), 0, 8)


def bessel_j(n, x):
    return integral(lambda t: np.cos(n * t - x * np.sin(t)), 0, np.pi) / np.pi


def bessel_y(n, x):
    wave = integral(lambda t: np.sin(x * np.sin(t) - n * t), 0, np.pi)
    tail = integral(
        lambda t: (np.exp(n * t) + (-1) ** n * np.exp(-n * t)) * np.exp(-x * np.sinh(t)), 0, 8
    )
    return (wave - tail) / np.pi


def airy(x):
    ray = np.exp(1j * np.pi / 3)
    return integral(lambda r: ray * np.exp(-(r**3) / 3 - x * r * ray), 0, 9).imag / np.pi


def zeta(s, q):
    end = q + 2000
    return np.sum((q + np.arange(2000)) ** -s) + end**-s * (end / (s - 1) + 0.5 + s / (12 * end))


def polygamma(n, x):
    if n == 0:
        return (
            math.log(x + 1999.5) + 1 / (24 * (x + 1999.5) ** 2) - np.sum(1 / (x + np.arange(2000)))
        )
    return (-1) ** (n + 1) * math.gamma(n + 1) * zeta(n + 1, x)


def upper_gamma(a, x):
    return integral(lambda u: np.exp(a * u - np.exp(u) - math.lgamma(a)), math.log(x), 5.5)


def mvlgamma(x, p):
    return p * (p - 1) / 4 * math.log(math.pi) + sum(math.lgamma(x - j / 2) for j in range(int(p)))


def ndtr(x):
    return math.erfc(-x / math.sqrt(2)) / 2


def chebyshev_u(x, n):
    return polynomial.Chebyshev.basis(n + 1).deriv()(x) / (n + 1) if n >= 0 else 0


CHEBYSHEV = {
    "t": lambda x, n: polynomial.Chebyshev.basis(n)(x),
    "u": chebyshev_u,
    "v": lambda x, n: chebyshev_u(x, n) - chebyshev_u(x, n - 1),
    "w": lambda x, n: chebyshev_u(x, n) + chebyshev_u(x, n - 1),
}
BASES = {
    "hermite_polynomial_h": polynomial.Hermite,
    "hermite_polynomial_he": polynomial.HermiteE,
    "laguerre_polynomial_l": polynomial.Laguerre,
    "legendre_polynomial_p": polynomial.Legendre,
}

OPERATORS = [
    OpInfo("log2", POSITIVE, np.log2, dtypes=("float64", "float32", "complex128")),
    OpInfo("log10", POSITIVE, np.log10, dtypes=("float64", "float32", "complex128")),
    OpInfo("gcd", INTEGERS, np.gcd),
    OpInfo("lcm", INTEGERS, np.lcm),
    OpInfo("lgamma", POSITIVE, each(math.lgamma), aliases=["special.gammaln"]),
    OpInfo(
        "digamma",
        [*POSITIVE, Sample(Random(3, low=-2.8, high=-2.2))],
        each(lambda x: polygamma(0, x)),
        aliases=["special.digamma", "special.psi"],
    ),
    OpInfo(
        "polygamma",
        [Sample(1, Random(3, low=0.5)), Sample(2, Random(3, low=-1.7, high=-1.3))],
        each(polygamma),
        aliases=["special.polygamma"],
    ),
    OpInfo(
        "mvlgamma",
        [Sample(Random(2, 3, low=1.5, high=5), 3)],
        each(mvlgamma),
        aliases=["special.multigammaln"],
    ),
    OpInfo("igamma", GAMMA, each(lambda a, x: 1 - upper_gamma(a, x)), aliases=["special.gammainc"]),
    OpInfo("igammac", GAMMA, each(upper_gamma), aliases=["special.gammaincc"]),
    OpInfo(
        "erfinv",
        [Sample(Random(6, low=-0.9, high=0.9))],
        each(lambda y: NormalDist().inv_cdf((y + 1) / 2) / math.sqrt(2)),
        aliases=["special.erfinv"],
    ),
    OpInfo("i0", ANY, np.i0, aliases=["special.i0", "special.modified_bessel_i0"]),
    OpInfo(
        "special.i1",
        ANY,
        each(lambda x: scaled_i(1, x) * math.exp(abs(x))),
        aliases=["special.modified_bessel_i1"],
    ),
    OpInfo("special.entr", POSITIVE, lambda x: -x * np.log(x)),
    OpInfo(
        "special.erfcx",
        [Sample(Random(4, low=-1)), Sample(Random(3, low=3, high=20))],
        each(lambda x: math.exp(x * x) * math.erfc(x)),
    ),
    OpInfo("special.ndtr", ANY, each(ndtr)),
    OpInfo(
        "special.log_ndtr",
        [*ANY, Sample(Random(3, low=-30, high=-5))],
        each(lambda x: math.log(ndtr(x))),
    ),
    OpInfo("special.ndtri", [Sample(Random(6, low=0.05, high=0.95))], each(NormalDist().inv_cdf)),
    OpInfo("special.spherical_bessel_j0", ANY, lambda x: np.sin(x) / x),
    OpInfo("special.airy_ai", ANY, each(airy)),
    OpInfo(
        "special.xlog1py", [Sample(Random(2, 3), Random(3, low=-0.5))], lambda x, y: x * np.log1p(y)
    ),
    OpInfo(
        "special.zeta",
        [Sample(Random(2, 3, low=1.5, high=4), Random(3, low=0.7, high=20))],
        each(zeta),
    ),
]
for n in (0, 1):
    OPERATORS += [
        OpInfo(f"special.i{n}e", WIDE, each(lambda x, n=n: scaled_i(n, x))),
        OpInfo(f"special.bessel_j{n}", WIDE, each(lambda x, n=n: bessel_j(n, x))),
        OpInfo(f"special.bessel_y{n}", POSITIVE, each(lambda x, n=n: bessel_y(n, x))),
        OpInfo(
            f"special.modified_bessel_k{n}",
            POSITIVE,
            each(lambda x, n=n: scaled_k(n, x) * math.exp(-x)),
        ),
        OpInfo(
            f"special.scaled_modified_bessel_k{n}", POSITIVE, each(lambda x, n=n: scaled_k(n, x))
        ),
    ]
for kind, f in CHEBYSHEV.items():
    OPERATORS += [
        OpInfo(
            f"special.chebyshev_polynomial_{kind}", DEGREES, each(lambda x, n, f=f: f(x, int(n)))
        ),
        OpInfo(
            f"special.shifted_chebyshev_polynomial_{kind}",
            DEGREES,
            each(lambda x, n, f=f: f(2 * x - 1, int(n))),
        ),
    ]
for name, basis in BASES.items():
    OPERATORS.append(
        OpInfo(f"special.{name}", DEGREES, each(lambda x, n, b=basis: b.basis(int(n))(x)))
    )

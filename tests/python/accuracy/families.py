"""What the sweeps of distributions share."""

import numpy as np
from mpmath import loggamma
from sweep import (
    Case,
    between,
    either,
    powers,
    signed,
)

import taper
from taper import distributions as D

SIZE, SCALE, DEVIATION = powers(-6, 12), powers(-10, 10), between(-4, 4)
SHAPE, TAIL = powers(-1, 3), either(signed(-20, 3), between(-13, 13))
LIKELY = either(powers(-9, -0.1), between(0.01, 0.99))


def log_beta(*a):
    return sum(map(loggamma, a)) - loggamma(sum(a))


def case(name, function, reference, *draws, **options):
    return Case(name, function, reference, draws, **({"roundings": 64} | options))


def density(name, make, reference, *draws, **options):
    """The last argument is the value."""
    function = lambda *x: make(*x[:-1]).log_prob(x[-1])  # noqa: E731
    return case(f"{name}.log_prob", function, reference, *draws, **({"floor": 1} | options))


def mass(name, make, reference, *draws, fixed=(), **options):
    return density(
        name, make, reference, *draws, fixed=(*fixed, len(draws) - 1), **({"floor": 0} | options)
    )


def method(name, make, what, reference, *draws, **options):
    def function(*x):
        if what in ("cdf", "icdf"):
            return getattr(make(*x[:-1]), what)(x[-1])
        found = getattr(make(*x), what)
        return found() if what == "entropy" else found

    return case(f"{name}.{what}", function, reference, *draws, **options)


def divergence(name, make, reference, *draws, **options):
    def function(*x):
        return D.kl_divergence(make(*x[: len(x) // 2]), make(*x[len(x) // 2 :]))

    return case(f"{name}.kl_divergence", function, reference, *draws, **options)


def vector(family, keyword):
    return lambda *x: family(**{keyword: taper.stack(x, -1)})


def nearby(*x):
    """Two sets of parameters that differ by these small factors."""
    first, changes = x[: len(x) // 2], x[len(x) // 2 :]
    return [*first, *(v * np.exp(change) for v, change in zip(first, changes))]

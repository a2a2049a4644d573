"""Distributions against mpmath: tiny probabilities, large logits, large counts and far tails."""

import mpmath as mp
import numpy as np
import pytest
from mpmath import digamma, log, log1p, loggamma
from sweep import (
    LOGIT,
    POSITIVE,
    PROBABILITY,
    REAL,
    Case,
    between,
    counts,
    either,
    failures,
    labels,
    powers,
    signed,
)

import taper
from taper import distributions as D

SIZE, SCALE, DEVIATION = powers(-6, 12), powers(-10, 10), between(-4, 4)
SHAPE, TAIL = powers(-1, 3), either(signed(-20, 3), between(-13, 13))
LIKELY = either(powers(-9, -0.1), between(0.01, 0.99))


def log_sigmoid(x):
    return -log1p(mp.exp(-x))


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


def with_odds(family):
    """The family by its probability and by its logit, each with log(p) and log(1 - p)."""
    yield (
        f"{family.__name__}(probs)",
        lambda *x: family(*x[:-1], probs=x[-1]),
        PROBABILITY,
        lambda p: (log(p), log1p(-p)),
    )
    yield (
        f"{family.__name__}(logits)",
        lambda *x: family(*x[:-1], logits=x[-1]),
        either(signed(-1, 6), between(-90, 90)),
        lambda t: (log_sigmoid(t), log_sigmoid(-t)),
    )


def trials():
    for name, make, odds, logs in with_odds(D.Bernoulli):

        def entropy(t, logs=logs):
            return -sum(mp.exp(v) * v for v in logs(t))

        def kl(s, t, logs=logs):
            return sum(mp.exp(a) * (a - b) for a, b in zip(logs(s), logs(t)))

        yield mass(name, make, lambda t, x, logs=logs: logs(t)[1 - int(x)], odds, labels)
        yield method(name, make, "variance", lambda t, logs=logs: mp.exp(sum(logs(t))), odds)
        yield method(name, make, "entropy", entropy, odds)
        yield divergence(name, make, kl, odds, odds)
    for name, make, odds, logs in with_odds(D.Geometric):

        def mean(t, logs=logs):
            return mp.exp(logs(t)[1] - logs(t)[0])

        yield mass(name, make, lambda t, x, f=logs: f(t)[0] + x * f(t)[1], odds, counts(9))
        yield method(name, make, "mean", mean, odds)
        yield method(
            name, make, "entropy", lambda t, f=logs, m=mean: -f(t)[0] - m(t) * f(t)[1], odds
        )
    for name, make, odds, logs in with_odds(D.Binomial):

        def log_prob(n, t, k, logs=logs):
            return log(mp.binomial(n, k)) + k * logs(t)[0] + (n - k) * logs(t)[1]

        yield mass(
            name,
            make,
            log_prob,
            counts(7),
            odds,
            between(0, 1),
            fixed=(0,),
            arrange=lambda n, t, u: [n, t, np.round(n * u**4)],
        )
    for name, make, odds, logs in with_odds(D.NegativeBinomial):

        def log_prob(r, t, k, logs=logs):
            return k * logs(t)[0] + r * logs(t)[1] - log_beta(r, k + 1) - log(r + k)

        yield mass(name, make, log_prob, SIZE, odds, counts(7))
        yield method(
            name, make, "mean", lambda r, t, f=logs: r * mp.exp(f(t)[0] - f(t)[1]), SIZE, odds
        )


def likely_count(mean, z, variance=None):
    return np.maximum(np.round(mean + z * np.sqrt(mean if variance is None else variance)), 0)


def likely_beta(a, b, z):
    mean = a / (a + b)
    return [a, b, np.clip(mean + z * np.sqrt(mean * (1 - mean) / (a + b + 1)), mean / 9, 1 - 1e-6)]


def likely_gamma(a, rate, z):
    return [a, rate, a * np.exp(z / np.sqrt(a + 1)) / rate]


def vector(family, keyword):
    return lambda *x: family(**{keyword: taper.stack(x, -1)})


def dirichlet_entropy(*a):
    return log_beta(*a) - sum((v - 1) * (digamma(v) - digamma(sum(a))) for v in a)


def beta_divergence(a, b, c, d):
    means = [digamma(v) - digamma(a + b) for v in (a, b)]
    return log_beta(c, d) - log_beta(a, b) + (a - c) * means[0] + (b - d) * means[1]


def gamma_divergence(a, b, c, d):
    return (a - c) * digamma(a) - loggamma(a) + loggamma(c) + c * log(b / d) + a * (d - b) / b


def nearby(*x):
    """Two sets of parameters that differ by these small factors."""
    first, changes = x[: len(x) // 2], x[len(x) // 2 :]
    return [*first, *(v * np.exp(change) for v, change in zip(first, changes))]


def continuous_bernoulli(t):
    return D.ContinuousBernoulli(logits=t)


def mixture(w, x):
    weights = D.Categorical(taper.stack([w, taper.ones_like(w)], -1))
    return D.MixtureSameFamily(weights, D.Normal(w.new_tensor([0, 9]), 1)).log_prob(x)


COUNTS = [
    *trials(),
    mass(
        "likely Binomial",
        D.Binomial,
        lambda n, p, k: log(mp.binomial(n, k)) + k * log(p) + (n - k) * log1p(-p),
        counts(12),
        LIKELY,
        DEVIATION,
        fixed=(0,),
        floor=1,
        arrange=lambda n, p, z: [n, p, np.minimum(likely_count(n * p, z, n * p * (1 - p)), n)],
    ),
    mass(
        "likely NegativeBinomial",
        D.NegativeBinomial,
        lambda r, p, k: k * log(p) + r * log1p(-p) - log_beta(r, k + 1) - log(r + k),
        SIZE,
        LIKELY,
        DEVIATION,
        floor=1,
        arrange=lambda r, p, z: [r, p, likely_count(r * p / (1 - p), z)],
    ),
    mass(
        "Poisson",
        D.Poisson,
        lambda m, k: k * log(m) - m - loggamma(k + 1),
        powers(-30, 14),
        DEVIATION,
        arrange=lambda m, z: [m, likely_count(m, z, m + 1)],
    ),
    case(
        "Multinomial.log_prob",
        lambda p, j, k: D.Multinomial(
            1, taper.stack([p, taper.ones_like(p)], -1), validate_args=False
        ).log_prob(taper.stack([j, k], -1)),
        lambda p, j, k: log(mp.binomial(j + k, j)) + j * log(p) - (j + k) * log1p(p),
        LIKELY,
        DEVIATION,
        counts(7),
        fixed=(1, 2),
        floor=1,
        arrange=lambda p, z, k: [p, likely_count(p * k, z), k],
    ),
    case(
        "Categorical(probs).log_prob",
        lambda *p: vector(D.Categorical, "probs")(*p).log_prob(taper.tensor(0)),
        lambda p, q: log(p / (p + q)),
        PROBABILITY,
        between(0.1, 1),
        floor=1,
    ),
    case(
        "Categorical(logits).log_prob",
        lambda *t: vector(D.Categorical, "logits")(*t).log_prob(taper.tensor(0)),
        lambda s, t: log_sigmoid(s - t),
        LOGIT,
        LOGIT,
    ),
    case(
        "Mixture.log_prob",
        mixture,
        lambda w, x: log((w * mp.npdf(x) + mp.npdf(x, 9)) / (1 + w)),
        PROBABILITY,
        between(-9, 18),
        floor=1,
    ),
    divergence(
        "Poisson",
        D.Poisson,
        lambda a, b: a * log(a / b) - a + b,
        SIZE,
        signed(-5, 0),
        arrange=nearby,
    ),
]

DENSITIES = [
    density(
        "Normal",
        D.Normal,
        lambda m, s, x: -(((x - m) / s) ** 2) / 2 - log(s * mp.sqrt(2 * mp.pi)),
        REAL,
        POSITIVE,
        REAL,
    ),
    density(
        "Cauchy",
        lambda s: D.Cauchy(0, s),
        lambda s, x: -log(mp.pi * (s + x * x / s)),
        between(1, 2),
        REAL,
    ),
    density(
        "StudentT",
        D.StudentT,
        lambda n, x: -(n + 1) / 2 * log1p(x * x / n) - log(n) / 2 - log_beta(n / 2, 0.5),
        powers(-3, 20),
        either(DEVIATION, REAL),
        slope_floor=1e-9,
    ),
    density(
        "Gamma",
        D.Gamma,
        lambda a, b, x: a * log(b) + (a - 1) * log(x) - b * x - loggamma(a),
        SIZE,
        SCALE,
        DEVIATION,
        arrange=likely_gamma,
    ),
    density(
        "InverseGamma",
        D.InverseGamma,
        lambda a, b, x: a * log(b) - (a + 1) * log(x) - b / x - loggamma(a),
        SIZE,
        SCALE,
        DEVIATION,
        arrange=lambda a, b, z: [a, b, 1 / likely_gamma(a, b, z)[2]],
    ),
    density(
        "Beta",
        D.Beta,
        lambda a, b, x: (a - 1) * log(x) + (b - 1) * log1p(-x) - log_beta(a, b),
        SIZE,
        SIZE,
        DEVIATION,
        arrange=likely_beta,
    ),
    case(
        "Dirichlet.log_prob",
        lambda a, b, x, y: D.Dirichlet(taper.stack([a, b], -1), False).log_prob(
            taper.stack([x, y], -1)
        ),
        lambda a, b, x, y: (a - 1) * log(x) + (b - 1) * log(y) - log_beta(a, b),
        SIZE,
        SIZE,
        DEVIATION,
        floor=1,
        arrange=lambda a, b, z: [*likely_beta(a, b, z), 1 - likely_beta(a, b, z)[2]],
    ),
    density(
        "FisherSnedecor",
        D.FisherSnedecor,
        lambda m, n, x: (
            m / 2 * log(m * x / n)
            - (m + n) / 2 * log1p(m * x / n)
            - log(x)
            - log_beta(m / 2, n / 2)
        ),
        SIZE,
        SIZE,
        DEVIATION,
        arrange=lambda m, n, z: [m, n, np.exp(z / np.sqrt(np.minimum(m, n) + 1))],
        double_roundings=1e3,
    ),
    density(
        "Kumaraswamy",
        D.Kumaraswamy,
        lambda a, b, x: log(a * b) + (a - 1) * log(x) + (b - 1) * log1p(-(x**a)),
        powers(-6, 2),
        SHAPE,
        PROBABILITY,
    ),
    density(
        "Weibull",
        D.Weibull,
        lambda s, k, x: log(k / s) + (k - 1) * log(x / s) - (x / s) ** k,
        SCALE,
        powers(-2, 1),
        POSITIVE,
    ),
    density(
        "Pareto",
        D.Pareto,
        lambda s, a, x: log(a / x) + a * log(s / x),
        SCALE,
        SIZE,
        powers(-6, 25),
        arrange=lambda s, a, u: [s, a, s * (1 + u)],
    ),
    density(
        "GeneralizedPareto",
        lambda c: D.GeneralizedPareto(0, 1, c),
        lambda c, x: -(1 + 1 / c) * log1p(c * x),
        powers(-20, 1),
        powers(-10, 6),
    ),
    density(
        "ContinuousBernoulli",
        continuous_bernoulli,
        lambda t, x: t * x - log(mp.expm1(t) / t),
        LOGIT,
        PROBABILITY,
        double_roundings=1e5,
    ),
    density(
        "VonMises",
        lambda k: D.VonMises(0, k),
        lambda k, x: k * mp.cos(x) - log(2 * mp.pi * mp.besseli(0, k)),
        powers(-6, 9),
        signed(-6, 0),
    ),
]

TAILS = [
    method(
        "Normal", lambda s: D.Normal(0, s), "cdf", lambda s, x: mp.ncdf(x / s), between(1, 2), TAIL
    ),
    method(
        "Cauchy",
        lambda s: D.Cauchy(0, s),
        "cdf",
        lambda s, x: mp.atan2(s, -x) / mp.pi,
        between(1, 2),
        REAL,
    ),
    method(
        "Cauchy",
        lambda s: D.Cauchy(0, s),
        "icdf",
        lambda s, p: -s * mp.cot(mp.pi * p),
        between(1, 2),
        PROBABILITY,
    ),
    method(
        "Laplace",
        lambda s: D.Laplace(0, s),
        "cdf",
        lambda s, x: mp.exp(x / s) / 2 if x < 0 else 1 - mp.exp(-x / s) / 2,
        between(1, 2),
        LOGIT,
    ),
    method(
        "Gumbel",
        lambda s: D.Gumbel(0, s),
        "cdf",
        lambda s, x: mp.exp(-mp.exp(-x / s)),
        between(1, 2),
        between(-200, 200),
    ),
    method(
        "HalfNormal",
        D.HalfNormal,
        "cdf",
        lambda s, x: mp.erf(x / s / mp.sqrt(2)),
        between(1, 2),
        powers(-35, 1),
    ),
    method(
        "HalfNormal",
        D.HalfNormal,
        "icdf",
        lambda s, p: s * mp.sqrt(2) * mp.erfinv(p),
        between(1, 2),
        powers(-35, -0.3),
    ),
    method(
        "HalfCauchy",
        D.HalfCauchy,
        "cdf",
        lambda s, x: mp.atan(x / s) * 2 / mp.pi,
        between(1, 2),
        POSITIVE,
    ),
    method(
        "HalfCauchy",
        D.HalfCauchy,
        "icdf",
        lambda s, p: s * mp.tan(mp.pi * p / 2),
        between(1, 2),
        PROBABILITY,
    ),
    method("Exponential", D.Exponential, "cdf", lambda r, x: -mp.expm1(-r * x), SCALE, SCALE),
    method(
        "Weibull",
        D.Weibull,
        "cdf",
        lambda s, k, x: -mp.expm1(-((x / s) ** k)),
        SCALE,
        powers(-2, 0.5),
        SCALE,
    ),
    method(
        "Pareto",
        D.Pareto,
        "cdf",
        lambda s, a, x: 1 - (s / x) ** a,
        SCALE,
        SIZE,
        powers(-6, 25),
        arrange=lambda s, a, u: [s, a, s * (1 + u)],
    ),
    method(
        "Pareto",
        D.Pareto,
        "icdf",
        lambda s, a, p: s * (1 - p) ** (-1 / a),
        SCALE,
        SHAPE,
        PROBABILITY,
    ),
    method(
        "Kumaraswamy",
        D.Kumaraswamy,
        "cdf",
        lambda a, b, x: -mp.expm1(b * log1p(-(x**a))),
        powers(-6, 1),
        SHAPE,
        PROBABILITY,
    ),
    method(
        "ContinuousBernoulli",
        continuous_bernoulli,
        "icdf",
        lambda t, p: log1p(p * mp.expm1(t)) / t,
        either(signed(-2, 3), between(-90, 90)),
        PROBABILITY,
        double_roundings=1e5,
    ),
]

MOMENTS = [
    method(
        "Gamma",
        D.Gamma,
        "entropy",
        lambda a, b: a - log(b) + loggamma(a) + (1 - a) * digamma(a),
        SIZE,
        SCALE,
        floor=1,
    ),
    method(
        "InverseGamma",
        D.InverseGamma,
        "entropy",
        lambda a, b: a + log(b) + loggamma(a) - (1 + a) * digamma(a),
        SIZE,
        SCALE,
        floor=1,
    ),
    method(
        "StudentT",
        D.StudentT,
        "entropy",
        lambda n: (
            (n + 1) / 2 * (digamma((n + 1) / 2) - digamma(n / 2))
            + log(n) / 2
            + log_beta(n / 2, 0.5)
        ),
        SIZE,
        floor=1,
    ),
    method(
        "Dirichlet",
        vector(D.Dirichlet, "concentration"),
        "entropy",
        dirichlet_entropy,
        SIZE,
        SIZE,
        SIZE,
        floor=1,
    ),
    method("Beta", D.Beta, "variance", lambda a, b: a * b / (a + b) ** 2 / (a + b + 1), SIZE, SIZE),
    method(
        "Weibull",
        D.Weibull,
        "variance",
        lambda s, k: s * s * (mp.gamma(1 + 2 / k) - mp.gamma(1 + 1 / k) ** 2),
        SCALE,
        powers(-1, 7),
        double_roundings=1e5,
    ),
    method(
        "LogNormal",
        D.LogNormal,
        "variance",
        lambda m, s: mp.expm1(s * s) * mp.exp(2 * m + s * s),
        between(-60, 9),
        powers(-9, 1),
    ),
    method("Laplace", lambda s: D.Laplace(0, s), "stddev", lambda s: s * mp.sqrt(2), POSITIVE),
    method(
        "VonMises",
        lambda k: D.VonMises(0, k),
        "variance",
        lambda k: 1 - mp.besseli(1, k) / mp.besseli(0, k),
        powers(-6, 9),
        double_roundings=1e5,
    ),
    method(
        "ContinuousBernoulli",
        continuous_bernoulli,
        "mean",
        lambda t: 1 / -mp.expm1(-t) - 1 / t,
        LOGIT,
        slope_floor=1,
        double_roundings=1e5,
    ),
    divergence(
        "Normal",
        D.Normal,
        lambda m, s, n, t: log(t / s) + (s * s + (m - n) ** 2) / (2 * t * t) - 0.5,
        signed(-9, 3),
        SCALE,
        signed(-6, 0),
        signed(-6, 0),
        arrange=nearby,
    ),
    divergence(
        "Laplace",
        D.Laplace,
        lambda m, s, n, t: log(t / s) + (s * mp.exp(-abs(m - n) / s) + abs(m - n)) / t - 1,
        signed(-9, 3),
        between(1, 2),
        signed(-6, 0),
        signed(-6, 0),
        arrange=nearby,
        slope_floor=1,
    ),
    divergence(
        "Gamma",
        D.Gamma,
        gamma_divergence,
        SIZE,
        SCALE,
        signed(-5, 0),
        signed(-5, 0),
        arrange=nearby,
        floor=1,
    ),
    divergence(
        "Beta",
        D.Beta,
        beta_divergence,
        SIZE,
        SIZE,
        signed(-5, 0),
        signed(-5, 0),
        arrange=nearby,
        floor=1,
    ),
]


@pytest.mark.parametrize("case", COUNTS + DENSITIES + TAILS + MOMENTS, ids=str)
def test_values_and_slopes(case):
    assert not "\n".join(failures(case))

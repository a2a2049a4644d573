"""Continuous families against mpmath: large parameters and far tails."""

import mpmath as mp
import numpy as np
import pytest
from families import (
    DEVIATION,
    SCALE,
    SHAPE,
    SIZE,
    TAIL,
    case,
    density,
    divergence,
    log_beta,
    method,
    nearby,
    vector,
)
from mpmath import digamma, log, log1p, loggamma
from sweep import (
    LOGIT,
    POSITIVE,
    PROBABILITY,
    REAL,
    between,
    either,
    failures,
    powers,
    signed,
)

import taper
from taper import distributions as D


def likely_beta(a, b, z):
    mean = a / (a + b)
    return [a, b, np.clip(mean + z * np.sqrt(mean * (1 - mean) / (a + b + 1)), mean / 9, 1 - 1e-6)]


def likely_gamma(a, rate, z):
    return [a, rate, a * np.exp(z / np.sqrt(a + 1)) / rate]


def dirichlet_entropy(*a):
    return log_beta(*a) - sum((v - 1) * (digamma(v) - digamma(sum(a))) for v in a)


def beta_divergence(a, b, c, d):
    means = [digamma(v) - digamma(a + b) for v in (a, b)]
    return log_beta(c, d) - log_beta(a, b) + (a - c) * means[0] + (b - d) * means[1]


def gamma_divergence(a, b, c, d):
    return (a - c) * digamma(a) - loggamma(a) + loggamma(c) + c * log(b / d) + a * (d - b) / b


def continuous_bernoulli(t):
    return D.ContinuousBernoulli(logits=t)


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


@pytest.mark.parametrize("each", DENSITIES + TAILS + MOMENTS, ids=str)
def test_values_and_slopes(each):
    assert not "\n".join(failures(each))

"""Counts and categories against mpmath: tiny probabilities, large logits and large counts."""

import mpmath as mp
import numpy as np
import pytest
from families import (
    DEVIATION,
    LIKELY,
    SIZE,
    case,
    divergence,
    log_beta,
    mass,
    method,
    nearby,
    vector,
)
from mpmath import log, log1p, loggamma
from sweep import (
    LOGIT,
    PROBABILITY,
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


def log_sigmoid(x):
    return -log1p(mp.exp(-x))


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


@pytest.mark.parametrize("each", COUNTS, ids=str)
def test_values_and_slopes(each):
    assert not "\n".join(failures(each))

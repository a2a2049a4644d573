"""Elementwise operators and losses against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from sweep import (
    LOGIT,
    POSITIVE,
    PROBABILITY,
    REAL,
    Case,
    above_one,
    below_one,
    between,
    counts,
    either,
    failures,
    labels,
    powers,
    signed,
)

import taper
from taper import special
from taper.nn import functional as F

ANGLE, EXPONENT = signed(-35, 6), either(signed(-35, 2), between(-88, 88))
UNIT = either(signed(-35, -0.1), below_one, lambda rng: -below_one(rng))
TAIL = either(signed(-35, 3), between(-14, 14))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def gelu_by_tanh(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf(0.044715) * x**3))


def ndtri(p):
    start = mp.mpf(special.ndtri(taper.tensor(float(p), dtype=taper.float64)).item())
    for _ in range(4):
        start -= (mp.ncdf(start) - p) / mp.npdf(start)
    return start


def of(name, reference, *draws, **options):
    """The operator of that name, wherever it lives."""
    home = next(module for module in (taper, special, F) if hasattr(module, name))
    return Case(name, getattr(home, name), reference, draws, **options)


def loss(name, reference, *draws, keywords=None, **options):
    def function(*arguments):
        return getattr(F, name)(*arguments, reduction="none", **(keywords or {}))

    return Case(f"{name} {keywords or ''}".strip(), function, reference, draws, **options)


def row(name, function, reference, *draws, **options):
    """A function of a vector, whose elements are the arguments."""
    return Case(name, lambda *x: function(taper.stack(x, -1)), reference, draws, **options)


def norm(p):
    return lambda *x: sum(abs(v) ** p for v in x) ** (1 / mp.mpf(p))


def variance(*x):
    return sum((v - sum(x) / len(x)) ** 2 for v in x) / (len(x) - 1)


def logsumexp(*x):
    return max(x) + mp.log1p(sum(mp.exp(v - max(x)) for v in sorted(x)[:-1]))


def logistic_loss(x, y):
    return y * softplus(-x) + (1 - y) * softplus(x)


def stirling(n):
    return n * mp.log(n) - n + mp.log(2 * mp.pi * n) / 2 if n > 1 else 0


def scaled(scale, *x):
    return [scale * v for v in x]


def shifted(offset, *x):
    return [offset + v for v in x]


VECTOR = (POSITIVE, *[signed(-2, 1)] * 3)
LOGITS = (either(signed(-3, 9), between(-1, 1)), *[between(-30, 30)] * 3)

ELEMENTWISE = [
    *[of(name, getattr(mp, name), ANGLE) for name in ("sin", "cos", "tan")],
    *[of(name, getattr(mp, name), EXPONENT) for name in ("exp", "expm1", "sinh", "cosh")],
    *[of(name, getattr(mp, name), POSITIVE) for name in ("sqrt", "log", "log10", "log1p")],
    *[of(name, getattr(mp, name), UNIT) for name in ("asin", "acos", "atanh")],
    *[of(name, getattr(mp, name), REAL) for name in ("atan", "asinh")],
    *[of(name, getattr(mp, name), TAIL) for name in ("erf", "erfc")],
    of("acosh", mp.acosh, above_one),
    of("exp2", lambda x: 2**x, EXPONENT),
    of("log2", lambda x: mp.log(x, 2), POSITIVE),
    of("rsqrt", lambda x: 1 / mp.sqrt(x), POSITIVE),
    of("reciprocal", lambda x: 1 / x, REAL),
    of("sinc", mp.sincpi, ANGLE),
    # These two take their slopes from their results.
    of("tanh", mp.tanh, EXPONENT, slope_floor=1),
    of("sigmoid", sigmoid, LOGIT, slope_floor=1),
    of("logit", lambda p: mp.log(p / (1 - p)), PROBABILITY),
    of("div", lambda a, b: a / b, REAL, REAL),
    of("pow", lambda a, b: a**b, powers(-10, 10), signed(-10, 1)),
    of("hypot", mp.hypot, REAL, REAL),
    of("atan2", mp.atan2, REAL, REAL),
    of("logaddexp", logsumexp, LOGIT, LOGIT),
    of("logaddexp2", lambda a, b: logsumexp(a * mp.ln2, b * mp.ln2) / mp.ln2, LOGIT, LOGIT),
    of("xlogy", lambda a, b: a * mp.log(b), signed(-15, 15), powers(-15, 15)),
    of("xlog1py", lambda a, b: a * mp.log1p(b), signed(-15, 15), powers(-15, 15)),
    of("entr", lambda x: -x * mp.log(x), POSITIVE),
    of("lgamma", mp.loggamma, POSITIVE),
    of("digamma", mp.digamma, POSITIVE),
    of("erfinv", lambda y: ndtri((y + 1) / 2) / mp.sqrt(2), UNIT),
    of("erfcx", lambda x: mp.erfc(x) * mp.exp(x * x), either(TAIL, powers(0, 9))),
    of("ndtr", mp.ncdf, TAIL),
    of("log_ndtr", lambda x: mp.log(mp.ncdf(x)), either(TAIL, signed(0, 9))),
    of("ndtri", ndtri, PROBABILITY, roundings=256),
    of("i0", lambda x: mp.besseli(0, x), EXPONENT),
    of("i1", lambda x: mp.besseli(1, x), EXPONENT),
    of("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), signed(-20, 9), roundings=256),
    of("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), signed(-20, 9), roundings=256),
    of("scaled_modified_bessel_k1", lambda x: mp.besselk(1, x) * mp.exp(x), powers(2.3, 9)),
    of("gelu", lambda x: x * mp.ncdf(x), TAIL),
    Case(
        "gelu by tanh",
        lambda x: F.gelu(x, approximate="tanh"),
        gelu_by_tanh,
        (either(TAIL, REAL),),
        roundings=32,
    ),
    of("silu", lambda x: x * sigmoid(x), LOGIT),
    of("mish", lambda x: x * mp.tanh(softplus(x)), LOGIT),
    of("elu", lambda x: x if x > 0 else mp.expm1(x), LOGIT),
    of("logsigmoid", lambda x: -softplus(-x), LOGIT),
    of("softplus", lambda x: x if x > 20 else softplus(x), LOGIT),
    of("softsign", lambda x: x / (1 + abs(x)), REAL),
    of("tanhshrink", lambda x: x - mp.tanh(x), either(signed(-12, 3), between(-1, 1))),
]

OF_VECTORS = [
    *[
        row(f"norm {p}", lambda x, p=p: x.norm(p, -1), norm(p), *VECTOR, arrange=scaled)
        for p in (2, 3, 120, -2, 0.5)
    ],
    *[
        row(
            f"cdist {p}",
            lambda x, p=p: taper.cdist(x, x.new_zeros(1, 3), p)[:, 0],
            norm(p),
            *VECTOR,
            arrange=scaled,
            roundings=256,
        )
        for p in (2, 40)
    ],
    row("std", lambda x: x.std(-1), lambda *x: mp.sqrt(variance(*x)), *VECTOR, arrange=scaled),
    row("var", lambda x: x.var(-1), variance, *VECTOR, arrange=scaled),
    row(
        "normalize",
        lambda x: F.normalize(x, eps=0)[:, 0],
        lambda *x: x[0] / norm(2)(*x),
        *VECTOR,
        arrange=scaled,
        floor=1,
    ),
    row(
        "rms_norm",
        lambda x: F.rms_norm(x, (3,), eps=0)[:, 0],
        lambda *x: x[0] * mp.sqrt(3) / norm(2)(*x),
        *VECTOR,
        arrange=scaled,
        floor=1,
    ),
    *[
        row(
            name,
            function,
            lambda *x: (x[0] - sum(x) / 3) / mp.sqrt(variance(*x) * 2 / 3 + mp.mpf(1e-5)),
            *VECTOR,
            arrange=scaled,
            floor=1,
        )
        for name, function in {
            "layer_norm": lambda x: F.layer_norm(x, (3,))[:, 0],
            "batch_norm": lambda x: F.batch_norm(x.T, None, None, training=True)[0],
        }.items()
    ],
    row("logsumexp", lambda x: x.logsumexp(-1), logsumexp, *LOGITS, arrange=shifted),
    row("logcumsumexp", lambda x: x.logcumsumexp(-1)[:, -1], logsumexp, *LOGITS, arrange=shifted),
    row(
        "log_softmax",
        lambda x: x.log_softmax(-1)[:, 0],
        lambda *x: -logsumexp(*(v - x[0] for v in x)),
        *LOGITS,
        arrange=shifted,
        roundings=128,
    ),
]

LOSSES = [
    loss(
        "binary_cross_entropy_with_logits",
        logistic_loss,
        LOGIT,
        either(labels, PROBABILITY, between(-4, 4)),
    ),
    loss(
        "binary_cross_entropy_with_logits",
        lambda x, y: logistic_loss(x, y) + 2 * y * softplus(-x),
        LOGIT,
        labels,
        keywords={"pos_weight": taper.tensor(3.0)},
        fixed=(1,),
    ),
    loss(
        "binary_cross_entropy",
        lambda p, y: -y * mp.log(p) - (1 - y) * mp.log1p(-p),
        PROBABILITY,
        labels,
        fixed=(1,),
    ),
    loss(
        "soft_margin_loss",
        lambda x, y: softplus(-x * y),
        LOGIT,
        lambda rng: 2 * labels(rng) - 1,
        fixed=(1,),
    ),
    loss("mse_loss", lambda a, b: (a - b) ** 2, signed(-18, 18), signed(-18, 18)),
    loss(
        "huber_loss",
        lambda a, b: abs(a - b) - 0.5 if abs(a - b) > 1 else (a - b) ** 2 / 2,
        REAL,
        REAL,
    ),
    loss("kl_div", lambda x, y: y * (mp.log(y) - x), lambda rng: -powers(-9, 9)(rng), PROBABILITY),
    loss(
        "gaussian_nll_loss",
        lambda x, y, v: (mp.log(v) + (x - y) ** 2 / v) / 2,
        signed(-9, 25),
        signed(-9, 9),
        powers(-5, 35),
    ),
    loss(
        "poisson_nll_loss",
        lambda x, n: mp.exp(x) - n * x,
        EXPONENT,
        counts(7),
        fixed=(1,),
        slope_floor=1,
    ),
    loss(
        "poisson_nll_loss",
        lambda x, n: x - n * mp.log(x) + stirling(n),
        between(-3, 3),
        counts(9),
        arrange=lambda z, n: [abs(n + z * np.sqrt(n)) + 0.1, n],
        keywords={"log_input": False, "full": True, "eps": 0},
        fixed=(1,),
    ),
    row(
        "cross_entropy",
        lambda x: F.cross_entropy(x, x.new_zeros(len(x), dtype=taper.int64), reduction="none"),
        lambda *x: logsumexp(*(v - x[0] for v in x)),
        *LOGITS,
        arrange=shifted,
        roundings=128,
    ),
]


@pytest.mark.parametrize("case", ELEMENTWISE + OF_VECTORS + LOSSES, ids=str)
def test_values_and_slopes(case):
    assert not "\n".join(failures(case))


def test_the_sweep_notices_cancellation():
    assert failures(Case("naive", lambda x: x.exp() - 1, mp.expm1, (EXPONENT,)))

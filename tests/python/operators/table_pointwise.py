"""Rounding, clamping, predicates and the other functions of single elements."""

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

REAL = ("float64", "float32")
INEXACT = (*REAL, "complex128")
ONE = [Sample(Random(2, 3)), Sample(Random()), Sample(Random(0, 2))]
TWO = [Sample(Random(2, 3), Random(3)), Sample(Random(), Random(2))]
POSITIVE = [Sample(Random(2, 3, low=0.2)), Sample(Random(low=0.2))]
THREE = [Sample(Random(2, 3), Random(3), Random(2, 1, low=0.5), value=v) for v in (1, -0.3)]
MASK = Random(2, 3, low=0, high=2, dtype=taper.bool)
LOGIC = [Sample(MASK, Random(3, dtype=taper.int64))]
CLOSE = [Sample(Random(2, 3), Random(3), rtol=0.5, atol=0.3), Sample(Random(), Random())]


def spoiled(x):
    """Puts NaN, the infinities and -0.0 in a vector of six."""
    extremes = taper.tensor([np.nan, np.inf, -np.inf, -0.0], dtype=x.dtype, device=x.device)
    return taper.cat([extremes, x])


EXTREME = [Sample(Random(2, prepare=spoiled, differentiable=False))]


def logit(x, eps=None):
    x = x if eps is None else np.clip(x, eps, 1 - eps)
    return np.log(x / (1 - x))


def unchanged(x):
    return x


OPERATORS = [
    OpInfo("floor", ONE, np.floor),
    OpInfo("ceil", ONE, np.ceil),
    OpInfo("trunc", ONE, np.trunc, aliases=["fix"]),
    OpInfo(
        "round",
        [*ONE, Sample(Random(4), decimals=1), Sample(Random(4, high=99), decimals=-1)],
        np.round,
        aliases=["special.round"],
    ),
    OpInfo("frac", ONE, lambda x: x - np.trunc(x)),
    OpInfo("sign", ONE, np.sign),
    OpInfo("sgn", ONE, lambda x: x / abs(x), dtypes=INEXACT),
    OpInfo("copysign", [*TWO, Sample(Random(3), -1.0)], np.copysign),
    OpInfo("heaviside", TWO, np.heaviside),
    OpInfo("nextafter", TWO, np.nextafter),
    OpInfo(
        "clamp",
        [
            Sample(Random(2, 3), -0.5, 1),
            Sample(Random(3), None, 0.2),
            Sample(Random(2, 3), Random(3), Random(2, 1)),
        ],
        np.clip,
        aliases=["clip"],
    ),
    OpInfo("clamp_min", [*TWO, Sample(Random(3), 0.1)], np.maximum),
    OpInfo("clamp_max", [*TWO, Sample(Random(3), 0.1)], np.minimum),
    OpInfo("fmax", TWO, np.fmax),
    OpInfo("fmin", TWO, np.fmin),
    OpInfo(
        "nan_to_num",
        [*ONE, Sample(*EXTREME[0].args, nan=1.0, posinf=2.0, neginf=-3.0)],
        np.nan_to_num,
    ),
    OpInfo(
        "masked_fill",
        [Sample(Random(2, 3), MASK, 1.5), Sample(Random(3), MASK, Random())],
        lambda x, mask, value: np.where(mask, value, x),
    ),
    OpInfo("fill", [Sample(Random(2, 3), 1.5), Sample(Random(2), Random())], np.full_like),
    OpInfo("positive", ONE, unchanged),
    OpInfo("reciprocal", POSITIVE, np.reciprocal, dtypes=INEXACT),
    OpInfo("rsqrt", POSITIVE, lambda x: x**-0.5, dtypes=INEXACT),
    OpInfo("addcmul", THREE, lambda x, a, b, value: x + value * a * b, dtypes=INEXACT),
    OpInfo("addcdiv", THREE, lambda x, a, b, value: x + value * a / b, dtypes=INEXACT),
    OpInfo(
        "lerp",
        [Sample(Random(2, 3), Random(3), w) for w in (0.2, 0.9, Random(2, 1))],
        lambda a, b, w: a + w * (b - a),
    ),
    OpInfo("float_power", [Sample(Random(3, low=0.2), Random(3))], np.float_power),
    OpInfo("exp2", ONE, np.exp2, dtypes=INEXACT, aliases=["special.exp2"]),
    OpInfo(
        "ldexp",
        [*TWO, Sample(Random(3), Random(3, dtype=taper.int64))],
        lambda x, e: x * np.exp2(e.astype(x.dtype)),
    ),
    OpInfo("frexp", ONE, np.frexp),
    OpInfo("logaddexp", TWO, np.logaddexp),
    OpInfo("logaddexp2", TWO, np.logaddexp2),
    OpInfo(
        "xlogy",
        [Sample(Random(2, 3), Random(3, low=0.2)), Sample(2.0, Random(3, low=0.2))],
        lambda x, y: x * np.log(y),
        aliases=["special.xlogy"],
    ),
    OpInfo(
        "logit",
        [Sample(Random(4, low=0.1, high=0.9)), Sample(Random(6, low=-0.5, high=1.5), 0.1)],
        logit,
        aliases=["special.logit"],
    ),
    OpInfo("atan2", TWO, np.arctan2, aliases=["arctan2"]),
    OpInfo("hypot", TWO, np.hypot),
    OpInfo("deg2rad", ONE, np.deg2rad),
    OpInfo("rad2deg", ONE, np.rad2deg),
    OpInfo(
        "sinc",
        [*ONE, Sample(Random(4, low=-0.1, high=0.1))],
        np.sinc,
        dtypes=INEXACT,
        aliases=["special.sinc"],
    ),
    OpInfo("complex", TWO, lambda a, b: a + 1j * b),
    OpInfo("polar", TWO, lambda r, angle: r * np.exp(1j * angle)),
    OpInfo("angle", ONE, np.angle, dtypes=INEXACT),
    OpInfo("conj", ONE, np.conj, dtypes=INEXACT, aliases=["conj_physical"]),
    OpInfo("resolve_conj", ONE, unchanged, dtypes=INEXACT, aliases=["resolve_neg"]),
    OpInfo("is_conj", ONE, lambda x: False, aliases=["is_neg"], data_dependent=True),
    OpInfo("isnan", EXTREME, np.isnan),
    OpInfo("isinf", EXTREME, np.isinf),
    OpInfo("isfinite", EXTREME, np.isfinite),
    OpInfo("isposinf", EXTREME, np.isposinf),
    OpInfo("isneginf", EXTREME, np.isneginf),
    OpInfo("signbit", EXTREME, np.signbit),
    OpInfo("isreal", ONE, np.isreal, dtypes=INEXACT),
    OpInfo("logical_not", [Sample(MASK), *EXTREME], np.logical_not),
    OpInfo("logical_and", LOGIC, np.logical_and),
    OpInfo("logical_or", LOGIC, np.logical_or),
    OpInfo("logical_xor", LOGIC, np.logical_xor),
    OpInfo("isclose", CLOSE, np.isclose, dtypes=INEXACT),
    OpInfo("allclose", CLOSE, np.allclose, data_dependent=True),
    OpInfo("equal", [*TWO, Sample(Random(0), Random(0))], np.array_equal, data_dependent=True),
]

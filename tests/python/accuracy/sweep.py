"""Compares a function and its first derivatives with mpmath, on seeded samples of wide ranges.

A result passes if it is within a few rounding errors of the truth, or of what the truth would be
for arguments that are a few rounding errors away. Arguments are float32 numbers in both dtypes.
"""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

import taper

SAMPLES = 40
DIGITS = 150
STEP = mp.mpf(10) ** -25
# Results are compared over the range of float32, where the references have enough digits.
SMALLEST, LARGEST = 1e-37, 1e37


def powers(low, high):
    """Positive numbers from 10^low to 10^high. A third of them are of ordinary size."""

    def draw(rng):
        ordinary = rng.uniform(max(low, min(-1, high - 2)), min(high, max(1.5, low + 2)), SAMPLES)
        return 10 ** np.where(
            rng.random(SAMPLES) < 1 / 3, ordinary, rng.uniform(low, high, SAMPLES)
        )

    return draw


def signed(low, high):
    return lambda rng: powers(low, high)(rng) * rng.choice([-1, 1], SAMPLES)


def between(low, high):
    return lambda rng: rng.uniform(low, high, SAMPLES)


def either(*draws):
    return lambda rng: np.choose(rng.integers(len(draws), size=SAMPLES), [d(rng) for d in draws])


def above_one(rng):
    return 1 + powers(-6.5, 35)(rng)


def below_one(rng):
    return 1 - powers(-7, -0.1)(rng)


def counts(high):
    return lambda rng: np.floor(powers(-0.5, high)(rng))


def labels(rng):
    return rng.integers(2, size=SAMPLES)


REAL, POSITIVE = signed(-35, 35), powers(-35, 35)
LOGIT = either(signed(-20, 6), between(-90, 90))
PROBABILITY = either(powers(-35, -0.1), below_one, between(0.01, 0.99))


@dataclass
class Case:
    name: str
    function: Callable
    reference: Callable
    draws: tuple
    # From the drawn numbers to the arguments, for those that depend on each other.
    arrange: Callable | None = None
    # The arguments that have no derivative to check.
    fixed: tuple = ()
    # The rounding errors that are allowed.
    roundings: float = 16
    # The same in float64, for a formula that cancels mildly and computes float32 in float64.
    double_roundings: float = 0
    # A result is judged as if it were at least this large, as suits the logarithm of a density.
    floor: float = 0
    # The same for derivatives.
    slope_floor: float = 0

    def __str__(self):
        return self.name

    def arguments(self):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        drawn = [draw(rng).astype(np.float32).astype(np.float64) for draw in self.draws]
        return np.float32(self.arrange(*drawn) if self.arrange else drawn)


def moved(point, i):
    step = STEP * (abs(point[i]) or 1)
    return (*point[:i], point[i] + step, *point[i + 1 :]), step


def results(case, arguments, dtype):
    """The values, and then the derivatives in each argument that has them."""
    inputs = [taper.tensor(x, dtype=dtype) for x in arguments]
    free = [x.requires_grad_() for i, x in enumerate(inputs) if i not in case.fixed]
    values = case.function(*inputs)
    assert values.dtype == dtype
    slopes = taper.autograd.grad(values, free, taper.ones_like(values), materialize_grads=True)
    return [x.tolist() for x in (values, *slopes)]


@mp.workdps(DIGITS)
def failures(case):
    arguments = case.arguments()
    free = [i for i in range(len(arguments)) if i not in case.fixed]
    value = functools.cache(lambda point: case.reference(*point))

    def slope(i, point):
        beside, step = moved(point, i)
        return (value(beside) - value(point)) / step

    truths = {"value": value} | {f"slope {i}": functools.partial(slope, i) for i in free}
    found, compared = [], 0
    for dtype in taper.float32, taper.float64:
        roundings = max(case.roundings, case.double_roundings * (dtype == taper.float64))
        tolerance = roundings * taper.finfo(dtype).eps
        for k, *all_got in zip(range(SAMPLES), *results(case, arguments, dtype), strict=True):
            point = tuple(mp.mpf(float(x)) for x in arguments[:, k])
            if not abs(value(point)) < LARGEST:
                continue
            floors = [case.floor] + [
                case.slope_floor + case.floor / (abs(point[i]) or 1) for i in free
            ]
            for (what, truth), got, floor in zip(truths.items(), all_got, floors, strict=True):
                want = truth(point)
                compared += 1
                error = abs(got - want) - SMALLEST
                if abs(want) > LARGEST or error <= tolerance * (abs(want) + floor):
                    continue
                swing = sum(abs(truth(moved(point, i)[0]) - want) for i in free) / STEP
                if not error <= tolerance * (abs(want) + floor + swing):
                    at = [float(x) for x in point]
                    found.append(f"{what} in {dtype} at {at}: {got}, not {mp.nstr(want, 17)}")
    assert compared >= SAMPLES * len(truths) // 2, "too few samples have a result in range"
    return found

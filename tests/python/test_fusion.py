"""The compiler's back end, on programs large enough to be cut into tiles."""

import math
import os
import random

import numpy as np
import pytest

import taper

SIZES = (1, 2, 3, 3, 5, 8, 17, 40, 70, 130, 300, 1100)
MOST_ELEMENTS = 150_000


def normal(*shape, seed=0, dtype="float64"):
    return taper.from_numpy(np.random.default_rng(seed).normal(size=shape).astype(dtype))


def random_shape(rng):
    while True:
        shape = [rng.choice(SIZES) for _ in range(rng.randint(1, 4))]
        if math.prod(shape) <= MOST_ELEMENTS // 3:
            return shape


def partner(rng, pool, x):
    """An earlier value that broadcasts with x, perhaps with its axes in another order."""
    for y in rng.sample(pool, len(pool)):
        order = rng.sample(range(y.ndim), y.ndim) if rng.random() < 0.3 else range(y.ndim)
        y = y.permute(tuple(order))
        if rng.random() < 0.3:
            y = y.unsqueeze(rng.randint(0, y.ndim))
        try:
            if math.prod(np.broadcast_shapes(x.shape, y.shape)) <= MOST_ELEMENTS:
                return y
        except ValueError:
            continue
    return x


def some_slice(rng, x):
    def part(size):
        start = rng.randrange(size)
        return rng.choice(
            [slice(None), slice(None), start, slice(start, None), slice(None, None, 2)]
        )

    return tuple(map(part, x.shape))


def step(rng, pool):
    x = pool[-1] if rng.random() < 0.6 else rng.choice(pool)
    y, kind = partner(rng, pool, x), rng.randrange(16)
    if kind < 4 or x.ndim == 0:
        return rng.choice([taper.add, taper.sub, taper.mul, taper.maximum])(x, y).tanh()
    dim, keep = rng.randrange(x.ndim), rng.random() < 0.7
    dims = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    if kind == 4:
        return taper.where(x > y + 0.01, x, rng.choice([0.5, -y]))
    if kind == 5:
        return (x * y / 3).mean(dim, keep)
    if kind == 6:
        return rng.choice([taper.mean, taper.amax, taper.amin])(x, dims, keep)
    if kind == 7:
        return x - x.mean(dims, True)
    if kind == 8:
        return x[some_slice(rng, x)]
    if kind == 9:
        return x.transpose(dim, -1).flatten(rng.randint(0, dim))
    if kind == 10 and 2 * x.numel() <= MOST_ELEMENTS:
        return rng.choice([taper.cat, taper.stack])([x, x.sin()], dim)
    if kind == 11:
        written, where = x.clone(), some_slice(rng, x)
        written[where] = rng.choice([x[where].cos(), 0.25])
        return written
    if kind == 12 and x.numel() // x.shape[-1] * 40 <= MOST_ELEMENTS:
        weight = normal(x.shape[-1], rng.choice(SIZES[:8]), seed=len(pool))
        return (x @ weight / x.shape[-1]).sin()
    if kind == 13 and x.ndim > 1 and x.numel() // x.shape[-2] * x.shape[-1] <= MOST_ELEMENTS:
        return x.mT @ x.cos() / x.shape[-2]
    if kind == 14:
        return x.permute(rng.sample(range(x.ndim), x.ndim)) * 2
    return x + (x > 0).sum(dim, True) * 1e-3


def program(seed):
    def run(*inputs):
        rng = random.Random(seed)
        pool = list(inputs)
        for _ in range(rng.randint(2, 14)):
            pool.append(step(rng, pool))
        return [pool[-1], *rng.sample(pool, rng.randint(0, 2))]

    return run


@pytest.mark.parametrize("seed", range(int(os.environ.get("TAPER_FUSION_SEEDS", "300"))))
def test_random_programs_and_their_gradients_equal_eager(seed):
    rng = random.Random(-seed)
    shape = random_shape(rng)
    shapes = [shape, [rng.choice([1, size]) for size in shape], random_shape(rng)]
    inputs = [
        normal(*s[::-1], seed=i).T if i == seed % 5 else normal(*s, seed=i)
        for i, s in enumerate(shapes)
    ]
    function = program(seed)
    if seed % 2:
        function = taper.func.grad(
            lambda *x: sum(y.sin().sum() for y in program(seed)(*x)), (0, 1, 2)
        )
    got, want = taper.compile(function, fullgraph=True)(*inputs), function(*inputs)
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-8, atol=1e-8, strict=True)


def kernels(function, *inputs):
    compiled = taper.compile(function)
    got, want = compiled(*inputs), function(*inputs)
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-9, atol=1e-9)
    line = next(line for line in compiled.explain().splitlines() if " kernels; " in line).split()
    return int(line[0]), int(line[2])


def test_a_row_wise_chain_is_one_kernel_without_working_memory():
    def normalized(x):
        weights = (x - x.amax(1, True)).exp()
        return weights / weights.sum(1, True)

    assert kernels(normalized, normal(300, 200)) == (1, 0)


def test_a_sum_of_outer_products_never_forms_them():
    def clipped(x, y):
        outer = x[:, :, None] * y[:, None, :]
        return (outer / (outer * outer).sum((1, 2), True).sqrt()).sum(0)

    _, working_bytes = kernels(clipped, normal(200, 100), normal(200, 90, seed=1))
    assert working_bytes < 200 * 100 * 90 * 8 / 20


def test_a_long_float32_sum_stays_accurate():
    x = taper.full((3_000_000,), 0.1)
    total = taper.compile(lambda x: (x * x).sum())(x).item()
    assert total == pytest.approx(3_000_000 * float(np.float32(0.1) ** 2), rel=2e-6)


def test_simplification_keeps_nan_infinity_and_signed_zero():
    def function(x):
        return taper.stack([x * 0, x - x, x / x, 1 / (x + 0), 1 / (x * 1), x**2, taper.neg(-x)])

    x = taper.tensor([math.nan, math.inf, -math.inf, -0.0, 0.0, 2.0])
    np.testing.assert_array_equal(taper.compile(function)(x).numpy(), function(x).numpy())

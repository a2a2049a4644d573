"""Random programs give the same results in eager, compiled and on the lazy device."""

import os
import random

import numpy as np
import pytest
from compile_helpers import normal, same

import taper
from taper import func

PROGRAMS = int(os.environ.get("TAPER_RANDOM_PROGRAMS", "150"))


def axis(rng, x):
    return rng.randrange(max(x.dim(), 1))


def like(rng, x, values):
    """One of the values that can be broadcast to x's shape."""
    pairs = lambda y: zip(reversed(y.shape), reversed(x.shape))  # noqa: E731
    return rng.choice(
        [y for y in values if y.dim() <= x.dim() and all(a in (1, b) for a, b in pairs(y))]
    )


def view(rng, x, values):
    d = axis(rng, x)
    if x.dim() == 0:
        return x.unsqueeze(0)
    index = (slice(None),) * d
    return rng.choice(
        [
            lambda: x.transpose(0, d),
            lambda: x[(*index, slice(rng.randrange(2), None, rng.choice([1, 2])))],
            lambda: x.select(d, -1) if x.shape[d] else x,
            lambda: x.unsqueeze(d) if x.dim() < 4 else x,
            lambda: x.reshape(-1),
            lambda: x.diagonal() if x.dim() > 1 else x,
            x.detach if rng.may_write_detached else lambda: x.detach().mul_(0.5) * x,
        ]
    )()


def elementwise(rng, x, values):
    y = like(rng, x, values)
    return rng.choice(
        [
            lambda: rng.choice([taper.sin, taper.tanh, taper.abs, taper.sigmoid, taper.neg])(x),
            lambda: rng.choice([taper.add, taper.sub, taper.mul, taper.maximum])(y, x),
            lambda: x * rng.choice([0, 1, -1, 0.5]) + rng.choice([0, 2]),
            lambda: x / (y.abs() + 1),
            lambda: taper.where(y > 0.123, x, 0.25),
            lambda: x.unsqueeze(0).expand(2, *x.shape) + 1 if x.dim() < 3 else x.clone(),
        ]
    )()


def reduction(rng, x, values):
    d, keep = axis(rng, x), rng.random() < 0.5
    kinds = [taper.sum, taper.mean, taper.amax] if x.numel() else [taper.sum]
    return rng.choice(kinds)(x, d, keep)


def structure(rng, x, values):
    if x.dim() == 0 or x.numel() == 0:
        return x + 1
    index = taper.tensor([rng.randrange(x.shape[0]) for _ in range(3)], device=x.device)
    return rng.choice(
        [
            lambda: taper.cat([x, x.cos()], axis(rng, x)) if x.numel() < 99 else x,
            lambda: x[index],
            lambda: x @ x.transpose(-1, -2 if x.dim() > 1 else -1).sin(),
            lambda: x[x > 0.123].sum(),
        ]
    )()


def write(rng, x, values):
    y = like(rng, x, values).sin()
    return rng.choice([x.add_, x.mul_, x.copy_, lambda y: x.fill_(0.5)])(y)


def transform(rng, x, values):
    y = like(rng, x, values)

    def f(z):
        out = z * y
        out[...].mul_(0.5)
        return (out.sin() * z).sum()

    return rng.choice(
        [
            lambda: func.grad(f)(x),
            lambda: func.jvp(f, (x,), (x.cos(),))[1],
            lambda: func.vmap(func.grad(f))(taper.stack([x, x + 1])).sum(0),
        ]
    )()


STEPS = [view] * 3 + [elementwise] * 4 + [write] * 2 + [reduction, structure, transform]


def program(seed, may_write_detached=True):
    def run(*inputs):
        rng, values = random.Random(seed), list(inputs)
        rng.may_write_detached = may_write_detached
        for _ in range(rng.randrange(4, 20)):
            values.append(rng.choice(STEPS)(rng, rng.choice(values[-6:]), values))
        return [values[-1], *rng.sample(values, 3)]

    return run


def inputs(seed, call, device="cpu"):
    rng = random.Random(seed)
    a, b = rng.choice([1, 2, 3, 17]), rng.choice([1, 3, 4])
    arrays = [normal(*s, seed=call + len(s)).numpy() for s in [(2, a, b), (b, a), (b,), ()]]
    if rng.random() < 0.3:
        arrays[0].flat[:2] = rng.sample([np.nan, np.inf, -np.inf, 0.0], 2)
    x, y, z, w = (taper.tensor(array).to(device) for array in arrays)
    return [x, y.t(), z, w, x[1] if rng.random() < 0.3 else x[1].clone()]


@pytest.mark.parametrize("first", range(0, PROGRAMS, 25))
def test_eager_compiled_and_lazy_agree(first):
    for seed in range(first, first + 25):
        print("seed", seed)
        fast = taper.compile(program(seed), fullgraph=True)
        for call in range(2):
            given, own, deferred = (inputs(seed, call, d) for d in ("cpu", "cpu", "lazy"))
            want, got = program(seed)(*given), fast(*own)
            same((got, own), (want, given), 1e-8)
            same((program(seed)(*deferred), deferred), (want, given), 1e-8)
            # A write to each result must show in the same places.
            for a, b in zip(got, want):
                assert a.stride() == b.stride() or a.numel() == 0
                a.add_(1), b.add_(1)
            same((got, own), (want, given), 1e-8)
        assert fast.trace_count() == 1


def total(outputs):
    return sum(output.tanh().sum() for output in outputs)


@pytest.mark.parametrize("first", range(0, PROGRAMS, 25))
def test_transforms_of_compiled_programs_agree(first):
    def derivatives(function, values):
        def scalar(*xs):
            return total(function(*(x.clone() for x in xs)))

        values = tuple(value.nan_to_num(0, 1, -1) for value in values)
        leaves = [value.clone().requires_grad_() for value in values]
        taped = taper.autograd.grad(
            scalar(*leaves) + leaves[0].sum(), leaves, materialize_grads=True
        )
        return (
            taped,
            func.grad(scalar, argnums=(0, 1, 2))(*values),
            func.jvp(scalar, values, values),
        )

    for seed in range(first, first + 25, 2):
        print("seed", seed)
        fast = taper.compile(program(seed, False), fullgraph=True, dynamic=seed % 4 == 0)
        try:
            want = derivatives(program(seed, False), inputs(seed, 0))
        except RuntimeError as error:
            assert "inplace" in str(error)
            continue
        for _ in range(2):
            same(derivatives(fast, inputs(seed, 0)), want, 1e-7)

"""The compiler's back end, on programs large enough to be cut into tiles."""

import itertools
import math
import os
import random
import re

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
    y, kind = partner(rng, pool, x), rng.randrange(20)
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
    if kind == 15:
        return rng.choice([-x * y - x, y - x * x, (x - y) * 0.5 + y, -(x + x) / (2 + y * y)]).sin()
    if kind == 16 and x.shape[dim] > 2:
        length = x.shape[dim] - 2
        return x.narrow(dim, 0, length) - x.narrow(dim, 1, length) * x.narrow(dim, 2, length)
    if kind == 17:
        return x.roll(rng.randint(-2, 2), dim) - x
    if kind == 18:
        return (-(x * y)).mean(dims, keep)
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


def random_jacobian(rng, x):
    """Outer products of parts of x, flattened and joined as per-example gradients often are."""

    def part():
        start = rng.randrange(20)
        return x[:, start : start + rng.choice([1, 9, 16, 30])]

    def block():
        outer = part()[:, :, None] * part()[:, None]
        forms = [outer, -outer, outer.mT, outer / (2 + x[:, :1, None].sin()), outer.tanh(), part()]
        return rng.choice([*forms, outer[..., None] * part()[:, None, None, :9]]).flatten(1)

    return taper.cat([block() for _ in range(rng.randint(1, 3))], 1)


@pytest.mark.parametrize("seed", range(120))
def test_sums_over_flattened_outer_products_equal_eager(seed):
    def function(x):
        j = random_jacobian(random.Random(seed), x)
        uses = [
            lambda: j @ j.T,
            lambda: j[:17] @ j[20:].T,
            lambda: (j * j).sum(1),
            lambda: (j / (1 + j.square().sum(1, True))).sum(0),
            lambda: x.T @ j,
            lambda: j @ j[3].cos(),
            lambda: j[:, ::2].sum(),
            lambda: j.expand(3, -1, -1).sum((0, 2)),
            lambda: (j[:, 5:] * j[:, :-5]).sum(1),
            lambda: j.reshape(8, -1).sum(1),
        ]
        return uses[seed % len(uses)]()

    kernels(function, normal(40, 50))


@pytest.mark.parametrize("joined", [False, True])
def test_a_tangent_kernel_never_forms_the_gradients(joined):
    def kernel(first, second, xs):
        gradient = taper.func.grad(lambda a, b, x: ((x @ a).tanh() @ b).tanh().sum(), (0, 1))
        rows = [g.flatten(1) for g in taper.vmap(gradient, (None, None, 0))(first, second, xs)]
        return sum(j @ j.T for j in ([taper.cat(rows, 1)] if joined else rows))

    _, working_bytes = kernels(kernel, normal(60, 70) / 8, normal(70, 80) / 8, normal(50, 60))
    assert working_bytes < 50 * 70 * 80 * 8 / 10


@pytest.mark.parametrize("batch", [(), (3,), (20,), (100,)])
@pytest.mark.parametrize("per_example", [False, True])
def test_a_weight_used_at_many_steps_has_eagers_gradient(batch, per_example):
    def loss(w, h):
        for step in range(14):
            h = (h @ w if step % 5 else h @ w.T + w[step]).tanh()
        return h.square().sum() + w.sin().sum()

    gradient = taper.func.grad(loss)
    gradient = taper.vmap(gradient, (None, 0)) if per_example else gradient
    kernels(gradient, normal(48, 48) / 7, normal(*[6] * per_example, *batch, 48))


def test_a_sum_of_shallow_products_is_one_product():
    def total(xs, ys):
        return sum(x.sin().T @ y for x, y in zip(xs, ys))

    inputs = normal(12, 8, 70), normal(12, 8, 90, seed=1)
    kernels(total, *inputs)
    compiled = taper.compile(total)
    compiled(*inputs)
    assert re.findall(r"(\d+ )?contract", compiled.explain()) == [""]


def test_differences_between_points_are_recomputed_rather_than_stored():
    def loss(x, y):
        distances = (x[:, None] - y).square().sum(-1)
        return (distances / distances.sum()).square().sum()

    _, working_bytes = kernels(taper.func.grad(loss), normal(200, 40), normal(100, 40, seed=1))
    assert working_bytes < 200 * 100 * 40 * 8 / 4


@pytest.mark.parametrize("shape", [(300, 301), (3, 30000), (45, 44, 43)])
def test_a_large_stencil_has_eagers_gradient(shape):
    def loss(u):
        inner = u[1:-1, 1:-1] * (u[:-2, 1:-1] - u[2:, 1:-1] + u[1:-1, :-2] * u[1:-1, 2:])
        return inner.sin().sum() + u[::2].cos().sum() * (len(shape) == 3)

    kernels(taper.func.grad(loss), normal(*shape))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pairs_of_steps_that_share_a_loop_give_eagers_bits(dtype):
    special = [math.nan, math.inf, -math.inf, -0.0, 0.0, 1.0, -2.5, 1e-40]
    rng = np.random.default_rng(0)
    full, column = [rng.choice(special, (4, 9, n)).astype(dtype) for n in (37, 1)]
    arithmetic = [taper.add, taper.sub, taper.mul, taper.div, taper.maximum, taper.minimum]
    forms = [lambda a, b, c, d, f=f, g=g: g(f(a, b), c) for f in arithmetic for g in arithmetic]
    forms += [lambda a, b, c, d, f=f, g=g: g(c, f(a, b)) for f in arithmetic for g in arithmetic]
    for compare in (taper.eq, taper.ne, taper.lt, taper.le):
        forms.append(lambda a, b, c, d, f=compare: taper.where(f(a, b), c, d))
    for constant in itertools.product([False, True], repeat=4):
        inputs = [taper.tensor((column if c else full)[i]) for i, c in enumerate(constant)]
        for form in forms:
            got, want = taper.compile(form)(*inputs), form(*inputs)
            np.testing.assert_array_equal(got.numpy(), want.numpy())
            assert (got.signbit() == want.signbit())[~want.isnan()].all()


@pytest.mark.parametrize("use", ["choices", "also a count", "overwritten"])
def test_a_comparison_with_several_readers_equals_eager(use):
    def function(x, y):
        a = x * 2
        mask = a < y
        first = taper.where(mask, a, 1.0)
        if use == "overwritten":
            a[:, :200] = 9.0
        result = first * taper.where(mask, y, a)
        return result + mask.sum(1, keepdim=True) if use == "also a count" else result

    x, y = taper.randn(2, 300, 257)
    x[::7, ::5] = math.nan
    np.testing.assert_array_equal(taper.compile(function)(x, y).numpy(), function(x, y).numpy())


def test_a_long_float32_sum_stays_accurate():
    x = taper.full((3_000_000,), 0.1)
    total = taper.compile(lambda x: (x * x).sum())(x).item()
    assert total == pytest.approx(3_000_000 * float(np.float32(0.1) ** 2), rel=2e-6)


def test_simplification_keeps_nan_infinity_and_signed_zero():
    def function(x):
        return taper.stack([x * 0, x - x, x / x, 1 / (x + 0), 1 / (x * 1), x**2, taper.neg(-x)])

    def negations(x):
        return 1 / taper.stack([x + x, -x * x.flip(0), -x / -x[5], x[3] - x * -x])

    x = taper.tensor([math.nan, math.inf, -math.inf, -0.0, 0.0, 2.0])
    for each in (function, negations):
        np.testing.assert_array_equal(taper.compile(each)(x).numpy(), each(x).numpy())

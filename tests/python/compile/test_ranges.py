"""The passes change rounding, and not what is finite, zero, infinite or NaN."""

import math

import numpy as np
import pytest
from compile_helpers import normal

import taper
from taper.func import grad, vmap


def assert_as_eager(got, want):
    tolerance = 1e-9 if want.dtype in (taper.float64, taper.complex128) else 1e-4
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got.cpu().numpy()), part(want.numpy()), rtol=tolerance)


def run_every_way(function, *arguments):
    want = function(*arguments)
    fast = taper.compile(function)
    for _ in range(2):
        assert_as_eager(fast(*arguments), want)
    assert_as_eager(function(*(a.to("lazy") for a in arguments)), want)
    return want


def positive(*shape, dtype, seed=0):
    return (normal(*shape, seed=seed).abs() + 0.5).to(dtype)


def outer(a, b):
    return a[..., :, None] * b[..., None, :]


# Each is given two factors of 16 x 64, whose products are ordinary numbers.
SUMS = {
    "squared norm": lambda a, b: outer(a, b).square().sum(),
    "squared norm of each row": lambda a, b: outer(a, b).square().sum((1, 2)),
    "cubes": lambda a, b: (outer(a, b) * outer(a, b) * outer(a, b)).sum((1, 2)),
    "negated": lambda a, b: (-outer(a, b) * outer(a, b)).sum((1, 2)),
    "flattened": lambda a, b: outer(a, b).flatten(1).square().sum(1),
    "joined": lambda a, b: taper.cat([outer(a, b).flatten(1)] * 2, 1).square().sum(1),
    "kernel": lambda a, b: outer(a, b).flatten(1) @ outer(a, b).flatten(1).T,
    "weighted": lambda a, b: (outer(a, b) * a[:, :1, None]).sum(0),
    "divided": lambda a, b: (outer(a, b) / a[:, :1, None]).sum(0),
    "plain": lambda a, b: outer(a, b).sum(),
}


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64, taper.complex64], ids=str)
@pytest.mark.parametrize("rows", ["all", "one", "opposite"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", SUMS)
def test_factors_far_apart(name, sign, rows, dtype):
    scale = taper.ones(16, 1, dtype=taper.float64)
    far = 1e200 if dtype == taper.float64 else 1e25
    scale[3 if rows == "one" else slice(None)] = far**sign
    if rows == "opposite":
        scale[::2] = far**-sign
    a, b = (positive(16, 64, dtype=taper.float64, seed=s) for s in (1, 2))
    want = run_every_way(SUMS[name], (a * scale).to(dtype), (b / scale).to(dtype))
    assert want.isfinite().all() and (want != 0).all()


@pytest.mark.parametrize(("dtype", "small"), [(taper.float32, 1e-24), (taper.float64, 1e-170)])
def test_one_factor_that_underflows_alone(dtype, small):
    a, b = positive(16, 64, dtype=dtype) * small, positive(16, 64, dtype=dtype) * small**-0.5
    a[0] = 0
    assert (run_every_way(SUMS["squared norm of each row"], a, b)[1:] > 0).all()


def test_a_factor_whose_own_sum_overflows():
    a, b = taper.full((16, 64), 1e38), taper.full((16, 64), 1e-30)
    assert run_every_way(SUMS["plain"], a, b).isfinite()


@pytest.mark.parametrize("special", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("beside", [1.0, 0.0, -1.0])
@pytest.mark.parametrize("name", SUMS)
def test_infinity_and_nan_are_eagers(name, special, beside):
    a, b = (positive(16, 64, dtype=taper.float32, seed=s) for s in (1, 2))
    a[3, 5], b[3, 7] = special, beside
    run_every_way(SUMS[name], a, b)


def test_ordinary_factors_zeros_and_tiny_elements_keep_the_fast_plan():
    def norms(w, x):
        each = vmap(grad(lambda w, x: (x @ w).relu().square().sum()), (None, 0))(w, x)
        return each.square().sum((1, 2))

    w, x = normal(64, 64, dtype="float32"), normal(32, 64, dtype="float32")
    padded, faint = x.clone(), x.clone()
    padded[5], faint[:, 7] = 0, 1e-30
    for batch in (x, padded, faint):
        fast = taper.compile(norms)
        assert_as_eager(fast(w, batch), norms(w, batch))
        report = fast.explain()
        assert "[32, 64, 64]" not in report and "runs again" not in report


def test_float32_factors_far_apart_are_widened_and_still_factored():
    fast = taper.compile(SUMS["squared norm"])
    fast(taper.full((16, 64), 1e25), taper.full((16, 64), 1e-25))
    report = fast.explain()
    assert "wider factors" in report and "without factoring" not in report


@pytest.mark.parametrize("repeats", [1, 5])
def test_a_complex_sum_keeps_an_infinite_part_apart(repeats):
    z = taper.tensor([complex(math.inf, 1), 2j])
    run_every_way(lambda z: z.expand(repeats, 2).sum(), z)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5])
def test_a_constant_tensor_as_an_exponent_gives_pow_and_not_a_root(exponent):
    x = taper.tensor([-math.inf, -0.0, 4.0, -1.0] * 5)
    with np.errstate(all="ignore"):
        want = taper.from_numpy(np.power(x.numpy(), np.full(20, exponent, np.float32)))
    for shape in ((), (20,)):
        power = lambda x, shape=shape: x ** x.new_full(shape, exponent)  # noqa: E731
        for got in (power(x), taper.compile(power)(x), power(x.to("lazy"))):
            assert_as_eager(got, want)

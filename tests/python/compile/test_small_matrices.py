"""Compiled factorisations of small matrices, which become statements, against their kernels."""

import math

import pytest

import taper
from taper import linalg


def awkward(batch, n, dtype):
    """Whole numbers, so that ties, zero pivots and singular matrices are common."""
    taper.manual_seed(n)
    a = taper.randint(-2, 3, (*batch, n, n)).to(dtype)
    if batch:
        a[0] = 0
        a[1, -1, 0] = math.nan
        a[2, 0, 0] = math.inf
    return a


def everything(a, b):
    lu, pivots, info = linalg.lu_factor_ex(a)
    return (
        *(lu, pivots, info),
        *linalg.lu_factor_ex(a, pivot=False),
        linalg.lu_solve(lu, pivots, b),
        linalg.lu_solve(lu, pivots.flip(-1), b, adjoint=True),
        *linalg.inv_ex(a),
        *linalg.slogdet(a),
        *linalg.cholesky_ex(a),
        *linalg.cholesky_ex(a @ a.mT + taper.eye(a.shape[-1]), upper=True),
        linalg.solve_triangular(a, b, upper=True),
        linalg.solve_triangular(a, b, upper=False, unitriangular=True),
    )


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
@pytest.mark.parametrize("batch", [(), (5,), (301,)])
@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_results_are_those_of_the_kernels(n, batch, dtype):
    a, b = awkward(batch, n, dtype), taper.randn(*batch, n, 2, dtype=dtype)
    for got, wanted in zip(taper.compile(everything, fullgraph=True)(a, b), everything(a, b)):
        taper.testing.assert_close(got, wanted, equal_nan=True)
    taper.testing.assert_close(
        taper.compile(linalg.det)(a), linalg.det(a), equal_nan=True, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("batch", [(), (400,)])
def test_a_singular_matrix_still_raises(batch):
    solve = taper.compile(lambda a, b: linalg.solve(a, b).sin(), fullgraph=True)
    a, b = taper.eye(3).repeat(*batch, 1, 1), taper.ones(*batch, 3)
    taper.testing.assert_close(solve(a, b), b.sin())
    a.view(-1)[-1] = 0
    with pytest.raises(linalg.LinAlgError, match="singular"):
        solve(a, b)


@pytest.mark.parametrize("x", [math.inf, math.nan])
def test_a_jacobian_multiplies_its_zeros_by_what_is_not_finite(x):
    jacobian = taper.func.jacfwd(lambda v: taper.stack([v[0] * v[1], v[1] * v[2] + v[0].sin()]))
    compiled = taper.compile(jacobian, fullgraph=True)
    for point in [1.0, 2.0, 3.0], [1.0, x, 3.0], [4.0, 5.0, 6.0]:
        v = taper.tensor(point)
        taper.testing.assert_close(compiled(v), jacobian(v), equal_nan=True)


def test_a_product_with_a_constant_zero_keeps_a_sign_that_matters():
    def angles(v):
        y = v * taper.tensor([0.0, 1.0, 0.0]) * v.abs()
        return taper.atan2(y, -v.abs()) + (1 / y).tanh()

    v = taper.tensor([-1.0, 2.0, 3.0])
    taper.testing.assert_close(taper.compile(angles, fullgraph=True)(v), angles(v))

"""Linear algebra and Fourier transforms where the table's small, regular samples do not reach."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

import taper
from taper.func import grad, hessian, jacfwd, jacrev

L = taper.linalg


def numbers(*shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def close(got, want, tolerance=1e-9):
    want = want.numpy(force=True) if taper.is_tensor(want) else want
    np.testing.assert_allclose(
        got.numpy(force=True), want, rtol=tolerance, atol=tolerance, equal_nan=False
    )


def rotated(*values):
    q = np.linalg.qr(numbers(len(values), len(values)))[0]
    return taper.tensor(q * values @ q.T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(40, 12, 12), (3, 13, 13), (70, 70)])
def test_small_loops_and_lapack_agree_with_numpy(shape, dtype):
    n, tolerance = shape[-1], np.finfo(dtype).eps * 2000
    given = numbers(*shape, dtype=dtype) / math.sqrt(n) + 3 * np.eye(n, dtype=dtype)[::-1]
    a = taper.tensor(given)
    gram = a @ a.mH
    close(L.inv(a), np.linalg.inv(given), tolerance)
    close(
        L.solve(a.mT, a[..., 0], left=True),
        np.linalg.solve(given.swapaxes(-1, -2), given[..., :1])[..., 0],
        tolerance,
    )
    close(L.solve(a, gram, left=False) @ a, gram, tolerance)
    close(L.cholesky(gram, upper=True).mH, np.linalg.cholesky(gram.numpy()), tolerance)
    close(
        L.solve_triangular(gram, gram.triu(), upper=True),
        np.broadcast_to(np.eye(n), shape),
        tolerance,
    )
    close(L.slogdet(a).logabsdet, np.linalg.slogdet(given)[1], tolerance)
    close(L.svdvals(a) ** 2, L.eigvalsh(gram).flip(-1), tolerance)
    close(taper.matmul(*L.qr(a)), a, tolerance)
    close(L.matrix_exp(a / 2) @ L.matrix_exp(-a / 2), np.broadcast_to(np.eye(n), shape), tolerance)
    values, vectors = L.eig(a)
    close(a.to(values.dtype) @ vectors, vectors * values[..., None, :], tolerance)


@pytest.mark.parametrize(
    ("shape", "pivot"), [((400, 390), True), ((385, 410), True), ((30, 40), False)]
)
def test_lu_by_halves(shape, pivot):
    a = taper.tensor(numbers(*shape))
    p, lower, upper = L.lu(a, pivot=pivot)
    close(lower @ upper, p.T @ a if pivot else a)
    assert (lower.abs().max() <= 1) == pivot


def leibniz(a):
    def term(order):
        swaps = sum(i > j for i, j in itertools.combinations(order, 2))
        return (-1) ** swaps * math.prod(a[i, j] for i, j in enumerate(order))

    return sum(map(term, itertools.permutations(range(len(a)))))


def test_small_determinants_pivot_and_survive_extreme_scales():
    a = numbers(200, 3, 3)
    a[:50, 0, 0], a[50:60, :, 0] = 0, 0
    a[60:80] *= np.array([1e-250, 1e200, 1e200])
    a[80:100] *= np.array([1e250, 1e-200, 1e-200])
    np.testing.assert_allclose(L.det(taper.tensor(a)).numpy(), np.linalg.det(a), rtol=1e-9)


@pytest.mark.parametrize(("side", "rank"), [(n, r) for n in (2, 3, 4) for r in range(n + 1)])
def test_the_determinant_has_three_derivatives_at_every_rank(side, rank):
    a = taper.tensor((3 * numbers(side, rank)).round() @ (3 * numbers(rank, side)).round())
    for derive in (grad, hessian, lambda f: jacrev(jacrev(grad(f))), lambda f: jacfwd(jacfwd(f))):
        close(derive(L.det)(a), derive(leibniz)(a), 1e-7)


@pytest.mark.parametrize(
    "spectrum", [L.eigvalsh, L.svdvals, lambda a: L.svd(a).S, lambda a: L.eigh(a)[0]]
)
@pytest.mark.parametrize(
    "a", [taper.diag(taper.tensor([2.0, 5.0, 2.0]).double()), rotated(2, 5, 2)]
)
def test_repeated_values_are_right_to_first_order_and_never_wrong_beyond(spectrum, a):
    def log_determinant(a):
        return spectrum((a + a.T) / 2).log().sum()

    for derive in (jacrev, jacfwd):
        close(derive(log_determinant)(a), L.inv(a))
        got, want = (
            derive(grad(log_determinant))(a),
            hessian(lambda a: taper.logdet((a + a.T) / 2))(a),
        )
        close(taper.where(got.isfinite(), got, want), want, 1e-6)


def test_a_leading_eigenvector_is_differentiable_beside_nearly_repeated_ones():
    a = taper.diag(taper.tensor([0.0, 1e-17, 2.0], dtype=taper.float64))
    slope = grad(lambda a: (L.eigh(a).eigenvectors[:, 2].sum()) ** 2)(a)
    close(slope, [[0, 0, 0.5], [0, 0, 0.5], [0.5, 0.5, 0]])


def test_a_loss_that_depends_on_the_phase_of_a_vector_is_refused():
    a = taper.tensor(numbers(3, 3, dtype=complex))
    with pytest.raises(RuntimeError, match="phase"):
        grad(lambda a: L.svd(a).U.imag.sum())(a)


def test_coincident_points_have_a_zero_gradient():
    x = taper.tensor([[1.0, 2.0], [1.0, 2.0]])
    for mode in ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"):
        close(grad(lambda x, mode=mode: taper.cdist(x, x, compute_mode=mode).sum())(x), 0)
    for p in (0.5, 1, 2, 3):
        close(grad(lambda x, p=p: taper.pdist(x, p).sum())(x), 0)


def test_least_squares_is_stable_and_finds_the_rank():
    a = L.vander(taper.linspace(0, 1, 50, dtype=taper.float64), N=12)
    b = a.sum(1)
    close(a @ L.lstsq(a, b).solution, b, 1e-12)
    assert L.lstsq(taper.cat([a[:, :3], a[:, :1]], 1), b).rank == 3


@pytest.mark.parametrize("n", [2, 20])
def test_failures_raise_linalg_error_also_under_vmap_and_compile(n):
    zeros, nans = taper.zeros(2, n, n), taper.full((2, n, n), math.nan)
    for function, a in [
        (L.inv, zeros),
        (L.cholesky, zeros),
        (L.cholesky, nans),
        (L.lu_factor, zeros),
        (L.svdvals, nans),
        (L.eigvalsh, nans),
        (L.eigvals, nans),
    ]:
        for transformed in (function, taper.vmap(function), taper.compile(function)):
            with pytest.raises(L.LinAlgError):
                transformed(a)
    assert L.inv_ex(zeros).info.tolist() == [1, 1]
    assert L.cond(zeros, 1).tolist() == [math.inf] * 2


@pytest.mark.parametrize("pivots", [[0, 1], [1, 3], [-1, 2]])
def test_bad_pivots_are_refused(pivots):
    for solve in (L.lu_solve, L.ldl_solve):
        with pytest.raises(RuntimeError, match="pivots"):
            solve(taper.eye(2), taper.tensor(pivots, dtype=taper.int32), taper.ones(2, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_lapack_leaves_no_threads_of_its_own():
    program = """
import os, numpy, taper
taper.set_num_threads(1)
before = len(os.listdir("/proc/self/task"))
taper.linalg.svd(taper.randn(200, 200))
assert len(os.listdir("/proc/self/task")) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.parametrize("n", [1, 2, 3, 14, 31, 37, 74, 360, 10_007])
def test_transforms_of_every_kind_of_length(n):
    z = numbers(2, n, dtype=complex)
    for name, x in [
        ("fft", z),
        ("ifft", z),
        ("rfft", z.real),
        ("ihfft", z.real),
        ("irfft", z),
        ("hfft", z),
    ]:
        close(getattr(taper.fft, name)(taper.tensor(x), n), getattr(np.fft, name)(x, n))


def test_istft_undoes_stft_and_refuses_gaps():
    x = taper.tensor(numbers(2, 100))
    options = {
        "n_fft": 16,
        "win_length": 11,
        "window": taper.hann_window(11).double(),
        "normalized": True,
    }
    spectra = taper.stft(x, **options, return_complex=True)
    close(taper.istft(spectra, **options, length=100), x)
    with pytest.raises(RuntimeError, match="uncovered"):
        taper.istft(spectra, **options, hop_length=14)

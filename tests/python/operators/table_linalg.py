"""Norms and linear algebra. Factors that are not unique are checked through their products."""

import functools
import math

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

L = taper.linalg
INEXACT = ("float64", "float32", "complex128")


def row(name, samples, reference=None, **options):
    return OpInfo(name, samples, reference, **{"dtypes": INEXACT, **options})


def adjoint(a):
    return a.swapaxes(-1, -2).conj()


def product_of(u, s, v):
    return (u * s.unsqueeze(-2)) @ v.mH


def identity_like(a):
    return taper.eye(*a.shape[-2:], dtype=a.dtype, device=a.device)


def regular(*shape):
    """Well conditioned, and in need of row swaps."""
    return Random(*shape, low=-1, high=1, prepare=lambda a: a + 4 * identity_like(a).flip(-2))


def dominant(*shape):
    return Random(*shape, low=-1, high=1, prepare=lambda a: a + 4 * identity_like(a))


def positive(*shape):
    return Random(*shape, low=-1, high=1, prepare=lambda a: a @ a.mH + 2 * identity_like(a))


def hermitian(*shape):
    return Random(*shape, prepare=lambda a: a + a.mH)


def triangle(a, upper, unit=False):
    part = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return part + unit * np.eye(*a.shape[-2:])


def no_faults(a):
    return np.zeros(a.shape[:-2], np.int32)


def vector_norm(x, ord=2, dim=None, keepdim=False):
    options = {"axis": dim, "keepdims": keepdim}
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), **options)
    return np.sum(abs(x) ** ord, **options) ** (1 / ord) if ord else np.sum(x != 0, **options)


def distances(a, b, p=2, compute_mode=None):
    return vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


def renorm(x, p, dim, maxnorm):
    length = vector_norm(x, p, tuple(set(range(x.ndim)) - {dim}), True)
    return x * np.where(length > maxnorm, maxnorm / (length + 1e-7), 1)


def solve(a, b, left=True):
    if not left:
        return b @ np.linalg.inv(a)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    return np.linalg.solve(a, b[..., None])[..., 0] if is_vector else np.linalg.solve(a, b)


def cholesky(a, upper=False):
    return adjoint(np.linalg.cholesky(a)) if upper else np.linalg.cholesky(a)


def from_factor(factor, upper=False):
    lower = adjoint(triangle(factor, True)) if upper else triangle(factor, False)
    return lower @ adjoint(lower)


def matrix_exp(a):
    values, vectors = np.linalg.eig(a)
    result = vectors * np.exp(values)[..., None, :] @ np.linalg.inv(vectors)
    return result if np.iscomplexobj(a) else result.real


def reflections(a, tau):
    vectors = triangle(a, False, True)
    q = np.eye(a.shape[-2])
    for i in range(tau.shape[-1]):
        v = vectors[..., i, None]
        q = q - tau[..., i, None, None] * (q @ v @ adjoint(v))
    return q


def ormqr(a, tau, c, left=True, transpose=False):
    q = adjoint(reflections(a, tau)) if transpose else reflections(a, tau)
    return q @ c if left else c @ q


def geqrf(a):
    packed, tau = np.linalg.qr(a, "raw")
    return packed.swapaxes(-1, -2), tau


def lstsq(a, b, driver):
    x = np.linalg.pinv(a) @ b
    has_residuals = driver != "gelsy" and a.shape[-2] > a.shape[-1]
    return x, (abs(a @ x - b) ** 2).sum(-2) if has_residuals else np.zeros(0)


def lu_product(p, lower, upper):
    return (p @ lower if p.numel() else lower) @ upper


def from_svd(u, s, vh):
    """The matrix with its singular values squared, and the projection onto its range."""
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] ** 2 @ vh[..., :k, :], u[..., k:] @ adjoint(u[..., k:])


def from_eigenpairs(values, vectors, inverse):
    return vectors * values[..., None, :] ** 2 @ inverse(vectors)


def svd_reference(a, full_matrices=True):
    return from_svd(*np.linalg.svd(a, full_matrices))


def older_svd(a):
    u, s, v = taper.svd(a)
    return from_svd(u, s, v.mH)


def same(a, **_):
    return a


def fixed_ldl(factor):
    """Solves with factors that are constants, because they have no derivative."""
    return lambda a, b: L.ldl_solve(*factor(a.detach(), hermitian=True)[:2], b, hermitian=True)


ORDERS = [2, 1, 0, 3.5, -1, math.inf, -math.inf]
MATRIX_ORDERS = ["fro", "nuc", 1, -1, 2, -2, math.inf]
VECTORS = [Sample(Random(2, 3, 4), p, (0, 2)) for p in ORDERS] + [Sample(Random(3), 2, 0, True)]
SQUARES = [Sample(regular(2, 3, 3)), Sample(regular(1, 1)), Sample(regular(0, 2, 2))]
SHAPES = [Sample(regular(2, 3, 3)), Sample(regular(4, 2)), Sample(dominant(2, 4))]
POSITIVE = [Sample(positive(2, 3, 3)), Sample(positive(3, 3), upper=True)]
SYSTEMS = [
    Sample(regular(2, 3, 3), Random(2, 3)),
    Sample(regular(2, 1, 3, 3), Random(4, 3, 2)),
    Sample(regular(3, 3), Random(2, 3), left=False),
]
INDEFINITE = [
    Sample(
        Random(
            2, 3, 3, differentiable=False, prepare=lambda a: a + a.mH + 5 * identity_like(a).flip(0)
        ),
        Random(3, 2),
    )
]
CROSS = [Sample(Random(2, 3), Random(1, 3)), Sample(Random(3, 2), Random(3, 2), dim=0)]
REAL = {"dtypes": ("float64", "float32")}
PIVOTS = taper.tensor([3, 2, 3], dtype=taper.int32)

OPERATORS = [
    row("linalg.vector_norm", VECTORS, vector_norm),
    row("norm", VECTORS, vector_norm),
    row(
        "linalg.norm",
        [Sample(Random(2, 3)), Sample(Random(3), 1), Sample(Random(2, 3), "nuc")],
        np.linalg.norm,
    ),
    row(
        "linalg.matrix_norm",
        [Sample(Random(2, 3, 4), p, (2, 0), True) for p in MATRIX_ORDERS],
        np.linalg.norm,
    ),
    row("dist", [Sample(Random(2, 3), Random(3), 3)], lambda a, b, p: vector_norm(a - b, p)),
    row(
        "cdist",
        [Sample(Random(2, 3, 9), Random(2, 9), p) for p in (0, 1, 2, 2.5, math.inf)]
        + [Sample(Random(3, 4), Random(2, 4), compute_mode="use_mm_for_euclid_dist")],
        distances,
        **REAL,
    ),
    row(
        "nn.functional.pdist",
        [Sample(Random(4, 3), 2), Sample(Random(1, 3), 1)],
        lambda x, p: distances(x, x, p)[np.triu_indices(len(x), 1)],
        aliases=["pdist"],
        **REAL,
    ),
    row("renorm", [Sample(Random(4, 2), 2, 0, 1.5), Sample(Random(2, 3, 2), 1, 1, 4)], renorm),
    row("linalg.cross", CROSS, lambda a, b, dim=-1: np.cross(a, b, axis=dim), aliases=["cross"]),
    row("linalg.vecdot", CROSS, lambda a, b, dim=-1: (a.conj() * b).sum(dim)),
    row("linalg.cholesky", POSITIVE, cholesky, aliases=["cholesky"]),
    row("linalg.cholesky_ex", POSITIVE[:1], lambda a: (cholesky(a), no_faults(a))),
    row(
        "cholesky_solve",
        [Sample(Random(2, 3, 2), dominant(3, 3), upper) for upper in (False, True)],
        lambda b, factor, upper: solve(from_factor(factor, upper), b),
    ),
    row(
        "cholesky_inverse",
        [Sample(dominant(2, 3, 3), upper) for upper in (False, True)],
        lambda factor, upper: np.linalg.inv(from_factor(factor, upper)),
    ),
    row(
        "linalg.lu",
        [*SHAPES, Sample(dominant(3, 3), pivot=False)],
        same,
        op=lambda a, **options: lu_product(*L.lu(a, **options)),
    ),
    row("linalg.lu_factor", SHAPES, aliases=["lu"]),
    row("linalg.lu_factor_ex", SHAPES[:1]),
    row(
        "lu_unpack",
        [Sample(Random(3, 4), PIVOTS)],
        lambda a, _: (np.eye(3)[::-1].copy(), triangle(a[:, :3], False, True), triangle(a, True)),
    ),
    row(
        "linalg.lu_solve",
        [
            Sample(regular(2, 3, 3), Random(3, 3), left, turn)
            for left in (True, False)
            for turn in (True, False)
        ],
        lambda a, b, left, turn: solve(adjoint(a) if turn else a, b, left),
        op=lambda a, b, left, turn: L.lu_solve(*L.lu_factor(a), b, left=left, adjoint=turn),
    ),
    row(
        "lu_solve",
        [Sample(regular(3, 3), Random(3, 2))],
        solve,
        op=lambda a, b: taper.lu_solve(b, *taper.lu(a)),
    ),
    row("linalg.ldl_solve", INDEFINITE, solve, op=fixed_ldl(L.ldl_factor_ex)),
    row("linalg.ldl_factor", [Sample(INDEFINITE[0].args[0], hermitian=True)]),
    row("linalg.ldl_factor_ex", [Sample(INDEFINITE[0].args[0])]),
    row("linalg.qr", [*SHAPES, Sample(regular(4, 2), "complete")], np.linalg.qr),
    row("qr", SHAPES[1:2], np.linalg.qr),
    row("geqrf", SHAPES, geqrf),
    row(
        "linalg.householder_product",
        [Sample(Random(2, 4, 3, low=-1, high=1), Random(2, 2, low=0))],
        lambda a, tau: reflections(a, tau)[..., :3],
        aliases=["orgqr"],
    ),
    row(
        "ormqr",
        [
            Sample(Random(3, 2, low=-1, high=1), Random(2, low=0), Random(3, 3), left, turn)
            for left in (True, False)
            for turn in (True, False)
        ],
        ormqr,
    ),
    row(
        "linalg.eigh",
        [Sample(hermitian(2, 3, 3), "L"), Sample(hermitian(3, 3), "U")],
        lambda a, _: a @ a,
        op=lambda a, uplo: from_eigenpairs(*L.eigh(a, uplo), adjoint),
    ),
    row(
        "linalg.eigvalsh", [Sample(hermitian(2, 3, 3)), Sample(hermitian(0, 0))], np.linalg.eigvalsh
    ),
    row("linalg.eig", SQUARES, lambda a: a @ a, op=lambda a: from_eigenpairs(*L.eig(a), L.inv)),
    row(
        "linalg.eigvals",
        SQUARES,
        lambda a: (np.linalg.eigvals(a) ** 2).sum(-1),
        op=lambda a: (L.eigvals(a) ** 2).sum(-1),
    ),
    row(
        "linalg.svd",
        [*SHAPES, Sample(regular(4, 2), False)],
        svd_reference,
        op=lambda *args: from_svd(*L.svd(*args)),
    ),
    row("svd", SHAPES[1:2], lambda a: svd_reference(a, False), op=older_svd),
    row("linalg.svdvals", SHAPES, lambda a: np.linalg.svd(a, compute_uv=False)),
    row(
        "linalg.matrix_rank",
        [
            Sample(Random(2, 4, 2, prepare=lambda a: a @ a.mH), rtol=1e-4, hermitian=flag)
            for flag in (False, True)
        ],
        lambda a, **_: np.array([2, 2]),
    ),
    row(
        "linalg.pinv",
        [*SHAPES, Sample(Random(4, 2, prepare=lambda a: a @ a.mH), 1e-4, True)],
        np.linalg.pinv,
    ),
    row("pinverse", SHAPES[1:2], np.linalg.pinv),
    row(
        "linalg.lstsq",
        [
            Sample(dominant(2, *shape), Random(2, shape[0], 2), driver)
            for shape in [(4, 3), (2, 3)]
            for driver in ("gels", "gelsy", "gelsd")
        ],
        lstsq,
        op=lambda a, b, driver: L.lstsq(a, b, driver=driver)[:2],
    ),
    row(
        "linalg.cond",
        [Sample(regular(2, 3, 3), p) for p in (None, -2, 1, "fro")],
        lambda a, p: np.linalg.cond(a, p).real,
    ),
    row("linalg.solve", SYSTEMS, solve),
    row("linalg.solve_ex", SYSTEMS[:1], lambda a, b: (solve(a, b), no_faults(a))),
    row(
        "linalg.solve_triangular",
        [
            Sample(
                dominant(3, 3), Random(2, 3, 3), upper=upper, left=left, unitriangular=upper == left
            )
            for upper in (True, False)
            for left in (True, False)
        ],
        lambda a, b, upper, left, unitriangular: solve(triangle(a, upper, unitriangular), b, left),
    ),
    row(
        "triangular_solve",
        [Sample(Random(3, 2), dominant(3, 3), True, True)],
        lambda b, a, *_: (solve(np.triu(a).T, b), a),
    ),
    row("linalg.inv", SQUARES, np.linalg.inv, aliases=["inverse"]),
    row("linalg.inv_ex", SQUARES[:1], lambda a: (np.linalg.inv(a), no_faults(a))),
    row(
        "linalg.tensorinv",
        [Sample(regular(4, 4))],
        lambda a: np.linalg.tensorinv(a.reshape(2, 2, 4)),
        op=lambda a: L.tensorinv(a.reshape(2, 2, 4)),
    ),
    row(
        "linalg.tensorsolve",
        [Sample(regular(4, 4), Random(4))],
        lambda a, b: np.linalg.tensorsolve(a.reshape(2, 2, 4), b, (0, 1)),
        op=lambda a, b: L.tensorsolve(a.reshape(2, 2, 4), b, (0, 1)),
    ),
    row("linalg.det", SQUARES, np.linalg.det, aliases=["det"]),
    row("linalg.slogdet", SQUARES, np.linalg.slogdet, aliases=["slogdet"]),
    row("logdet", [Sample(dominant(2, 3, 3))], lambda a: np.log(np.linalg.det(a))),
    row(
        "linalg.matrix_exp",
        [Sample(Random(2, 3, 3, low=-1, high=1)), Sample(Random(1, 1))],
        matrix_exp,
        aliases=["matrix_exp"],
    ),
    row(
        "linalg.matrix_power",
        [Sample(regular(2, 3, 3), n) for n in (0, 1, 3, -2)],
        np.linalg.matrix_power,
        aliases=["matrix_power"],
    ),
    row(
        "linalg.multi_dot",
        [Sample([Random(2, 5), Random(5, 1), Random(1, 4), Random(4)])],
        lambda factors: functools.reduce(np.matmul, factors),
    ),
    row(
        "chain_matmul",
        [Sample(Random(2, 3), Random(3, 4), Random(4, 2))],
        lambda a, b, c: a @ b @ c,
    ),
    row("linalg.vander", [Sample(Random(2, 3), N=4)], lambda x, N: x[..., None] ** np.arange(N)),
    row("vander", [Sample(Random(3)), Sample(Random(2), 4, True)], np.vander),
    row(
        "svd_lowrank",
        [Sample(regular(2, 4, 3), 3), Sample(regular(3, 4), 5, 1, Random(4, low=0, high=0.5))],
        lambda a, q, niter=2, m=0: a - m,
        op=lambda *args: product_of(*taper.svd_lowrank(*args)),
        random=True,
    ),
    row(
        "pca_lowrank",
        [Sample(regular(5, 3))],
        lambda a: a - a.mean(0),
        op=lambda a: product_of(*taper.pca_lowrank(a)),
        random=True,
    ),
]

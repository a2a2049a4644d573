"""Products, scans, sorting, statistics and histograms."""

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

R, S = Random, Sample
COMPLEX = ("float64", "float32", "complex128")
WHOLE = ("float64", "float32", "int64")


def with_nans(x):
    return taper.where(x.detach() > 1, taper.nan, x)


def with_zeros(x):
    """Makes two of four columns zero."""
    return x * taper.tensor([1, 0, 1, 0], device=x.device)


def rising(x):
    return (x.abs() + 0.5).cumsum(-1) - 3


def few(*shape):
    return R(*shape, low=0, high=4, dtype="int64")


def added(product):
    return lambda x, a, b, beta=1, alpha=1: beta * x + alpha * product(a, b)


def picked(positions):
    def reference(x, dim, keepdim=False):
        places = np.expand_dims(positions(x, dim), dim)
        pair = np.take_along_axis(x, places, dim), places
        return pair if keepdim else tuple(part.squeeze(dim) for part in pair)

    return reference


def ranked(x, dim=-1, descending=False):
    return np.argsort(-x if descending else x, dim, kind="stable")


def topk(x, k, dim=-1, largest=True):
    places = ranked(x, dim, largest).take(range(k), dim)
    return np.take_along_axis(x, places, dim), places


def extreme(of_all, positions, of_two):
    def reference(x, *args):
        if not args:
            return of_all(x)
        return picked(positions)(x, *args) if isinstance(args[0], int) else of_two(x, *args)

    return reference


def median(x, dim=None, keepdim=False):
    if dim is None:
        return median(x.ravel(), 0)[0]
    rank = np.maximum((x == x).sum(dim, keepdims=True) - 1, 0) // 2
    return picked(lambda x, dim: np.take_along_axis(ranked(x, dim), rank, dim).squeeze(dim))(
        x, dim, keepdim
    )


def last_mode(line):
    return np.flatnonzero(line == np.bincount(line).argmax())[-1]


def running(accumulate):
    def reference(x, dim):
        best = accumulate(x, dim)
        return best, np.maximum.accumulate(np.indices(x.shape)[dim] * (x == best), dim)

    return reference


def quantiles(function):
    def reference(x, q, dim=None, keepdim=False, interpolation="linear"):
        return function(x, q, dim, keepdims=keepdim, method=interpolation)

    return reference


def spread(function, with_mean=False):
    def reference(x, dim=None, correction=1, keepdim=False):
        result = function(x, dim, ddof=correction, keepdims=keepdim)
        return (result, x.mean(dim, keepdims=keepdim)) if with_mean else result

    return reference


def runs(x, return_inverse, return_counts):
    starts = np.r_[True, x[1:] != x[:-1]]
    return x[starts], starts.cumsum() - 1, np.bincount(starts.cumsum() - 1)


def areas(y, x=None, dx=1):
    return (y[..., 1:] + y[..., :-1]) / 2 * (dx if x is None else np.diff(x))


def gradient(x, spacing=(), edge_order=1):
    return tuple(np.gradient(x, *spacing, edge_order=edge_order))


def histogram(function):
    def reference(x, bins, weight=None, **options):
        return function(x, bins, weights=weight, **options)

    return reference


SCALED = {"beta": 0.5, "alpha": -2}
EXTREMES = [S(R(2, 3)), S(R(2, 3), 1), S(R(3, 2), 0, True), S(R(2, 3), R(3))]
SPREADS = [S(R(2, 3)), S(R(2, 3, 2), (0, 2), correction=0, keepdim=True)]
LEVELS = R(2, low=0.05, high=0.95)
INTEGRALS = [S(R(2, 4), R(4)), S(R(2, 4), R(2, 4)), S(R(3), dx=0.5)]
BOTH = {"return_inverse": True, "return_counts": True}

OPERATORS = [
    OpInfo("mm", [S(R(2, 3), R(3, 4)), S(R(2, 0), R(0, 3))], np.matmul, dtypes=COMPLEX),
    OpInfo("bmm", [S(R(2, 2, 3), R(2, 3, 1))], np.matmul),
    OpInfo("mv", [S(R(2, 3), R(3))], np.matmul),
    OpInfo("dot", [S(R(3), R(3))], np.dot, dtypes=WHOLE),
    OpInfo("vdot", [S(R(3), R(3))], np.vdot, dtypes=COMPLEX),
    OpInfo("outer", [S(R(2), R(3))], np.outer, aliases=["ger"]),
    OpInfo("inner", [S(R(2, 3), R(2, 2, 3)), S(R(), R(2))], np.inner),
    OpInfo("kron", [S(R(2, 3), R(2, 1, 2)), S(R(), R(2))], np.kron),
    OpInfo(
        "tensordot",
        [S(R(2, 3), R(3, 2), 1), S(R(2, 3, 4), R(4, 2), ([0, 2], [1, 0]))],
        np.tensordot,
    ),
    OpInfo(
        "einsum",
        [
            S("ij->ji", R(2, 3)),
            S("iji", R(2, 3, 2)),
            S("...ij,...jk", R(2, 1, 2, 3), R(2, 3, 2)),
            S("ab,cd,bc,d,e->ea", R(2, 3), R(2, 4), R(3, 2), R(4), R(2)),
            S("ij,ij->", R(1, 3), R(2, 1)),
            S(R(2, 3), [0, 1], R(3, 3), [1, 1], [1, 0]),
        ],
        np.einsum,
    ),
    OpInfo(
        "addmm",
        [S(R(4), R(2, 3), R(3, 4), **SCALED), S(R(), R(2, 3), R(3, 1), beta=0)],
        added(np.matmul),
    ),
    OpInfo("addmv", [S(R(2), R(2, 3), R(3), **SCALED)], added(np.matmul)),
    OpInfo("addr", [S(R(2, 3), R(2), R(3), **SCALED)], added(np.outer)),
    OpInfo("baddbmm", [S(R(2, 2, 1), R(2, 2, 3), R(2, 3, 1), **SCALED)], added(np.matmul)),
    OpInfo(
        "addbmm", [S(R(2, 1), R(2, 2, 3), R(2, 3, 1), **SCALED)], added(lambda a, b: (a @ b).sum(0))
    ),
    OpInfo(
        "prod",
        [S(R(2, 3)), S(R(2, 4, prepare=with_zeros), 1), S(R(0)), S(R())],
        np.prod,
        dtypes=COMPLEX,
    ),
    OpInfo("cumsum", [S(R(3, 5), 0), S(R(5, 3), -1), S(R(2, 0), 1)], np.cumsum, dtypes=WHOLE),
    OpInfo(
        "cumprod",
        [S(R(3, 2), 0), S(R(2, 4, prepare=with_zeros), 1), S(R(2, 0), 1)],
        np.cumprod,
        dtypes=COMPLEX,
    ),
    OpInfo("cummax", [S(R(2, 5), 1), S(few(6, 2), 0)], running(np.maximum.accumulate)),
    OpInfo("cummin", [S(R(2, 5), 1), S(few(6, 2), 0)], running(np.minimum.accumulate)),
    OpInfo("logcumsumexp", [S(R(4, 2), 0), S(R(5, low=700, high=705), 0)], np.logaddexp.accumulate),
    OpInfo("max", EXTREMES, extreme(np.max, np.argmax, np.maximum)),
    OpInfo("min", EXTREMES, extreme(np.min, np.argmin, np.minimum)),
    OpInfo(
        "aminmax", [S(R(2, 3)), S(R(2, 3), dim=1)], lambda x, dim=None: (x.min(dim), x.max(dim))
    ),
    OpInfo(
        "sort",
        [S(R(3, 2), 0), S(few(2, 40), 1, True)],
        lambda x, dim, down=False: topk(x, x.shape[dim], dim, down),
        dtypes=WHOLE,
    ),
    OpInfo(
        "argsort",
        [S(R(2, 20, prepare=with_nans)), S(few(20, 2), 0, True)],
        ranked,
        dtypes=(*WHOLE, "int8", "bfloat16"),
    ),
    OpInfo("msort", [S(R(3, 2))], lambda x: np.sort(x, 0)),
    OpInfo("topk", [S(R(2, 4), 2), S(few(200), 3, 0, False), S(R(3), 0)], topk),
    OpInfo(
        "kthvalue",
        [S(R(4, 2), 2, 0)],
        lambda x, k, dim: picked(lambda *_: ranked(x, dim).take(k - 1, dim))(x, dim),
    ),
    OpInfo("median", [S(R(2, 3)), S(R(2, 4), 1), S(R(3, 2), 0, True)], median),
    OpInfo("nanmedian", [S(R(9, prepare=with_nans)), S(R(2, 9, prepare=with_nans), 1)], median),
    OpInfo(
        "mode",
        [S(few(3, 7), 1), S(few(4, 2), 0, True)],
        picked(lambda x, dim: np.apply_along_axis(last_mode, dim, x)),
    ),
    OpInfo(
        "quantile",
        [
            S(R(2, 3), 0.3),
            S(R(2, 4), LEVELS, 1, True),
            *(
                S(R(6), 0.45, interpolation=way)
                for way in ("lower", "higher", "nearest", "midpoint")
            ),
        ],
        quantiles(np.quantile),
    ),
    OpInfo("nanquantile", [S(R(2, 9, prepare=with_nans), LEVELS, 1)], quantiles(np.nanquantile)),
    OpInfo(
        "searchsorted",
        [S(R(5, prepare=rising), R(2, 3)), S(R(6, prepare=rising), 0.5, side="right")],
        np.searchsorted,
    ),
    OpInfo("bucketize", [S(R(2, 3), R(4, prepare=rising))], np.digitize),
    OpInfo(
        "isin",
        [S(few(2, 3), few(2)), S(R(9, low=0, high=9, dtype="int64"), few(6), invert=True)],
        np.isin,
    ),
    OpInfo(
        "unique",
        [S(R(4)), S(few(9), **BOTH), S(few(9, 2), dim=0, return_counts=True)],
        lambda x, dim=None, **asked: np.unique(x, axis=dim, **asked),
        data_dependent=True,
    ),
    OpInfo("unique_consecutive", [S(few(12), **BOTH)], runs, data_dependent=True),
    OpInfo("var", SPREADS, spread(np.var), dtypes=COMPLEX),
    OpInfo("std", SPREADS, spread(np.std)),
    OpInfo("var_mean", SPREADS, spread(np.var, True)),
    OpInfo("std_mean", SPREADS, spread(np.std, True)),
    OpInfo("nansum", [S(R(2, 9, prepare=with_nans), 1)], np.nansum),
    OpInfo("nanmean", [S(R(2, 9, prepare=with_nans), 1)], np.nanmean),
    OpInfo("count_nonzero", [S(few(2, 3)), S(R(2, 4, prepare=with_zeros), 1)], np.count_nonzero),
    OpInfo(
        "cov",
        [S(R(4)), S(R(2, 4), fweights=R(4, low=1, high=4, dtype="int64"), aweights=R(4, low=0.5))],
        np.cov,
    ),
    OpInfo("corrcoef", [S(R(3, 5))], np.corrcoef, dtypes=COMPLEX),
    OpInfo("diff", [S(R(2, 4), 2), S(R(2, 3), 1, 0, R(1, 3), R(2, 3)), S(R(2), 3)], np.diff),
    OpInfo(
        "gradient",
        [S(R(3, 4)), S(R(3, 4), spacing=(0.5, R(4, prepare=rising)), edge_order=2)],
        gradient,
    ),
    OpInfo(
        "trapezoid",
        INTEGRALS,
        lambda *args, **kwargs: areas(*args, **kwargs).sum(-1),
        aliases=["trapz"],
    ),
    OpInfo(
        "cumulative_trapezoid", INTEGRALS, lambda *args, **kwargs: areas(*args, **kwargs).cumsum(-1)
    ),
    OpInfo(
        "histc",
        [S(R(20), 3), S(R(20), 4, -1, 1)],
        lambda x, bins, *bounds: np.histogram(x, bins, bounds or None)[0],
    ),
    OpInfo(
        "histogram",
        [
            S(R(9, differentiable=False), 3, weight=R(9)),
            S(R(20), R(4, prepare=rising, differentiable=False), density=True),
        ],
        histogram(np.histogram),
    ),
    OpInfo(
        "histogramdd",
        [S(R(9, 2, differentiable=False), [2, 3], weight=R(9, low=1), density=True)],
        histogram(np.histogramdd),
    ),
    OpInfo("bincount", [S(few(6)), S(few(6), R(6), 7)], np.bincount, data_dependent=True),
]

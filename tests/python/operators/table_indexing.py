"""Indexing, rearranging and resampling, with references that visit one element at a time."""

import functools
import itertools
import math

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

R, S = Random, Sample
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def below(limit, *shape):
    return R(*shape, low=0, high=limit, dtype="int64")


def mask(*shape):
    return R(*shape, dtype="bool")


def moved(place, dim, position):
    return (*place[:dim], position, *place[dim + 1 :])


def gather(x, dim, index):
    return np.reshape([x[moved(at, dim, i)] for at, i in np.ndenumerate(index)], index.shape)


def scatter(x, dim, index, source, reduce=None, include_self=True):
    source, arrivals = source if np.ndim(source) else np.full(index.shape, source), {}
    for at, i in np.ndenumerate(index):
        place = moved(at, dim, i)
        arrivals.setdefault(place, [x[place]] * include_self).append(source[at])
    for place, values in arrivals.items():
        x[place] = REDUCTIONS[reduce](values) if reduce else values[-1]
    return x


def by_slices(x, dim, index, source, *args, **kwargs):
    shape = moved(x.shape, dim, len(index))
    return scatter(x, dim, index[np.indices(shape)[dim]], source, *args, **kwargs)


def written(x, subscript, values, accumulate=False):
    if accumulate:
        np.add.at(x, subscript, values)
    else:
        x[subscript] = values
    return x


def as_strided(x, shape, strides, offset=0):
    return np.lib.stride_tricks.as_strided(
        x.ravel()[offset:], shape, np.multiply(strides, x.itemsize)
    )


def through(view):
    """Writes a source to the elements that a view shows."""

    def reference(x, source, *args):
        places = view(np.arange(x.size).reshape(x.shape), *args)
        return written(x.ravel(), places, source).reshape(x.shape)

    return reference


def embedding_bag(index, weight, offsets=None, mode="mean", per_sample_weights=None):
    rows = weight[index] * (1 if per_sample_weights is None else per_sample_weights[..., None])
    bags = rows if offsets is None else np.split(rows, offsets[1:])
    return np.array([getattr(np, mode)(bag, 0) if len(bag) else 0 * weight[0] for bag in bags])


def block_diag(a, b):
    return np.block([[a, np.zeros((len(a), len(b)))], [np.zeros((1, a.shape[1])), b[None]]])


def pad(x, amounts, mode="constant", value=0):
    pairs = np.reshape((*amounts, *[0] * (2 * x.ndim - len(amounts))), (-1, 2))[::-1]
    options = {"constant_values": value} if mode == "constant" else {}
    padded = np.pad(x, pairs.clip(0), PAD_MODES[mode], **options)
    return padded[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]


def pixel_unshuffle(x, r):
    planes = [plane[i::r, j::r] for plane in x for i in range(r) for j in range(r)]
    return np.stack(planes)


def pixel_shuffle(x, r):
    blank = np.zeros((len(x) // r**2, x.shape[1] * r, x.shape[2] * r))
    return through(pixel_unshuffle)(blank, x, r)


def kernel(mode, d, a=-0.75):
    d = abs(d)
    if mode == "lanczos":
        return np.sinc(d) * np.sinc(d / 3) * (d < 3)
    if mode != "bicubic":
        return max(1 - d, 0)
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d < 1 else a * (d - 1) * (d - 2) ** 2 * (d < 2)


def resize_row(n, m, i, mode, align_corners, antialias):
    """The weights of n samples in number i of m."""
    row, centre = np.zeros(n), (i + 0.5) * n / m
    if mode.startswith("nearest"):
        row[i * n // m if mode == "nearest" else int(centre)] = 1
    elif mode == "area":
        row[i * n // m : -(-(i + 1) * n // m)] = 1
    elif antialias:
        row[:] = [kernel(mode, (j + 0.5 - centre) / max(n / m, 1), -0.5) for j in range(n)]
    else:
        position = i * (n - 1) / (m - 1) if align_corners else centre - 0.5
        for j in range(-2, n + 2):
            row[np.clip(j, 0, n - 1)] += kernel(mode, j - position)
    return row / row.sum()


def interpolate(
    x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False
):
    for axis, m in enumerate(size or [n * scale_factor for n in x.shape[2:]], 2):
        rows = [resize_row(x.shape[axis], m, i, mode, align_corners, antialias) for i in range(m)]
        x = np.moveaxis(np.tensordot(rows, x, (1, axis)), 0, axis)
    return x


def sample_row(n, coordinate, mode, padding, align_corners):
    """The weights of n samples at one coordinate."""
    low = 0 if align_corners else -0.5
    span = n - 1 - 2 * low

    def inside(p):
        if padding == "reflection":
            p = span - abs((p - low) % (2 * span) - span) + low
        return p if padding == "zeros" else np.clip(p, 0, n - 1)

    row, position = np.zeros(n), low + (coordinate + 1) / 2 * span
    position = position if mode == "bicubic" else inside(position)
    for j in range(math.floor(position) - 1, math.floor(position) + 3):
        if 0 <= inside(j) < n:
            row[int(inside(j))] += (
                j == round(position) if mode == "nearest" else kernel(mode, j - position)
            )
    return row


def grid_sample(x, grid, mode="bilinear", padding="zeros", align_corners=False):
    result = np.zeros((*grid.shape[:-1], x.shape[1]))
    for at in np.ndindex(grid.shape[:-1]):
        rows = [
            sample_row(n, c, mode, padding, align_corners) for n, c in zip(x.shape[:1:-1], grid[at])
        ]
        result[at] = functools.reduce(np.matmul, rows, x[at[0]])
    return np.moveaxis(result, -1, 1)


def affine_grid(theta, size, align_corners):
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("...j,nij->n...i", points, theta)


def listed(function):
    return lambda *args, **kwargs: tuple(function(*args, **kwargs))


def copy_of(view, *args):
    """The row for the copying form of a view, which the view's own row checks."""

    def reference(x, *rest):
        found = getattr(taper, view, None) or getattr(taper.Tensor, view)
        shown = found(taper.from_numpy(x), *rest)
        return tuple(y.numpy() for y in shown) if isinstance(shown, tuple) else shown.numpy()

    return OpInfo(f"{view}_copy", [S(R(3, 2), *args)], reference)


def layout(x):
    return x.new_tensor([*x.shape, *x.stride()], dtype=taper.int64)


IMAGE = R(1, 2, 3, 5)
PAIR = [S([R(2), R(2)]), S([R(2, 2), R(2, 2)])]
PARTS = [S(R(2, 2, 4), 2), S(R(2, 2, 4), [1, 3])]
AT_LEAST = [S(R()), S(R(2), R(2, 3))]
TRIANGLES = [S(R(3, 4)), S(R(2, 3, 2), -1), S(R(2, 2), 9)]
TRIANGLE_SIZES = [S(3, 4), S(5, 2, -1), S(2, 3, 7), S(2, 3, -7), S(0, 2)]
WAYS = list(itertools.product(REDUCTIONS, (True, False)))
FLIPS = ("zeros", False), ("border", True), ("reflection", False), ("reflection", True)

OPERATORS = [
    OpInfo("gather", [S(R(3, 4), 1, below(4, 2, 5)), S(R(3, 2), 0, below(3, 0, 2))], gather),
    OpInfo("take_along_dim", [S(R(2, 4), below(4, 1, 3), 1)], np.take_along_axis),
    OpInfo("index_select", [S(R(2, 3), 1, below(3, 4))], lambda x, dim, index: x.take(index, dim)),
    OpInfo("take", [S(R(2, 3), R(2, 2, low=-6, high=6, dtype="int64"))], np.take),
    OpInfo(
        "masked_select", [S(R(2, 5), mask(5))], lambda x, m: x[:, m].ravel(), data_dependent=True
    ),
    OpInfo(
        "nonzero",
        [S(below(2, 2, 3, 2)), S(R())],
        np.argwhere,
        aliases=["argwhere"],
        data_dependent=True,
    ),
    OpInfo(
        "nonzero_static",
        [S(mask(2, 3), size=7), S(mask(3, 3), size=2)],
        lambda x, size: np.r_[np.argwhere(x), np.full((size, 2), -1)][:size],
    ),
    OpInfo("unravel_index", [S(below(24, 2, 2), (2, 3, 4))], np.unravel_index),
    OpInfo(
        "repeat_interleave",
        [S(R(2, 3), 2), S(R(2, 3), 3, 0), S(R(2, 4), below(3, 4), 1)],
        np.repeat,
        data_dependent=True,
    ),
    OpInfo(
        "scatter",
        [S(R(3, 4), 1, below(4, 2, 5), R(3, 5)), S(R(3, 2), 0, below(3, 2, 2), 1.5)],
        scatter,
    ),
    OpInfo(
        "scatter_add",
        [S(R(3, 2), 0, below(3, 5, 2), R(5, 2))],
        functools.partial(scatter, reduce="sum"),
    ),
    OpInfo(
        "scatter_reduce",
        [S(R(3, 3), 0, below(3, 4, 2), R(4, 2), way, include_self=own) for way, own in WAYS],
        scatter,
    ),
    OpInfo("index_copy", [S(R(2, 3), 1, below(3, 2), R(2, 2))], by_slices),
    OpInfo(
        "index_add",
        [S(R(3, 2), 0, below(3, 5), R(5, 2), alpha=2)],
        lambda x, dim, index, source, alpha: by_slices(x, dim, index, alpha * source, "sum"),
    ),
    OpInfo("index_fill", [S(R(2, 3), 1, below(3, 4), R()), S(R(3), 0, below(3, 1), 7)], by_slices),
    OpInfo(
        "index_reduce",
        [S(R(3, 2), 0, below(3, 4), R(4, 2), way, include_self=own) for way, own in WAYS[2::3]],
        by_slices,
    ),
    OpInfo(
        "index_put",
        [S(R(3, 2), (below(3, 4),), R(2), True), S(R(3, 2), (below(3, 1), below(2, 1)), R(1))],
        written,
    ),
    OpInfo(
        "put",
        [S(R(2, 3), below(6, 4), R(4), True), S(R(2, 3), below(6, 1), R(1))],
        lambda x, *args: written(x.ravel(), *args).reshape(x.shape),
    ),
    OpInfo(
        "masked_scatter",
        [S(R(2, 3), mask(2, 3), R(7))],
        lambda x, m, source: written(x, m, source[: m.sum()]),
    ),
    OpInfo("select_scatter", [S(R(2, 3), R(2), 1, -1)], through(lambda x, dim, i: x.take(i, dim))),
    OpInfo(
        "slice_scatter",
        [S(R(2, 5), R(2, 2), 1, 1, 5, 2)],
        through(lambda x, dim, *run: x.take(range(*run), dim)),
    ),
    OpInfo("diagonal_scatter", [S(R(3, 4), R(2), 2)], through(np.diagonal)),
    OpInfo("as_strided_scatter", [S(R(3, 3), R(2, 2), (2, 2), (1, 3), 1)], through(as_strided)),
    OpInfo(
        "as_strided",
        [S(R(3, 3, prepare=taper.Tensor.contiguous), (3, 2, 2), (1, 2, 0), 1)],
        as_strided,
    ),
    OpInfo(
        "as_strided_copy", [S(R(6, prepare=taper.Tensor.contiguous), (3, 2), (1, 1))], as_strided
    ),
    OpInfo(
        "empty_strided",
        [S((2, 3), (1, 4))],
        np.append,
        op=lambda *args: layout(taper.empty_strided(*args)),
    ),
    OpInfo(
        "new_empty_strided",
        [S((2,), (3,))],
        np.append,
        op=lambda *args: layout(taper.ones(1).new_empty_strided(*args)),
    ),
    OpInfo(
        "resize_",
        [S(below(9, 5))],
        lambda x: x[:4],
        op=lambda x: x.contiguous().clone().resize_(2, 2).flatten(),
    ),
    OpInfo(
        "resize_as_",
        [S(below(9, 2))],
        lambda x: x,
        op=lambda x: x.contiguous().clone().resize_as_(taper.ones(5))[:2],
    ),
    OpInfo("nn.functional.one_hot", [S(below(4, 2, 3), 4)], lambda x, n: np.eye(n)[x]),
    OpInfo(
        "nn.functional.embedding", [S(below(3, 2, 3), R(3, 2))], lambda index, weight: weight[index]
    ),
    OpInfo(
        "nn.functional.embedding_bag",
        [
            S(below(4, 2, 3), R(4, 2), mode="sum", per_sample_weights=R(2, 3)),
            *(
                S(below(4, 5), R(4, 2), taper.tensor([0, 2, 2]), mode=mode)
                for mode in ("mean", "max")
            ),
        ],
        embedding_bag,
    ),
    OpInfo("tril", TRIANGLES, np.tril),
    OpInfo("triu", TRIANGLES, np.triu),
    OpInfo("tril_indices", TRIANGLE_SIZES, lambda n, m, k=0: np.array(np.tril_indices(n, k, m))),
    OpInfo("triu_indices", TRIANGLE_SIZES, lambda n, m, k=0: np.array(np.triu_indices(n, k, m))),
    OpInfo("trace", [S(R(2, 3))], np.trace),
    OpInfo("diag", [S(R(3), -1), S(R(2, 3), 1)], np.diag),
    OpInfo("diag_embed", [S(R(2, 3), 1)], lambda x, k: np.stack([np.diag(row, k) for row in x])),
    OpInfo("diagflat", [S(R(2, 2), 1)], np.diagflat),
    OpInfo("block_diag", [S(R(2, 3), R(2))], block_diag),
    OpInfo("flip", [S(R(2, 3, 2), (0, -1)), S(R(0, 2), (0,))], np.flip),
    OpInfo("fliplr", [S(R(2, 3))], np.fliplr),
    OpInfo("flipud", [S(R(2, 3))], np.flipud),
    OpInfo("roll", [S(R(2, 3), 2), S(R(2, 3), (-1, 7), (0, 1))], np.roll),
    OpInfo("rot90", [S(R(2, 3), k) for k in (-1, 0, 1, 2)], np.rot90),
    OpInfo("repeat", [S(R(2, 3), (2, 1, 2))], np.tile),
    OpInfo("tile", [S(R(2, 3), (2,)), S(R(2), (0, 2))], np.tile),
    OpInfo(
        "constant_pad_nd",
        [S(R(2, 3), (1, -1, 0, 2), 1.5)],
        lambda x, amounts, value: pad(x, amounts, value=value),
    ),
    OpInfo("nn.functional.pad", [S(R(1, 3, 4), (2, 3, 0, -1), mode) for mode in PAD_MODES], pad),
    OpInfo(
        "pixel_shuffle", [S(R(8, 1, 2), 2)], pixel_shuffle, aliases=["nn.functional.pixel_shuffle"]
    ),
    OpInfo(
        "pixel_unshuffle",
        [S(R(2, 2, 4), 2)],
        pixel_unshuffle,
        aliases=["nn.functional.pixel_unshuffle"],
    ),
    OpInfo(
        "channel_shuffle",
        [S(R(1, 6, 2), 2)],
        lambda x, _: x[:, [0, 3, 1, 4, 2, 5]],
        aliases=["nn.functional.channel_shuffle"],
    ),
    OpInfo(
        "broadcast_tensors",
        [S(R(2, 1), R(3), R())],
        lambda *xs: tuple(map(np.copy, np.broadcast_arrays(*xs))),
    ),
    OpInfo("sum_to_size", [S(R(2, 3, 2), (3, 1))], lambda x, _: x.sum((0, 2))[:, None]),
    OpInfo("ravel", [S(R(2, 3))], np.ravel),
    OpInfo("atleast_1d", AT_LEAST, np.atleast_1d),
    OpInfo("atleast_2d", AT_LEAST, np.atleast_2d),
    OpInfo("atleast_3d", AT_LEAST, np.atleast_3d),
    OpInfo(
        "adjoint", [S(R(2, 3))], lambda x: x.conj().T, dtypes=["complex128"], aliases=["H", "mH"]
    ),
    OpInfo("hstack", PAIR, np.hstack),
    OpInfo("vstack", PAIR, np.vstack, aliases=["row_stack"]),
    OpInfo("dstack", PAIR, np.dstack),
    OpInfo("column_stack", PAIR, np.column_stack),
    OpInfo("tensor_split", [S(R(7), 3), S(R(2, 5), [3, 1, -1], 1)], listed(np.array_split)),
    OpInfo("hsplit", PARTS, listed(np.hsplit)),
    OpInfo("vsplit", PARTS, listed(np.vsplit)),
    OpInfo("dsplit", PARTS, listed(np.dsplit)),
    OpInfo(
        "linspace",
        [S(-1, 2.5, 4), S(3, 9, 1)],
        np.linspace,
        op=functools.partial(taper.linspace, dtype=taper.float64),
    ),
    OpInfo(
        "logspace",
        [S(-1, 2, 5, base=2)],
        np.logspace,
        op=functools.partial(taper.logspace, dtype=taper.float64),
    ),
    OpInfo("scalar_tensor", [S(3), S(0.5)], np.float32),
    OpInfo(
        "meshgrid",
        [S(R(2), R(3), R(1), indexing=order) for order in ("ij", "xy")],
        listed(np.meshgrid),
    ),
    OpInfo(
        "cartesian_prod", [S(R(2), R(3))], lambda *lines: np.array([*itertools.product(*lines)])
    ),
    OpInfo(
        "combinations",
        [S(R(5), 3, False), S(R(2), 3, True), S(R(2), 3, False)],
        lambda x, r, again: np.reshape(
            [*(itertools.combinations_with_replacement if again else itertools.combinations)(x, r)],
            (-1, r),
        ),
    ),
    OpInfo("alias_copy", [S(R(2))], np.copy),
    OpInfo("detach_copy", [S(R(2, differentiable=False))], np.copy),
    OpInfo("view_as_real_copy", [S(R(2))], lambda z: np.c_[z.real, z.imag], dtypes=["complex128"]),
    OpInfo(
        "view_as_complex_copy", [S(R(3, 2, prepare=taper.Tensor.contiguous))], lambda x: x @ [1, 1j]
    ),
    copy_of("diagonal", -1),
    copy_of("expand", (2, 3, 2)),
    copy_of("narrow", 0, 1, 2),
    copy_of("permute", (1, 0)),
    copy_of("select", 1, 1),
    copy_of("split", 2),
    copy_of("split_with_sizes", (1, 2)),
    copy_of("squeeze"),
    copy_of("t"),
    copy_of("transpose", 0, 1),
    copy_of("unbind"),
    copy_of("unfold", 0, 2, 1),
    copy_of("unsqueeze", 1),
    copy_of("view", (6,)),
    OpInfo(
        "nn.functional.interpolate",
        [
            S(IMAGE, scale_factor=2),
            S(R(1, 1, 4), (7,), mode="linear", align_corners=True),
            S(R(1, 1, 2, 3, 2), (3, 2, 2), mode="trilinear"),
            *(
                S(IMAGE, (4, 3), mode=mode)
                for mode in ("nearest", "nearest-exact", "area", "bicubic")
            ),
            *(
                S(IMAGE, (4, 2), mode=mode, antialias=True)
                for mode in ("bilinear", "bicubic", "lanczos")
            ),
        ],
        interpolate,
    ),
    OpInfo("nn.functional.upsample", [S(IMAGE, (4, 3), mode="bilinear")], interpolate),
    OpInfo("nn.functional.upsample_nearest", [S(IMAGE, (4, 3))], interpolate),
    OpInfo(
        "nn.functional.upsample_bilinear",
        [S(IMAGE, (4, 3))],
        functools.partial(interpolate, mode="bilinear", align_corners=True),
    ),
    OpInfo(
        "nn.functional.grid_sample",
        [
            S(R(2, 1, 2, 3, 2), R(2, 1, 2, 2, 3, low=-1.2, high=1.2)),
            *(S(IMAGE, R(1, 2, 3, 2), "bilinear", *flip) for flip in FLIPS),
            S(IMAGE, R(1, 2, 3, 2), "nearest", "border"),
            S(IMAGE, R(1, 2, 3, 2), "bicubic", "reflection"),
        ],
        grid_sample,
    ),
    OpInfo(
        "nn.functional.affine_grid",
        [S(R(2, 2, 3), (2, 1, 2, 3), False), S(R(1, 3, 4), (1, 1, 2, 3, 2), True)],
        affine_grid,
    ),
]

"""Convolutions, pools and attention, with references that visit every window."""

import functools
import itertools
import math

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

F = taper.nn.functional


def each(value, rank):
    return tuple(value) if isinstance(value, (tuple, list)) else (value,) * rank


def in_groups(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis:][1:])


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank = w.ndim - 2
    if x.ndim == rank + 1:
        return conv(x[None], w, bias, stride, padding, dilation, groups)[0]
    stride, dilation = each(stride, rank), each(dilation, rank)
    reach = [(k - 1) * d for k, d in zip(w.shape[2:], dilation)]
    if padding == "same":
        pads = [(r // 2, r - r // 2) for r in reach]
    else:
        pads = [(p, p) for p in each(0 if padding == "valid" else padding, rank)]
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    windows = np.lib.stride_tricks.sliding_window_view(
        x, [r + 1 for r in reach], range(2, 2 + rank)
    )[(..., *(slice(None, None, step) for step in stride + dilation))]
    at, tap = "xyz"[:rank], "uvw"[:rank]
    y = np.einsum(
        f"ngc{at}{tap},goc{tap}->ngo{at}", in_groups(windows, 1, groups), in_groups(w, 0, groups)
    )
    y = y.reshape(len(x), -1, *y.shape[3:])
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """A convolution of the input, spread out, with the weight reversed."""
    rank = w.ndim - 2
    stride, padding, extra = (each(v, rank) for v in (stride, padding, output_padding))
    reach = [(k - 1) * d for k, d in zip(w.shape[2:], each(dilation, rank))]
    sizes = [(n - 1) * s + 1 for n, s in zip(x.shape[-rank:], stride)]
    padded = [n + 2 * r + e for n, r, e in zip(sizes, reach, extra)]
    spread = np.zeros((*x.shape[:-rank], *padded), x.dtype)
    spread[(..., *(slice(r, r + n, s) for r, n, s in zip(reach, sizes, stride)))] = x
    w = np.flip(in_groups(w, 0, groups).swapaxes(1, 2), range(3, 3 + rank))
    y = conv(spread, w.reshape(-1, *w.shape[2:]), bias, 1, 0, dilation, groups)
    return y[(..., *(slice(p, n - p) for p, n in zip(padding, y.shape[-rank:])))]


def sliding(x, rank, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """For each axis, the positions in each window."""
    arguments = (each(v, rank) for v in (kernel_size, stride or kernel_size, padding, dilation))
    axes = []
    for n, k, s, p, d in zip(x.shape[-rank:], *arguments):
        count = (math.ceil if ceil_mode else math.floor)((n + 2 * p - (k - 1) * d - 1) / s) + 1
        starts = [start for start in range(-p, count * s - p, s) if start < n]
        axes.append([range(start, min(start + k * d, n + p), d) for start in starts])
    return axes


def adaptive(x, rank, output_size):
    sizes = [(n, m or n) for n, m in zip(x.shape[-rank:], each(output_size, rank))]
    return [[range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in sizes]


def pool(x, axes, combine):
    """`combine` gets a window's elements, their positions, and its size with the padding."""
    planes, sizes = x.shape[: -len(axes)], x.shape[-len(axes) :]
    results = []
    for window in itertools.product(*axes):
        inside = [[i for i in taps if 0 <= i < n] for taps, n in zip(window, sizes)]
        at = np.ravel_multi_index(np.ix_(*inside), sizes).ravel()
        results.append(combine(x.reshape(*planes, -1)[..., at], at, math.prod(map(len, window))))
    return np.stack(results, -1).reshape(*planes, *map(len, axes))


def maxima(windows, rank, x, *args, return_indices=False, **kwargs):
    axes = windows(x, rank, *args, **kwargs)
    values = pool(x, axes, lambda v, *_: v.max(-1))
    if not return_indices:
        return values
    return values, pool(x, axes, lambda v, at, _: at[v.argmax(-1)])


def means(windows, rank, x, *args, count_include_pad=True, divisor_override=None, **kwargs):
    def mean(v, at, size):
        return v.sum(-1) / (divisor_override or (size if count_include_pad else len(at)))

    return pool(x, windows(x, rank, *args, **kwargs), mean)


def norms(rank, x, power, *args):
    return pool(x, sliding(x, rank, *args), lambda v, *_: (v**power).sum(-1) ** (1 / power))


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    channels, kernel = x.shape[-3], each(kernel_size, 2)
    picks = np.eye(channels * math.prod(kernel), dtype=x.dtype).reshape(-1, channels, *kernel)
    y = conv(x, picks, None, stride, padding, dilation)
    return y.reshape(*y.shape[:-2], -1)


def fold(x, output_size, kernel_size, **kwargs):
    image = (x.shape[-2] // math.prod(each(kernel_size, 2)), *output_size)
    basis = np.eye(math.prod(image), dtype=x.dtype).reshape(-1, *image)
    y = np.einsum("...kl,ikl->...i", x, unfold(basis, kernel_size, **kwargs))
    return y.reshape(*x.shape[:-2], *image)


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5))
    if attn_mask is not None:
        weights = weights * (attn_mask if attn_mask.dtype == bool else np.exp(attn_mask))
    if is_causal:
        weights = np.tril(weights)
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total == 0, 1, total) @ v


def fractional(rank):
    def fixed(x, *args, **kwargs):
        steps = taper.arange(x.shape[1] * rank, dtype=x.dtype, device=x.device) * 0.37 % 1
        samples = steps.reshape(1, -1, rank).expand(x.shape[0], -1, -1)
        function = getattr(F, f"fractional_max_pool{rank}d")
        return function(x, *args, **kwargs, _random_samples=samples)

    return fixed


def unpool(rank):
    def there_and_back(x, size):
        values, indices = getattr(F, f"max_pool{rank}d")(x, size, return_indices=True)
        return getattr(F, f"max_unpool{rank}d")(values, indices, size, output_size=x.shape)

    return there_and_back


def keep_maxima(rank, x, size):
    values, indices = maxima(sliding, rank, x, size, return_indices=True)
    flat = np.zeros_like(x).reshape(*x.shape[:-rank], -1)
    np.put_along_axis(flat, *(v.reshape(*x.shape[:-rank], -1) for v in (indices, values)), -1)
    return flat.reshape(x.shape)


def of_rank(rank):
    size, kernel = (5, 4, 3)[:rank], (3, 2, 2)[:rank]
    images, image = Random(2, 2, *size), Random(2, *size)
    partial = functools.partial

    def row(name, samples, reference, *, top_level=False, with_indices=False, **more):
        name = f"{name}{rank}d"
        aliases = [name] * top_level
        rows = [OpInfo(f"nn.functional.{name}", samples, reference, aliases=aliases, **more)]
        if with_indices:
            samples = [Sample(*samples[0].args)]
            both = partial(reference, return_indices=True)
            rows.append(OpInfo(f"nn.functional.{name}_with_indices", samples, both))
        return rows

    numbers = ("float64", "float32", "complex128", "int64")
    convolutions = [
        Sample(images, Random(3, 2, *kernel), Random(3)),
        Sample(images, Random(4, 1, *kernel), stride=2, padding=1, groups=2),
        Sample(image, Random(1, 2, *kernel), padding="same", dilation=(2, 1, 3)[:rank]),
    ]
    transposed = [
        Sample(images, Random(2, 1, *kernel), Random(1)),
        Sample(image, Random(2, 2, *kernel), None, 2, 1, 1, 2, (2, 1, 3)[:rank]),
    ]
    windows = [Sample(images, 2), Sample(image, kernel, 2, 1, ceil_mode=True)]
    averages = [
        Sample(images, kernel, 1, 1, count_include_pad=False),
        Sample(image, 2, divisor_override=3),
    ]
    sizes = [Sample(images, (3, None, 2)[:rank]), Sample(image, 1), Sample(image, (7, 2, 3)[:rank])]
    dilated = Sample(images, 2, 1, 1, 2, return_indices=True)
    powers = [Sample(images, 2, 2), Sample(Random(2, *size, low=0.5), 1.5, kernel, 1)]
    return [
        *row("conv", convolutions, conv, top_level=True, dtypes=numbers),
        *row("conv_transpose", transposed, conv_transpose, top_level=True, dtypes=numbers),
        *row("max_pool", [*windows, dilated], partial(maxima, sliding, rank), with_indices=True),
        *row("adaptive_max_pool", sizes, partial(maxima, adaptive, rank), with_indices=True),
        *row("avg_pool", windows + averages, partial(means, sliding, rank), top_level=rank == 1),
        *row("adaptive_avg_pool", sizes, partial(means, adaptive, rank), top_level=rank == 1),
        *row("lp_pool", powers, partial(norms, rank)),
        *row("max_unpool", [Sample(images, 2)], partial(keep_maxima, rank), op=unpool(rank)),
        OpInfo(f"max_pool{rank}d", windows, partial(maxima, sliding, rank)),
    ]


QKV = Random(2, 4, 3), Random(2, 5, 3), Random(2, 5, 2)

OPERATORS = [
    *of_rank(1),
    *of_rank(2),
    *of_rank(3),
    OpInfo(
        "max_pool1d_with_indices",
        [Sample(Random(2, 5), 2)],
        functools.partial(maxima, sliding, 1, return_indices=True),
    ),
    OpInfo(
        "adaptive_max_pool1d",
        [Sample(Random(2, 5), 2)],
        functools.partial(maxima, adaptive, 1, return_indices=True),
    ),
    *(
        OpInfo(
            f"nn.functional.fractional_max_pool{rank}d",
            [Sample(Random(1, 2, *(6, 5, 4)[:rank]), 2, (4, 3, 2)[:rank], return_indices=True)],
            op=fractional(rank),
            aliases=[f"nn.functional.fractional_max_pool{rank}d_with_indices"],
        )
        for rank in (2, 3)
    ),
    OpInfo(
        "convolution",
        [Sample(Random(2, 2, 5), Random(2, 3, 2), None, [2], [1], [1], True, [1], 1)],
        lambda x, w, b, s, p, d, _, extra, groups: conv_transpose(x, w, b, s, p, extra, groups, d),
    ),
    OpInfo(
        "nn.functional.unfold",
        [Sample(Random(2, 2, 4, 5), (2, 3)), Sample(Random(1, 4, 5), 2, (2, 1), 1, 2)],
        unfold,
    ),
    OpInfo(
        "nn.functional.fold",
        [
            Sample(Random(2, 8, 6), (3, 4), 2),
            Sample(Random(4, 6), (4, 5), 2, dilation=(2, 1), padding=1, stride=2),
        ],
        fold,
    ),
    OpInfo(
        "nn.functional.scaled_dot_product_attention",
        [
            Sample(*QKV),
            Sample(*QKV, is_causal=True, scale=0.3),
            Sample(*QKV, Random(4, 5)),
            Sample(*QKV, Random(4, 5, differentiable=False, prepare=lambda x: x > 0.8)),
            Sample(Random(1, 3), *QKV[1:]),
            Sample(Random(4, 3, 3), *QKV[1:], Random(4, 1, 5), enable_gqa=True),
        ],
        attention,
    ),
]

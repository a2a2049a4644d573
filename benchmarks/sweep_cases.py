"""The expressions that sweep.py times, and their operands.

`x` and `y` are square float32 matrices, and `operands` defines the other names. Most have as many
elements as `x`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

# These are bound by memory or by simple arithmetic, and at the large size should match PyTorch.
BASIC = """
x + y; x * 2; x / y; x + row; x + row[:, None]; x + y.T; x > y; x ** 2; positive ** y
positive ** 1.7; 2 ** x; t.add(x, y, alpha=2); t.where(mask, x, y); t.maximum(x, y)
x.clamp(-1, 1); x.clamp(y, positive); t.addcmul(x, y, y, value=2); t.addcdiv(x, y, positive)
t.lerp(x, y, 0.3); t.lerp(x, y, unit); x.ceil(); x.frac(); x.sign(); x % positive; x // positive
x.fmod(0.3); x.isnan(); x.isfinite(); x.nan_to_num(); t.isclose(x, y); t.fmax(x, y)
scratch.add_(y); scratch.add_(y, alpha=0.5); scratch.mul_(1.0); scratch.clamp_(-1, 1)
scratch.relu_(); scratch.addcmul_(x, y, value=1e-3); scratch.lerp_(y, 0.1); scratch.copy_(y.T)
scratch.masked_fill_(mask, 0); scratch.fill_(1); scratch.tanh_(); t.add(x, y, out=scratch)
x.exp(); x.exp2(); positive.log(); positive.log2(); positive.sqrt(); positive.rsqrt(); x.sin()
x.tan(); x.atan(); t.atan2(x, y); x.tanh(); x.erf(); x.sigmoid(); unit.logit(); t.logaddexp(x, y)
t.xlogy(x, positive); positive.lgamma(); positive.digamma(); unit.erfinv(); x.sinc()
x.relu(); F.gelu(x); F.silu(x); F.softplus(x); F.leaky_relu(x); F.elu(x); F.mish(x)
F.hardswish(x); F.hardsigmoid(x); F.softshrink(x); F.softsign(x); F.glu(x)
wide + wide; wide.exp(); wide.tanh(); wide.abs() ** 1.7; wide.abs() ** wide; wide.sum(0)
half + half; half * 2; half.exp(); half.relu(); F.gelu(half); half.sum(1); half.sum(0)
indices + indices; indices * 3; indices // 7; indices % 7; indices >> 2; indices == 3
indices * 0.5; x * mask; x + wide; mask & mask; ~mask; mask == mask; pixels + pixels
pixels > 9; pixels / 255; t.where(mask, pixels, pixels); waves * waves; waves.abs(); waves.exp()
waves + waves; t.complex(x, y); waves.sum(0); thin + thin[0]; thin * thin[:, :1]; x[:, ::2] + 1
images + channels[:, None, None]; last + images
x.sum(); x.sum(0); x.sum(1); x.mean(1); x.amax(0); x.max(); x.max(0); x.max(1); x.argmax()
x.argmax(1); x.aminmax(); x.prod(1); x.var(); x.var(0); x.var(1); x.std(1); x.norm()
x.norm(dim=0); x.norm(1, dim=1); x.nansum(1); x.logsumexp(1); x.count_nonzero()
mask.any(1); mask.all(0); mask.sum(); mask.sum(0); indices.sum(1); indices.amax(0); pixels.sum()
pixels.amax(1); thin.sum(0); thin.sum(1); thin.T.sum(1); thin.argmax(0); thin.argmax(1)
thin.norm(dim=1); thin.var(0); x[:, ::2].sum(); images.sum(1); images.sum(2); images.amax(1)
images.argmax(1); images.mean((2, 3)); images.sum((0, 2, 3)); images.var((0, 2, 3))
x.clone(); x.T.contiguous(); wide.T.contiguous(); half.T.contiguous(); mask.T.contiguous()
thin.T.contiguous(); x.view(4, -1).T.contiguous(); images.permute(0, 2, 3, 1).contiguous()
last.contiguous(); images.transpose(1, 2).contiguous(); images.permute(3, 2, 1, 0).contiguous()
x[:, ::2].contiguous(); x.double(); x.bfloat16(); x.long(); half.float(); indices.float()
indices.bool(); half.double(); x.flip(0); x.flip(1); x.roll(1, 1); t.cat([x, y], 1)
t.cat([thin, thin], 1); t.stack([x, y]); t.stack([x, y], -1); x.repeat(2, 1)
x.repeat_interleave(2, 1); x.tril(); F.pad(x, (1, 1)); F.pad(images, (1, 1, 1, 1), 'reflect')
F.pad(images, (1, 1, 1, 1), 'replicate'); F.pixel_shuffle(images, 2); t.zeros_like(x)
x[index]; x[:, index]; x[index, index]; x[indices, indices.T]; x[mask]; flat[shuffle]; row[indices]
thin[shuffle[: len(thin)] // 4]; mask.nonzero(); x.gather(0, indices); x.gather(1, indices)
x.index_select(1, index); x.masked_fill(mask, 0); F.embedding(index, x); x.masked_scatter(mask, y)
x.scatter(1, indices, y); x.scatter_add(0, indices, y); x.scatter_add(1, indices, y)
row.scatter_add(0, indices.view(-1), flat); x.scatter_reduce(1, indices, y, 'amax')
x.scatter_reduce(1, indices, y, 'mean'); x.index_add(0, index, y); x.index_add(1, index, y)
x.index_copy(0, index, y); x.index_fill(1, index, 0); x.index_put((index,), y, accumulate=True)
scratch.index_put_((indices, indices.T), y); scratch.__setitem__(mask, 0)
x.sort(0); x.sort(1); flat.sort(); wide.sort(1); indices.sort(1); shuffle.argsort(); thin.sort(1)
x.topk(4); x.topk(4, 0); flat.topk(100); x.topk(len(x) // 2)
"""

OTHERS = """
x[1]; x[:, 1:]; x.reshape(-1); t.arange(x.numel()); t.linspace(0, 1, x.numel()); t.eye(len(x))
t.rand_like(x); t.randn_like(x); t.randint(10, x.shape); t.randperm(x.numel()); unit.bernoulli()
unit.multinomial(1); F.dropout(x); F.one_hot(index, len(x))
x.cumsum(0); x.cumsum(1); flat.cumsum(0); thin.cumsum(0); thin.cumsum(1); indices.cumsum(1)
unit.cumprod(1); x.cummax(1); x.logcumsumexp(1); x.diff()
x.median(); x.median(1); x.kthvalue(len(x) // 3); x.quantile(0.3, 1); indices.mode(1)
indices.unique(); flat.unique(return_inverse=True); indices.unique(return_counts=True)
indices.unique_consecutive(); t.isin(indices, index); t.searchsorted(ordered, x)
indices.view(-1).bincount(); x.histc(); row.repeat_interleave(index)
x.softmax(0); x.softmax(1); thin.softmax(1); images.softmax(1); x.log_softmax(1); half.softmax(1)
F.layer_norm(x, row.shape, row, row); F.rms_norm(x, row.shape, row); F.normalize(x)
F.group_norm(images, 4, channels, channels); F.instance_norm(images); F.cosine_similarity(x, y)
F.batch_norm(images, None, None, channels, channels, True)
F.batch_norm(x, None, None, row, row, True)
F.batch_norm(images, channels, channels, channels, channels)
F.cross_entropy(x, index); F.cross_entropy(x, unit); F.mse_loss(x, y); F.l1_loss(x, y)
F.smooth_l1_loss(x, y); F.binary_cross_entropy(unit, unit)
F.binary_cross_entropy_with_logits(x, unit)
F.kl_div(x, unit, reduction='sum'); F.multi_margin_loss(x, index)
F.max_pool2d(images, 2); F.max_pool2d(images, 3, 2, 1); F.max_pool2d(last, 2); F.max_pool1d(x, 2)
F.avg_pool2d(images, 2); F.avg_pool2d(images, 3, 1, 1); F.adaptive_avg_pool2d(images, 1)
F.adaptive_avg_pool2d(images, 3); F.unfold(images, 3); F.embedding_bag(indices[:, :16], x)
F.interpolate(images, scale_factor=2); F.interpolate(images, scale_factor=2, mode='bilinear')
F.interpolate(images, scale_factor=0.7, mode='bicubic')
F.grid_sample(images, grid, align_corners=True)
t.fft.rfft(x); t.fft.irfft(waves); t.fft.fft(waves); t.fft.fft2(waves); t.fft.rfft(flat)
t.fft.rfft(wide); t.fft.fft(waves[:, 3:]); t.fft.rfft2(images)
x @ y; x.T @ y; x @ y.T; x @ row; row @ x; wide @ wide; tiny @ tiny; F.linear(x, y, row)
t.einsum('ij,ij->i', x, y); t.outer(row, row); t.cdist(x, y)
t.linalg.cross(thin[:, :3], thin[:, 1:])
F.conv2d(images, filters, padding=1); F.conv2d(images, filters[:, :1], groups=16)
F.scaled_dot_product_attention(images, images, images, is_causal=True)
t.linalg.solve(definite, y); t.linalg.cholesky(definite); t.linalg.inv(definite); t.linalg.qr(x)
t.linalg.solve_triangular(definite, y, upper=True); t.linalg.eigh(definite[:256, :256])
t.linalg.svd(x[:256, :256]); t.linalg.inv(few); t.linalg.det(few); t.linalg.solve(few, few)
t.linalg.cholesky(few); t.linalg.eigh(few); t.linalg.matrix_exp(few)
back(t.relu, x); back(t.tanh, x); back(t.sigmoid, x); back(F.gelu, x); back(F.silu, x)
back(F.leaky_relu, x); back(F.elu, x); back(F.softplus, x); back(F.hardswish, x); back(F.relu6, x)
back(F.dropout, x); back(t.mul, x, y); back(t.div, x, positive); back(t.add, x, row)
back(t.sqrt, positive); back(t.square, x); back(t.abs, x); back(t.maximum, x, y)
back(t.mean, x); back(t.norm, x); back(t.var, x); back(lambda a: a.amax(1), x)
back(lambda a: a.max(1)[0], x); back(lambda a: a.logsumexp(1), x); back(lambda a: a.softmax(1), x)
back(lambda a: a.cumsum(1), x); back(lambda a: a.sort(1)[0], x); back(lambda a: a[index], x)
back(lambda a: a.gather(1, indices), x); back(lambda a: F.embedding(index, a), x)
back(lambda a: a[1:, 1:], x); back(F.normalize, x); back(F.mse_loss, x, y)
back(F.smooth_l1_loss, x, y)
back(lambda a: F.cross_entropy(a, index), x)
back(lambda a: F.binary_cross_entropy_with_logits(a, unit), x)
back(lambda a, w, b: F.layer_norm(a, w.shape, w, b), x, row, row)
back(lambda a, w: F.rms_norm(a, w.shape, w), x, row)
back(lambda a, w, b: F.group_norm(a, 4, w, b), images, channels, channels)
back(lambda a, w, b: F.batch_norm(a, None, None, w, b, True), images, channels, channels)
back(lambda a: F.max_pool2d(a, 2), images); back(lambda a: F.avg_pool2d(a, 2), images)
back(lambda a: F.interpolate(a, scale_factor=2), images)
back(lambda a: F.interpolate(a, scale_factor=2, mode='bilinear'), images)
back(lambda a, g: F.grid_sample(a, g, align_corners=True), images, grid)
lstm(steps); gru(steps); back(lambda a: lstm(a)[0], steps); back(lambda a: gru(a)[0], steps)
sgd.step(); adam.step(); adamw.step(); rmsprop.step(); t.nn.utils.clip_grad_norm_(weights, 1.0)
"""


def expressions_in(text: str) -> list[str]:
    return [part for line in text.strip().splitlines() for part in line.split("; ")]


def arrays(side: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, side, side), dtype=np.float32)
    extent = min(side // 4, 64)
    images = x.reshape(-1, 16, extent, extent)
    few = x.reshape(-1, 4, 4)[: side * 4]
    return {
        "x": x,
        "y": y,
        "scratch": x,
        "row": y[0],
        "ordered": np.sort(y[0]),
        "flat": x.ravel(),
        "thin": x.reshape(-1, 4),
        "positive": abs(x) + 0.5,
        "unit": rng.uniform(0.01, 0.99, x.shape).astype(np.float32),
        "mask": x > 0,
        "wide": x.astype(np.float64),
        "waves": x + 1j * y,
        "pixels": rng.integers(256, size=x.shape, dtype=np.uint8),
        "tiny": x.reshape(-1, 4, 4),
        "few": few @ few.swapaxes(1, 2) / 4 + np.eye(4, dtype=np.float32),
        "definite": x @ x.T + side * np.eye(side, dtype=np.float32),
        "index": rng.integers(side, size=side),
        "indices": rng.integers(side, size=x.shape),
        "shuffle": rng.permutation(x.size),
        "images": images,
        "channels": abs(y[0, :16]) + 0.5,
        "grid": rng.uniform(-1, 1, (len(images), extent, extent, 2)).astype(np.float32),
        "filters": rng.standard_normal((16, 16, 3, 3), dtype=np.float32),
        "steps": rng.standard_normal((16, max(side // 32, 2), side // 4), dtype=np.float32),
    }


@functools.lru_cache(maxsize=1)
def operands(t: Any, side: int) -> dict[str, Any]:
    """The names that the expressions use, for the library `t`."""
    names = {name: t.from_numpy(array).clone() for name, array in arrays(side).items()}
    cotangents: dict[tuple[int, ...], Any] = {}

    def back(function: Callable[..., Any], *inputs: Any) -> Any:
        leaves = [each.detach().requires_grad_() for each in inputs]
        result = function(*leaves)
        if (shape := tuple(result.shape)) not in cotangents:
            cotangents[shape] = t.randn(shape)
        return t.autograd.grad(result, leaves, cotangents[shape])

    def weights() -> list[Any]:
        parameters = [t.nn.Parameter(part.clone()) for part in names["x"].chunk(4)]
        for parameter, gradient in zip(parameters, names["y"].chunk(4)):
            parameter.grad = gradient.clone()
        return parameters

    return names | {
        "t": t,
        "F": t.nn.functional,
        "back": back,
        "half": names["x"].bfloat16(),
        "last": names["images"].contiguous(memory_format=t.channels_last),
        "lstm": t.nn.LSTM(side // 4, side // 4).requires_grad_(False),
        "gru": t.nn.GRU(side // 4, side // 4).requires_grad_(False),
        "weights": weights(),
        "sgd": t.optim.SGD(weights(), 1e-3, momentum=0.9, weight_decay=1e-4),
        "adam": t.optim.Adam(weights()),
        "adamw": t.optim.AdamW(weights()),
        "rmsprop": t.optim.RMSprop(weights()),
    }


def work(t: Any, side: int, expression: str) -> Any:
    return eval(f"lambda: {expression}", operands(t, side))

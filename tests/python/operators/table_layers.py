"""Activations, softmax, affine layers and normalisation."""

import math

import numpy as np

from taper.testing import OpInfo, Random, Sample

X = Random(2, 4, low=-4, high=4)
ONE = [Sample(X), Sample(Random())]
ALONG = [Sample(Random(2, 3, 4), dim) for dim in (0, 1, -1)]
IMAGES = Random(3, 4, 2, 2)
PER_CHANNEL = Random(4)
STATISTICS = Random(4, differentiable=False), Random(4, low=0.5, differentiable=False)


def layer(name, samples, reference, top_level=False):
    return OpInfo(f"nn.functional.{name}", samples, reference, aliases=[name] if top_level else [])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, [x.dtype])(x / math.sqrt(2)))


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(beta * x > threshold, x, np.log1p(np.exp(beta * x)) / beta)


def logsumexp(x, dim, keepdim=False):
    return np.log(np.exp(x).sum(dim, keepdims=keepdim))


def softmax(x, dim):
    return np.exp(x - logsumexp(x, dim, True))


def standardize(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def per_channel(x):
    return np.reshape(x, (-1, 1, 1)) if np.ndim(x) else x


def layer_norm(x, shape, weight=1, bias=0):
    return standardize(x, tuple(range(-len(shape), 0))) * weight + bias


def group_norm(x, groups, weight=1, bias=0):
    y = standardize(x.reshape(len(x), groups, -1), -1).reshape(x.shape)
    return y * per_channel(weight) + per_channel(bias)


def batch_norm(x, mean, var, weight=1, bias=0, training=False):
    y = (
        standardize(x, (0, 2, 3))
        if training
        else (x - per_channel(mean)) / np.sqrt(per_channel(var) + 1e-5)
    )
    return y * per_channel(weight) + per_channel(bias)


def local_response_norm(x, size, alpha):
    windows = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (1 + alpha / size * np.stack([(w**2).sum(1) for w in windows], 1)) ** 0.75


def norm(x, p, dim, keepdim=False):
    return (abs(x) ** p).sum(dim, keepdims=keepdim) ** (1 / p)


OPERATORS = [
    OpInfo("softmax", ALONG, softmax, aliases=["special.softmax", "nn.functional.softmax"]),
    OpInfo(
        "log_softmax",
        ALONG,
        lambda x, dim: np.log(softmax(x, dim)),
        aliases=["special.log_softmax", "nn.functional.log_softmax"],
    ),
    OpInfo(
        "logsumexp",
        [*ALONG, Sample(Random(2, 3, 2), (0, 2), True)],
        logsumexp,
        aliases=["special.logsumexp"],
    ),
    layer("softmin", ALONG, lambda x, dim: softmax(-x, dim)),
    layer("relu", ONE, lambda x: np.maximum(x, 0), True),
    layer("relu6", [Sample(Random(8, high=9))], lambda x: np.clip(x, 0, 6)),
    layer("leaky_relu", [Sample(X, 0.2)], lambda x, slope: np.maximum(x, slope * x)),
    layer(
        "prelu",
        [Sample(X, PER_CHANNEL), Sample(X, Random(1))],
        lambda x, w: np.where(x > 0, x, w * x),
        True,
    ),
    layer("elu", [*ONE, Sample(X, 0.5)], elu),
    layer("celu", [Sample(X, 0.5)], lambda x, alpha: alpha * elu(x / alpha), True),
    layer("selu", ONE, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772), True),
    layer("gelu", [*ONE, Sample(X, approximate="tanh")], gelu),
    layer("silu", ONE, lambda x: x * sigmoid(x)),
    layer("mish", ONE, lambda x: x * np.tanh(softplus(x))),
    layer("glu", [Sample(X)], lambda x: x[:, :2] * sigmoid(x[:, 2:])),
    layer("logsigmoid", ONE, lambda x: np.log(sigmoid(x))),
    layer("softplus", [*ONE, Sample(X, 2.0, 1.0)], softplus),
    layer("softsign", ONE, lambda x: x / (1 + abs(x))),
    layer("tanhshrink", ONE, lambda x: x - np.tanh(x)),
    layer("softshrink", [Sample(X, 1.5)], lambda x, gap: x - np.clip(x, -gap, gap)),
    layer("hardshrink", [Sample(X, 1.5)], lambda x, gap: x * (abs(x) > gap), True),
    layer("hardtanh", [Sample(X, -2.0, 1.0)], np.clip),
    layer("hardsigmoid", ONE, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    layer("hardswish", ONE, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    layer("threshold", [Sample(X, 0.5, -7.0)], lambda x, t, value: np.where(x > t, x, value), True),
    layer(
        "linear",
        [
            Sample(X, Random(3, 4), Random(3)),
            Sample(Random(4), Random(4)),
            Sample(Random(2, 1, 4), Random(3, 4)),
        ],
        lambda x, w, b=0: x @ w.T + b,
    ),
    layer(
        "bilinear",
        [Sample(X, Random(2, 3), Random(2, 4, 3), Random(2))],
        lambda a, b, w, bias: np.einsum("ni,oij,nj->no", a, w, b) + bias,
        True,
    ),
    layer(
        "layer_norm",
        [Sample(X, (4,), PER_CHANNEL, PER_CHANNEL), Sample(Random(2, 2, 3), (2, 3))],
        layer_norm,
        True,
    ),
    layer(
        "rms_norm",
        [Sample(X, (4,), PER_CHANNEL, 0.1)],
        lambda x, _, w, eps: x / np.sqrt((x**2).mean(-1, keepdims=True) + eps) * w,
        True,
    ),
    layer(
        "group_norm",
        [Sample(IMAGES, 2, PER_CHANNEL, PER_CHANNEL), Sample(IMAGES, 1)],
        group_norm,
        True,
    ),
    layer(
        "batch_norm",
        [
            Sample(IMAGES, None, None, PER_CHANNEL, PER_CHANNEL, True),
            Sample(IMAGES, *STATISTICS, PER_CHANNEL),
        ],
        batch_norm,
    ),
    layer(
        "instance_norm",
        [Sample(IMAGES, weight=PER_CHANNEL)],
        lambda x, weight: group_norm(x, 4, weight),
    ),
    OpInfo(
        "batch_norm",
        [Sample(IMAGES, PER_CHANNEL, PER_CHANNEL, None, None, True, 0.1, 1e-5, False)],
        lambda x, w, b, *_: batch_norm(x, None, None, w, b, True),
    ),
    OpInfo(
        "instance_norm",
        [Sample(IMAGES, PER_CHANNEL, PER_CHANNEL, None, None, True, 0.1, 1e-5, False)],
        lambda x, w, b, *_: group_norm(x, 4, w, b),
    ),
    layer(
        "local_response_norm", [Sample(IMAGES, 2, 0.5), Sample(IMAGES, 3, 0.5)], local_response_norm
    ),
    layer(
        "normalize",
        [Sample(X, 2.0, 1), Sample(X, 3.0, 0)],
        lambda x, p, dim: x / norm(x, p, dim, True),
    ),
    layer(
        "cosine_similarity",
        [Sample(X, Random(4))],
        lambda a, b: (a * b).sum(1) / (norm(a, 2, 1) * norm(b, 2, 0)),
        True,
    ),
    layer(
        "pairwise_distance",
        [Sample(X, Random(4), p) for p in (2.0, 1.0)],
        lambda a, b, p: norm(a - b + 1e-6, p, -1),
        True,
    ),
]

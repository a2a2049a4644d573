"""Losses. Each reference gives the unreduced losses, and every row tries the three reductions."""

import itertools
import math

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

X = Random(3, 4)
PROBS = Random(3, 4, low=0.1, high=0.9)
WEIGHTS = Random(4, low=0.5)
CLASSES = Random(3, low=0, high=4, dtype=taper.int64)
LOG_PROBS = Random(4, 2, 3, prepare=lambda x: x.log_softmax(-1))


def signs(*shape):
    return Random(*shape, prepare=taper.sign, differentiable=False)


def loss(name, samples, reference, **options):
    """The reference may also return the weights whose sum the mean divides by."""

    def reduced(*args, reduction, **kwargs):
        losses = reference(*args, **kwargs)
        losses, weights = losses if isinstance(losses, tuple) else (losses, np.ones_like(losses))
        totals = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}
        return np.asarray(totals[reduction], args[0].dtype)

    first, *others = samples
    every = [Sample(*first.args, **first.kwargs, reduction=r) for r in ("none", "sum", "mean")]
    every += [Sample(*sample.args, **sample.kwargs, reduction="mean") for sample in others]
    return OpInfo(f"nn.functional.{name}", every, reduced, **options)


def hinge(x):
    return np.maximum(x, 0)


def huber(x, y, delta):
    return np.where(abs(x - y) < delta, (x - y) ** 2 / 2, delta * (abs(x - y) - delta / 2))


def poisson_nll(x, y, log_input=True, full=False):
    stirling = np.where(y > 1, y * np.log(y) - y + np.log(2 * math.pi * y) / 2, 0)
    return (np.exp(x) - y * x if log_input else x - y * np.log(x + 1e-8)) + full * stirling


def nll(x, y, weight=(1, 1, 1, 1), ignore_index=-100, label_smoothing=0.0):
    weight, soft = np.asarray(weight), y.ndim == 2
    probs = (y if soft else np.eye(4)[y]) * (1 - label_smoothing) + label_smoothing / 4
    losses = -(probs * weight * x).sum(1)
    return losses if soft else (losses * (y != ignore_index), weight[y] * (y != ignore_index))


def cross_entropy(x, *args, **kwargs):
    return nll(x - np.log(np.exp(x).sum(1, keepdims=True)), *args, **kwargs)


def logistic(x, y, weight=1, pos_weight=1):
    return weight * (pos_weight * y * np.log1p(np.exp(-x)) + (1 - y) * np.log1p(np.exp(x)))


def cosine_embedding(a, b, y, margin):
    cosine = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
    return np.where(y == 1, 1 - cosine, hinge(cosine - margin))


def multi_margin(x, y, p=1, margin=1.0, weight=(1, 1, 1, 1)):
    return np.array(
        [
            weight[c] * np.sum(hinge(margin - row[c] + np.delete(row, c)) ** p) / 4
            for row, c in zip(x, y)
        ]
    )


def multilabel_margin(x, y):
    lists = [list(itertools.takewhile(lambda c: c >= 0, row)) for row in y]
    return np.array(
        [
            sum(hinge(1 - row[c] + np.delete(row, named)).sum() for c in named) / 4
            for row, named in zip(x, lists)
        ]
    )


def distance(a, b):
    return np.linalg.norm(a - b + 1e-6, axis=-1)


def triplet(a, p, n, margin=1.0, swap=False, distance_function=distance):
    d = distance_function
    return hinge(margin + d(a, p) - (np.minimum(d(a, n), d(p, n)) if swap else d(a, n)))


def ctc(log_probs, targets, input_lengths, target_lengths, reduction):
    """Sums over every alignment."""
    losses = []
    for n, (steps, length) in enumerate(zip(input_lengths, target_lengths)):
        paths = itertools.product(range(3), repeat=steps)
        spelling = [
            p
            for p in paths
            if [c for c, _ in itertools.groupby(p) if c] == list(targets[n, :length])
        ]
        losses.append(-np.log(sum(np.exp(log_probs[range(steps), n, p].sum()) for p in spelling)))
    mean = np.mean(np.array(losses) / np.maximum(target_lengths, 1))
    return np.asarray(losses if reduction == "none" else mean, log_probs.dtype)


LABELS = Random(2, 2, low=1, high=3, dtype=taper.int64)

OPERATORS = [
    loss("mse_loss", [Sample(X, X)], lambda x, y: (x - y) ** 2),
    loss(
        "l1_loss", [Sample(X, X, weight=PROBS)], lambda x, y, weight: (abs(x - y) * weight, weight)
    ),
    loss("smooth_l1_loss", [Sample(X, X, beta=0.7)], lambda x, y, beta: huber(x, y, beta) / beta),
    loss("huber_loss", [Sample(X, X, delta=1.3)], huber),
    loss(
        "poisson_nll_loss",
        [Sample(X, PROBS), Sample(PROBS, Random(3, 4, low=0.2, high=5), False, True)],
        poisson_nll,
    ),
    loss(
        "gaussian_nll_loss",
        [Sample(X, X, PROBS), Sample(X, X, 0.5)],
        lambda x, y, var: (np.log(var) + (x - y) ** 2 / var) / 2,
    ),
    loss("nll_loss", [Sample(X, CLASSES), Sample(X, CLASSES, WEIGHTS, ignore_index=1)], nll),
    loss(
        "cross_entropy",
        [
            Sample(X, CLASSES),
            Sample(X, CLASSES, WEIGHTS, ignore_index=1, label_smoothing=0.2),
            Sample(X, PROBS, WEIGHTS, label_smoothing=0.2),
        ],
        cross_entropy,
    ),
    loss(
        "binary_cross_entropy",
        [Sample(PROBS, PROBS), Sample(PROBS, PROBS, WEIGHTS)],
        lambda p, *rest: logistic(np.log(p / (1 - p)), *rest),
    ),
    loss(
        "binary_cross_entropy_with_logits",
        [Sample(X, PROBS), Sample(X, PROBS, WEIGHTS, pos_weight=WEIGHTS)],
        logistic,
    ),
    loss(
        "multilabel_soft_margin_loss",
        [Sample(X, PROBS), Sample(X, PROBS, WEIGHTS)],
        lambda *args: logistic(*args).mean(1),
    ),
    loss(
        "kl_div",
        [Sample(X, PROBS), Sample(X, X, log_target=True)],
        lambda x, y, log_target=False: np.exp(y) * (y - x) if log_target else y * (np.log(y) - x),
    ),
    loss("soft_margin_loss", [Sample(X, signs(3, 4))], lambda x, y: np.log1p(np.exp(-x * y))),
    loss(
        "margin_ranking_loss",
        [Sample(X, X, signs(3, 4), 0.5)],
        lambda a, b, y, margin: hinge(margin - y * (a - b)),
    ),
    loss(
        "hinge_embedding_loss",
        [Sample(X, signs(3, 4), 0.5)],
        lambda x, y, margin: np.where(y == 1, x, hinge(margin - x)),
    ),
    loss("cosine_embedding_loss", [Sample(X, X, signs(3), -0.2)], cosine_embedding),
    loss(
        "multi_margin_loss", [Sample(X, CLASSES), Sample(X, CLASSES, 2, 0.5, WEIGHTS)], multi_margin
    ),
    loss(
        "multilabel_margin_loss",
        [Sample(X, Random(3, 4, low=-1, high=4, dtype=taper.int64))],
        multilabel_margin,
    ),
    loss("triplet_margin_loss", [Sample(X, X, X), Sample(X, X, X, 2.0, swap=True)], triplet),
    loss(
        "triplet_margin_with_distance_loss",
        [Sample(X, X, X), Sample(X, X, X, distance_function=lambda a, b: ((a - b) ** 2).sum(-1))],
        triplet,
    ),
    OpInfo(
        "nn.functional.ctc_loss",
        [
            Sample(LOG_PROBS, LABELS, (4, 3), (2, 1), reduction="none"),
            Sample(LOG_PROBS, LABELS, (2, 4), (0, 2), reduction="mean"),
        ],
        ctc,
    ),
]
